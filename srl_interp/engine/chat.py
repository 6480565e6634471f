"""Texts in a model's own chat template. The template alone decides what stands before a turn or a reply."""

import json
import re
from datetime import datetime

from srl_interp.data.stimuli.text import needs_space
from srl_interp.models.tokenizers import Tokenizer
from srl_interp.support.errors import ModelError, first_line

TODAY = datetime(2024, 7, 26)
"""The date that a template gets if it asks for today's, so that a result is the same on any day."""
_ASKS_FOR_DATE = re.compile(r"""strftime_now\(\s*(["'])(.*?)\1\s*\)""")
_MARKER = "\ue000"  # a private character, which no template writes or trims


def _template(tokenizer: Tokenizer) -> str:
    written: str = tokenizer.source.get_chat_template()
    return _ASKS_FOR_DATE.sub(lambda call: json.dumps(TODAY.strftime(call[2])), written)


def _render(tokenizer: Tokenizer, turn: str, reply: str | None = None) -> str:
    """A user's turn, and then the reply or else the template's opening of one."""
    messages = [{"role": "user", "content": turn}]
    if reply is not None:
        messages.append({"role": "assistant", "content": reply})
    try:
        rendered: str = tokenizer.source.apply_chat_template(
            messages, chat_template=_template(tokenizer), tokenize=False, add_generation_prompt=reply is None
        )
    except Exception as error:  # a template is a program, and can raise anything
        raise ModelError(f"The chat template cannot render a turn and its reply ({first_line(error)}).") from error
    return rendered


def _cut(rendered: str, marked: str, text: str) -> tuple[str, str]:
    """What a rendering has before a text, and the text as it is kept. `marked` has the marker in the text's place."""
    before, _, after = marked.rpartition(_MARKER)
    kept = rendered.removeprefix(before).removesuffix(after)
    if rendered != before + kept + after or kept.strip() != text.strip() or kept not in text:
        raise ModelError(f"The chat template rewrites the text {text!r:.60}, so it cannot be scored as it was written.")
    return before, kept


def as_turn(tokenizer: Tokenizer, text: str) -> tuple[str, str]:
    """What the template writes before a user's text, and that text as the template keeps it, perhaps trimmed."""
    return _cut(_render(tokenizer, text), _render(tokenizer, _MARKER), text)


def as_reply(tokenizer: Tokenizer, turn: str, reply: str) -> tuple[str, str]:
    """All that the template writes before a reply to a user's turn, and that reply as the template keeps it.

    That can differ from how it opens a reply that is still to be generated, as by an empty `<think>` block or a space.
    """
    marked = _render(tokenizer, turn, _MARKER)
    if _MARKER in marked and "role" in _template(tokenizer):
        return _cut(_render(tokenizer, turn, reply), marked, reply)
    # This template does not render replies, and only says how one opens.
    opening = _render(tokenizer, turn)
    if needs_space(opening, reply):
        opening += " "
    return opening, reply


def place_of_turn(tokenizer: Tokenizer, rendered: str, turn: str) -> int:
    """Where a user's turn begins in a rendering, or would begin if the template had not trimmed it."""
    start = _render(tokenizer, _MARKER).find(_MARKER)
    if rendered.startswith(turn.rstrip(), start):
        return start
    found = rendered.find(turn.strip(), start)
    trimmed = len(turn) - len(turn.lstrip())
    return start if found < 0 else found - trimmed
