"""Sentences with PropBank frames: what a tagger learns from and predicts."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import lru_cache

from srl_interp.data.examples import Example, Skip
from srl_interp.data.roles import canonical_role
from srl_interp.data.spans import join_tokens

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
