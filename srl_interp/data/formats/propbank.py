"""Sentences with PropBank frames, which a tagger learns from and predicts, and the questions made from them.

They are read from AllenNLP's JSON, from CoNLL-2012 columns, and from PropBank's skeletons, which are the same columns
with `[WORD]` for each word.
"""

import re
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import lru_cache
from pathlib import PurePosixPath
from typing import Annotated, Any

from pydantic import BaseModel, StringConstraints

from srl_interp.data.corpus import Example, Skip, canonical_role
from srl_interp.data.files import Document
from srl_interp.data.words import clean_tokens, join_tokens
from srl_interp.errors import DataError

Argument = tuple[str, int, int]
"""A label, its first word, and the word after its last."""

NO_QUESTION = "label has no question (a modal, a negation, a reference, ...)"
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
    """A predicate, by the number of its word, and its arguments. It is not `verbal` if it is a noun or an adjective."""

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
        if tag == "O":
            continue
        label = tag[2:]
        start = index
        if tag.startswith("I-") and spans:
            last_label, last_start, last_end = spans[-1]
            if last_label == label and last_end == index:
                spans.pop()
                start = last_start
        spans.append((label, start, index + 1))
    return spans


def arguments_to_tags(arguments: Sequence[Argument], length: int) -> list[str]:
    """Spans as the BIO tags of a sentence of `length` words."""
    tags = ["O"] * length
    for label, start, end in arguments:
        tags[start:end] = [f"B-{label}"] + [f"I-{label}"] * (end - start - 1)
    return tags


def _without_verb(spans: Sequence[Argument]) -> tuple[Argument, ...]:
    return tuple((label, start, end) for label, start, end in spans if label not in ("V", "C-V"))


# Questions


@lru_cache(maxsize=8192)
def _inflect(lemma: str, tag: str) -> str:
    """A form of a verb, by its Treebank tag. A lemma may have a particle, as in "give_up"."""
    import lemminflect

    verb, _, particle = lemma.lower().partition("_")
    forms = lemminflect.getInflection(verb, tag)
    form = forms[0] if forms else verb
    return f"{form} {particle}".strip()


def _has_question(label: str) -> bool:
    role = canonical_role(label)
    is_other_modifier = role == "Other" and "M-" in label
    return role in _QUESTIONS and not is_other_modifier and not label.startswith(("R-", "C-"))


def _question(role: str, verb: str, lemma: str | None) -> str:
    """The question for a role. Without a lemma, the verb stands as it does in the sentence."""
    past = _inflect(lemma, "VBD") if lemma else verb
    participle = _inflect(lemma, "VBN") if lemma else verb
    return _QUESTIONS[role].format(past=past, participle=participle)


