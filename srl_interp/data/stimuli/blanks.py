"""Where an answer goes in a prompt, and the placeholders that people write there."""

import re

from .text import needs_space

MASK = re.compile(r"\[MASK\]|<mask>", re.IGNORECASE)
"""The exact place of the answer: no space is added beside it. A prompt that has one keeps its blanks as text."""
BLANK = re.compile(
    r"_{2,}(?!\w)|(?<!\S)_(?!\w)|＿+|(?:\.{3,}|…+)$|\{\}|\[ ?\]|<(?:name|blank|extra_id_0)>"
    r"|[\[{]{1,2}(?:name|blank|mask|answer|target|person|agent|theme|x|y)[\]}]{1,2}",
    re.IGNORECASE,
)
"""A gap that the answer fills, with spaces where a writer would put them."""
_LAST_WORD_STANDS_IN = re.compile(r"(?<!\S)(?:X+|NAME|BLANK|MASK|ANSWER)\.?$")
_STANDS_IN = re.compile(
    r"\[[^\[\]]*\]|\{[^{}]*\}|<[^<>]*>|%s|(?:\s\?+|--|\(\w*\)|(?<!\S)[A-Z])$"
    r"|(?<![\w-])(?:X+|Y|NAME|BLANK|MASK|AGENT|THEME|PATIENT|PERSON)\d?(?![\w-])"
)


def has_placeholder(text: str) -> bool:
    """Whether a text that should be plain words, such as a cue, has anything that stands in for a name."""
    return bool(BLANK.search(text) or _STANDS_IN.search(text))


def unclear_place(prompt: str) -> str | None:
    """Why the answer has no single place in a prompt, or None if it has one."""
    masks = len(MASK.findall(prompt))
    if masks > 1:
        return "its prompt has more than one mask"
    if masks == 1:
        return None
    if len(BLANK.findall(prompt)) > 1:
        return "its prompt has more than one blank, and no [MASK] where the answer goes"
    if not BLANK.search(prompt) and _LAST_WORD_STANDS_IN.search(prompt):
        return "its prompt ends in a placeholder such as X, and has no [MASK] where the answer goes"
    return None


def around_answer(prompt: str) -> tuple[str, str]:
    """What a prompt has before the answer's place, and after it. Without a mask or a blank that place is the end."""
    place = MASK.search(prompt) or BLANK.search(prompt)
    if place is None:
        return prompt, ""
    return prompt[: place.start()], prompt[place.end() :]


def fill(prompt: str, answer: str) -> tuple[str, str, str]:
    """The three stretches of the whole text: up to the answer, the answer without a space before it, and the rest."""
    before, after = around_answer(prompt)
    bare = answer.lstrip(" ")
    is_written = bare != answer and before and not before.endswith(" ")
    is_usual = not MASK.search(prompt) and needs_space(before, answer)
    if is_written or is_usual:
        before += " "
    return before, bare, after
