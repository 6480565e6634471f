"""Tables with a column for each role, and the refusals that show how a table or its markup could be read."""

import re
from pathlib import Path

import pandas as pd
import pytest

import srl_interp as si
from srl_interp.data.corpus import respell_roles
from srl_interp.data.crossing import function_of
from srl_interp.data.stimuli.loading import load_either

ROLES = ["Experiencer", "Stimulus"]
TABLE = pd.DataFrame(
    [
        ("The nurse feared the dog.", "fear", "the nurse", "The Dog.", "Experiencer", "fear"),
        ("The dog was admired by Zoë.", "admired", "Zoë", "the dog", "stimulus", "fear"),
        ("Ann's brother frightens Ann.", "frighten", "Ann", "Ann’s brother", "Ann's brother", "frighten"),
        ("The child was startled.", "startle", "The child", "n/a", "Experiencer", "frighten"),
        ("His worry worries the cook.", "worry", "the cook", "His worry", "Stimulus", "frighten"),
    ],
    columns=["Sentence", "verb", "experiencer", "Stimulus", "subject", "class"],
)
MARKED = [
    "[Experiencer, subject: The nurse] [V: feared] [Stimulus: the dog].",
    "[Stimulus, subject: The dog] was [V: admired] by [Experiencer: Zoë].",
    "[Stimulus, subject: Ann's brother] [V: frightens] [Experiencer: Ann].",
    "[Experiencer, subject: The child] was [V: startled].",
    "[Stimulus, subject: His worry] [V: worries] [Experiencer: the cook].",
]


def facts(corpus):
    return {(e.sentence, e.verb_span, e.role, e.answers, function_of(e)) for e in corpus.examples}


def saved(table, name="own.csv"):
    table.to_csv(name, index=False)
    return name


def test_columns_give_what_marks_give_from_any_source():
    TABLE.to_excel("own.xlsx", index=False)
    TABLE.to_json("own.jsonl", orient="records", lines=True)
    for source in (TABLE, TABLE.to_dict("records"), saved(TABLE), "own.xlsx", "own.jsonl"):
        corpus = si.load_data(source, roles=ROLES)
        assert facts(corpus) == facts(si.load_data(MARKED))
        assert not corpus.skips and not corpus.notes and corpus.reading == {"roles": tuple(ROLES)}


def test_other_columns_stay_and_a_comprehension_question_is_not_put_to_the_model():
    table = TABLE.assign(question="Was anyone afraid?", answer="yes", item=[1, None, 2, None, 3])
    examples = [e for e in si.load_data(table, roles=ROLES).examples if e.predicate == "admired"]
    assert [(e.question, e.item) for e in examples] == [("", "1")] * 2
    assert examples[0].extra == {
        "function": "elsewhere",
        "verb": "admired",
        "subject": "Stimulus",
        "class": "fear",
        "user_question": "Was anyone afraid?",
        "user_answer": "yes",
    }


def test_a_slip_in_typing_makes_no_new_voice_or_item():
    table = TABLE[:3].assign(voice=["Active", "active.", "ａｃｔｉｖｅ"], item=["1", "1.0", "１"])
    assert {(e.voice, e.item) for e in si.load_data(table, roles=ROLES).examples} == {("active", "1")}


def test_roles_keep_their_own_names_and_answer_to_propbanks():
    row = {"sentence": "Ann hit Bo with mud.", "a": "Ann", "Patient": "Bo", "Theme": "mud", "voice": "active"}
    corpus = si.load_data([row], roles=["ARG0", "Patient", "Theme"], columns={"ARG0": "a"})
    assert {e.role: e.answer for e in corpus.examples} == {"ARG0": "Ann", "Patient": "Bo", "Theme": "mud"}
    assert [corpus.find_role(name) for name in ("agent", "patient", "theme")] == ["ARG0", "Patient", "Theme"]
    assert [e.role for e in respell_roles(corpus.examples, ("Agent", "Theme"))] == ["Agent", "Patient", "Theme"]
    assert function_of(corpus.examples[0]) == "subject"


@pytest.mark.parametrize(
    ("cells", "reason"),
    [
        (("The cat fears the cat.", "fears", "The cat", "the cat", "Experiencer"), "Experiencer_start"),
        (("Ann fears dogs.", "fears", "Anne", "dogs", "Experiencer"), "Experiencer's phrase is not in the sentence"),
        (("Ann fears big dogs.", "fears", "dogs", "big dogs", "Experiencer"), "the same words"),
        (("Ann fears dogs.", "fears", "", "dogs", "Experiencer"), "is the subject, but has no phrase"),
        (("Ann fears dogs.", "fears", "Ann", "dogs", ""), "subject is empty"),
        (("Ann fears dogs.", "fears", "-", "", "none"), "no role has a phrase"),
        (("Sentence", "verb", "experiencer", "Stimulus", "subject"), "header repeated"),
    ],
)
def test_a_row_that_is_unclear_is_skipped_with_its_line_and_cause(cells, reason):
    table = pd.concat([TABLE, pd.DataFrame([(*cells, "fear")], columns=TABLE.columns)])
    corpus = si.load_data(saved(table), roles=ROLES)
    (skip,) = corpus.skips
    assert skip.line == 7 and reason in skip.reason and facts(corpus) == facts(si.load_data(MARKED))


def test_one_offset_settles_a_phrase_that_stands_twice():
    row = {"sentence": "The cat fears the cat.", "verb": "fear", "Experiencer": "the cat", "Stimulus": "the cat"}
    corpus = si.load_data([{**row, "Stimulus_start": 0}], roles=ROLES)
    assert {e.role: e.answers[0] for e in corpus.examples} == {"Stimulus": (0, 7), "Experiencer": (14, 21)}


