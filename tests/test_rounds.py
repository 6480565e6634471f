"""Small data is cross-validated by every verb, and `seeds=` repeats the fit and the selection."""

import random
from functools import cache

import numpy as np
import pytest

import srl_interp as si
from srl_interp.stats.verdicts import chance_overlap, overlap
from tests import planted_answers, tiny

FEW_CONTROLS = {"name": "crossed", "controls": 2, "others": 0, "method": "mean"}
pytestmark = pytest.mark.usefixtures("shared_cache")

path_model = cache(planted_answers.two_step_path)


def without_split(rows):
    return [{name: value for name, value in row.items() if name != "split"} for row in rows]


@pytest.fixture(scope="module")
def small():
    return si.load_data(without_split(tiny.crossed_rows("role", 48)))


@pytest.fixture(scope="module")
def small_pairs():
    examples = tiny.pairs().dev
    kept = sorted({example.item for example in examples if example.role == "Agent"})[:12]
    columns = ("sentence", "question", "answer", "role", "item", "predicate", "voice")
    return [{name: getattr(one, name) for name in columns} for one in examples if one.item in kept]


@pytest.mark.parametrize(
    ("verb", "options"),
    [
        (si.ablate, {"count": 2, "layer": 1}),
        (si.dose_curve, {"counts": [2], "layer": 1}),
        (si.ablation_matrix, {"count": 2, "layer": 1}),
        (si.circuit, {"unit": "mlp", "layer": 1}),
        (si.probe_layers, {"twin": False}),
    ],
    ids=lambda value: getattr(value, "__name__", ""),
)
def test_a_small_corpus_is_cross_validated_and_the_result_says_so(planted, small, verb, options):
    result = verb(planted, data=small, protocol=FEW_CONTROLS, **options)
    assert result.examples()["sentence"].nunique() == 48 and result.settings["folds"] == 5
    assert "cross-validated" in str(result) and not any("few" in warning for warning in result.warnings)
    if verb in (si.dose_curve, si.ablation_matrix):
        assert result.to_frame()["beyond"][0] < -1


def test_splits_that_the_user_gave_or_asked_for_are_kept(planted):
    given = si.ablate(planted, data=tiny.crossed_rows("role", 48), protocol=FEW_CONTROLS, count=2, layer=1)
    assert given.examples()["sentence"].nunique() == 12 and "folds=5" in str(given.warnings)
    rows = without_split(tiny.crossed_rows("role", 120))
    asked = si.ablate(planted, data=rows, split="test", protocol=FEW_CONTROLS, count=2, layer=1)
    assert set(asked.examples()["sentence"]) == {example.sentence for example in si.load_data(rows).test}


@pytest.mark.full_fit
def test_a_probe_in_folds_does_not_see_what_it_scores(planted):
    """With roles drawn at random, a probe can only tell the two phrases apart in sentences that it was fitted on."""
    rows = without_split(tiny.crossed_rows("nothing", 40))
    held_out = si.probe_layers(planted, data=rows, folds=2, twin=False)
    seen = si.probe_layers(planted, data=rows, split="train", twin=False)
    assert held_out.best_f1 < 70 < seen.best_f1


def test_the_transfer_is_printed_for_every_layer(planted, small):
    result = si.probe_layers(planted, data=small, hold_out="list", folds=2, twin=False)
    by_layer, _ = result.more_tables().values()
    assert list(by_layer) == ["held_out", *map(str, range(planted.n_layers + 1))] and len(by_layer) == 3
    assert result.to_frame("transfer").query("role == 'all' and layer == 0")["n"].sum() == 96


@pytest.mark.parametrize("options", [{}, {"target": "heads", "count": 1}, {"target": "subspace", "rank": 1}], ids=str)
def test_few_pairs_of_a_corpus_are_patched_in_folds(gpt2, small_pairs, options):
    result = si.patch(gpt2, data=small_pairs, layer=1, protocol=FEW_CONTROLS, **options)
    assert result.examples()["item"].nunique() >= 6 and "cross-validated" in str(result)


def test_few_prompts_are_cross_validated_by_every_verb_that_selects():
    rows, model = planted_answers.path_prompts()[:24], path_model()
    heads = si.patch(model, data=rows, target="heads", count=2, controls=3)
    assert heads.target.places == {0: (1,), 1: (2,)} and heads.share > 0.9 and heads.finding.answer == "harms"
    assert set(heads.to_frame("heads")["head"]) == {1, 2} and "mechanism" in heads.figures()

    edges = si.circuit(model, data=rows, unit="edge")
    assert edges.to_frame("edges").dropna(subset="share")["share"].max() > 0.9
    steered = si.dose_curve(model, data=rows, target="subspace", strengths=[2], controls=2)
    for result in (heads, edges, steered):
        assert result.examples()["item"].nunique() == 12 and "cross-validated" in str(result)


