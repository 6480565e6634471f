import itertools

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import srl_interp as si
from srl_interp.training.tagger import count_matches, decode, read_frames, span_f1
from tests import tiny

TAGS = ("O", "B-A", "I-A", "B-B", "I-B")


@given(st.integers(0, 10_000), st.integers(1, 4), st.integers(0, 3))
def test_decoding_equals_brute_force_over_valid_sequences(seed, length, predicate):
    scores, predicate = np.random.default_rng(seed).normal(size=(length, len(TAGS))), predicate % length

    def valid(path):
        pairs = itertools.pairwise([0, *path])
        return path[predicate] == 0 and all(TAGS[b][0] != "I" or TAGS[a][2:] == TAGS[b][2:] for a, b in pairs)

    paths = filter(valid, itertools.product(range(len(TAGS)), repeat=length))
    assert tuple(decode(scores, TAGS, predicate)) == max(paths, key=lambda path: scores[range(length), path].sum())


def test_a_span_is_right_only_in_label_and_both_ends():
    counts = count_matches([[("A", 0, 2), ("B", 3, 4)]], [[("A", 0, 2), ("B", 3, 5), ("A", 3, 4)]])
    assert span_f1(*counts.totals()) == pytest.approx({"f1": 40, "precision": 100 / 3, "recall": 50})


def test_a_tagger_learns_a_planted_rule_and_its_table_relabels_a_corpus(tmp_path):
    """The word before the marked predicate is ARG0 and the one after it ARG1. Only the mark tells two verbs apart."""
    nouns = ["doctor", "nurse", "pilot", "baker", "judge", "guard"]
    random = np.random.default_rng(0)
    lines, rows = [], []
    for number in range(150):
        a, b, c, d = random.permutation(nouns)[:4]
        words = [a, "praised", b, "and", c, "praised", d]
        columns = ["(ARG0*) (V*) (ARG1*) * * * *".split(), "* * * * (ARG0*) (V*) (ARG1*)".split()]
        for index, word in enumerate(words):
            tag, roleset = ("VBD", "praise praise.01") if word == "praised" else ("NN", "- -")
            lines.append(f"doc {number} {index} {word} {tag} * {roleset} {columns[0][index]} {columns[1][index]}")
        lines.append("")
        row = {"sentence": " ".join(words), "question": "Who?", "role": "x", "predicate": "praised"}
        rows += [{**row, "answer": answer, "predicate_start": len(a) + 1} for answer in (a, b, c)]
    corpus = tmp_path / "frames.conll"
    corpus.write_text("\n".join(lines))

    options = {"epochs": 8, "learning_rate": 0.01, "warmup_steps": 5, "dropout": False}
    run = si.train_tagger(tiny.module("roberta"), tokenizer=tiny.tokenizer("roberta"), data=corpus, **options)
    assert run.metrics["f1"] > 95 and set(run.to_frame("roles")["label"]) == {"all", "ARG0", "ARG1"}
    assert si.train_tagger(run, data=corpus, max_steps=1, learning_rate=1e-9).metrics == run.metrics
    one, other = (read_frames(corpus, predicates="verbs", limit=None, seed=seed)["test"] for seed in (1, 2))
    assert one and set(one) == set(other)

    result = si.tag(run, rows[:30], out=tmp_path / "labels.csv")
    scores = run.to_frame("roles").iloc[0]
    assert scores["f1_low"] <= scores["f1"] <= scores["f1_high"] and "(95%, over sentences)" in str(run)
    assert result.interval[0] < result.agreement + 1e-9 < result.interval[1]
    assert "sentences were" in str(result.warnings)
    assert "doctor" not in (tmp_path / "labels.csv").read_text()
    for labels in (result, tmp_path / "labels.csv", result.save(tmp_path / "r.json"), result.to_frame("labels")):
        found = {(e.sentence, e.answer): (e.role, e.raw_role) for e in si.load_data(rows[:30], labels=labels).examples}
        assert [found[row["sentence"], row["answer"]] for row in rows[:3]] == [
            ("Agent", "ARG0"),
            ("Theme", "ARG1"),
            ("Unknown", "Unknown"),
        ]
    with pytest.raises(si.SrlInterpError, match="is not a tagger"):
        si.tag(tmp_path, rows)
