"""Telling answers that are token ids from answers that are numbers."""

from srl_interp.data.spans import find_phrase
from srl_interp.data.stimuli.prompts import TOKEN_IDS_CURE, WHOLE_NUMBER, Prompts
from srl_interp.models.model import Model
from srl_interp.support.errors import DataError


def refuse_token_ids(model: Model, prompts: Prompts) -> None:
    """Raise `DataError` if every answer and foil is a number that, as a token id of this model, is a word.

    That alone can be chance. So it is refused only if the prompts mention those words, or else if they have no digit
    and no space is written before the numbers.
    """
    words = {}
    for text in {text for row in prompts.rows for text in (row.answer, row.foil)}:
        number = WHOLE_NUMBER.fullmatch(text.strip())
        if number is None or int(number[1]) >= len(model.tokenizer):
            return
        words[text] = model.tokenizer.decode(int(number[1])).strip()

    is_word = {text: word.isalpha() and len(word) > 1 for text, word in words.items()}
    mentioned = sum(is_word[row.answer] and bool(find_phrase(row.prompt, words[row.answer])) for row in prompts.rows)
    has_digits = any(character.isdigit() for row in prompts.rows for character in row.prompt)
    is_spaced = all(text.startswith(" ") for text in words)
    if 2 * mentioned > len(prompts.rows) or (all(is_word.values()) and not has_digits and not is_spaced):
        first = prompts.rows[0].answer
        raise DataError(
            f"The answers and foils of {prompts.name} look like token ids: {first} is {words[first]!r} in "
            f"{model.name}. {TOKEN_IDS_CURE} If the numbers themselves are meant, end each prompt with a space."
        )