@pytest.fixture(scope="module")
def by_seed(planted):
    options = {"data": tiny.crossed_rows("role", 160), "limit": 80, "count": 6, "layer": 1, "method": "mean"}
    alone = [si.ablate(planted, seed=seed, **options) for seed in (42, 1042, 2042)]
    return si.ablate(planted, seeds=3, **options), alone


def test_stability_counts_what_separate_calls_select(by_seed):
    together, alone = by_seed
    chosen = [{(block, number) for block, numbers in one.neurons.items() for number in numbers} for one in alone]
    counts = {(row.block, row.number): row.count for row in together.to_frame("stability").itertuples()}
    assert counts == {unit: sum(unit in own for own in chosen) for unit in set.union(*chosen)}
    assert set(together.neurons[0]) == {number for (_, number), count in counts.items() if count >= 2}

    pairs = [(0, 1), (0, 2), (1, 2)]
    assert together.stability == pytest.approx(np.mean([overlap(chosen[a], chosen[b]) for a, b in pairs]))
    assert together.stability > together.to_frame("overlap")["chance"][0] > 0
    assert together.verdict.matter.answer == "harms" and "3 seeds" in str(together)
    assert si.load_result(together.save("seeds.json")) == together


def test_the_interval_covers_the_variation_between_seeds(monkeypatch):
    """The planted path is selected under every seed but one, which is made to select two heads that do nothing."""
    from srl_interp.targets.neurons import HeadTarget

    def select(self, scorer, role):
        return self.holding([(0, 0), (1, 0)] if scorer.seed == 1042 else [(0, 1), (1, 2)])

    monkeypatch.setattr(HeadTarget, "select", select)
    options = {"data": planted_answers.path_prompts(), "target": "heads", "protocol": FEW_CONTROLS | {"controls": 10}}
    assert si.patch(path_model(), brief=True, **options).finding.answer == "harms"
    patched, ablated = (
        si.patch(path_model(), brief=True, seeds=3, **options),
        si.ablate(path_model(), seeds=3, **options),
    )
    assert patched.share == pytest.approx(2 / 3, abs=0.05) and patched.interval[0] < 0.1
    assert patched.finding.answer == ablated.verdict.matter.answer == "inconclusive"
    assert list(patched.to_frame("stability")["count"]) == [2, 2, 1, 1]


def test_seeds_that_have_nothing_to_vary_say_so():
    result = si.patch(path_model(), data=planted_answers.path_prompts(), target="heads", count=2, seeds=2, brief=True)
    assert "same training items" in str(result.warnings)
    with pytest.raises(si.SrlInterpError, match="seeds= does not apply"):
        si.patch(path_model(), data=planted_answers.path_prompts(), target=result.target, seeds=2)


def test_the_overlap_by_chance_is_that_of_random_sets():
    draw = random.Random(0)

    def drawn(*counts):
        return {(block, number) for block, count in enumerate(counts) for number in draw.sample(range(8), count)}

    simulated = np.mean([overlap(drawn(2, 1, 3), drawn(3, 0, 1)) for _ in range(20_000)])
    assert chance_overlap(drawn(2, 1, 3), drawn(3, 0, 1), 8) == pytest.approx(simulated, abs=0.004)


def test_any_number_of_studies_are_compared_beyond_their_controls():
    rows, model = planted_answers.path_prompts(), path_model()
    path, idle = {0: [1], 1: [2]}, {0: [0], 1: [3]}
    studies = [
        si.patch(model, data=rows, heads=path, brief=True),
        si.patch(model, data=rows, heads=idle, brief=True),
        si.patch(model, data=rows[:24], heads=path | {0: [0, 1]}, brief=True),
    ]
    studies[0].save("a.json")
    result = si.compare("a.json", *studies[1:])
    assert result == si.compare(studies) == si.load_result(result.save("compared.json"))
    assert list(result.to_frame("pairs")["shared"]) == [0, 2, 1] and result.to_frame("pairs")["chance"].gt(0).all()
    assert result.difference == pytest.approx(-studies[0].full_shift, rel=0.1)
    assert list(result.to_frame("studies")["beyond"] < -0.5) == [True, False, True]
    assert result.export("compared.html").exists() and result.methods()
    assert si.rerun(si.compare(*studies[:2]), model=model, data=rows) == si.compare(*studies[:2])


def test_the_overlap_is_given_where_the_data_differ(planted, by_seed):
    together, _ = by_seed
    given = {0: [together.neurons[0][0], 63]}
    other = si.ablate(planted, data=tiny.planted_rows(), neurons=given, layer=1, limit=40, protocol="standard")
    result = si.compare(together, other)
    assert result.shared_neurons == 1 and result.difference is None and result.questions == 0
    assert "share 1" in str(result) and result.export("compared.html").exists()
    with pytest.raises(si.SrlInterpError, match="No two of the results share"):
        si.compare(together, other, role="Agent")
