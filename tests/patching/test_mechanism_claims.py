"""What interchanges, edges and steering may say, and when they say nothing: on a planted path."""

import random
import re
from functools import cache

import numpy as np
import pytest
import torch

import srl_interp as si
from srl_interp.patching.units import FullShift
from srl_interp.stats.bootstrap import Bootstrap
from tests import planted_answers as planted
from tests import tiny

PATH = {0: (1,), 1: (2,)}
path_model = cache(planted.two_step_path)
STUDIES = {
    "heads": lambda data: si.patch(path_model(), data=data, target="heads", count=2),
    "stream": lambda data: si.patch(path_model(), data=data),
    "edges": lambda data: si.circuit(path_model(), data=data, unit="edge"),
    "steering": lambda data: si.dose_curve(path_model(), data=data, target="subspace", strengths=[1], controls=1),
}
KINDS = ["heads", "stream", pytest.param("edges", marks=tiny.needs_bridge)]


def scoring(rows, count):
    """The rows, with the last `count` verbs as the scored split."""
    return [row | {"split": "dev" if row["item"] in planted.VERBS[-count:] else "train"} for row in rows]


def test_heads_that_move_everything_matter_however_small_the_logits_are():
    model = planted.two_step_path(change=lambda plain: plain.lm_head.weight.mul_(0.002))
    result = si.patch(model, data=planted.path_prompts(), heads=PATH, brief=True)
    assert result.full_shift < 0.05 and result.share == pytest.approx(1, abs=0.02)
    assert result.finding.answer == "harms" and "clearly more than random heads" in str(result)


@pytest.mark.parametrize("scale", [1, 0.01])
@pytest.mark.parametrize(
    ("mean", "count", "said"),
    [(0.34, 3, "too few events"), (0.34, 30, "inconclusive"), (0.0, 400, "fails the task"), (-1, 30, "swapped")],
)
def test_a_model_fails_the_task_only_if_an_interval_shows_it(mean, count, said, scale):
    whole = scale * (mean + np.resize([1.0, -1.0], count))
    obstacle = FullShift(whole, Bootstrap(range(count), 0), "events").obstacle
    assert said in obstacle and ("fails" in obstacle) == ("fails" in said)


@pytest.mark.parametrize("kind", [*KINDS, "steering"])
def test_four_items_bring_the_one_warning_and_the_headline_has_an_interval(kind):
    result = STUDIES[kind](scoring(planted.path_prompts(), 4))
    assert "too few" in str(result.warnings).casefold() and "at least 10" in str(result.warnings)
    assert re.search(r"\d+% \[(-?\d+%, \d+%|unbounded)\]", "".join(result.findings()))
    if kind == "heads":
        assert result.finding.answer == "inconclusive" and "at least 10" in result.finding.reason


def test_three_items_do_not_show_that_a_model_fails():
    said = str(STUDIES["heads"](scoring(planted.path_prompts(shuffled=True), 3)))
    assert "too few" in said and "fails" not in said


def test_a_learned_subspace_warns_of_few_items(gpt2):
    result = si.patch(gpt2, target="subspace", rank=1, layer=1, limit=12)
    assert any("Too few items with a reversed sentence" in warning for warning in result.warnings)


def test_exchanging_everything_in_a_failed_task_gives_no_share():
    everything = {0: range(4), 1: range(4)}
    result = si.patch(path_model(), data=planted.path_prompts(shuffled=True), heads=everything)
    assert result.share is None and result.measured()["share"] is None and result.to_frame()["share"].isna().all()


@pytest.mark.parametrize("kind", KINDS)
def test_a_failed_task_is_found_before_anything_is_searched_or_patched(kind, monkeypatch):
    def too_late(*args, **kwargs):
        raise AssertionError("the study went on")

    for step in ("scoring.edits.Intervention.__init__", "patching.edges.Graph.estimate"):
        monkeypatch.setattr(f"srl_interp.{step}", too_late)
    result = STUDIES[kind](planted.path_prompts(shuffled=True))
    assert "nothing to trace" in str(result) and "%" not in "".join(result.findings())
    assert si.load_result(result.save("failed.json")) == result and result.methods()
    for suffix in ("html", "tex", "md", "csv", "xlsx"):
        assert result.export(f"failed.{suffix}").exists()
    result.measured()


def test_an_unbounded_interval_is_saved_printed_drawn_and_exported():
    rows = scoring(planted.path_prompts(), 22)
    for number, row in enumerate(rows):
        row["construction"] = "ab"[number % 2]
        if row["construction"] == "b" and row["item"] in planted.VERBS[-6:]:
            row["answer"], row["foil"] = row["foil"], row["answer"]
    result = si.patch(path_model(), data=rows, heads=PATH, controls=2, brief=True)
    weak = result.to_frame().set_index("construction").loc["b"]
    assert weak["share"] == pytest.approx(1, abs=0.05) and weak[["low", "high"]].isna().all()
    loaded = si.load_result(result.save("weak.json"))
    assert loaded == result and "% [unbounded]" in str(loaded) and "unbounded" in loaded.plot().data[0].text
    assert all("unbounded" in loaded.export(f"weak.{suffix}").read_text("utf-8") for suffix in ("html", "tex", "md"))
    assert loaded.export("weak.xlsx").exists()