def test_without_a_verb_column_only_a_clear_verb_is_taken_and_that_is_said():
    corpus = si.load_data(TABLE.drop(columns="verb"), roles=ROLES)
    assert facts(corpus) == facts(si.load_data(MARKED)) and "in 5 rows, first row 1, no verb" in corpus.notes[0]

    for sentence in ("Ann is afraid of dogs at work.", "Ann seems to fear dogs.", "Ann is wary of dogs in parks."):
        corpus = si.load_data([{"sentence": sentence, "Experiencer": "Ann", "Stimulus": "dogs"}], roles=ROLES)
        assert corpus.examples[0].verb_span is None and "does not show it" in corpus.notes[0]


def test_a_subject_column_of_participants_is_refused_and_can_be_set_aside():
    table = TABLE.assign(subject=range(5))
    with pytest.raises(si.SrlInterpError, match=r"row 1: .*columns=\{'subject': None\}"):
        si.load_data(table, roles=ROLES)
    example = si.load_data(table, roles=ROLES, columns={"subject": None}).examples[0]
    assert function_of(example) is None and "user_subject" in example.extra


def test_evident_roles_are_read_without_the_option():
    for table in (TABLE, TABLE.assign(item=range(5), condition="a", time=300)):
        assert facts(load_either(saved(table))) == facts(si.load_data(MARKED))
    assert set(si.load_data(TABLE.drop(columns="subject")).roles) == set(ROLES)


def test_stimuli_with_columns_named_after_roles_stay_stimuli():
    rows = [
        {"item": 1, "condition": "good", "sentence": "The cook ate the soup.", "agent": "cook", "patient": "soup"},
        {"item": 1, "condition": "bad", "sentence": "The soup ate the cook.", "agent": "soup", "patient": "cook"},
    ]
    assert isinstance(load_either(rows), si.Stimuli)


PLAIN = TABLE.drop(columns="subject")


@pytest.mark.parametrize(
    ("table", "options"),
    [
        (PLAIN.rename(columns={"experiencer": "Feeler", "Stimulus": "Trigger"}), {}),
        (TABLE.assign(noun=["nurse", "dog", "brother", "child", "cook"]), {}),
        (PLAIN.assign(item=range(5)), {}),
        (TABLE.rename(columns={"Sentence": "Text"}), {}),
        (TABLE.rename(columns={"Sentence": "Text"}), {"roles": ROLES}),
        (TABLE, {"roles": ["Experiencer", "Stimuli"]}),
        (pd.DataFrame({"id": range(5), "Text": MARKED}), {}),
    ],
)
def test_a_refusal_lists_the_columns_and_gives_a_call_that_works(table, options):
    for source in (table, saved(table)):
        with pytest.raises(si.SrlInterpError, match=", ".join(table.columns)) as refusal:
            si.load_data(source, **options)
        call = re.search(r"si\.load_data\(.*\)", str(refusal.value))[0]
        corpus = eval(call, {"si": si, "table": table})
        assert {e.answer for e in corpus.examples} == {e.answer for e in si.load_data(MARKED).examples}


@pytest.mark.parametrize(
    "line",
    [
        "<Agent>The cook</Agent> <V>left</V>, at last.",
        '<arg role="Experiencer">The cook</arg> worried.',
        "[ARG0 The cook] [V left].",
        "{Agent: The cook} {V: left}.",
        "[The cook]_Agent [left]_V.",
        "[The cook](Agent) left.",
        "The cook/ARG0 left.",
        "*The cook* left.",
        "{The cook} left.",
    ],
)
def test_another_kind_of_markup_is_shown_ours(line):
    Path("own.txt").write_text(f"{line}\n{line}\n", "utf-8")
    table = pd.DataFrame({"sentence": [line] * 2})
    for source in ([line], "own.txt", table, saved(table), saved(table.assign(genre="news"), "wider.csv")):
        with pytest.raises(si.SrlInterpError, match=r"markup that is not read.*\[Theme, subject: The committee\]"):
            si.load_data(source)


@pytest.mark.parametrize(
    ("line", "cause"),
    [
        ("[Agent: Ann] [V: hit] <Theme>Bo</Theme>.", "markup that is not read"),
        ("[The cook: Agent] [V: left].", "role after the colon"),
        ("[all: Ann] [V: left].", "called 'all'"),
    ],
)
def test_a_role_in_other_markup_beside_ours_is_not_taken_for_text(line, cause):
    with pytest.raises(si.SrlInterpError, match=cause):
        si.load_data([line])


@pytest.mark.parametrize(
    ("source", "options", "cause"),
    [
        (TABLE, {"roles": "Experiencer"}, "is a list"),
        (TABLE, {"roles": ["Stimulus", "stimulus"]}, "twice"),
        (TABLE, {"roles": ["Stimulus", "verb"]}, "is no role"),
        (TABLE, {"roles": ROLES, "role": "Stimulus"}, "Pass one"),
        ("everyday", {"roles": ROLES}, "table of your own"),
        (MARKED, {"roles": ROLES}, "this data has none"),
        ([{"sentence": MARKED[0]}], {"roles": ROLES}, "marks its own roles"),
        ([{"sentence": "Ann left.", "answer": "Ann", "role": "Agent"}], {"roles": ROLES}, "leave roles= out"),
    ],
)
def test_roles_applies_or_is_refused(source, options, cause):
    with pytest.raises(si.SrlInterpError, match=cause):
        si.load_data(source, **options)
