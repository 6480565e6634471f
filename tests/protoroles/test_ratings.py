import shutil
from collections import Counter
from dataclasses import replace

import numpy as np
import pandas as pd
import pytest

import srl_interp as si
from srl_interp.data.files import Document
from srl_interp.data.formats.universal import Tree
from srl_interp.data.words import join_tokens
from srl_interp.protoroles.passives import as_rated, passivise, voice_of
from srl_interp.protoroles.ratings import PROPERTIES, read_v1
from srl_interp.protoroles.train import agreement, evaluate_humans
from tests import ratings

LEMMAS = {
    "saw": "see",
    "seen": "see",
    "seeing": "see",
    "sees": "see",
    "did": "do",
    "has": "have",
    "am": "be",
    "took": "take",
    "picked": "pick",
}


@pytest.fixture(scope="module")
def corpus(data_folder):
    return si.load_ratings()


def tree(text):
    """Words are written word/tag/head/relation, with heads counted from 1."""
    rows = [word.split("/") for word in text.split()]
    columns = [(w, LEMMAS.get(w, w.lower()), "VERB" if r == "root" else "X", t, int(h) - 1, r) for w, t, h, r in rows]
    return Tree(*zip(*columns, strict=True))


@pytest.mark.parametrize(
    ("active", "passive"),
    [
        ("The/DT/2/det cook/NN/3/nsubj saw/VBD/0/root them/PRP/3/dobj ././3/punct", "They were seen by the cook ."),
        ("She/PRP/2/nsubj sees/VBZ/0/root me/PRP/2/dobj", "I am seen by her"),
        ("I/PRP/4/nsubj did/VBD/4/aux n't/RB/4/neg see/VB/0/root Ann/NNP/4/dobj", "Ann was not seen by me"),
        ("We/PRP/4/nsubj ca/MD/4/aux n't/RB/4/neg see/VB/0/root it/PRP/4/dobj", "It can not be seen by us"),
        ("Ann/NNP/3/nsubj has/VBZ/3/aux seen/VBN/0/root dogs/NNS/3/dobj", "Dogs have been seen by Ann"),
        (
            "I/PRP/3/nsubj am/VBP/3/aux seeing/VBG/0/root Ann/NNP/3/dobj and/CC/4/cc him/PRP/4/conj",
            "Ann and he are being seen by me",
        ),
        (
            "Then/RB/4/advmod he/PRP/4/nsubj soon/RB/4/advmod picked/VBD/0/root it/PRP/4/dobj up/RP/4/compound:prt",
            "Then it was soon picked up by him",
        ),
        ("They/PRP/2/nsubj fixed/VBD/0/root it/PRP/2/dobj", "It was fixed by them"),
        ("It/PRP/2/nsubj took/VBD/0/root place/NN/2/dobj", "an idiom"),
        ("We/PRP/2/nsubj put/VBD/0/root it/PRP/2/dobj there/RB/2/advmod", "a complement after the object"),
        (
            "I/PRP/4/nsubj did/VBD/4/aux n't/RB/4/neg see/VB/0/root much/JJ/4/dobj",
            "an indefinite object under negation",
        ),
        ("I/PRP/2/nsubj saw/VBD/0/root (/-LRB-/4/punct Ann/NNP/2/dobj", "an unclosed quote or bracket"),
        ("It/PRP/2/nsubj took/VBD/0/root two/CD/4/nummod hour/NNS/2/dobj", "a measure as object"),
        ("He/PRP/2/nsubj saw/VBD/0/root his/PRP$/4/nmod:poss dog/NN/2/dobj", "a possessive bound by the subject"),
        ("I/PRP/2/nsubj saw/VBD/0/root it/PRP/2/dobj myself/PRP/2/nmod", "a reflexive or reciprocal"),
        ("I/PRP/2/nsubj saw/VBD/0/root Ann/NNP/2/dobj ,/,/3/punct Bo/NNP/3/appos", "an apposition or aside"),
        ("Running/VBG/3/advcl I/PRP/3/nsubj saw/VBD/0/root Ann/NNP/3/dobj", "a dangling participle"),
        (
            "I/PRP/2/nsubj saw/VBD/0/root Ann/NNP/2/dobj and/CC/2/cc you/PRP/1/nmod Bo/NNP/3/remnant",
            "marked word order, or a wh-argument",
        ),
    ],
)
def test_passives(active, passive):
    parsed = tree(active)
    result = passivise(parsed, parsed.heads.index(-1))
    assert (result if isinstance(result, str) else " ".join(result.words)) == passive


def test_a_passive_keeps_the_texts_own_spacing_and_a_core_has_no_modifiers():
    parsed = tree(
        "(/-LRB-/7/punct Ann/NNP/4/nmod:poss 's/POS/2/case cook/NN/7/nsubj did/VBD/7/aux n't/RB/7/neg see/VB/0/root "
        "the/DT/10/det old/JJ/10/amod dog/NN/7/dobj )/-RRB-/7/punct"
    )
    parsed = replace(parsed, glued=frozenset({0, 1, 4, 9}))
    passive = passivise(parsed, 6)
    assert join_tokens(parsed.words, parsed.glued)[0] == "(Ann's cook didn't see the old dog)"
    assert join_tokens(passive.words, passive.glued)[0] == "(The old dog was not seen by Ann's cook)"
    assert (parsed.core(range(1, 4)), parsed.core(range(7, 10))) == ([3], [7, 9])


