from collections import Counter

import pytest

import srl_interp as si
from srl_interp.data.crossing import Crossing, find_crossing, function_of, with_implied_predicate


@pytest.fixture(scope="module")
def corpus():
    return si.load_data("constructions")


def example(sentence, question, answer, role="Agent", **columns):
    return si.load_data(
        [{"sentence": sentence, "question": question, "answer": answer, "role": role, **columns}]
    ).examples[0]


def test_role_function_and_order_are_crossed(corpus):
    crossing = Crossing("Agent", "Theme")
    for split in (corpus.train, corpus.dev, corpus.test):
        cells = Counter((*cell, e.extra["order"]) for e in split if (cell := crossing.cell_of(e)))
        assert len(cells) == 8 and len({cells[*cell, "first"] + cells[*cell, "second"] for cell in crossing.cells}) == 1
    assert len({e.extra["construction"] for e in corpus.dev}) == 11 and "Recipient" in corpus.roles


def test_the_columns_describe_the_sentences(corpus):
    by_sentence = {}
    for e in corpus.examples:
        by_sentence.setdefault(e.sentence_id, []).append(e)
        before = e.sentence[: e.answers[0][0]].lower().split()[-1:]
        if e.extra["order"] != "first" and e.extra["function"] == "oblique":
            assert before == ["by" if e.role == "Agent" else "to"]
        if e.role == "Agent":
            assert (e.extra["function"] == "subject") == (e.voice == "active")
    for own in by_sentence.values():
        assert [e.extra["order"] for e in sorted(own, key=lambda e: e.answers)] == ["first", "second", "third"][
            : len(own)
        ]


def test_words_differ_between_splits_and_an_items_question_stays_the_same(corpus):
    for word in (lambda e: e.predicate, lambda e: e.answer.split(" from ")[0].split()[-1].lower()):
        assert len({(word(e), e.split) for e in corpus.examples}) == len({word(e) for e in corpus.examples})
    assert len({(e.item, e.role, e.question) for e in corpus.examples}) == len(
        {(e.item, e.role) for e in corpus.examples}
    )
    assert len({len(e.sentence.split()) for e in corpus.dev}) > 12


@pytest.mark.parametrize(
    ("columns", "role", "function"),
    [
        ({"Function": "nsubj"}, "Experiencer", "subject"),
        ({"function": "by-phrase", "voice": "active"}, "Agent", "elsewhere"),
        ({"voice": "Passive"}, "Theme", "subject"),
        ({"voice": "passive", "predicate": "told"}, "Theme", "elsewhere"),
        ({"construction": "passive relative"}, "Agent", "elsewhere"),
        ({"construction": "cleft"}, "Agent", None),
        ({"construction": "non-passive"}, "Agent", "subject"),
        *(({"function": name}, "Agent", "elsewhere") for name in ("non-subject", "nonsubj", "not subject")),
        ({"voice": "active"}, "Time", None),
        ({}, "Agent", None),
    ],
)
def test_a_users_column_gives_the_function(columns, role, function):
    assert function_of(example("She was told a story.", "What?", "a story", role, **columns)) == function


def test_the_rival_is_the_role_that_shares_both_functions(corpus, pairs):
    assert find_crossing(corpus.train, "Recipient", 10) == Crossing("Recipient", "Agent")
    assert find_crossing(pairs.dev, "Theme", 10) == Crossing("Theme", "Agent")
    assert find_crossing(pairs.dev, "Time", 10) is None


@pytest.mark.parametrize(
    ("sentence", "question", "verb"),
    [
        ("The nurse was seen by the cook.", "Who saw the old nurse?", "seen"),
        ("The cook has bought a watch.", "Who did buy the watch?", "bought"),
        ("The cook praised Ann, who praised Bo.", "Who praised someone?", None),
        ("The cook left and sang.", "Who did it?", None),
        ("The cook stopped and smiled.", "Who stopped and smiled?", None),
    ],
)
def test_a_question_gives_its_verb_only_where_that_is_unambiguous(sentence, question, verb):
    found = with_implied_predicate(given := example(sentence, question, "the cook"))
    assert (found.verb_span and sentence[slice(*found.verb_span)]) == verb and found.id == given.id
