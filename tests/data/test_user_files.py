import csv
import io
import unicodedata
from collections import Counter
from pathlib import Path

import pandas as pd
import pytest

import srl_interp as si
from srl_interp.data.bundled import minimal_pairs

SAMPLE = Path(__file__).parents[1] / "fixtures" / "formats" / "sample.csv"
TEXT = SAMPLE.read_text("utf-8")
ROWS = list(csv.reader(io.StringIO(TEXT)))
ROW = {"sentence": "The dog bit the dog.", "question": "Who was bitten?", "answer": "the dog", "role": "Theme"}


def written(rows, **dialect):
    csv.writer(buffer := io.StringIO(), **dialect).writerows(rows)
    return buffer.getvalue()


def workbook():
    pd.DataFrame([["Stimuli"], [], *ROWS]).to_excel(buffer := io.BytesIO(), index=False, header=False)
    return buffer.getvalue()


VARIANTS = {
    **{encoding: TEXT.encode(encoding) for encoding in ("utf-8-sig", "utf-16", "utf-16-le", "utf-16-be", "cp1252")},
    "crlf": TEXT.replace("\n", "\r\n"),
    "semicolons": written(ROWS, delimiter=";"),
    "tabs": written(ROWS, delimiter="\t"),
    "bare tabs": "\n".join(map("\t".join, ROWS)),
    "title": f"sep=,\nMy stimuli: sentence, question and so on\n\n{TEXT}",
    "empty rows": TEXT.replace("active\n", "active\n,,,,,,\n\n"),
    "header": TEXT.replace("sentence,question,answer,role", " Sentence ,QUESTION, Answer,Role "),
    "curly": TEXT.replace("café's", "café’s").replace('""no""', "“no”"),
    "decomposed": unicodedata.normalize("NFD", TEXT),
    "spaces": written([[f" {cell.replace(' ', chr(160))} " for cell in row] for row in ROWS]),
    "attached punctuation": TEXT.replace(",the child,", ",The child!,"),
    "predicate and item as typed": TEXT.replace(",said,2,", ",said.,2.0,"),
    "xlsx": workbook(),
}


@pytest.mark.parametrize("name", VARIANTS)
def test_a_file_as_people_save_it_gives_the_clean_examples(name, tmp_path):
    content = VARIANTS[name]
    (path := tmp_path / "stimuli.dat").write_bytes(content if isinstance(content, bytes) else content.encode())
    assert si.load_data(path).examples == si.load_data(SAMPLE).examples


def test_tables_in_memory_give_the_same_examples():
    import datasets

    frame, expected = pd.read_csv(SAMPLE), si.load_data(SAMPLE).examples
    for source in (frame, frame.to_dict("records"), datasets.Dataset.from_pandas(frame), SAMPLE.with_suffix(".jsonl")):
        assert si.load_data(source).examples == expected
    assert {example.extra["condition"] for example in expected} == {"active", "quote", "psych"}
    assert len(si.load_data(datasets.DatasetDict(validation=datasets.Dataset.from_pandas(frame))).dev) == 4


@pytest.mark.parametrize(
    ("sentence", "answer"),
    [
        ("猫がネズミを追いかけた。", "ネズミ"),
        ("Собака укусила КОШКУ.", "кошку"),
        ("İlk gün कुत्ते ने काटा।", "कुत्ते"),
        ("(A cat) sat; a category.", "a cat"),
    ],
)
def test_other_scripts_and_attached_punctuation(sentence, answer):
    (example,) = si.load_data([{**ROW, "sentence": sentence, "answer": answer}]).examples
    assert example.answer.casefold() == answer


def test_a_predicate_that_cannot_be_placed_is_reported():
    with pytest.warns(si.SrlInterpWarning, match="first row 1, the predicate is not in the sentence"):
        si.load_data([{**ROW, "answer": "bit the dog", "predicate": "bite"}])


