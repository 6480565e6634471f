"""Sentences with their roles marked in brackets, one verb to a line:

    [Theme, subject: The committee] was [V: warned] by [Agent: the auditor].

Each marked phrase becomes one row of a table of questions, so that both forms are read by the same code.
"""

import re
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from srl_interp.data.corpus import Example, Note, Skip
from srl_interp.data.crossing import ELSEWHERE, SUBJECT
from srl_interp.data.files import Document
from srl_interp.data.formats.table import read_questions
from srl_interp.data.tables import Layout, column_key, is_blank
from srl_interp.errors import DataError

EXAMPLE = "[Theme, subject: The committee] was [V: warned] by [Agent: the auditor]."
_VERB_MARK = re.compile(r"\[\s*(v|verb)\s*:", re.IGNORECASE)
_ESCAPED_BRACKET = re.compile(r"\\([\[\]])")
_PIECE = re.compile(
    r"""
      \\(?P<escaped>[\[\]])
    | \[ (?P<label>[^\[\]:]*) : \s* (?P<phrase>(?:\\[\[\]]|[^\[\]])*) \]
    | (?P<stray>[\[\]])
    | (?P<text>[^\[\]\\]+|\\)
    """,
    re.VERBOSE,
)
_LABEL = re.compile(r"\s*(?P<role>[^\W\d][\w -]*?)\s*(?P<subject>,\s*subject)?\s*", re.IGNORECASE)
_FILLED_IN = Layout(dict.fromkeys(("role", "question", "function", "answer_start", "predicate", "predicate_start")))
"""The columns that the marks fill in. A user's own of the same name get the prefix `user_`."""


@dataclass(frozen=True)
class Mark:
    """A marked phrase, and the character of the plain sentence at which it starts."""

    role: str
    phrase: str
    start: int
    is_subject: bool

    @property
    def is_verb(self) -> bool:
        return self.role.casefold() in ("v", "verb")


def is_marked(text: object) -> bool:
    """Whether a text has a verb marked in brackets."""
    return isinstance(text, str) and bool(_VERB_MARK.search(text))


def _parse_mark(label: str, phrase: str, start: int) -> Mark:
    """The mark that has this text before and after its colon."""
    parts = _LABEL.fullmatch(label)
    if parts is None:
        raise ValueError(f"the label {label[:30]!r} should be a role, perhaps followed by ', subject'")
    role = parts["role"]
    if role.casefold().endswith((" subject", "-subject")):
        raise ValueError(f"the label {label[:30]!r} needs a comma before 'subject'")
    if is_blank(phrase):
        raise ValueError(f"the mark for {role[:30]} is empty")
    return Mark(role=role, phrase=phrase.rstrip(), start=start, is_subject=bool(parts["subject"]))


def parse_line(line: str) -> tuple[str, list[Mark]]:
    """The plain sentence and its marks. A `ValueError` says what is wrong with the line."""
    sentence = ""
    marks = []
    for piece in _PIECE.finditer(line):
        if piece["stray"]:
            near = line[piece.start() : piece.start() + 30]
            raise ValueError(
                f"the bracket at {near!r} is not part of a mark. Marks do not nest, and a bracket of the text itself "
                "is written \\[ or \\]"
            )
        if piece["label"] is None:
            sentence += piece["escaped"] or piece["text"]
        else:
            phrase = _ESCAPED_BRACKET.sub(r"\1", piece["phrase"])
            marks.append(_parse_mark(piece["label"], phrase, start=len(sentence)))
            sentence += phrase

    verbs = sum(mark.is_verb for mark in marks)
    if verbs == 0:
        raise ValueError("no verb is marked")
    if verbs > 1:
        raise ValueError(f"{verbs} verbs are marked. Repeat the sentence on a line of its own for each verb")
    if sum(mark.is_subject for mark in marks) > 1:
        raise ValueError("more than one phrase is marked as the subject")
    return sentence, marks


