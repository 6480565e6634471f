"""Reading stimuli: the forms that people keep them in, and the items that cannot be used."""

import random

import pandas as pd
import pytest

import srl_interp as si

EVENTS = [("cook", "ate", "soup"), ("boy", "kicked", "ball"), ("girl", "read", "book"), ("nurse", "folded", "sheet")]


def long_rows(**more):
    return [
        {"item": n, "condition": condition, "sentence": f"The {a} {verb} the {b} today.", "region": verb, **more}
        for n, (agent, verb, theme) in enumerate(EVENTS, 1)
        for condition, a, b in (("Plausible", agent, theme), ("Implausible", theme, agent))
    ]


def content(stimuli):
    return [(a.sentence, b.sentence, a.region_text, b.region_text) for a, b in stimuli.pairs]


def marked(row, left, right):
    sentence = row["sentence"].replace(row["region"], left + row["region"] + right)
    return {"item": row["item"], "condition": row["condition"], "sentence": sentence}


def in_parts(row):
    prefix, target, suffix = row["sentence"].partition(row["region"])
    return {"item": row["item"], "condition": row["condition"], "prefix": prefix, "target": target, "suffix": suffix}


@pytest.mark.parametrize(
    "rows",
    [
        [marked(row, "*", "*") for row in long_rows()],
        [marked(row, "[", "]") for row in long_rows()],
        [in_parts(row) for row in long_rows()],
        [row | {"item": None if n % 2 else row["item"]} for n, row in enumerate(long_rows())],
        [
            row | {"condition": row["condition"].upper() if n == 2 else row["condition"]}
            for n, row in enumerate(long_rows())
        ],
        random.Random(0).sample(long_rows() * 3, 24),
        [
            {"Plausible": a["sentence"], "Implausible": b["sentence"], "region": a["region"]}
            for a, b in zip(long_rows()[::2], long_rows()[1::2], strict=True)
        ],
    ],
)
def test_every_form_gives_the_same_pairs(rows):
    assert content(si.load_stimuli(rows)) == content(si.load_stimuli(long_rows()))
    assert content(si.load_stimuli(rows))[0] == (
        "The cook ate the soup today.",
        "The soup ate the cook today.",
        "ate",
        "ate",
    )


@pytest.mark.parametrize("name", ["lab.csv", "lab.xlsx"])
def test_a_labs_headers_are_refused_with_the_mapping_and_read_with_it(name):
    frame = pd.DataFrame(long_rows(List=2)).set_axis(["Set", "Plaus", "Wording", "CW", "List"], axis=1)
    if name.endswith("csv"):
        frame.to_csv(name, sep=";", index=False, encoding="utf-16")
    else:
        frame.to_excel(name, index=False)
    with pytest.raises(si.SrlInterpError, match=r"it has Set, Plaus, Wording, CW, List.*columns=\{'item'"):
        si.load_stimuli(name)
    stimuli = si.load_stimuli(
        name, columns={"item": "Set", "condition": "Plaus", "sentence": "Wording", "region": "CW"}
    )
    assert content(stimuli) == content(si.load_stimuli(long_rows())) and str(stimuli.rows[0].extra["List"]) == "2"


@pytest.mark.parametrize(
    ("spoil", "skips"),
    [
        (lambda rows: rows.pop(3), [("its item lacks a condition", 4)]),
        (lambda rows: rows.insert(3, rows[2]), [("its item has a condition twice", line) for line in (4, 5, 6)]),
        (
            lambda rows: rows[2].update(region="threw"),
            [("region is not in the sentence", 4), ("its item lacks a condition", 5)],
        ),
        (
            lambda rows: rows[2].update(region="the"),
            [("region occurs more than once", 4), ("its item lacks a condition", 5)],
        ),
        (lambda rows: rows[2].update(condition="Plausable"), [("its item lacks a condition", line) for line in (4, 5)]),
    ],
)
def test_a_broken_item_is_skipped_and_counted_with_its_lines(spoil, skips):
    spoil(rows := long_rows())
    pd.DataFrame(rows).to_csv("set.csv", index=False)
    with pytest.warns(si.SrlInterpWarning, match=r"skipped.*line 4"):
        stimuli = si.load_stimuli("set.csv")
    assert [(skip.reason, skip.line) for skip in stimuli.skips] == skips and len(stimuli.pairs) == 3


