"""Proto-role items: a predicate, one of its arguments, and people's ratings of ten properties."""

from dataclasses import dataclass

from srl_interp.data.examples import Span
from srl_interp.support.errors import check_choice

PROTO_AGENT = ("awareness", "existed_after", "existed_before", "existed_during", "instigation", "sentient", "volition")
PROTO_PATIENT = ("change_of_location", "change_of_possession", "change_of_state")
PROPERTIES = tuple(sorted(PROTO_AGENT + PROTO_PATIENT))
POSITIVE = 4
"""A rating from here up is positive. One that the annotator marked as not applicable never is."""


def find_property(name: str) -> int:
    name = str(name).strip().lower().replace(" ", "_").replace("-", "_").replace("changes_", "change_of_")
    check_choice("property", name, PROPERTIES)
    return PROPERTIES.index(name)


@dataclass(frozen=True, slots=True, kw_only=True)
class Item:
    """`ratings` has, for each of `PROPERTIES`, every annotator's rating from 1 to 5.

    `function` is the argument's place on the surface: subject, object or other. In a generated passive the "by" phrase
    is the object, `original_function` is its place in the active sentence, and the ratings are that sentence's.
    `core` is the argument without its modifiers. V1 marks no heads, so there it is the whole argument.
    """

    sentence: str
    predicate: Span
    argument: Span
    core: tuple[Span, ...]
    ratings: tuple[tuple[int, ...], ...]
    sentence_id: str
    split: str
    voice: str
    function: str
    original_function: str
    subset: str
    annotators: int
    generated: bool = False
    stilted: bool = False
    """A generated passive whose agent is a pronoun, as in "by me"."""