@pytest.mark.core
def test_where_a_head_reads_does_not_depend_on_where_its_bias_is_kept():
    """The bias favours one name, so the prompts keep one pair of names. Over all pairs its effect would cancel."""

    def with_one_pair(row):
        words = row["prompt"].split()
        names = {words[0]: planted.PATH_NAMES[0], words[-4]: planted.PATH_NAMES[1]}
        return {key: " ".join(names.get(word, word) for word in text.split()) for key, text in row.items()}

    def move_bias(plain):
        attention, moved = plain.transformer.h[1].attn, 3 * torch.eye(8)[0]
        attention.c_attn.bias[64 + 16 : 64 + 24] += moved
        attention.c_proj.bias -= moved @ attention.c_proj.weight[16:24]

    rows = [with_one_pair(row) for row in planted.path_prompts()]
    usual, moved = (
        si.patch(model, data=rows, heads=PATH, controls=0).to_frame("flow")
        for model in (path_model(), planted.two_step_path(change=move_bias))
    )
    np.testing.assert_allclose(moved["share"], usual["share"], atol=0.01)


@tiny.needs_bridge
def test_edges_in_bfloat16_run_the_models_own_weights():
    """A key's bias changes no output, but one of 64 leaves nothing of a weight of 0.1 that is added to it."""
    from tests.patching.test_mechanism import graph_of

    module = tiny.module("pythia", layers=1)
    with torch.no_grad():
        module.gpt_neox.layers[0].attention.query_key_value.bias.view(4, 3, 8)[:, 1, 2:] = 64
        module.gpt_neox.layers[0].input_layernorm.weight.mul_(8)
    graph, items = graph_of(si.load_model(module, tokenizer=tiny.tokenizer("pythia"), dtype="bfloat16"))
    rebuilt = graph.margins(items, [np.zeros_like(graph.exists)])
    np.testing.assert_allclose(rebuilt, graph.patcher.margins(items, [None]), atol=0.02)


@tiny.needs_bridge
def test_edges_whose_margin_is_not_the_models_own_say_so(monkeypatch):
    from srl_interp.patching.edges import Graph

    assert not any("Rounding" in warning for warning in STUDIES["edges"](planted.path_prompts()).warnings)
    exact = Graph.margins
    monkeypatch.setattr(Graph, "margins", lambda *args: 0.8 * exact(*args))
    assert any("Rounding in float32" in warning for warning in STUDIES["edges"](planted.path_prompts()).warnings)


@pytest.mark.parametrize("seed", range(6))
def test_a_direction_favours_the_later_name_in_every_sample(seed):
    rows = random.Random(seed).sample(planted.path_prompts(), 30)
    result = si.ablate(path_model(), data=rows, target="subspace", erase_at=1, controls=0, seed=seed)
    tokens = torch.tensor([[planted.WORDS.index(word) for word in "<s> Anna had just v0ed Tom . Praise to".split()]])
    hooks = si.hooks.steer(path_model(), result, positions=5)
    assert planted.WORDS[path_model().hooked.run_with_hooks(tokens, fwd_hooks=hooks)[0, -1].argmax()] == "Tom"
    assert "mentions later" in result.target.orientation


def test_a_subspace_on_prompts_is_always_added_and_has_the_protocols_controls(monkeypatch):
    from srl_interp.targets.subspaces import DirectionTarget

    study = {"data": planted.path_prompts(), "target": "subspace"}
    for option in ({"positions": "all"}, {"counts": [1]}):
        with pytest.raises(si.SrlInterpError, match="To remove it, use ablate"):
            si.dose_curve(path_model(), **study, **option)
    drawn, draw = [], DirectionTarget.at_random
    monkeypatch.setattr(DirectionTarget, "at_random", lambda self, *seed: drawn.append(seed) or draw(self, *seed))
    si.dose_curve(path_model(), **study, strengths=[1], protocol=si.Protocol.named("crossed", controls=10))
    assert len(set(drawn)) == 10


def test_head_studies_and_steering_are_told_in_english():
    assert "reads most from the words in between" in str(STUDIES["heads"](planted.path_prompts()))
    backward = [row | {"answer": row["foil"], "foil": row["answer"]} for row in planted.path_prompts()]
    assert "raises the margin by" in str(STUDIES["heads"](backward))
    said = str(si.dose_curve(path_model(), data=planted.path_prompts(), target="subspace", strengths=[1], controls=0))
    assert re.search(r"margin changes by -[\d.]+ \[", said)
    assert "n/a" not in said.split("Intervals")[0] and "Adding the direction favours" in said