def test_a_contrast_is_asked_for_only_where_it_is_open():
    rows = long_rows() + [row | {"condition": "Odd"} for row in long_rows()[::2]]
    with pytest.warns(si.SrlInterpWarning, match="Pass contrast="):
        assert si.load_stimuli(rows).contrast is None
    assert si.load_stimuli(rows, contrast=("odd", "Plausible")).contrast == ("Odd", "Plausible")
    with pytest.raises(si.SrlInterpError, match="Did you mean 'Odd'"):
        si.load_stimuli(rows, contrast=("Oddd", "Plausible"))


def test_a_second_factor_is_named_in_the_refusal():
    rows = long_rows(tense="past") + [row | {"sentence": f"So {row['sentence']}"} for row in long_rows(tense="then")]
    with pytest.raises(si.SrlInterpError, match="'within': 'tense'"):
        si.load_stimuli(rows)
    assert len(si.load_stimuli(rows, columns={"within": "tense"}).pairs) == 8


def test_word_order_cannot_explain_the_bundled_reversals():
    pairs = si.load_stimuli("role-reversals").pairs
    assert len(pairs) == 160 and all(
        sorted(a.sentence[:-1].lower().split()) == sorted(b.sentence[:-1].lower().split()) for a, b in pairs
    )
    for (active, reversal), (passive, _) in zip(pairs[::2], pairs[1::2], strict=True):
        assert passive.sentence.split()[1] == reversal.sentence.split()[1] != active.sentence.split()[1]


def test_the_real_sets_load_as_downloaded(data_folder):
    role = si.load_stimuli(data_folder / "stimuli" / "ROLE-88.tsv")
    assert (len(role.pairs), role.contrast, role.compares, role.skips) == (44, ("a", "b"), "region", ())
    assert content(role)[0][2] == content(role)[0][3] and "expected" in role.rows[0].extra
    for name in ("passive_1", "animate_subject_passive"):
        blimp = si.load_stimuli(data_folder / "stimuli" / f"{name}.jsonl")
        assert (len(blimp.pairs), blimp.contrast, blimp.compares) == (1000, ("good", "bad"), "sentence")
    assert content(blimp)[0][2:] == ("waitresses", "picture")


@pytest.mark.parametrize(
    "row",
    [
        {"good": "The keys *are* here.", "bad": "*The keys *is* here."},
        {"prefix": "The keys", "good": "are", "bad": "is", "suffix": "here."},
        {
            "good": "The keys are here.",
            "bad": "# The keys is here.",
            "region_good": "are",
            "region_bad": "is",
            "UID": 1,
        },
    ],
)
def test_wide_rows_keep_their_context_their_regions_and_their_other_columns(row):
    stimuli = si.load_stimuli([row | {"condition": "short"}])
    assert (
        content(stimuli) == [("The keys are here.", "The keys is here.", "are", "is")] and stimuli.compares == "region"
    )
    assert stimuli.rows[0].extra["condition"] == "short"


def test_a_context_is_scored_before_its_sentence_but_a_label_is_not():
    rows = [
        {"item": 1, "condition": own, "context": text, "sentence": "She left."}
        for own, text in (("a", "Ann woke."), ("b", "Bob woke."))
    ]
    assert content(si.load_stimuli(rows)) == [("Ann woke. She left.", "Bob woke. She left.", "She left.", "She left.")]
    assert content(si.load_stimuli(long_rows(context="neutral"))) == content(si.load_stimuli(long_rows()))


def test_empty_cells_as_r_writes_them_are_no_words_and_a_blank_region_is_counted():
    rows = [
        {"good": "Ann left.", "bad": bad, "region": region}
        for bad, region in (("Ann leaved.", "Ann"), ("NA", "Ann"), ("Ann leave.", ""))
    ]
    assert si.load_stimuli(rows).skipped == {"no sentence": 1, "no region": 2, "its item lacks a condition": 1}


def test_numbers_as_conditions_keep_their_signs():
    rows = [{"item": 1, "condition": code, "sentence": f"Sentence {code}"} for code in (1, 0, -1)]
    assert si.load_stimuli(rows, contrast=(1, -1.0)).contrast == ("1", "-1")


def test_setting_a_column_aside_does_not_take_one_that_is_called_none():
    rows = [{"none": "No cook left.", "some": "Some cook left.", "context": "high"}]
    stimuli = si.load_stimuli(rows, columns={"context": None}, contrast=("none", "some"))
    assert content(stimuli) == [("No cook left.", "Some cook left.", None, None)]