def test_an_offset_settles_a_repeated_answer_and_other_rows_are_counted():
    rows = [{**ROW, "answer_start": 12}, {**ROW, "sentence": " The  dog bit the dog.", "Answer Offset": "14"}, ROW]
    corpus = si.load_data([*rows, {**ROW, "answer_start": 3}, {**ROW, "role": None}])
    assert [example.answers for example in corpus.examples] == [((12, 19),)] * 2
    assert [(skip.line, skip.reason) for skip in corpus.skips] == [
        (3, "answer occurs more than once"),
        (4, "answer not at its offset"),
        (5, "no role"),
    ]


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (TEXT.replace(",role", ",rolle"), "no 'role' column"),
        (TEXT.replace(",condition", ",Answer"), "appears twice"),
        (TEXT + "A cat, a dog,Who?,cat,Agent,x,4,y\n", "line 6: 8 cells under a header of 7"),
        (TEXT + "In May 1990,When?,In May, 1990,Time,x,4,\n", "line 6: 8 cells under a header of 7"),
        (TEXT + '"Never closed,Who?,x,Agent\n', "line 6: a quoted cell"),
        (TEXT.replace(",condition", ",split"), "line 2: split must be train, dev or test"),
        (TEXT.encode() + "Zoë,a,b,c".encode("cp1252"), "not valid UTF-8"),
        ("sentence,question,answer,role\nсобака,кто,собака,Agent".encode("cp1251"), "Save the file again as UTF-8"),
    ],
)
def test_an_ambiguous_file_gets_a_message(content, message, tmp_path):
    (path := tmp_path / "bad.csv").write_bytes(content if isinstance(content, bytes) else content.encode())
    with pytest.raises(si.SrlInterpError, match=message):
        si.load_data(path)


def test_a_made_split_keeps_items_and_sentences_whole_in_any_row_order():
    rows = [{**ROW, "sentence": f"Dog {n // 3} ran.", "answer": "dog", "item": n // 2} for n in range(300)]
    corpus = si.load_data(rows)
    for field in ("item", "sentence"):
        assert sum(len({getattr(e, field) for e in part}) for part in (corpus.train, corpus.dev, corpus.test)) == len(
            {getattr(e, field) for e in corpus.examples}
        )
    assert Counter(corpus.dev) == Counter(si.load_data(rows[::-1]).dev) and len(corpus.dev) == 48


def test_minimal_pairs_is_seeded_and_balanced(pairs):
    assert list(minimal_pairs.generate()) == list(pairs.examples) != list(minimal_pairs.generate(1))
    core = [example for example in pairs.examples if example.role in ("Agent", "Theme")]
    assert len(pairs.examples) > 3000 and len(set(Counter((e.role, e.extra["function"]) for e in core).values())) == 1
    assert Counter(e.answer.lower() for e in core if e.role == "Agent") == Counter(
        e.answer.lower() for e in core if e.role == "Theme"
    )
    for word in (lambda e: e.answer.split()[-1], lambda e: e.predicate):
        assert len({(word(e), e.split) for e in core}) == len({word(e) for e in core})
    for example in core:
        after_by = example.sentence[: example.answers[0][0]].endswith(" by ")
        assert after_by == (example.role == "Agent" and example.voice == "passive")


def test_examples_do_not_carry_a_made_split_into_another_corpus(pairs):
    mine = si.load_data(SAMPLE).examples
    assert not si.load_data(list(mine)).split_given
    assert len(si.load_data({"train": pairs.dev, "dev": mine}).dev) == len(mine)


def test_missing_markers_are_empty_cells_and_a_role_has_one_spelling():
    rows = [{**ROW, "answer": "bit", "role": role, "item": "NA"} for role in ("Doer", "doer", "NA")]
    corpus = si.load_data({"train": rows[:1], "dev": rows[1:]})
    assert corpus.roles == ("Doer",) and corpus.skipped == {"no role": 1} and corpus.dev[0].item is None
    labels = pd.DataFrame({"id": [e.id for e in si.load_data(SAMPLE).examples], "label": ["ARG0", None, None, None]})
    assert si.load_data(SAMPLE, labels=labels).roles == ("Agent",)
