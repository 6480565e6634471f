"""QA-SRL's `.qa` format (He, Lewis and Zettlemoyer 2015).

QA-SRL Bank 2.0 JSON Lines (FitzGerald et al. 2018), and the CSV of the gold standard and of QANom.
"""

import re
from collections import Counter
from collections.abc import Iterator, Sequence

from pydantic import BaseModel

from srl_interp.data.corpus import ODD_QUESTION, Example, Skip, Slots, Span
from srl_interp.data.files import Document, clean_tokens, parse
from srl_interp.data.tables import Table, column_key, find_table
from srl_interp.data.words import clean_text, join_tokens, locate_answers
from srl_interp.errors import DataError

_HEADER = re.compile(r"([^\t]+)\t([0-9]{1,6})")
_PREDICATE = re.compile(r"([0-9]{1,6})\t[^\t]+\t([0-9]{1,6})")
_QUESTION = re.compile(r"([^\t]*)\t" * 7 + r"\?\t([^\t]+)")


def recognise(document: Document) -> bool:
    first = next(document.blocks(), [(0, "")])
    return bool(_HEADER.fullmatch(first[0][1].strip()))


def read_qa(document: Document) -> Iterator[Example | Skip]:
    lines = ((number, line.strip()) for number, line in enumerate(document.lines, 1) if line.strip())

    def parse(entry: tuple[int, str] | None, pattern: re.Pattern[str], what: str) -> tuple[int, tuple[str, ...]]:
        if entry is None:
            raise document.fault(len(document.lines), f"the file ends where {what} should be. Is it cut short?")
        if not (match := pattern.fullmatch(entry[1])):
            raise document.fault(entry[0], f"expected {what}, found {entry[1][:60]!r}.")
        return entry[0], match.groups()

    for header in lines:
        _, (sentence_id, predicates) = parse(header, _HEADER, "a sentence id, a tab and a number of predicates")
        _, (text,) = parse(next(lines, None), re.compile(r"([^\t]+)"), "a sentence")
        sentence, tokens = join_tokens(clean_text(text).split())
        for _ in range(int(predicates)):
            number, (index, questions) = parse(
                next(lines, None), _PREDICATE, "a token index, a verb and a number of questions"
            )
            if int(index) >= len(tokens):
                raise document.fault(number, f"token {index} is outside its sentence of {len(tokens)} tokens.")
            for _ in range(int(questions)):
                number, (*fields, answers) = parse(
                    next(lines, None), _QUESTION, "seven question slots, '?' and the answers, split by tabs"
                )
                slots = Slots.parse(*map(clean_text, fields))
                spans = locate_answers(sentence, [clean_text(part) for part in answers.split("###")], tokenised=True)
                spans = spans if slots.known else ODD_QUESTION
                if isinstance(spans, str):
                    yield Skip(spans, document.name, number)
                    continue
                yield Example(
                    sentence=sentence,
                    question=slots.question,
                    answers=spans,
                    role=slots.role(slots.looks_passive),
                    role_source="slots",
                    origin=(document.name, number),
                    sentence_id=sentence_id,
                    predicate=sentence[slice(*tokens[int(index)])],
                    predicate_span=tokens[int(index)],
                    voice="passive" if slots.looks_passive else "active",
                )


KEYS = {"sentenceTokens", "verbEntries"}
GOLD_KEYS = {"qasrlid", "verbidx", "question", "answerrange"}
_ALIASES = {"targetidx": "verbidx"}
_SENTENCE_KEYS = {"qasrlid", "tokens"}
_RANGE = re.compile(r"\s*([0-9]{1,6}):([0-9]{1,6})\s*")


class _Slots(BaseModel):
    wh: str
    subj: str
    obj: str
    prep: str
    obj2: str


class _Judgment(BaseModel):
    isValid: bool
    spans: list[tuple[int, int]] | None = None


class _Question(BaseModel):
    questionString: str | None = None
    questionSlots: _Slots
    isPassive: bool
    answerJudgments: list[_Judgment]


class _Verb(BaseModel):
    verbIndex: int
    questionLabels: dict[str, _Question]


class _Sentence(BaseModel):
    sentenceId: str
    sentenceTokens: list[str]
    verbEntries: dict[str, _Verb]


class _GoldRow(_Slots):
    qasrlid: str
    verbidx: int
    question: str
    answerrange: str
    ispassive: bool


