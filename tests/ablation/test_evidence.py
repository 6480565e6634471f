"""What counts as one piece of evidence: shuffling, repeating or respelling rows changes no finding in silence."""

import random
from functools import partial

import pandas as pd
import pytest

import srl_interp as si
from tests import tiny

SMALL = {"layer": 1, "protocol": {"name": "standard", "controls": 2, "method": "resample"}}
VERBS = {
    "ablate": partial(si.ablate, neurons={0: range(30)}, **SMALL),
    "crossed": partial(si.ablate, layer=1, controls=2),
    "ablation_matrix": partial(si.ablation_matrix, select="attribution", count=2, **SMALL),
    "dose_curve": partial(si.dose_curve, select="attribution", counts=[3], **SMALL),
    "circuit": partial(si.circuit, **SMALL),
    "patch": partial(si.patch, **SMALL),
    "probe_layers": partial(si.probe_layers, protocol="standard", twin=False),
    "find_neurons": partial(si.find_neurons, points=10),
    "cka": lambda model, data: si.cka(model, tiny.load("gpt2", seed=1), data=data, protocol=tiny.LINEAR),
}


def table(split, count):
    examples = [example for example in tiny.pairs().split(split) if example.role in ("Agent", "Theme")][:count]
    columns = ("sentence", "question", "answer", "role", "item", "predicate", "voice")
    return [{"split": split, **{name: getattr(example, name) for name in columns}} for example in examples]


ROWS = table("train", 96) + table("dev", 64)


def respelled(row, draw):
    return row | {"sentence": draw.choice([str.lower, lambda text: f"{text[:-1]} ."])(row["sentence"])}


def figures(result):
    """Roles are listed by their number of rows, which repeats change, so the rows are sorted."""
    rows = result.to_frame()
    return rows.sort_values(list(rows.filter(regex="role")), kind="stable").select_dtypes("number").to_dict("list")


@pytest.mark.parametrize("verb", VERBS)
def test_shuffled_repeated_and_respelled_rows_give_the_same_figures(gpt2, verb):
    draw, expected = random.Random(verb), VERBS[verb](gpt2, data=ROWS)
    copies = [*ROWS * 2, *(respelled(row, draw) for row in draw.sample(ROWS, 30))]
    for rows in (ROWS, copies):
        result = VERBS[verb](gpt2, data=draw.sample(rows, len(rows)))
        pd.testing.assert_frame_equal(pd.DataFrame(figures(result)), pd.DataFrame(figures(expected)), atol=2e-3)
        assert any("add no evidence" in warning for warning in result.warnings) == (rows is copies)


def test_repeats_do_not_pass_the_minimum_size(gpt2):
    with pytest.raises(si.SrlInterpError, match="too few Agent questions"):
        VERBS["ablate"](gpt2, data=table("train", 96) + table("dev", 8) * 10)


def test_respelled_training_sentences_are_left_out_of_the_fit(gpt2):
    scored = [respelled(row, random.Random(0)) | {"split": None} for row in ROWS[:32]]
    assert (
        VERBS["ablate"](gpt2, data=ROWS, score_on=scored).settings["skipped"]["training sentence is also scored"] == 32
    )


def straddling(corpus, column):
    names = [{getattr(e, column, None) or e.extra[column] for e in corpus.split(split)} for split in ("train", "dev")]
    return names[0] & names[1]


@pytest.mark.parametrize("header", ["ItemNum", "Item No.", "pairID"])
def test_an_item_column_of_another_name_is_pointed_out_and_can_be_mapped(header):
    rows = [
        {header if name == "item" else name: value for name, value in row.items() if name != "split"} for row in ROWS
    ]
    with pytest.warns(si.SrlInterpWarning, match=f"columns=.*{header}"):
        assert straddling(si.load_data(rows), header)
    assert not straddling(si.load_data(rows, columns={"item": header}), "item")


def test_merged_item_cells_are_filled_down():
    rows = [row | {"split": None, "item": row["item"] if n % 8 == 0 else ""} for n, row in enumerate(ROWS)]
    assert sorted(example.item for example in si.load_data(rows).examples) == sorted(row["item"] for row in ROWS)


def test_compare_takes_the_questions_with_the_role_in_both_and_is_antisymmetric(gpt2):
    relabelled = [row | {"role": "Theme"} if n >= 96 and n % 8 == 0 else row for n, row in enumerate(ROWS)]
    a, b = (si.ablate(gpt2, data=rows, neurons={0: own}, **SMALL) for rows, own in ((ROWS, [1]), (relabelled, [2, 3])))
    forth, back = si.compare(a, b), si.compare(b, a)
    assert forth.questions == back.questions == 24 and forth.difference == pytest.approx(-back.difference)
    assert any("Too few" in warning for warning in forth.warnings)


def test_roles_of_other_names_get_both_lists(gpt2):
    with pytest.raises(si.SrlInterpError, match=r"Agent, Theme.*Doer"):
        VERBS["ablate"](gpt2, data=ROWS, score_on=[row | {"role": "Doer"} for row in ROWS[96:]])


def test_one_scored_item_gets_no_interval_and_says_why(gpt2):
    result = VERBS["ablate"](gpt2, data=[row | {"item": "only"} if row["split"] == "dev" else row for row in ROWS])
    assert result.interval is None and "+nan" not in str(result) and "Too few" in str(result)


def test_a_data_frames_json_on_one_long_line_is_read(tmp_path):
    pd.DataFrame(ROWS).assign(note="x" * 8000).to_json(tmp_path / "rows.json", orient="records")
    assert si.load_data(tmp_path / "rows.json").hash == si.load_data(ROWS).hash
