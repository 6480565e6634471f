"""Sentences with PropBank frames: what a tagger learns from and predicts.

An SRL tagger's predictions as AllenNLP writes them: a JSON object for each sentence.

CoNLL-2012 columns, and PropBank's skeletons, which are the same with `[WORD]` for each word.
"""

import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import lru_cache
from pathlib import PurePosixPath
from typing import Annotated

from pydantic import BaseModel, StringConstraints

from srl_interp.data.corpus import Example, Skip, canonical_role
from srl_interp.data.files import Document, clean_tokens, parse
from srl_interp.data.words import clean_text, join_tokens
from srl_interp.errors import DataError

Argument = tuple[str, int, int]
"""A label, its first word, and the word after its last."""

_QUESTIONS = {
    "Agent": "Who {past} something?",
    "Theme": "What was {participle}?",
    "Other": "What was something {participle} with, to or as?",
    "Location": "Where was something {participle}?",
    "Time": "When was something {participle}?",
    "Manner": "How was something {participle}?",
    "Cause": "Why was something {participle}?",
    "Direction": "Which way was something {participle}?",
}


@dataclass(frozen=True, slots=True)
class Frame:
    predicate: int
    arguments: tuple[Argument, ...]
    lemma: str | None = None
    verbal: bool = True


@dataclass(frozen=True, slots=True)
class Framed:
    """A sentence, its frames, and where it was read."""

    id: str
    words: tuple[str, ...]
    frames: tuple[Frame, ...]
    file: str
    line: int
    split: str | None = None


def tags_to_arguments(tags: Sequence[str]) -> list[Argument]:
    """BIO tags as spans. An I- tag that continues nothing opens a span."""
    spans: list[Argument] = []
    for index, tag in enumerate(tags):
        if tag.startswith("I-") and spans and spans[-1][0] == tag[2:] and spans[-1][2] == index:
            spans[-1] = (tag[2:], spans[-1][1], index + 1)
        elif tag != "O":
            spans.append((tag[2:], index, index + 1))
    return spans


def arguments_to_tags(arguments: Sequence[Argument], length: int) -> list[str]:
    tags = ["O"] * length
    for label, start, end in arguments:
        tags[start:end] = [f"B-{label}", *[f"I-{label}"] * (end - start - 1)]
    return tags


@lru_cache(maxsize=8192)
def _verb_forms(lemma: str) -> dict[str, str]:
    import lemminflect

    lemma, _, particle = lemma.lower().partition("_")
    past, participle = (next(iter(lemminflect.getInflection(lemma, tag)), lemma) for tag in ("VBD", "VBN"))
    return {"past": f"{past} {particle}".strip(), "participle": f"{participle} {particle}".strip()}


def pose_questions(framed: Framed) -> Iterator[Example | Skip]:
    """A templated question for each argument of a verb, since PropBank has labels and no questions."""
    sentence, places = join_tokens(framed.words)
    for frame in framed.frames:
        for label, start, end in frame.arguments:
            role = canonical_role(label)
            if not frame.verbal:
                yield Skip("predicate is not a verb", framed.file, framed.line)
            elif label.startswith(("R-", "C-")) or role not in _QUESTIONS or (role == "Other" and "M-" in label):
                yield Skip("label has no question (a modal, a negation, a reference, ...)", framed.file, framed.line)
            else:
                verb = framed.words[frame.predicate]
                forms = _verb_forms(frame.lemma) if frame.lemma else {"past": verb, "participle": verb}
                yield Example(
                    sentence=sentence,
                    question=_QUESTIONS[role].format(**forms),
                    answers=((places[start][0], places[end - 1][1]),),
                    role=role,
                    raw_role=label,
                    role_source="propbank",
                    sentence_id=framed.id,
                    predicate=verb,
                    predicate_span=places[frame.predicate],
                    split=framed.split,
                    origin=(framed.file, framed.line),
                )


KEYS = {"words", "verbs"}


class _Verb(BaseModel):
    tags: list[Annotated[str, StringConstraints(pattern=r"^(O|[BI]-\S+)$")]]


class _Sentence(BaseModel):
    words: list[str]
    verbs: list[_Verb]


def read_allennlp(document: Document) -> Iterator[Framed]:
    for line, record in document.json_objects():
        sentence, frames = parse(_Sentence, record, document, line), []
        for verb in sentence.verbs:
            if len(verb.tags) != len(sentence.words):
                raise document.fault(line, f"{len(verb.tags)} tags for {len(sentence.words)} words.")
            spans = tags_to_arguments(verb.tags)
            # AllenNLP lists auxiliaries with no V tag; they have no frame.
            if predicates := [start for label, start, _ in spans if label == "V"]:
                frames.append(Frame(predicates[0], tuple(span for span in spans if span[0] not in ("V", "C-V"))))
        yield Framed(f"{document.path.name}:{line}", clean_tokens(sentence.words), tuple(frames), document.name, line)


_ROW = re.compile(r"\S+\s+[0-9]+\s+[0-9]+\s+\S+\s+\S+\s+(?:\S*\*\S*|-)\s+\S+\s+\S+")
_CELL = re.compile(r"((?:\([^()*]+)*)\*(\)*)")
_PROPBANK_FROM, _ONTONOTES_FROM = 8, 11
Block = list[tuple[int, list[str]]]


