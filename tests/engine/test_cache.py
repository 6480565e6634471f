import os
import subprocess
import sys
from dataclasses import replace
from itertools import cycle

import numpy as np
import pytest
import torch

import srl_interp as si
from srl_interp.engine.batching import Batch
from srl_interp.engine.cache import Cache
from srl_interp.targets.units import CARD_EFFECTS_ON
from tests import tiny

OPTIONS = {"protocol": "standard", "limit": 150, "controls": 2}
DAMAGES = [lambda raw: raw[: len(raw) // 2], lambda raw: raw[:-1] + bytes([raw[-1] ^ 64]), lambda raw: b""]


@pytest.fixture
def passes(monkeypatch):
    rows, of = [], Batch.of
    monkeypatch.setattr(Batch, "of", lambda items, *rest: rows.append(len(items)) or of(items, *rest))
    return rows


def test_a_repeat_runs_no_pass_and_a_second_role_only_scores_and_reads_its_neurons_contexts(
    planted, planted_data, passes
):
    study = {"data": planted_data, "protocol": "standard"}
    first = si.ablate(planted, **study)
    passes.clear()
    assert si.ablate(planted, **study) == first and not passes
    second = si.ablate(planted, "Time", **study)
    cards = second.to_frame("cards").iloc[0]
    for_cards = cards["sentences"] + cards["estimated_on"] + CARD_EFFECTS_ON // 2  # the last are of other roles
    assert sum(passes) == len(second.examples()) + for_cards
    assert si.ablate(planted, **study, cache=False) == first


def test_changed_weights_or_data_give_a_fresh_result(pairs):
    model, options = tiny.load("gpt2"), {"neurons": {0: [1]}, "layer": 2, **OPTIONS}
    pairs = replace(pairs, train=pairs.train[:160], dev=pairs.dev[:40])
    relabelled = replace(pairs, train=tuple(replace(e, answers=((0, 2),)) for e in pairs.train))
    before = si.ablate(model, data=pairs, **options)
    assert si.ablate(model, data=relabelled, **options).baseline != before.baseline
    with torch.no_grad():
        next(model.hooked.blocks[0].mlp.parameters()).data.mul_(2)
    after = si.ablate(model, data=pairs, **options)
    assert after == si.ablate(model, data=pairs, cache=False, **options) and after.log_prob != before.log_prob


def test_a_damaged_entry_is_recomputed(planted, planted_data):
    first = si.ablate(planted, data=planted_data, **OPTIONS)
    entries = Cache.open().entries()
    assert len(entries) >= len(DAMAGES)
    for (path, _), damage in zip(entries, cycle(DAMAGES)):
        path.write_bytes(damage(path.read_bytes()))
    assert si.ablate(planted, data=planted_data, **OPTIONS) == first


@pytest.mark.parametrize("damage", DAMAGES)
def test_a_damaged_entry_is_missed_and_removed(tmp_path, damage):
    cache = Cache(tmp_path / "store", 10_000)
    cache.put("x", "key", {"v": np.arange(80.0)})
    ((path, _),) = cache.entries()
    path.write_bytes(damage(path.read_bytes()))
    assert cache.get("x", "key") is None and not path.exists()


def test_the_least_recently_used_go_first(tmp_path):
    cache = Cache(tmp_path / "store", 2600)
    for key in "abc":
        cache.put("x", key, {"v": np.zeros(80)})
    for age, (path, _) in enumerate(cache.entries()):
        os.utime(path, (1000 - age, 1000 - age))
    assert cache.get("x", "a")
    cache.put("x", "d", {"v": np.zeros(80)})
    assert cache.get("x", "a") and cache.get("x", "d") and len(cache.entries()) == 3


def test_an_unwritable_cache_costs_only_a_warning(planted, planted_data, tmp_path):
    (tmp_path / "file").touch()
    with pytest.warns(si.SrlInterpWarning, match="cannot be written"):
        assert si.ablate(planted, data=planted_data, cache=tmp_path / "file", **OPTIONS).delta < 0


def test_two_processes_never_read_a_wrong_value(tmp_path):
    script = f"""
import numpy as np, pathlib
from srl_interp.engine.cache import Cache
cache = Cache(pathlib.Path({str(tmp_path)!r}), 30_000)
for turn in range(150):
    assert (cache.fetch("x", turn % 7, lambda: {{"v": np.full(1000, turn % 7)}})["v"] == turn % 7).all()
"""
    processes = [subprocess.Popen([sys.executable, "-W", "error", "-c", script]) for _ in range(2)]
    assert [process.wait() for process in processes] == [0, 0]