def pose_questions(framed: Framed) -> Iterator[Example | Skip]:
    """A templated question for each argument of a verb, since PropBank has labels and no questions."""
    sentence, places = join_tokens(framed.words)
    for frame in framed.frames:
        for label, start, end in frame.arguments:
            if not frame.verbal:
                yield Skip("predicate is not a verb", framed.file, framed.line)
                continue
            if not _has_question(label):
                yield Skip(NO_QUESTION, framed.file, framed.line)
                continue

            role = canonical_role(label)
            verb = framed.words[frame.predicate]
            yield Example(
                sentence=sentence,
                question=_question(role, verb, frame.lemma),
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


# AllenNLP's predictions


class _Verb(BaseModel):
    tags: list[Annotated[str, StringConstraints(pattern=r"^(O|[BI]-\S+)$")]]


class _Sentence(BaseModel):
    words: list[str]
    verbs: list[_Verb]


def is_allennlp(first: Mapping[str, Any]) -> bool:
    """Whether a file's first JSON object is a sentence as AllenNLP's tagger writes it."""
    return "words" in first and "verbs" in first


def read_allennlp(document: Document) -> Iterator[Framed]:
    """A sentence for each JSON object."""
    for line, record in document.json_objects():
        sentence = document.validate(_Sentence, record, line)
        frames = []
        for verb in sentence.verbs:
            if len(verb.tags) != len(sentence.words):
                raise document.fault(line, f"{len(verb.tags)} tags for {len(sentence.words)} words.")
            spans = tags_to_arguments(verb.tags)
            predicates = [start for label, start, _ in spans if label == "V"]
            if predicates:  # AllenNLP lists auxiliaries with no V tag; they have no frame
                frames.append(Frame(predicate=predicates[0], arguments=_without_verb(spans)))
        yield Framed(
            id=f"{document.path.name}:{line}",
            words=clean_tokens(sentence.words),
            frames=tuple(frames),
            file=document.name,
            line=line,
        )


# CoNLL-2012 columns

_CONLL_ROW = re.compile(r"\S+\s+[0-9]+\s+[0-9]+\s+\S+\s+\S+\s+(?:\S*\*\S*|-)\s+\S+\s+\S+")
_BRACKETS = re.compile(r"((?:\([^()*]+)*)\*(\)*)")

# The columns, counted from 0. A column of arguments for each predicate follows them.
_FILE = 0
_NUMBER = 2
_WORD = 3
_TAG = 4
_LEMMA = 6
_SENSE = 7
_PROPBANK_ARGUMENTS = 8
_ONTONOTES_ARGUMENTS = 11

Block = list[tuple[int, list[str]]]
"""A sentence: each word's line, and its cells."""


def is_conll(document: Document) -> bool:
    """Whether the first row has CoNLL-2012's columns."""
    return bool(_CONLL_ROW.match(document.first_data_line(within=200).strip()))


def is_skeleton(document: Document) -> bool:
    """Whether it has those columns without the words."""
    return is_conll(document) and document.first_data_line().split()[_WORD] == "[WORD]"


def read_conll(
    document: Document, words: Sequence[Sequence[str]] | None = None, split: str | None = None
) -> Iterator[Framed]:
    """A sentence for each block of rows. `words` fills in a skeleton, sentence for sentence."""
    blocks = list(_blocks(document))
    if words is not None and len(words) != len(blocks):
        raise DataError(f"{document.name} has {len(blocks)} sentences, but its words have {len(words)}. Use UD r1.4.")

    for index, block in enumerate(blocks):
        frames = tuple(_frames(document, block))
        line, first_row = block[0]
        tokens = [cells[_WORD] for _, cells in block] if words is None else words[index]
        if len(tokens) != len(block):
            raise document.fault(line, f"{len(block)} words, but the sentence's source has {len(tokens)}. Use UD r1.4.")
        yield Framed(
            id=f"{PurePosixPath(first_row[_FILE]).name}:{index}",
            words=clean_tokens(tokens),
            frames=frames,
            file=document.name,
            line=line,
            split=split,
        )


def _blocks(document: Document) -> Iterator[Block]:
    for lines in document.blocks():
        block = [(number, line.split()) for number, line in lines if not line.startswith("#")]
        if block:
            yield block


def _check_block(document: Document, block: Block) -> None:
    """Raise `DataError` unless the rows are equally wide, and numbered in order."""
    width = max(len(block[0][1]), _PROPBANK_ARGUMENTS)
    for index, (line, cells) in enumerate(block):
        if len(cells) != width:
            raise document.fault(line, f"{len(cells)} columns, where {width} are expected.")
        if cells[_NUMBER] != str(index):
            raise document.fault(
                line, f"word number {cells[_NUMBER][:9]!r} where {index} is expected. Is a line missing?"
            )


def _argument_columns(row: Sequence[str]) -> range:
    """The columns of arguments. OntoNotes has word sense, speaker and entities before them, and coreference after."""
    is_ontonotes = len(row) >= _ONTONOTES_ARGUMENTS and "*" not in row[_PROPBANK_ARGUMENTS]
    if not is_ontonotes:
        return range(_PROPBANK_ARGUMENTS, len(row))
    if "*" in row[-1]:
        return range(_ONTONOTES_ARGUMENTS, len(row))
    return range(_ONTONOTES_ARGUMENTS, len(row) - 1)


def _frames(document: Document, block: Block) -> Iterator[Frame]:
    _check_block(document, block)
    rows = [cells for _, cells in block]
    columns = _argument_columns(rows[0])
    with_sense = [word for word, cells in enumerate(rows) if cells[_SENSE] != "-"]

    for order, column in enumerate(columns):
        if not with_sense and all(cells[column] in "*-" for cells in rows):
            continue  # a sentence without a predicate may still have an empty column
        spans = _bracketed_spans(document, block, column)

        # Of the words marked V, as in "gave up", the predicate is the one that has a sense.
        marked = [word for label, start, end in spans if label == "V" for word in range(start, end)]
        if marked:
            predicate = next((word for word in marked if word in with_sense), marked[0])
        elif len(with_sense) == len(columns):
            predicate = with_sense[order]
        else:
            raise document.fault(block[0][0], f"column {column + 1} marks no predicate with (V*).")

        lemma = rows[predicate][_LEMMA]
        tag = rows[predicate][_TAG]
        yield Frame(
            predicate=predicate,
            arguments=_without_verb(spans),
            lemma=None if lemma == "-" else lemma,
            verbal=tag.startswith("V") or tag in ("-", "_", "XX"),  # without a tag, it is taken for a verb
        )


def _bracketed_spans(document: Document, block: Block, column: int) -> list[Argument]:
    """The spans that a column marks with brackets, such as `(ARG0*` and `*)`."""
    spans: list[Argument] = []
    open_spans: list[tuple[str, int]] = []
    for index, (line, cells) in enumerate(block):
        if cells[column] == "*":  # as most cells are
            continue
        brackets = _BRACKETS.fullmatch(cells[column])
        if brackets is None:
            raise document.fault(line, f"expected brackets such as (ARG0*) or *, found {cells[column][:30]!r}.")
        opening, closing = brackets.groups()

        open_spans += [(label, index) for label in opening.split("(")[1:]]
        for _ in closing:
            if not open_spans:
                raise document.fault(line, f"a bracket in column {column + 1} closes without having opened.")
            label, start = open_spans.pop()
            if not open_spans or label == "V":  # of nested arguments, the outermost counts
                spans.append((label, start, index + 1))

    if open_spans:
        label, _ = open_spans[0]
        raise document.fault(block[-1][0], f"the bracket ({label[:30]} is never closed. Is it cut short?")
    return spans


# Skeletons


def join_skeletons(documents: Sequence[Document]) -> Iterator[Framed]:
    """Skeletons with the words of the UD source files of the same names, in the splits that `files.*` list."""
    sources = {document.path.stem: document for document in documents if document.path.suffix == ".conllu"}
    splits = {}
    for document in documents:
        if document.path.name in ("files.train", "files.dev", "files.test"):
            for line in document.lines:
                splits[PurePosixPath(line.strip()).stem] = document.path.suffix.removeprefix(".")

    for skeleton in filter(is_skeleton, documents):
        name = PurePosixPath(skeleton.path.name.removesuffix(".gz")).stem
        if name not in sources:
            raise DataError(
                f"{skeleton.name} is a skeleton without words. Put {name}.conllu from UD English EWT r1.4 beside it, "
                "or use the corpus name 'propbank-ewt'."
            )
        yield from read_conll(skeleton, words=_source_words(sources[name]), split=splits.get(name))


def _source_words(document: Document) -> list[list[str]]:
    """The words of each sentence of a CoNLL-U file."""
    sentences = []
    for block in document.blocks():
        rows = [line.split("\t") for _, line in block]
        words = [cells[1] for cells in rows if cells[0].isdecimal() and len(cells) > 1]
        if words:
            sentences.append(words)
    return sentences
