"""QA-SRL's `.qa` format (He, Lewis and Zettlemoyer 2015)."""

import re
from collections.abc import Iterator

from srl_interp.data.examples import Example, Skip
from srl_interp.data.files.documents import Document
from srl_interp.data.roles import ODD_QUESTION, Slots
from srl_interp.data.spans import clean_text, join_tokens, locate_answers

_HEADER = re.compile(r"([^\t]+)\t([0-9]{1,6})")
_PREDICATE = re.compile(r"([0-9]{1,6})\t[^\t]+\t([0-9]{1,6})")
_QUESTION = re.compile(r"([^\t]*)\t" * 7 + r"\?\t([^\t]+)")


def recognise(document: Document) -> bool:
    first = next(document.blocks(), [(0, "")])
    return bool(_HEADER.fullmatch(first[0][1].strip()))


def read(document: Document) -> Iterator[Example | Skip]:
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
