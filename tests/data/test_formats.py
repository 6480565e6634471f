"""The public formats, archives, limits on size, damaged files, and labels from a tagger."""

import gzip
import io
import shutil
import tarfile
import tempfile
import zipfile
from collections import Counter
from dataclasses import replace
from functools import cache
from pathlib import Path

import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import srl_interp as si
from srl_interp.data.files import MAX_LINE
from srl_interp.data.loading import label_answer, read_source

FORMATS = Path(__file__).parents[1] / "fixtures" / "formats"
EXPECTED = {
    "sample.qa": [
        ("Agent", "The cook"),
        ("Theme", "the rice"),
        ("Time", "on Monday"),
        ("Theme", "The cook"),
        ("Agent", "the chef"),
    ],
    "sample.csv": [("Agent", "The café's owner"), ("Theme", "Zoë"), ("Theme", "no"), ("Experiencer", "the child")],
    "sample.jsonl": [("Agent", "The café's owner"), ("Theme", "Zoë"), ("Theme", "no"), ("Experiencer", "the child")],
    "bank.jsonl": [("Agent", "The cook"), ("Theme", "the rice")],
    "sample.gold.csv": [("Agent", "The cook"), ("Theme", "the rice")],
    "ontonotes.conll": [("Agent", "The cook"), ("Theme", "the rice"), ("Time", "today")],
    "doc.xml.gold_skel": [("Agent", "She"), ("Theme", "poems")],
    "allennlp.jsonl": [("Agent", "The cook"), ("Theme", "the rice"), ("Time", "Monday")],
}


def answers(corpus):
    return sorted((example.role, example.answer) for example in corpus.examples)


@pytest.mark.parametrize("name", EXPECTED)
def test_each_format_is_recognised_from_its_content_also_gzipped(name, tmp_path):
    shutil.copytree(FORMATS, tmp_path / "f")
    disguised = tmp_path / "f" / "doc.xml.bin"
    disguised.write_bytes(gzip.compress((FORMATS / name).read_bytes()))
    assert answers(si.load_data(FORMATS / name)) == answers(si.load_data(disguised)) == sorted(EXPECTED[name])


def test_skips_have_reasons_and_lines():
    skips = si.load_data(FORMATS / "sample.qa").skips
    assert [(skip.line, skip.reason) for skip in skips] == [
        (7, "answer not in the sentence"),
        (11, "answer occurs more than once"),
    ]
    assert si.load_data(FORMATS / "bank.jsonl").skipped == {"most judges did not find the question valid": 1}


@pytest.mark.parametrize("name", ["sample.qa", "bank.jsonl"])
def test_an_unknown_question_word_is_skipped_and_not_called_other(name, tmp_path):
    (path := tmp_path / name).write_text((FORMATS / name).read_text().replace("who", "whoo", 1))
    assert si.load_data(path).skipped["not a QA-SRL question word"] == 1


def test_a_malformed_line_is_named(tmp_path):
    (path := tmp_path / "bad.qa").write_text((FORMATS / "sample.qa").read_text().replace("\tthe rice", " the rice"))
    with pytest.raises(si.SrlInterpError, match=r"bad.qa, line 5: expected seven"):
        si.load_data(path)


def test_a_folder_or_an_archive_of_splits(tmp_path):
    (folder := tmp_path / "corpus").mkdir()
    for name, source in {
        "a.train.qa": "sample.qa",
        "validation.jsonl": "bank.jsonl",
        "README.md": "sample.csv",
    }.items():
        shutil.copy(FORMATS / source, folder / name)
    for source in (folder, *(shutil.make_archive(tmp_path / "packed", kind, folder) for kind in ("gztar", "zip"))):
        corpus = si.load_data(source)
        assert (len(corpus.train), len(corpus.dev), len(corpus.test), corpus.split_given) == (5, 2, 0, True)


def test_an_archive_writes_nothing(tmp_path):
    content = (FORMATS / "sample.qa").read_bytes()
    (inner := tmp_path / "inner").mkdir()
    with tarfile.open(inner / "a.tar", "w") as archive:
        member, link = tarfile.TarInfo("../escaped.qa"), tarfile.TarInfo("link.qa")
        member.size, link.type, link.linkname = len(content), tarfile.SYMTYPE, str(FORMATS / "sample.qa")
        archive.addfile(member, io.BytesIO(content))
        archive.addfile(link)
    assert len(si.load_data(inner / "a.tar").examples) == 5
    assert [path.name for path in tmp_path.rglob("*") if path.is_file()] == ["a.tar"]


def zipped(name, content):
    with zipfile.ZipFile(buffer := io.BytesIO(), "w", zipfile.ZIP_DEFLATED) as bundle:
        bundle.writestr(name, content)
    return buffer.getvalue()


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (lambda: gzip.compress(b"a" * (40 << 20), 6), "unpacks to more"),
        (lambda: zipped("a.qa", b"a" * (40 << 20)), "unpacks to more"),
        (lambda: zipped("[Content_Types].xml", b"a" * (40 << 20)), "unpacks to more"),
        (lambda: b"sentence,question\n" + b"a" * (MAX_LINE + 1), "line 2: longer than the limit"),
        (lambda: b'{"a":' * 40 + b"1" + b"}" * 40, "nested deeper"),
        (lambda: b'{"a":' + b"[" * 100_000, "nested deeper"),
        (lambda: b"", "is empty"),
        (lambda: b"just some prose\n", "no known format"),
    ],
)
def test_limits_refuse(tmp_path, content, message):
    (path := tmp_path / "file").write_bytes(content())
    with pytest.raises(si.SrlInterpError, match=message):
        si.load_data(path)


