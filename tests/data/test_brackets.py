"""Sentences with their roles marked in brackets, and the bundled corpus that is written so."""

import re
from collections import Counter
from pathlib import Path

import pandas as pd
import pytest

import srl_interp as si
from srl_interp.data.crossing import find_rival_roles, function_of
from srl_interp.data.splits import text_key
from tests import tiny

LINES = [
    "[Theme, subject: The committee] was [V: warned] by [Agent: the auditor].",
    "[Time: On Monday], [Agent, subject: the cook] [V: thanked] [Theme: the cook].",
    r"[Experiencer, subject: Zoë] [V: fears] [Stimulus: the \[sic\] dog].",
]
EXPECTED = {
    ("The committee was warned by the auditor.", "warned", "Theme", 0, "The committee", "subject"),
    ("The committee was warned by the auditor.", "warned", "Agent", 28, "the auditor", "elsewhere"),
    ("On Monday, the cook thanked the cook.", "thanked", "Time", 0, "On Monday", "elsewhere"),
    ("On Monday, the cook thanked the cook.", "thanked", "Agent", 11, "the cook", "subject"),
    ("On Monday, the cook thanked the cook.", "thanked", "Theme", 28, "the cook", "elsewhere"),
    ("Zoë fears the [sic] dog.", "fears", "Experiencer", 0, "Zoë", "subject"),
    ("Zoë fears the [sic] dog.", "fears", "Stimulus", 10, "the [sic] dog", "elsewhere"),
}


def facts(corpus):
    return {
        (e.sentence, e.sentence[slice(*e.verb_span)], e.role, e.answers[0][0], e.answer, function_of(e))
        for e in corpus.examples
    }


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
@pytest.mark.parametrize("newline", ["\n", "\r\n"])
def test_a_text_file_gives_each_marked_phrase(encoding, newline):
    Path("marked.txt").write_bytes(newline.join(["# a comment", *LINES, "", ""]).encode(encoding))
    assert facts(si.load_data("marked.txt")) == EXPECTED


def test_a_list_and_a_column_give_the_same_and_other_columns_are_kept():
    table = pd.DataFrame({"Sentence": LINES, "genre": ["news", "diary", "diary"]})
    table.to_csv("marked.csv", index=False)
    table.to_excel("marked.xlsx", index=False)
    for source in (LINES, table, "marked.csv", "marked.xlsx"):
        assert facts(si.load_data(source)) == EXPECTED
    assert Counter(example.extra["genre"] for example in si.load_data(table).examples) == {"news": 2, "diary": 5}


@pytest.mark.parametrize(
    ("line", "cause"),
    [
        ("[Agent: Ann] left.", "no verb is marked"),
        ("[Agent: Ann] [V: came] and [V: left].", "2 verbs are marked"),
        ("[Agent: Ann [V: left].", "not part of a mark"),
        ("[Agent: ] [V: left].", "is empty"),
        ("[Agent subject: Ann] [V: left].", "needs a comma"),
        ("[Agent, subject: Ann] [V: hit] [Theme, subject: Bo].", "more than one phrase"),
    ],
)
def test_a_malformed_line_is_named_with_its_cause(line, cause):
    with pytest.raises(si.SrlInterpError, match=f"row 2: .*{cause}"):
        si.load_data([LINES[0], line])


def test_a_role_with_a_stray_full_stop_is_the_same_role():
    rows = tiny.crossed_rows("role", 10)
    rows[0]["role"] = "Agent."
    assert set(si.load_data(rows).roles) == {"Agent", "Theme"}


def test_rows_that_a_study_could_not_use_are_counted(gpt2):
    rows = [{**row, "answer_start": row["sentence"].index(row["answer"])} for row in tiny.crossed_rows("role", 100)]
    for row in rows[:23]:
        row["answer_start"] += 1
    pd.DataFrame(rows).to_csv("own.csv", index=False)
    result = si.ablate(gpt2, data="own.csv", neurons={0: [1]}, layer=1, controls=0)
    assert sum(result.settings["skipped"].values()) == 23 and "23 " in " ".join(result.warnings)


def test_an_item_in_two_splits_is_only_scored(gpt2):
    rows = [{**row, "item": n // 4} for n, row in enumerate(tiny.crossed_rows("role", 100))]
    scorer = tiny.fitted_scorer(gpt2, si.load_data(rows), si.Protocol(layer=1), cache=False)
    fitted, scored = ({own.example.item for own in part} for part in (scorer.items.fitted, scorer.items.scorable))
    assert fitted and not fitted & scored and scorer.items.splits.skipped["training item is also scored"] == 50


def test_everyday_is_the_default_and_does_not_give_the_agent_away():
    corpus = si.load_data("everyday")
    assert si.load_data("auto").hash == corpus.hash and not corpus.skips and not corpus.notes
    roles = "Agent Theme Recipient Experiencer Instrument Location Time Manner Cause".split()
    assert set(corpus.roles) == set(roles) and find_rival_roles(corpus.examples)["Agent"] == "Theme"
    splits = [{text_key(e.sentence) for e in part} for part in (corpus.train, corpus.dev, corpus.test)]
    assert len(set.union(*splits)) == sum(map(len, splits)) >= 1200

    agents = [example for example in corpus.examples if example.role == "Agent"]
    elsewhere = [example for example in agents if function_of(example) == "elsewhere"]
    after_by = [e for e in elsewhere if e.sentence[: e.answers[0][0]].lower().endswith("by ")]
    every_by = sum(len(re.findall(r"\bby\b", sentence)) for sentence in {e.sentence for e in corpus.examples})
    assert len(elsewhere) > len(agents) / 3 and len(after_by) < 0.9 * len(elsewhere)
    assert len(after_by) < 0.75 * every_by
