"""A 2 × 2 design is found however its levels were typed, or the cause is named."""

import json
from itertools import product

import pytest
import scipy.stats

import srl_interp as si

NOUNS = "doctor pilot nurse farmer baker sailor actor judge poet clerk miner chef".split()
CELLS = list(product(("plausible", "implausible"), ("active", "passive")))


def design(names=("c1", "c2", "c3", "c4"), columns=True):
    rows = []
    for item, noun in enumerate(NOUNS):
        for name, (sense, form) in zip(names, CELLS, strict=True):
            first, second = (noun, "soup") if sense == "plausible" else ("soup", noun)
            sentence = (
                f"The {first} ate the {second}." if form == "active" else f"The {second} was eaten by the {first}."
            )
            row = {"item": item, "condition": name, "sentence": sentence}
            rows.append(row | {"sense": sense, "form": form} if columns else row)
    return rows


def without_condition(rows):
    return [{key: value for key, value in row.items() if key != "condition"} for row in rows]


def changed(rows, number, **cells):
    return [row | cells if index == number else row for index, row in enumerate(rows)]


def merged(rows):
    return [row | {"sense": None} if index % 2 else row for index, row in enumerate(rows)]


@pytest.mark.parametrize(
    ("rows", "options"),
    [
        (changed(design(), 4, sense="Plausible"), {}),
        (merged(design()), {}),
        (design(["+plaus/+act", "+plaus/-act", "-plaus/+act", "-plaus/-act"], columns=False), {}),
        (design(["+plaus+act", "+plaus-act", "-plaus+act", "-plaus-act"], columns=False), {}),
        (design(["obj_comma", "obj_no-comma", "no-obj_comma", "no-obj_no-comma"], columns=False), {}),
        (design(["neg_neg", "neg_pos", "pos_neg", "pos_pos"], columns=False), {}),
        (without_condition(design()), {}),
        (without_condition(merged(changed(design(), 4, sense="Plausible"))), {}),
        (
            without_condition(merged(changed(design(), 4, form="Active"))),
            {"columns": {"condition": "sense", "within": "form"}},
        ),
    ],
)
def test_the_two_factors_are_found(gpt2, rows, options):
    result = si.surprisal(gpt2, rows, **options)
    alone = si.surprisal(gpt2, [row["sentence"] for row in design()]).examples()["surprisal"].to_numpy()
    a, b, c, d = alone.reshape(-1, 4).mean(0)
    effects = result.to_frame("factors")
    expected = [abs(a + b - c - d) / 2, abs(a - b + c - d) / 2, abs(a - b - c + d)]
    assert list(effects["difference"].abs()) == pytest.approx(expected, abs=1e-3)
    assert effects["effect"].is_unique and set(effects["items"]) == {len(NOUNS)}


@pytest.mark.parametrize(
    ("rows", "cause"),
    [
        (changed(design(), 4, sense="plausable"), "'plausable' on line 5"),
        (design(columns=False), "neither their names nor two columns"),
        ([row | {"first": row["sentence"].startswith("The soup")} for row in design()], "interaction of the other two"),
    ],
)
def test_four_conditions_without_a_design_are_told_why(gpt2, rows, cause):
    assert cause in " ".join(si.surprisal(gpt2, rows).warnings)


def test_factors_that_could_be_other_columns_are_asked_about():
    rows = [row | {"list": (row["item"] + (row["form"] == "active")) % 2} for row in without_condition(design())]
    with pytest.raises(si.SrlInterpError, match="its factors may be"):
        si.load_stimuli(rows)


def test_one_sentence_without_a_region_costs_its_item_and_no_other(tmp_path):
    def condition(name, *texts):
        regions = [{"region_number": number, "content": text} for number, text in enumerate(texts, 1)]
        return {"condition_name": name, "regions": regions}

    items = [
        {"item_number": n, "conditions": [condition("a", noun, "is"), condition("b", noun, "are" if n else "")]}
        for n, noun in enumerate(NOUNS)
    ]
    (tmp_path / "suite.json").write_text(json.dumps({"items": items, "predictions": [{"formula": "(2;%a%)<(2;%b%)"}]}))
    stimuli = si.load_stimuli("suite.json")
    assert stimuli.compares == "region" and len(stimuli.pairs) == len(NOUNS) - 1
    assert stimuli.skipped == {"its item has a sentence without a region": 2}


def test_the_column_order_is_read_in_any_case_and_other_values_are_refused():
    rows = [
        {"prompt": f"The {noun} won. It went to", "answer": "him", "foil": "her", "Order": order}
        for noun, order in zip(NOUNS, ("First", " SECOND"), strict=False)
    ]
    assert [row.extra["Order"] for row in si.load_stimuli(rows).rows] == ["first", "second"]
    rows[1]["Order"] = 17
    with pytest.raises(si.SrlInterpError, match="line 2: the column order"):
        si.load_stimuli(rows)
    assert len(si.load_stimuli(rows, columns={"order": None})) == 2


def test_three_items_give_no_verdict_on_a_contrast(gpt2):
    result = si.surprisal(gpt2, [{"good": f"The {noun}.", "bad": f"Zq xj {noun} kw vz."} for noun in NOUNS[:3]])
    assert "Too few items" in result.warnings[0] and "is less surprising than" not in str(result)


def test_the_mean_of_plain_sentences_has_an_interval(gpt2):
    result = si.surprisal(gpt2, [row["sentence"] for row in design()])
    values = result.examples()["surprisal"]
    expected = scipy.stats.t.interval(0.95, len(values) - 1, values.mean(), values.sem())
    assert result.interval == pytest.approx(expected, rel=0.01)
    assert "[{:.1f}, {:.1f}] on average".format(*result.interval) in str(result)


def test_a_design_whose_conditions_all_have_one_sentence_says_so():
    rows = [row | {"sentence": f"Soup {row['item']}."} for row in design()]
    assert "12 items have one sentence in all conditions" in " ".join(si.load_stimuli(rows).notes)


@pytest.mark.parametrize("column", ["condition", "sentence"])
def test_a_spreadsheets_error_is_not_read_as_text(column):
    with pytest.raises(si.SrlInterpError, match=f"line 3: the column '{column}' holds a spreadsheet's error"):
        si.load_stimuli(changed(design(), 2, **{column: "#NAME?"}))


def test_a_comment_above_json_lines_is_named(tmp_path):
    (tmp_path / "items.jsonl").write_text("\n".join(["// my items", *map(json.dumps, design())]))
    with pytest.raises(si.SrlInterpError, match="line 1: not valid JSON"):
        si.load_stimuli("items.jsonl")
