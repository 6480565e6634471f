"""QA-SRL, whose questions have a fixed form that implies the role.

It comes as `.qa` files (He, Lewis and Zettlemoyer 2015), as the JSON Lines of Bank 2.0 (FitzGerald et al. 2018), and
as the CSV of the gold standard and of QANom.
"""

import re
from collections import Counter, deque
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from pydantic import BaseModel

from srl_interp.data.corpus import Example, Skip, Span
from srl_interp.data.files import Document
from srl_interp.data.tables import Table, column_key, find_table
from srl_interp.data.words import clean_text, clean_tokens, join_tokens, locate_answers
from srl_interp.errors import DataError

_ODD_QUESTION = "not a QA-SRL question word"
_ADJUNCT_ROLES = {"when": "Time", "where": "Location", "how": "Manner", "why": "Cause"}
_QUESTION_WORDS = {*_ADJUNCT_ROLES, "who", "what", "how much", "how long"}
_FORMS_OF_BE = {"be", "been", "being", "am", "is", "are", "was", "were"}


@dataclass(frozen=True)
class Slots:
    """The seven slots of a QA-SRL question. An empty slot is an empty string."""

    wh: str
    aux: str
    subject: str
    verb: str
    object: str
    preposition: str
    second_object: str

    @classmethod
    def parse(cls, *slots: str) -> "Slots":
        """From the slots as files have them, with "_" for an empty one."""
        texts = [slot.strip().lower() for slot in slots]
        return cls(*("" if text == "_" else text for text in texts))

    @property
    def question(self) -> str:
        slots = (self.wh, self.aux, self.subject, self.verb, self.object, self.preposition, self.second_object)
        text = " ".join(filter(None, slots)).replace(" n't", "n't")
        return f"{text[:1].upper()}{text[1:]}?"

    @property
    def has_known_question_word(self) -> bool:
        """Whether the question word is one of QA-SRL's. Any other would be taken for Other without a sign."""
        return self.wh in _QUESTION_WORDS

    @property
    def looks_passive(self) -> bool:
        """Whether it has a form of *be* before a verb that is not an -ing form."""
        *before_verb, verb = (self.verb or "_").split()
        auxiliaries = self.aux.replace("n't", "").split() + before_verb
        return bool(_FORMS_OF_BE.intersection(auxiliaries)) and not verb.endswith("ing")

    def role(self, passive: bool) -> str:
        """The role that is asked for: that of the place which the question leaves empty."""
        if self.wh in _ADJUNCT_ROLES:
            return _ADJUNCT_ROLES[self.wh]
        if self.wh not in ("who", "what"):
            return "Other"
        if not self.subject:
            return "Theme" if passive else "Agent"

        ends_in_preposition = bool(self.preposition) and not self.second_object
        if passive:
            return "Agent" if ends_in_preposition and self.preposition == "by" else "Other"
        return "Other" if self.object or ends_in_preposition else "Theme"


@dataclass(frozen=True)
class _Sentence:
    """A sentence, with each token's characters."""

    id: str
    text: str
    tokens: list[Span]

    @classmethod
    def from_tokens(cls, sentence_id: str, tokens: Sequence[str]) -> "_Sentence":
        text, spans = join_tokens(clean_tokens(tokens))
        return cls(sentence_id, text, spans)

    def example(
        self, *, verb: int, question: str, answers: Sequence[Span], role: str, passive: bool, origin: tuple[str, int]
    ) -> Example:
        """A question about the token numbered `verb`."""
        start, end = self.tokens[verb]
        return Example(
            sentence=self.text,
            question=question,
            answers=tuple(answers),
            role=role,
            role_source="slots",
            sentence_id=self.id,
            predicate=self.text[start:end],
            predicate_span=(start, end),
            voice="passive" if passive else "active",
            origin=origin,
        )


# .qa files: a sentence's header and text, then each predicate's header and questions

_SENTENCE_HEADER = re.compile(r"([^\t]+)\t([0-9]{1,6})")
_SENTENCE_TEXT = re.compile(r"([^\t]+)")
_PREDICATE_HEADER = re.compile(r"([0-9]{1,6})\t[^\t]+\t([0-9]{1,6})")
_QUESTION = re.compile(r"([^\t]*)\t" * 7 + r"\?\t([^\t]+)")


class _QaLines:
    """The lines of a file that are not empty, taken one at a time. `number` is that of the last one taken."""

    def __init__(self, document: Document) -> None:
        self.document = document
        self.number = 0
        self.remaining = deque((number, line.strip()) for number, line in enumerate(document.lines, 1) if line.strip())

    def take(self, pattern: re.Pattern[str], expected: str) -> tuple[str, ...]:
        """The fields of the next line, which has to match."""
        if not self.remaining:
            last_line = len(self.document.lines)
            raise self.document.fault(last_line, f"the file ends where {expected} should be. Is it cut short?")
        self.number, line = self.remaining.popleft()
        fields = pattern.fullmatch(line)
        if fields is None:
            raise self.document.fault(self.number, f"expected {expected}, found {line[:60]!r}.")
        return fields.groups()


