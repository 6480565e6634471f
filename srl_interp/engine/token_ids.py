"""Telling answers that are token ids from answers that are numbers."""

from srl_interp.data.spans import find_phrase
from srl_interp.data.stimuli.prompts import TOKEN_IDS_CURE, WHOLE_NUMBER, Prompts
from srl_interp.models.model import Model
from srl_interp.support.errors import DataError

_YEARS = range(1000, 2100)


def _word_of(model: Model, token: int) -> str:
    """The word that a token is, or "" if it is only part of one, a letter or a mark."""
    word = model.tokenizer.decode(token).strip()
    is_whole = word.isalpha() and len(word) > 1 and model.tokenizer.encode_ids([f" {word}"]) == [[token]]
    return word if is_whole else ""


def refuse_token_ids(model: Model, prompts: Prompts) -> None:
    """Raise `DataError` if the answers and foils are all numbers that seem to be this model's ids of words.

    They seem so if most prompts mention the word of their answer. They also do if each number is the id of a word, and
    nothing speaks for a number: a digit in a prompt, a space before the answers, or that they could all be years.
    """
    ids = {}
    for text in {text for row in prompts.rows for text in (row.answer, row.foil)}:
        number = WHOLE_NUMBER.fullmatch(text.strip())
        if number is None or int(number[1]) >= len(model.tokenizer):
            return
        ids[text] = int(number[1])
    words = {text: _word_of(model, token) for text, token in ids.items()}

    mentioned = sum(bool(find_phrase(row.prompt, words[row.answer])) for row in prompts.rows)
    are_numbers = (
        not all(words.values())
        or any(character.isdigit() for row in prompts.rows for character in row.prompt)
        or all(text.startswith(" ") for text in ids)
        or all(token in _YEARS for token in ids.values())
    )
    if 2 * mentioned > len(prompts.rows) or not are_numbers:
        text = next(row.answer for row in prompts.rows if words[row.answer])
        raise DataError(
            f"The answers and foils of {prompts.name} look like token ids: {ids[text]} is {words[text]!r} in "
            f"{model.name}. {TOKEN_IDS_CURE} If the numbers themselves are meant, write a space before each, in quotes."
        )
