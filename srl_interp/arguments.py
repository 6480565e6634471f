"""The types of the verbs' options that are more than a number or a choice of words, and how a command reads each.

A verb annotates an option with one of the types at the end of this file. The command line finds the `FromText` in that
annotation, and so knows how to turn what was typed into the option's value.
"""

import importlib
import json
import os
import re
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Annotated, Any, get_args

from srl_interp.errors import OptionError
from srl_interp.protocol import PresetName, Protocol, TargetName
from srl_interp.support.files import PathLike


@dataclass(frozen=True)
class FromText:
    """In an `Annotated` type, says how a command reads the option.

    Attributes:
        parse: Turns what was typed into the option's value.
        hint: A sentence for `--help` on how to write it.
        repeats: Whether the flag may be given several times. `parse` then gets a list of texts.
    """

    parse: Callable[[Any], Any]
    hint: str = ""
    repeats: bool = False


def parse_number_or_word(text: str) -> int | str:
    """A whole number if it is one, such as a layer, and otherwise the word, such as "best"."""
    if re.fullmatch(r"-?[0-9]+", text):
        return int(text)
    return text


def parse_value(text: str) -> Any:
    """The value that the text has as JSON, or the text itself if it is not JSON."""
    try:
        return json.loads(text)
    except ValueError:
        return text


def parse_pairs(texts: list[str]) -> dict[str, Any]:
    """A mapping, from texts such as "epochs=3"."""
    pairs = {}
    for text in texts:
        if "=" not in text:
            raise OptionError(f"Expected KEY=VALUE, not {text!r}.")
        key, value = text.split("=", 1)
        pairs[key.strip()] = parse_value(value)
    return pairs


def parse_words(texts: list[str]) -> list[str]:
    """The words of texts such as "Agent, Theme"."""
    return [word.strip() for text in texts for word in text.split(",")]


def parse_numbers(texts: list[str]) -> list[Any]:
    """The numbers of texts such as "1,8". Anything else stays text, for the verb to refuse."""
    return [parse_value(word) for word in parse_words(texts)]


def parse_phrase(text: str) -> str | tuple[int, int]:
    """A character span if the text is like "(4, 10)", and otherwise the words themselves."""
    span = re.fullmatch(r"\(([0-9]+), ?([0-9]+)\)", text)
    if span:
        return int(span[1]), int(span[2])
    return text


def parse_phrases(texts: list[str]) -> Any:
    """One phrase, or a list of them if the flag was given several times."""
    phrases = [parse_phrase(text) for text in texts]
    return phrases[0] if len(phrases) == 1 else phrases


def parse_token(text: str) -> str | int:
    """A token's id if the text is like "id:464", and otherwise the token itself."""
    if re.fullmatch(r"id:[0-9]+", text):
        return int(text.removeprefix("id:"))
    return text


def _load_result(path: str) -> Any:
    """The results lie above this file in the package, so they are reached through its public name."""
    return importlib.import_module("srl_interp").load_result(path)


def parse_neurons(text: str) -> Any:
    """Neurons written as "3:17,240;4:5" or as JSON, or the result that is saved at this path."""
    if os.path.exists(text):
        return _load_result(text)

    value = parse_value(text)
    if isinstance(value, dict):
        return value

    if not re.fullmatch(r"([0-9]+:[0-9]+(,[0-9]+)*[; ]*)+", text):
        raise OptionError(f"Neurons are written '3:17,240;4:5', or as the path of a saved result; not {text!r:.60}.")
    neurons: dict[int, list[int]] = {}
    for block, indices in re.findall(r"([0-9]+):([0-9,]+)", text):
        neurons.setdefault(int(block), []).extend(int(index) for index in indices.split(","))
    return neurons


def parse_target(text: str) -> Any:
    """A kind of target, or the target of the result that is saved at this path."""
    if text in get_args(TargetName) or not os.path.exists(text):
        return text

    target = getattr(_load_result(text), "target", None)
    if target is None:
        raise OptionError(f"{text} holds no target. For the neurons of a result that has none, use --neurons.")
    return target


ANALYSED = "analysed"
"""Marks a model that is only read, and not trained. Commands and recipes may then say how to load it."""

ModelSource = Annotated[Any, ANALYSED]
"""A hub id, a short name, a folder, a `transformers` module, a TransformerLens model or a `Model`."""

PlainSource = Any
"""A hub id, a short name, a folder or a `transformers` module: a model that TransformerLens has not wrapped."""

DataSource = Any
"""A corpus's name, a path, a table in memory, or what `load_data` or `load_ratings` returned."""

TextSource = Annotated[Any, FromText(list, "Repeatable.", repeats=True)]
"""A text corpus's name, a file, a folder, or a list of files and folders."""

Preset = PresetName | Protocol | Mapping[str, Any]
"""A protocol's name, a `Protocol`, or a mapping with a name and changes, as in a result's settings."""

CacheOption = bool | PathLike
"""Whether to use the cache, or the folder that holds it."""

NeuronSet = Annotated[Any, FromText(parse_neurons, "Write '3:17,240;4:5', or the path of a saved result.")]
"""Block → indices, or a result that holds neurons."""

HeadSet = Annotated[Any, FromText(parse_neurons, "Write '3:1,7;4:5'.")]
"""Block → head numbers."""

TargetOption = Annotated[Any, FromText(parse_target, "Write neurons, heads, subspace, or the path of a saved result.")]
"""A kind of target by name, `Features`, or a result's `target`."""

Ranks = Annotated[int | Sequence[int] | None, FromText(parse_numbers, "Split by commas.", repeats=True)]
"""The rank of a subspace, or several to compare."""

Phrase = Annotated[Any, FromText(parse_phrase, "Write a span as '(4, 10)'.")]
"""Words of a sentence, or their character span."""

Phrases = Annotated[Any, FromText(parse_phrases, "Repeatable. Write a span as '(4, 10)'.", repeats=True)]
"""One phrase for all sentences, or a list with one for each."""

Sentences = Annotated[str | Sequence[str], FromText(list, "Put each in quotes.", repeats=True)]
"""A sentence, or a list of them."""

Token = Annotated[str | int | None, FromText(parse_token, "Write an id as id:464.")]
"""A token's text, or its id."""
