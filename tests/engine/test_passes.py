import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

import srl_interp as si
from srl_interp.engine.batching import Batch, group_by_length, map_rows
from srl_interp.engine.inputs import TOO_LONG, encode
from srl_interp.engine.runner import read_layers, run_edits
from srl_interp.scoring import profiles as recording
from srl_interp.scoring.edits import Intervention
from tests import tiny

pytestmark = pytest.mark.core


def test_every_gold_span_decodes_to_its_answer(model, pairs):
    odd = si.load_data(
        [
            {
                "sentence": "«Zoë» met [SEP] <s> the café's owner.",
                "question": "Who?",
                "answer": "the café",
                "role": "Theme",
            }
        ]
    )
    items, skipped = encode(model, [*pairs.dev[::5], *odd.examples])
    assert not skipped
    for item in items:
        assert item.example.sentence[slice(*item.characters(*item.gold))] == item.example.answer
        assert list(item.ids).count(model.tokenizer.separator) == (1 if model.causal else 3)
    answer = items[0].ids[items[0].start :][items[0].gold[0] : items[0].gold[1] + 1]
    decoded = model.tokenizer.source.decode(answer).replace("##", "").replace(" ", "")
    assert decoded.lower() == items[0].example.answer.replace(" ", "").lower()


def test_a_batch_gives_each_example_its_states_alone(family, model, pairs):
    items = encode(model, pairs.dev[::90])[0]
    assert len(set(map(len, items))) > 1
    states = read_layers(model, Batch.of(items, model.tokenizer.padding), range(tiny.LAYERS + 1))
    plain = tiny.module(family)
    for row, item in enumerate(items):
        found = torch.stack([state[row, : len(item)] for state in states.values()])
        torch.testing.assert_close(found, tiny.hidden_states(plain, item.ids), atol=1e-4, rtol=0)


def test_only_the_blocks_in_between_run(model, pairs):
    batch, calls = Batch.of(encode(model, pairs.dev[:3])[0], model.tokenizer.padding), []
    variant = Intervention("neurons", {1: (3, 4)}, "zero", "all", {}, 0)
    expected = model.run(batch.tokens, batch.mask, hooks=variant.hooks(model, batch), layer=2)
    watchers = [(f"blocks.{i}.mlp.hook_post", lambda value, hook, i=i: calls.append(i)) for i in range(tiny.LAYERS)]
    with model.hooked.hooks(fwd_hooks=[*watchers, ("unembed.hook_in", lambda value, hook: calls.append("unembed"))]):
        found = list(run_edits(model, batch, 2, [variant, variant]))
    assert calls == [0, 1, 1] and found[1].equal(expected)


def test_long_sentences_are_counted_and_never_cut(pairs):
    model = tiny.load("gpt2", context=28)
    items, skipped = encode(model, pairs.dev, question=False)
    assert set(skipped) == {TOO_LONG} and len(items) + len(skipped) == len(pairs.dev) and max(map(len, items)) == 28
    result = si.ablate(model, data=pairs, neurons={0: [1]}, layer=1, limit=100, controls=0)
    assert result.settings["skipped"][TOO_LONG] >= len(skipped) and any(TOO_LONG in note for note in result.warnings)


def test_nan_is_an_error_that_names_layer_and_dtype(pairs):
    plain = tiny.module("pythia")
    with torch.no_grad():
        tiny.projections(plain, 1)[0].weight[0, 0] = torch.nan
    with pytest.raises(si.SrlInterpError, match=r"NaN .* layer 2 in torch.float32"):
        si.ablate(plain, tokenizer=tiny.tokenizer("pythia"), data=pairs, layer=2, limit=30)


@given(st.lists(st.integers(1, 60), min_size=1, max_size=80), st.integers(1, 200))
def test_groups_hold_each_row_once_within_the_budget(lengths, budget):
    groups = group_by_length(lengths, budget)
    assert sorted(row for group in groups for row in group) == list(range(len(lengths)))
    assert all(len(group) == 1 or len(group) * max(lengths[row] for row in group) <= budget for group in groups)


def test_running_out_of_memory_halves_the_batch():
    failures = []

    def work(rows, room=5):
        if len(rows) > room:
            failures.append(len(rows))
            raise torch.OutOfMemoryError
        return rows

    cpu = torch.device("cpu")
    assert sorted(row for _, rows in map_rows(["x" * 32] * 200, work, cpu, "") for row in rows) == list(range(200))
    assert failures == [32, 16, 8]
    with pytest.raises(si.SrlInterpError, match="does not fit in the memory"):
        list(map_rows(["x"], lambda rows: work(rows, 0), cpu, ""))


def test_profiles_equal_plain_statistics_without_position_zero(family, model, pairs):
    plain, items, values = tiny.module(family), encode(model, pairs.dev[::40])[0], []
    with tiny.torch_edits(plain, "neurons", {1: lambda tensor: values.append(tensor[0].numpy()) or tensor}):
        for item in items:
            tiny.hidden_states(plain, item.ids)
    profile = recording.Recorder(items, "neurons", [1], ["answer"]).finish(model)[1]
    tokens = np.concatenate([value[1:] for value in values])
    answers = [v[i.start + i.gold[0] : i.start + i.gold[1] + 1].mean(0) for v, i in zip(values, items, strict=True)]
    for found, expected in [
        (profile.mean, tokens.mean(0)),
        (profile.variance, tokens.var(0)),
        (profile.pooled[0], answers),
    ]:
        np.testing.assert_allclose(found, expected, atol=1e-4)
    assert np.abs(profile.bank[:, None] - tokens).max(-1).min(1).max() < 1e-4


def test_states_that_spill_to_disk_are_the_same(gpt2, pairs, monkeypatch):
    items = encode(gpt2, pairs.dev[:20])[0]
    held = recording.read_states(gpt2, items, [0, 2])
    monkeypatch.setattr("srl_interp.scoring.profiles.IN_MEMORY", 0)
    assert recording.read_states(gpt2, items, [0, 2])[2].values.equal(held[2].values)
