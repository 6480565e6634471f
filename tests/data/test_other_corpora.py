"""Universal Propositions, QANom and SQuAD."""

import json
from collections import Counter
from pathlib import Path

import datasets
import pytest

import srl_interp as si

GERMAN = """# sent_id 1
1 Den der DET ART _ 2 det _ _ _
2 Mann Mann NOUN NN _ 3 dobj _ _ A1
3 beißt beißen VERB VVFIN _ 0 root Y bite.01 _
4 der der DET ART _ 5 det _ _ _
5 Hund Hund NOUN NN _ 3 nsubj _ _ A0
6-7 im _ _ _ _ _ _ _ _
6 in in ADP APPR _ 8 case _ _ _
7 dem der DET ART _ 8 det _ _ _
8 Park Park NOUN NN _ 3 nmod _ _ AM-LOC
9 . . PUNCT $. _ 3 punct _ _ _
"""
ENGLISH = """1 The the DET DT _ 2 det _ _ _ _
2 dog dog NOUN NN _ 0 root _ _ _ ARG0
3 that that PRON WDT _ 4 nsubj _ _ _ R-ARG0
4 barked bark VERB VBD _ 2 acl:relcl _ _ bark.01 V
"""


def saved(text):
    Path("up.conllu").write_text(text.replace(" ", "\t"), "utf-8")
    return "up.conllu"


def test_phrases_function_and_order_come_from_the_tree():
    with pytest.warns(si.SrlInterpWarning, match="projected automatically"):
        found = si.load_data(saved(GERMAN)).examples
    assert [(e.role, e.answer, e.extra["function"], e.extra["order"]) for e in found] == [
        ("Theme", "Den Mann", "object", "first"),
        ("Agent", "der Hund", "subject", "second"),
        ("Location", "im Park", "oblique", None),
    ]
    assert {e.question for e in found} == {"beißt"} and found[0].sentence == "Den Mann beißt der Hund im Park ."


def test_a_phrase_leaves_out_the_clause_of_its_own_predicate():
    assert [example.answer for example in si.load_data(saved(ENGLISH)).examples] == ["The dog"]


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        (GERMAN.replace("4 der der DET ART _ 5 det _ _ _\n", ""), "line 5: expected word 4"),
        (ENGLISH.replace(" _ _\n", "\n", 1), "line 2: expected word 2 with 10 columns"),
        (GERMAN + "\n1-2 im _ _ _ _ _ _ _ _\n", "line 13: this sentence has no words"),
    ],
)
def test_a_damaged_sentence_names_its_line(text, cause):
    with pytest.raises(si.SrlInterpError, match=cause):
        si.load_data(saved(text))


def test_squad_files_and_datasets_give_the_same_questions():
    asked = {"question": "Who left?", "answers": [{"text": "Ann", "answer_start": 9}]}
    Path("squad.json").write_text(
        json.dumps({"data": [{"paragraphs": [{"context": "Ann said Ann left.", "qas": [asked]}]}]})
    )
    with pytest.raises(si.SrlInterpError, match="pass role="):
        si.load_data("squad.json")
    row = {"context": "Ann said Ann left.", "question": "Who left?", "answers": {"text": ["Ann"], "answer_start": [9]}}
    (own,), (hub,) = (
        si.load_data(source, role="Agent").examples for source in ("squad.json", datasets.Dataset.from_list([row]))
    )
    assert own == hub and own.answers == ((9, 12),)


@pytest.mark.parametrize(("name", "label", "count"), [("de", "A0", 619), ("en_ewt", "ARG0", 1733)])
def test_universal_propositions_load_as_downloaded(data_folder, name, label, count):
    corpus = si.load_data(data_folder / "up" / f"{name}-up-dev.conllu.gz")
    assert Counter(example.raw_role for example in corpus.examples)[label] == count


def test_qanom_and_xquad_load_as_downloaded(data_folder):
    nouns = si.load_data(data_folder / "qanom" / "qanom_dataset.zip")
    assert len(nouns.dev) == 5577 - 112 and nouns.train and nouns.test  # 112 are no verbal nouns
    assert len(si.load_data(data_folder / "squad" / "xquad.en.json", role="Other").examples) == 1190


def test_a_function_is_that_toward_the_predicate_itself():
    found = si.load_data(
        saved(
            "1 I I PRON PRP _ 2 nsubj _ _ _ _\n2 met meet VERB VBD _ 0 root _ _ _ _\n"
            "3 someone someone NOUN NN _ 2 dobj _ _ _ ARG0\n4 who who PRON WP _ 5 nsubj _ _ _ R-ARG0\n"
            "5 sang sing VERB VBD _ 3 acl:relcl _ _ sing.01 V\n"
        )
    )
    assert [example.extra["function"] for example in found.examples] == [None]


def test_voice_comes_from_features_and_chinese_gets_no_spaces():
    (finnish,) = si.load_data(
        saved("1 Talo talo NOUN N _ 2 dobj _ _ A1\n2 myytiin myydä VERB V Voice=Pass 0 root Y sell.01 _\n")
    ).examples
    (chinese,) = si.load_data(
        saved("1 厨师 厨师 NOUN N _ 2 nsubj _ _ A0\n2 吃 吃 VERB V _ 0 root Y eat.01 _\n")
    ).examples
    assert (finnish.voice, chinese.sentence) == ("passive", "厨师吃")


def test_a_later_squad_answer_keeps_its_own_place():
    answers = {"text": ["left", "Ann"], "answer_start": [13, 9]}
    (example,) = si.load_data(
        [{"context": "Ann said Ann left.", "question": "Who?", "answers": answers}], role="Agent"
    ).examples
    assert example.answers == ((13, 17), (9, 12))