PIECES = st.sampled_from(
    [b"", b"\n", b"\t", b",", b'"', b"(", b")", b"{", b"[", b"-1", b"9" * 30, b"null", b"\xff", b"\0", b" ", b"\\ud800"]
)
EDITS = st.lists(st.tuples(st.floats(0, 1), st.integers(0, 40), PIECES | st.binary(max_size=3)), min_size=1, max_size=3)


def damage(raw, edits):
    for place, length, piece in edits:
        start = int(place * len(raw))
        raw = raw[:start] + piece + raw[start + length :]
    return raw


@pytest.mark.parametrize("name", [*EXPECTED, "gzip", "tar", "xlsx"])
@settings(max_examples=40)
@given(edits=EDITS)
def test_any_damage_gives_a_clear_error_or_sound_examples(name, edits):
    with tempfile.TemporaryDirectory() as folder:
        for companion in ("sample.full.csv", "doc.xml.conllu"):
            shutil.copy(FORMATS / companion, folder)
        (path := Path(folder, "doc.xml.bin")).write_bytes(damage(sample_bytes(name), edits))
        try:
            corpus = si.load_data(path)
        except si.SrlInterpError as error:
            assert folder in str(error)
            return
    assert corpus.hash and all(0 <= start < end <= len(e.sentence) for e in corpus.examples for start, end in e.answers)


@cache
def sample_bytes(name):
    buffer = io.BytesIO()
    if name == "gzip":
        return gzip.compress(sample_bytes("sample.qa"), mtime=0)
    if name == "tar":
        with tarfile.open(fileobj=buffer, mode="w") as archive:
            archive.add(FORMATS / "sample.qa", "sample.qa")
        return buffer.getvalue()[:1536]
    if name == "xlsx":
        pd.read_csv(FORMATS / "sample.csv").to_excel(buffer, index=False)
        return buffer.getvalue()
    return (FORMATS / name).read_bytes()


@pytest.mark.parametrize(("argument", "label"), [((0, 5), "A"), ((0, 4), "Unknown"), ((3, 40), "A")])
def test_an_argument_must_cover_half_of_the_answer(argument, label):
    assert label_answer((0, 10), [("A", *argument)]) == label


def test_predictions_label_questions():
    corpus = si.load_data(FORMATS / "sample.qa", labels=FORMATS / "allennlp.jsonl")
    assert [e.raw_role for e in corpus.examples] == ["ARG0", "ARG1", "ARGM-TMP", "Unknown", "Unknown"]
    row = {
        "sentence": "The cook burned the rice today.",
        "question": "When?",
        "answer": "today",
        "role": "x",
        "verb": "burned",
    }
    assert answers(si.load_data([row], labels=FORMATS / "ontonotes.conll")) == [("Time", "today")]
    with pytest.raises(si.SrlInterpError, match="never relabelled"):
        si.load_data(corpus, labels="slots")
    with pytest.raises(si.SrlInterpError, match="cover no question"):
        si.load_data("minimal-pairs", labels="propbank")


@pytest.fixture(scope="module")
def qasrl(data_folder):
    return si.load_data("qasrl")


def test_qasrl_counts(qasrl):
    assert [len(qasrl.split(name)) for name in ("train", "dev", "test")] == [6200, 2095, 2113]
    assert qasrl.skipped == {"answer occurs more than once": 187 + 83 + 80, "answer not in the sentence": 27 + 5 + 8}
    roles = Counter(example.role for example in qasrl.dev)
    assert [roles[name] for name in ("Time", "Location", "Manner", "Cause")] == [230, 178, 100, 73]
    assert sum(e.role == "Agent" and e.voice == "passive" for e in qasrl.dev) == 13


def test_the_other_corporas_counts(data_folder):
    bank, frames = si.load_data("qasrl-bank"), list(read_source("propbank-ewt"))
    assert (len(bank.examples), len(si.load_data("qasrl-gs").examples)) == (7183, 3474) and not bank.skips
    assert Counter(framed.split for framed in frames) == {"train": 12543, "dev": 1974, "test": 2062}
    assert Counter(f.split for f in frames for _ in f.frames) == {"train": 40486, "dev": 4977, "test": 4799}


def test_the_bundled_labels_cover_qasrl(data_folder):
    corpus = si.load_data("qasrl", labels="propbank")
    assert len(corpus.examples) == 10408 and {e.raw_role for e in corpus.examples if e.role == "Agent"} >= {"ARG0"}


def test_the_paper_protocol_takes_the_bundled_labels_only_for_the_name_qasrl(data_folder, qasrl, gpt2):
    loaded = replace(qasrl, train=qasrl.train[:200], dev=qasrl.dev[:100], test=())
    bank_lines = gzip.decompress((data_folder / "qasrl-bank" / "dev.jsonl.gz").read_bytes()).splitlines()
    Path("bank.jsonl").write_bytes(b"\n".join(bank_lines[:200]))

    for data, labels in (("qasrl", "propbank"), (loaded, "slots"), ("bank.jsonl", "slots")):
        result = si.ablate(gpt2, data=data, protocol="paper", limit=20, neurons={0: [1]}, controls=0)
        assert result.settings["data"]["labels"] == labels
