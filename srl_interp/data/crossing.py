"""Crossing role with grammatical function: which questions fall in which of the four cells."""

import re
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass

from .columns import column_value
from .examples import Example

SUBJECT, ELSEWHERE = FUNCTIONS = ("subject", "elsewhere")
_SUBJECT_WORDS = re.compile(r"subj|^(s|su|sbj)$", re.IGNORECASE)
_THEME_FIRST = re.compile(r"^p$|pass|inchoa|unaccus", re.IGNORECASE)
_RIVALS = {"Agent": "Theme", "Theme": "Agent"}


def function_of(example: Example) -> str | None:
    """Whether the answer is its verb's subject, from the column `function`, else `voice`, else `construction`."""
    if (function := column_value(example, "function")) is not None:
        return SUBJECT if _SUBJECT_WORDS.search(str(function)) else ELSEWHERE
    # QA-SRL records the voice of the question, which need not be that of the sentence.
    wording = (example.role_source == "given" and example.voice) or column_value(example, "construction")
    if wording is None or example.role not in _RIVALS:
        return None
    subject = "Theme" if _THEME_FIRST.search(str(wording)) else "Agent"
    # In "she was given a book" the Theme follows the verb, and is no subject.
    follows = example.verb_span is not None and example.answers[0][0] > example.verb_span[0]
    return SUBJECT if example.role == subject and not (follows and subject == "Theme") else ELSEWHERE


@dataclass(frozen=True)
class Crossing:
    """A role and its nearest rival: the role that it would be taken for by anything that reads only position."""

    role: str
    rival: str

    @property
    def cells(self) -> list[tuple[str, str]]:
        """Each of the two roles in each function, the role's own first."""
        return [(role, function) for role in (self.role, self.rival) for function in FUNCTIONS]

    def cell_of(self, example: Example) -> tuple[str, str] | None:
        """The example's role and function. With a column `rival`, only nouns that could be either role count."""
        other = {self.role: self.rival, self.rival: self.role}.get(example.role)
        if other is None or example.extra.get("rival", other) != other or not (function := function_of(example)):
            return None
        return example.role, function


def find_crossing(examples: Sequence[Example], role: str, least: int) -> Crossing | None:
    """The role's crossing in these examples, if some rival gives each cell at least `least` of them."""
    commonest = [name for name, _ in Counter(sorted(example.role for example in examples)).most_common()]
    for rival in sorted(commonest, key=lambda name: name != _RIVALS.get(role)):
        crossing = Crossing(role, rival)
        counts = Counter(map(crossing.cell_of, examples))
        if rival != role and all(counts[cell] >= least for cell in crossing.cells):
            return crossing
    return None