def _example(
    origin: tuple[Document, int],
    name: str,
    text: tuple[str, list[Span]],
    verb: int,
    question: str,
    slots: _Slots,
    passive: bool,
    ranges: Sequence[Span],
) -> Example | Skip:
    sentence, places = text
    for start, end in ((verb, verb + 1), *ranges):
        if not 0 <= start < end <= len(places):
            raise origin[0].fault(
                origin[1], f"tokens {start}:{end} are not inside their sentence of {len(places)} tokens."
            )
    # These formats end the preposition with "do", where `.qa` has it as the second object.
    stranded_verb = slots.prep.split()[-1:] in (["do"], ["doing"])
    form = Slots.parse(slots.wh, "", slots.subj, "", slots.obj, slots.prep, "do" if stranded_verb else slots.obj2)
    if not form.known:
        return Skip(ODD_QUESTION, origin[0].name, origin[1])
    return Example(
        sentence=sentence,
        question=clean_text(question),
        answers=tuple((places[start][0], places[end - 1][1]) for start, end in ranges),
        role=form.role(passive),
        role_source="slots",
        sentence_id=name,
        origin=(origin[0].name, origin[1]),
        predicate=sentence[slice(*places[verb])],
        predicate_span=places[verb],
        voice="passive" if passive else "active",
    )


def read_bank(document: Document) -> Iterator[Example | Skip]:
    """Keeps the questions that most judges found valid. The answer that most of them gave comes first."""
    for line, record in document.json_objects():
        entry = parse(_Sentence, record, document, line)
        text = join_tokens(clean_tokens(entry.sentenceTokens))
        for verb in entry.verbEntries.values():
            for wording, question in verb.questionLabels.items():
                valid = [judgment for judgment in question.answerJudgments if judgment.isValid]
                votes = Counter(span for judgment in valid for span in judgment.spans or ())
                if 2 * len(valid) <= len(question.answerJudgments):
                    yield Skip("most judges did not find the question valid", document.name, line)
                elif not votes:
                    yield Skip("no answer", document.name, line)
                else:
                    asked = question.questionString or wording, question.questionSlots, question.isPassive
                    ranges = [span for span, _ in votes.most_common()]
                    yield _example((document, line), entry.sentenceId, text, verb.verbIndex, *asked, ranges)


def _keyed_rows(table: Table) -> Iterator[tuple[int, dict[str, str]]]:
    for line, row in table.records():
        cells = {column_key(name): "" if value is None else str(value).strip() for name, value in row.items()}
        yield line, {_ALIASES.get(key, key): value for key, value in cells.items()}


def holds_sentences(table: Table) -> bool:
    return table.keys >= _SENTENCE_KEYS and "question" not in table.keys


def is_gold(keys: set[str]) -> bool:
    """Whether these are the columns of the gold standard, or of QANom, whose predicate is a noun."""
    return {_ALIASES.get(key, key) for key in keys} >= GOLD_KEYS


def likeness(keys: set[str]) -> int:
    return 5 * (is_gold(keys) or keys >= _SENTENCE_KEYS)


def read_gold(table: Table, neighbours: Sequence[Document]) -> Iterator[Example | Skip]:
    """The sentences are in a `.full.csv` among `neighbours`, unless the table has a `tokens` column itself."""
    document, sentences = table.document, dict[str, str]()
    for neighbour in neighbours:
        if ".full." in neighbour.path.name and (found := find_table(neighbour, likeness)) and holds_sentences(found):
            sentences |= {row["qasrlid"]: row["tokens"] for _, row in _keyed_rows(found)}
    if not sentences and table.keys.isdisjoint({"tokens", "sentence"}):
        raise DataError(f"{document.name} holds no sentences. Put its .full.csv file in the same folder.")
    for line, values in _keyed_rows(table):
        if not values["answerrange"] or values["answerrange"] == "NO_RANGE":
            yield Skip("no answer", document.name, line)
            continue
        if values.get("isverbal", "").casefold() == "false":
            yield Skip("the noun is not verbal", document.name, line)
            continue
        if not values["question"]:
            yield Skip("no question", document.name, line)
            continue
        row = parse(_GoldRow, values, document, line)
        if not (tokens := sentences.get(row.qasrlid) or values.get("tokens") or values.get("sentence")):
            yield Skip("sentence is not in the .full.csv file", document.name, line)
            continue
        matches = [_RANGE.fullmatch(part) for part in row.answerrange.split("~!~")]
        ranges = [(int(match[1]), int(match[2])) for match in matches if match]
        if len(ranges) < len(matches):
            raise document.fault(line, f"answer_range must be start:end, not {row.answerrange[:30]!r}.")
        text = join_tokens(clean_tokens(tokens.split()))
        yield _example((document, line), row.qasrlid, text, row.verbidx, row.question, row, row.ispassive, ranges)
