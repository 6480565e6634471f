"""An SRL tagger's predictions as AllenNLP writes them: a JSON object for each sentence."""

from collections.abc import Iterator
from typing import Annotated

from pydantic import BaseModel, StringConstraints

from srl_interp.data.files.documents import Document
from srl_interp.data.files.shapes import clean_tokens, parse

from .propositions import Frame, Framed, tags_to_arguments

KEYS = {"words", "verbs"}


class _Verb(BaseModel):
    tags: list[Annotated[str, StringConstraints(pattern=r"^(O|[BI]-\S+)$")]]


class _Sentence(BaseModel):
    words: list[str]
    verbs: list[_Verb]


def read(document: Document) -> Iterator[Framed]:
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
