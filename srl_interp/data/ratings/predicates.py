"""A user's predicate, in the form that the rated items give theirs.

That is the verb alone, except in a passive that "by" follows. There it runs from the first auxiliary to "by".
"""

import re
from collections.abc import Sequence

from srl_interp.data.examples import Span

_PASSIVE_AUXILIARY = r"(?:am|is|are|was|were|be|been|being|get|gets|getting|got|gotten)(?:n't)?"
_OTHER_AUXILIARY = r"(?:(?:has|have|had|having|do|does|did|would|could|should|might|must)(?:n't)?|will|shall|may|can)"
_AUXILIARY = rf"(?:\b(?:{_PASSIVE_AUXILIARY}|{_OTHER_AUXILIARY}|cannot|can't|won't)|'(?:s|re|m|ve|ll|d))"
_ADVERB = r"(?:\w+ly|not|never|just|then|also|often|always|already|still|once|soon|later|again|all|both|even|now)"
_PARTICLE = r"(?:up|down|off|out|in|on|over|away|back|around|aside|apart)"
_HELPERS = rf"{_AUXILIARY} (?:(?:{_AUXILIARY}|{_ADVERB}) )*"

_VERB_GROUP = re.compile(rf"(?:{_HELPERS})?(?P<verb>[\w-]+)(?: {_PARTICLE})?(?: by)?", re.IGNORECASE)
_HELPERS_BEFORE = re.compile(rf"{_HELPERS}$", re.IGNORECASE)
_PASSIVE_BEFORE = re.compile(rf"(?:\b{_PASSIVE_AUXILIARY}|'s|'re|'m) (?:{_ADVERB} )*$", re.IGNORECASE)
_BY_AFTER = re.compile(rf"(?: {_PARTICLE})? by\b", re.IGNORECASE)


def _main_verb(sentence: str, predicate: Span) -> Span:
    """The predicate without its auxiliaries, its particle and "by". Any other phrase stays whole."""
    group = _VERB_GROUP.fullmatch(sentence, *predicate)
    return group.span("verb") if group else predicate


def voice_of(sentence: str, predicate: Span) -> str:
    """The voice is "passive" after a form of "be" or "get", unless the verb ends in -ing."""
    start, end = _main_verb(sentence, predicate)
    is_progressive = sentence[start:end].lower().endswith("ing")
    return "passive" if _PASSIVE_BEFORE.search(sentence, 0, start) and not is_progressive else "active"


def as_rated(sentence: str, predicate: Span, arguments: Sequence[Span], *, passives: bool = True) -> Span:
    """The predicate's span as a rated item would have it. Without generated `passives`, that is always the verb."""
    verb = _main_verb(sentence, predicate)
    helpers = _HELPERS_BEFORE.search(sentence, 0, verb[0])
    by = _BY_AFTER.match(sentence, verb[1])
    if not (passives and helpers and by and voice_of(sentence, verb) == "passive"):
        return verb
    # An argument keeps its own words, as "by the auditor" does, or a name such as "Will".
    start = max([helpers.start(), *(last for _, last in arguments if last <= verb[0])])
    end = min([by.end(), *(first for first, _ in arguments if first >= verb[1])])
    words = sentence[start:end]
    return end - len(words.lstrip()), start + len(words.rstrip())