def _sentence_column(record: Mapping[str, Any]) -> str:
    """The record's spelling of the column `sentence`, or "" if it has none."""
    return next((name for name in record if column_key(name) == "sentence"), "")


def holds_marks(records: Iterable[tuple[int, Any]], layout: Layout) -> bool:
    """Whether a table gives its roles in brackets: it has a marked sentence, and no column of answers."""
    for _, record in records:
        if not isinstance(record, Mapping):
            return False
        cells = layout.rename(record)
        if any(column_key(name) in ("answer", "answers") for name in cells):
            return False
        if is_marked(cells.get(_sentence_column(cells))):
            return True
    return False


def _question_rows(sentence: str, marks: Sequence[Mark], with_function: bool) -> Iterator[dict[str, Any]]:
    """A row of a table of questions for each marked phrase but the verb."""
    verb = next(mark for mark in marks if mark.is_verb)
    for mark in marks:
        if mark.is_verb:
            continue
        row = {
            "sentence": sentence,
            "answer": (mark.phrase,),  # in a tuple, so that a " ### " in it does not separate two answers
            "answer_start": mark.start,
            "role": mark.role,
            "predicate": verb.phrase,
            "predicate_start": verb.start,
        }
        if with_function:
            row["function"] = SUBJECT if mark.is_subject else ELSEWHERE
        yield row


def read_marked(
    records: Sequence[tuple[int, Any]], name: str, layout: Layout, unit: str = "line"
) -> Iterator[Example | Skip | Note]:
    """The questions of a table whose column `sentence` has marks. Its other columns stay with each question."""
    if layout.role:
        raise DataError(f"{name} marks its own roles in brackets, so role= does not apply. Leave it out.")
    columns = dict.fromkeys(str(column) for _, record in records for column in record)
    layout.require(columns, name)

    parsed = []
    for number, record in records:
        cells = _FILLED_IN.rename(layout.rename(record))
        line = cells.pop(_sentence_column(cells), None)
        if is_blank(line) or line != line:  # a DataFrame has NaN in an empty cell
            yield Skip("no sentence", name, number)
            continue
        if column_key(line) == "sentence":
            yield Skip("header repeated", name, number)
            continue
        try:
            sentence, marks = parse_line(str(line))
        except ValueError as error:
            raise DataError(f"{name}, {unit} {number}: {error}. A line looks like this: {EXAMPLE}") from None
        parsed.append((number, cells, sentence, marks))

    # If no subject is marked anywhere, an unmarked phrase is not thereby known to be something else.
    marks_subjects = any(mark.is_subject for *_, marks in parsed for mark in marks)
    rows = []
    for number, cells, sentence, marks in parsed:
        if len(marks) == 1:
            yield Skip("no role is marked", name, number)
        for row in _question_rows(sentence, marks, with_function=marks_subjects):
            rows.append((number, row | cells))
    yield from read_questions(rows, name, Layout(), unit)


def read_lines(document: Document, layout: Layout) -> Iterator[Example | Skip | Note]:
    """The questions of a plain text file. Empty lines, and comments that begin with #, are passed over."""
    records: list[tuple[int, Any]] = []
    # The cells of a .csv or .tsv file may be quoted, and only its header shows that it has a single column.
    needs_header = document.path.suffix.lower() in (".csv", ".tsv")
    for number, line in enumerate(document.lines, 1):
        is_comment = line.lstrip().startswith("#") and not is_marked(line)
        if is_blank(line) or is_comment:
            continue
        if not records and column_key(line) == "sentence":
            needs_header = False
            continue
        if "\t" in line.strip() or needs_header:
            raise document.fault(
                number,
                "this looks like a table with no header. Name its columns in a first row, one of them sentence, or "
                "save one sentence to a line in a .txt file.",
            )
        records.append((number, {"sentence": line}))
    return read_marked(records, document.name, layout)