def is_qa(document: Document) -> bool:
    """Whether a text begins with a sentence's header."""
    first = next((line for line in document.lines if line.strip()), "")
    return bool(_SENTENCE_HEADER.fullmatch(first.strip()))


def read_qa(document: Document) -> Iterator[Example | Skip]:
    """Every question of a `.qa` file."""
    lines = _QaLines(document)
    while lines.remaining:
        sentence_id, predicate_count = lines.take(_SENTENCE_HEADER, "a sentence id, a tab and a number of predicates")
        (text,) = lines.take(_SENTENCE_TEXT, "a sentence")
        sentence = _Sentence.from_tokens(sentence_id, clean_text(text).split())
        size = len(sentence.tokens)

        for _ in range(int(predicate_count)):
            verb, question_count = lines.take(_PREDICATE_HEADER, "a token index, a verb and a number of questions")
            if int(verb) >= size:
                raise document.fault(lines.number, f"token {verb} is outside its sentence of {size} tokens.")
            for _ in range(int(question_count)):
                fields = lines.take(_QUESTION, "seven question slots, '?' and the answers, split by tabs")
                yield _qa_example(sentence, int(verb), fields, origin=(document.name, lines.number))


def _qa_example(sentence: _Sentence, verb: int, fields: Sequence[str], origin: tuple[str, int]) -> Example | Skip:
    *slot_fields, answer_field = fields
    slots = Slots.parse(*map(clean_text, slot_fields))
    if not slots.has_known_question_word:
        return Skip(_ODD_QUESTION, *origin)

    answers = [clean_text(answer) for answer in answer_field.split("###")]
    spans = locate_answers(sentence.text, answers, tokenised=True)
    if isinstance(spans, str):
        return Skip(spans, *origin)

    passive = slots.looks_passive
    role = slots.role(passive)
    return sentence.example(
        verb=verb, question=slots.question, answers=spans, role=role, passive=passive, origin=origin
    )


# The Bank and the gold standard, which give answers as ranges of tokens


class _GivenSlots(BaseModel):
    wh: str
    subj: str
    obj: str
    prep: str
    obj2: str

    def as_slots(self) -> Slots:
        # These formats end the preposition with "do", where `.qa` has it as the second object.
        ends_in_verb = self.prep.split()[-1:] in (["do"], ["doing"])
        second_object = "do" if ends_in_verb else self.obj2
        return Slots.parse(self.wh, "", self.subj, "", self.obj, self.prep, second_object)


def _example_from_ranges(
    document: Document,
    line: int,
    sentence: _Sentence,
    *,
    verb: int,
    question: str,
    slots: Slots,
    passive: bool,
    ranges: Sequence[Span],
) -> Example | Skip:
    tokens = sentence.tokens
    for start, end in ((verb, verb + 1), *ranges):
        if not 0 <= start < end <= len(tokens):
            raise document.fault(line, f"tokens {start}:{end} are not inside their sentence of {len(tokens)} tokens.")
    if not slots.has_known_question_word:
        return Skip(_ODD_QUESTION, document.name, line)
    return sentence.example(
        verb=verb,
        question=clean_text(question),
        answers=[(tokens[start][0], tokens[end - 1][1]) for start, end in ranges],
        role=slots.role(passive),
        passive=passive,
        origin=(document.name, line),
    )


class _Judgment(BaseModel):
    isValid: bool
    spans: list[tuple[int, int]] | None = None


class _Question(BaseModel):
    questionString: str | None = None
    questionSlots: _GivenSlots
    isPassive: bool
    answerJudgments: list[_Judgment]


class _Verb(BaseModel):
    verbIndex: int
    questionLabels: dict[str, _Question]


class _BankEntry(BaseModel):
    sentenceId: str
    sentenceTokens: list[str]
    verbEntries: dict[str, _Verb]


def is_bank(first: Mapping[str, Any]) -> bool:
    """Whether a file's first JSON object is a sentence of the Bank."""
    return "sentenceTokens" in first or "verbEntries" in first