def _blocks(document: Document) -> Iterator[Block]:
    for lines in document.blocks():
        if rows := [(number, line.split()) for number, line in lines if not line.startswith("#")]:
            yield rows


def _first_row(document: Document) -> str:
    return next((line.strip() for line in document.lines[:200] if line.strip() and not line.startswith("#")), "")


def recognise(document: Document) -> bool:
    return bool(_ROW.match(_first_row(document)))


def is_skeleton(document: Document) -> bool:
    return recognise(document) and _first_row(document).split()[3] == "[WORD]"


def _spans(document: Document, block: Block, column: int) -> list[Argument]:
    spans: list[Argument] = []
    open_spans: list[tuple[str, int]] = []
    for index, (number, cells) in enumerate(block):
        if not (match := _CELL.fullmatch(cells[column])):
            raise document.fault(number, f"expected brackets such as (ARG0*) or *, found {cells[column][:30]!r}.")
        open_spans += [(label, index) for label in match[1].split("(")[1:]]
        for _ in match[2]:
            if not open_spans:
                raise document.fault(number, f"a bracket in column {column + 1} closes without having opened.")
            label, start = open_spans.pop()
            if not open_spans or label == "V":  # of nested arguments, the outermost counts
                spans.append((label, start, index + 1))
    if open_spans:
        raise document.fault(block[-1][0], f"the bracket ({open_spans[0][0][:30]} is never closed. Is it cut short?")
    return spans


def _frames(document: Document, block: Block) -> Iterator[Frame]:
    first, width = block[0][1], len(block[0][1])
    for index, (number, cells) in enumerate(block):
        if len(cells) != width or width < _PROPBANK_FROM:
            raise document.fault(number, f"{len(cells)} columns, where {max(width, _PROPBANK_FROM)} are expected.")
        if cells[2] != str(index):
            raise document.fault(number, f"word number {cells[2][:9]!r} where {index} is expected. Is a line missing?")
    # OntoNotes has word sense, speaker and named entities before the predicates, and coreference after them.
    ontonotes = width >= _ONTONOTES_FROM and "*" not in first[_PROPBANK_FROM]
    columns = range(_ONTONOTES_FROM, width - ("*" not in first[-1])) if ontonotes else range(_PROPBANK_FROM, width)
    predicates = [index for index, (_, cells) in enumerate(block) if cells[7] != "-"]
    for order, column in enumerate(columns):
        if not predicates and all(cells[column] in "*-" for _, cells in block):
            continue
        spans = _spans(document, block, column)
        verbs = [index for label, start, end in spans if label == "V" for index in range(start, end)]
        if not verbs and len(predicates) != len(columns):
            raise document.fault(block[0][0], f"column {column + 1} marks no predicate with (V*).")
        verb = next((index for index in verbs if index in predicates), verbs[0]) if verbs else predicates[order]
        lemma, tag = block[verb][1][6], block[verb][1][4]
        arguments = tuple(span for span in spans if span[0] not in ("V", "C-V"))
        yield Frame(verb, arguments, None if lemma == "-" else lemma, tag.startswith("V") or tag in ("-", "_", "XX"))


def read_conll(
    document: Document, words: Sequence[Sequence[str]] | None = None, split: str | None = None
) -> Iterator[Framed]:
    """`words` fills in a skeleton, sentence for sentence."""
    blocks = list(_blocks(document))
    if words is not None and len(words) != len(blocks):
        raise DataError(f"{document.name} has {len(blocks)} sentences, but its words have {len(words)}. Use UD r1.4.")
    for index, block in enumerate(blocks):
        frames, (line, first) = tuple(_frames(document, block)), block[0]
        tokens = [cells[3] for _, cells in block] if words is None else words[index]
        if len(tokens) != len(block):
            raise document.fault(line, f"{len(block)} words, but the sentence's source has {len(tokens)}. Use UD r1.4.")
        name = f"{PurePosixPath(first[0]).name}:{index}"
        yield Framed(name, tuple(clean_text(word) or "_" for word in tokens), frames, document.name, line, split)


def _source_words(document: Document) -> list[list[str]]:
    rows = ([line.split("\t") for _, line in block] for block in document.blocks())
    return [words for block in rows if (words := [cells[1] for cells in block if cells[0].isdecimal() and cells[1:]])]


def join_skeletons(documents: Sequence[Document]) -> Iterator[Framed]:
    """Skeletons with the words of the UD source files of the same names, in the splits that `files.*` list."""
    sources = {document.path.stem: document for document in documents if document.path.suffix == ".conllu"}
    splits = {
        PurePosixPath(line.strip()).stem: document.path.suffix[1:]
        for document in documents
        if document.path.name in ("files.train", "files.dev", "files.test")
        for line in document.lines
    }
    for skeleton in filter(is_skeleton, documents):
        name = PurePosixPath(skeleton.path.name.removesuffix(".gz")).stem
        if name not in sources:
            raise DataError(
                f"{skeleton.name} is a skeleton without words. Put {name}.conllu from UD English EWT r1.4 beside it, "
                "or use the corpus name 'propbank-ewt'."
            )
        yield from read_conll(skeleton, _source_words(sources[name]), splits.get(name))