def test_a_passive_carries_its_spans_ratings_and_split(tmp_path):
    agent, passive = si.load_ratings(ratings.write(tmp_path / "v2")).items[:2]
    assert passive.sentence[slice(*passive.argument)] == agent.sentence[slice(*agent.argument)].lower()
    assert passive.sentence[slice(*passive.predicate)] == "was praised by"
    assert (passive.ratings, passive.split, passive.function, passive.original_function) == (
        agent.ratings,
        "train",
        "object",
        "subject",
    )


def test_a_treebank_that_does_not_match_is_named(tmp_path):
    folder = ratings.write(tmp_path / "v2")
    shutil.copy(folder / "en-ud-dev.conllu", folder / "en-ud-train.conllu")
    with pytest.raises(si.SrlInterpError, match="treebank does not match the ratings"):
        si.load_ratings(folder)
    with pytest.raises(si.SrlInterpError, match="need treebank="):
        si.load_ratings("spr1")


def test_v1_pointers_count_traces_and_follow_chains(tmp_path):
    (tmp_path / "wsj_0001.mrg").write_text(
        "( (S (NP (NN Rain)) (VP (VBD fell))) )\n"
        "( (S (NP-1 (DT The) (NN rice)) (VP (VBD was) (VP (VBN eaten) "
        "(NP (-NONE- *-1)) (PP (IN by) (NP (NNS mice)))))) )"
    )

    def read(token):
        rows = [
            f"0001_1\t{token}\t{pointer}\teat.01\tsubj\t{name}\t5\t{name == 'volition'}"
            for pointer in ("4:0*0:1", "6:1")
            for name in PROPERTIES
        ]
        header = "Sentence.ID\tPred.Token\tArg.Pos\tRoleset\tGram.Func\tProperty\tResponse\tApplicable"
        return list(read_v1(Document(tmp_path / "v1.tsv", "\n".join([header, *rows]).encode()), tmp_path, Counter()))

    items = read(3)
    assert [(item.sentence[slice(*item.argument)], item.voice) for item in items] == [
        ("The rice", "passive"),
        ("mice", "passive"),
    ]
    assert items[0].ratings == ((3,),) * 9 + ((5,),)
    with pytest.raises(si.SrlInterpError, match="does not match the ratings"):
        read(1)


def test_v2_counts_and_human_agreement(corpus):
    assert sum(not item.generated for item in corpus.items) + sum(corpus.skipped.values()) == 6091
    assert len({(item.sentence, item.split) for item in corpus.items}) == len({item.sentence for item in corpus.items})
    means = pd.DataFrame(evaluate_humans(corpus.split("test"))).groupby("set")[["n", "accuracy"]].mean()
    assert means["n"]["active"] == 382
    assert means["accuracy"][["active", "paper's passive"]].tolist() == pytest.approx([83.9, 84.0], abs=0.5)


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize(
    ("left", "right", "expected"),
    [
        ([1, 1, 0, 0], [1, 0, 0, 0], [75, 200 / 3, 0.5]),
        ([0, 0], [1, 0], [50, 0, 0]),
        ([0, 0], [0, 0], [100, np.nan, np.nan]),
        ([1, 1], [1, 1], [100, 100, np.nan]),
        ([], [], [np.nan, np.nan, np.nan]),
    ],
)
def test_agreement_gives_accuracy_f1_and_kappa_or_nan_where_one_is_undefined(left, right, expected):
    found = agreement(np.array(left, bool), np.array(right, bool))
    np.testing.assert_allclose([found["accuracy"], found["positive_f1"], found["kappa"]], expected)


@pytest.mark.parametrize(
    ("sentence", "given", "rated", "voice"),
    [
        ("The board was warned by the auditor.", "warned", "was warned by", "passive"),
        ("The board was warned by the auditor.", "was warned", "was warned by", "passive"),
        ("The board was warned by the auditor.", "warned by", "was warned by", "passive"),
        ("It may not have been sternly told off by us.", "told", "may not have been sternly told off by", "passive"),
        ("She wasn't seen by them.", "seen", "wasn't seen by", "passive"),
        ("The board was warned.", "was warned", "warned", "passive"),
        ("The auditor has warned the board.", "has warned", "warned", "active"),
        ("The auditor was standing by the door.", "standing", "standing", "active"),
        ("The auditor has passed by the door.", "passed", "passed", "active"),
        ("The auditor has a dog.", "has", "has", "active"),
        ("The auditor took care of it.", "took care of", "took care of", "active"),
    ],
)
def test_a_predicate_takes_the_form_of_the_rated_items(sentence, given, rated, voice):
    span = sentence.index(given), sentence.index(given) + len(given)
    assert sentence[slice(*as_rated(sentence, span, []))] == rated
    assert voice_of(sentence, span) == voice


def test_the_verb_of_a_generated_passive_gives_that_passives_predicate(corpus):
    passives = [item for item in corpus.items if item.generated]
    found = []
    for item in passives:
        start, end = item.predicate
        last_word = item.sentence.rindex(" ", start, end - len(" by")) + 1, end - len(" by")
        if item.sentence[slice(*last_word)].endswith("ed"):
            found.append(as_rated(item.sentence, last_word, [item.argument]) == item.predicate)
    assert len(found) > 300 and np.mean(found) > 0.95
