"""A verdict or an interval says no more than was measured."""

import json
from dataclasses import replace
from pathlib import Path

import pandas as pd
import pytest

import srl_interp as si
from tests import tiny

PAIRS = {"data": "role-reversals", "limit": 20, "controls": 2}


def test_the_rivals_questions_are_not_counted_as_other_roles(planted):
    protocol = si.Protocol.named("crossed", others=12, controls=2, layer=1)
    result = si.ablate(planted, data=tiny.crossed_rows("role"), protocol=protocol, neurons={0: [5]})
    counts = dict(zip(result.to_frame()["group"], result.to_frame()["n"], strict=True))
    assert "other roles" not in counts and counts["Theme"] == 100 and result.to_frame("cells")["n"].min() > 20


def test_a_target_is_never_scored_on_the_items_that_chose_it(gpt2):
    folded = si.load_result(
        si.ablate(gpt2, **PAIRS | {"limit": None}, folds=2, count=2).save("folds.json", examples=False)
    )
    for verb, given in (
        (si.ablate, {"target": folded.target}),
        (si.ablate, {"neurons": folded}),
        (si.dose_curve, {"target": folded.target}),
    ):
        with pytest.raises(si.SrlInterpError, match="helped to choose"):
            verb(gpt2, **PAIRS, **given)
    half = si.ablate(gpt2, **PAIRS | {"limit": None}, count=2)
    again = si.ablate(gpt2, **PAIRS | {"limit": None}, target=half.target)
    assert set(again.examples()["sentence"]) == set(half.examples()["sentence"]) and "were left out" in str(
        again.warnings
    )
    assert again.target.chosen_on == half.target.chosen_on and si.rerun(again, model=gpt2) == again


def test_a_stored_result_of_folds_knows_its_items_too(gpt2):
    content = json.loads(json.dumps(si.ablate(gpt2, **(whole := PAIRS | {"limit": None}), folds=2, count=2).to_dict()))
    del content["target"]["chosen_on"]
    Path("second.json").write_text(json.dumps(content | {"version": 2}))
    with pytest.raises(si.SrlInterpError, match="helped to choose"):
        si.ablate(gpt2, **whole, target=si.load_result("second.json").target)


@pytest.mark.parametrize("verb", [si.ablate, si.dose_curve])
def test_another_models_target_is_pointed_out(gpt2, verb):
    target = si.ablate(tiny.load("gpt2", seed=1), **PAIRS, count=2).target
    assert "another model" in str(verb(gpt2, **PAIRS, target=target).warnings)


def test_patching_stimuli_lines_words_up_and_scores_every_item(gpt2):
    nouns = ["doctor", "nurse", "zyxwv", "teacher", "pilot", "qq", "lawyer"]
    table = [
        {"good": f"The {a} praised the {b} today.", "bad": f"The {b} praised the {a} today."}
        for a in nouns
        for b in nouns
        if a < b
    ]
    result, size = si.patch(gpt2, data=table), lambda word: len(tiny.tokenizer("gpt2").encode(f" {word}"))
    assert result.pairs == sum(size(a) == size(b) for a in nouns for b in nouns if a < b)
    first = result.to_frame().query("layer == 0").set_index("region")["shift"]
    assert first[["before", "between", "after"]].abs().max() < 1e-5 < abs(first["first difference"])


def test_stimuli_have_their_contrasts_name_and_no_role(gpt2):
    assert si.ablate(gpt2, **PAIRS, count=2).verdict.role == "plausible over implausible"
    with pytest.raises(si.SrlInterpError, match="role= does not apply"):
        si.ablate(gpt2, "Time", **PAIRS)


def test_a_region_before_the_first_difference_cannot_differ(gpt2):
    result = si.surprisal(
        gpt2, [{"good": f"The *{noun}* ate soup.", "bad": f"The *{noun}* ate chairs."} for noun in ("cook", "nurse")]
    )
    assert "cannot differ" in str(result) and not any(result.summary().query("part == 'region'")["accuracy"])


def test_noise_is_no_importance_but_under_the_papers_protocol(gpt2):
    rows = si.circuit(gpt2, data="minimal-pairs", protocol="standard", limit=30, unit="head").to_frame()
    assert ((rows["delta"] < 0) & (rows["high"] > 0)).any() and not rows["importance"][rows["high"] >= 0].any()


def test_a_moved_file_is_read_as_before(gpt2):
    pd.DataFrame(
        {"item": [1, 1, 2, 2], "condition": list("xyxy"), "sentence": ["A b.", "A c.", "D e.", "D f g."]}
    ).to_csv("a.csv", index=False)
    first = si.surprisal(gpt2, "a.csv", contrast=("y", "x"))
    assert (
        si.rerun(first, model=gpt2, stimuli=Path("a.csv").rename("b.csv")).tables["contrasts"]
        == first.tables["contrasts"]
    )


def test_a_comparison_on_stimuli_is_made_again_with_its_given_target(gpt2):
    given = si.ablate(gpt2, **PAIRS, target=si.ablate(gpt2, **PAIRS, target="subspace", erase_at=2).target)
    compared = si.load_result(
        si.compare(given, si.ablate(gpt2, **PAIRS, target=si.ablate(gpt2, **PAIRS, count=2).target)).save("c.json")
    )
    assert compared.questions and si.rerun(compared, model=gpt2).difference == compared.difference


def test_specificity_on_pairs_shows_both_shares(gpt2):
    table = {"group": ["a over b", "number agreement"], "log_prob_baseline": [4.0, 2.0], "log_prob_delta": [-1.0, -0.5]}
    result = si.ablate(gpt2, **PAIRS, count=2)
    result = replace(result, tables={**result.tables, "main": {**result.tables["main"], **table}})
    assert "a over b -25%, number agreement -25%" in result.findings()[1]