def read_bank(document: Document) -> Iterator[Example | Skip]:
    """The questions that most judges found valid. The answer that most of them gave comes first."""
    for line, record in document.json_objects():
        entry = document.validate(_BankEntry, record, line)
        sentence = _Sentence.from_tokens(entry.sentenceId, entry.sentenceTokens)
        for verb in entry.verbEntries.values():
            for wording, question in verb.questionLabels.items():
                valid = [judgment for judgment in question.answerJudgments if judgment.isValid]
                votes = Counter(span for judgment in valid for span in judgment.spans or ())
                if 2 * len(valid) <= len(question.answerJudgments):
                    yield Skip("most judges did not find the question valid", document.name, line)
                elif not votes:
                    yield Skip("no answer", document.name, line)
                else:
                    yield _example_from_ranges(
                        document,
                        line,
                        sentence,
                        verb=verb.verbIndex,
                        question=question.questionString or wording,
                        slots=question.questionSlots.as_slots(),
                        passive=question.isPassive,
                        ranges=[span for span, _ in votes.most_common()],
                    )


_GOLD_KEYS = {"qasrlid", "verbidx", "question", "answerrange"}
_SENTENCE_KEYS = {"qasrlid", "tokens"}
_QANOM_KEYS = {"targetidx": "verbidx"}
"""QANom's name for a column → the gold standard's."""
_RANGE = re.compile(r"\s*([0-9]{1,6}):([0-9]{1,6})\s*")


class _GoldRow(_GivenSlots):
    qasrlid: str
    verbidx: int
    question: str
    answerrange: str
    ispassive: bool


def is_gold(keys: set[str]) -> bool:
    """Whether these are the columns of the gold standard, or of QANom, whose predicate is a noun."""
    return {_QANOM_KEYS.get(key, key) for key in keys} >= _GOLD_KEYS


def holds_only_sentences(table: Table) -> bool:
    """Whether it is the `.full.csv` that goes with a table of questions."""
    return table.keys >= _SENTENCE_KEYS and "question" not in table.keys


def header_likeness(keys: set[str]) -> int:
    """How much a row looks like the header of either table. A match outranks any header of a user's own table."""
    return 5 if is_gold(keys) or keys >= _SENTENCE_KEYS else 0


def read_gold(table: Table, neighbours: Sequence[Document]) -> Iterator[Example | Skip]:
    """Every question. The sentences are in a `.full.csv` among `neighbours`, unless the table has them itself."""
    document = table.document
    sentences = _neighbours_sentences(neighbours)
    if not sentences and table.keys.isdisjoint({"tokens", "sentence"}):
        raise DataError(f"{document.name} holds no sentences. Put its .full.csv file in the same folder.")

    for line, cells in _rows_by_key(table):
        if reason := _reason_to_skip(cells):
            yield Skip(reason, document.name, line)
            continue
        row = document.validate(_GoldRow, cells, line)
        text = sentences.get(row.qasrlid) or cells.get("tokens") or cells.get("sentence")
        if not text:
            yield Skip("sentence is not in the .full.csv file", document.name, line)
            continue
        yield _example_from_ranges(
            document,
            line,
            _Sentence.from_tokens(row.qasrlid, text.split()),
            verb=row.verbidx,
            question=row.question,
            slots=row.as_slots(),
            passive=row.ispassive,
            ranges=_parse_ranges(row.answerrange, document, line),
        )


def _rows_by_key(table: Table) -> Iterator[tuple[int, dict[str, str]]]:
    """Each row's line, and its texts by the gold standard's keys."""
    for line, record in table.records():
        cells = {}
        for name, value in record.items():
            key = column_key(name)
            cells[_QANOM_KEYS.get(key, key)] = "" if value is None else str(value).strip()
        yield line, cells


def _neighbours_sentences(neighbours: Sequence[Document]) -> dict[str, str]:
    """A sentence's id → its text, from each `.full.csv` among these files."""
    sentences = {}
    for neighbour in neighbours:
        if ".full." not in neighbour.path.name:
            continue
        table = find_table(neighbour, header_likeness)
        if table and holds_only_sentences(table):
            for _, cells in _rows_by_key(table):
                sentences[cells["qasrlid"]] = cells["tokens"]
    return sentences


def _reason_to_skip(cells: Mapping[str, str]) -> str | None:
    if cells["answerrange"] in ("", "NO_RANGE"):
        return "no answer"
    if cells.get("isverbal", "").casefold() == "false":
        return "the noun is not verbal"
    if not cells["question"]:
        return "no question"
    return None


def _parse_ranges(text: str, document: Document, line: int) -> list[Span]:
    """The ranges of tokens in a cell such as `0:2~!~5:6`."""
    ranges = []
    for part in text.split("~!~"):
        ends = _RANGE.fullmatch(part)
        if ends is None:
            raise document.fault(line, f"answer_range must be start:end, not {text[:30]!r}.")
        ranges.append((int(ends[1]), int(ends[2])))
    return ranges
