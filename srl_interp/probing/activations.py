"""`activations`: the values of a site or of a result's units, for analyses that the package does not have."""

import os
import re
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Any, Literal, NamedTuple, get_args

import numpy as np
import pandas as pd
import torch
from jaxtyping import Float
from torch import Tensor

from srl_interp.arguments import DataSource, ModelSource
from srl_interp.data.corpus import SPLITS, Corpus, Example, find_split
from srl_interp.data.splits import ALL, sample
from srl_interp.data.stimuli.prompts import Prompts
from srl_interp.data.words import clean_text
from srl_interp.engine.batching import Batch
from srl_interp.engine.inputs import TOO_LONG, Input, Question, encode
from srl_interp.engine.runner import map_batches, read_attention, read_layers
from srl_interp.engine.texts import without_answer
from srl_interp.errors import DataError, OptionError, caveats, check_choice, check_count, skip_warnings
from srl_interp.hooks.sites import warn_of_other_model
from srl_interp.models.loading import load_model
from srl_interp.models.model import Model
from srl_interp.models.torch_state import plain_torch
from srl_interp.protocol import Protocol, Site, Split
from srl_interp.results.base import Removal, Result, load_result
from srl_interp.scoring.answers import open_choices
from srl_interp.scoring.edits import check_units
from srl_interp.study import refuse_options, resolve_data
from srl_interp.targets.features import Features, PlacedDictionary

Pooled = Literal["auto", "answer", "predicate", "sentence", "sequence", "tokens"]

_MARKED_PHRASE = re.compile(r"\[[^\[\]]+:[^\[\]]+\]")
_FILE_ENDING = re.compile(r"\.[a-z][a-z0-9_]{1,11}$")


class Activations(NamedTuple):
    """What `activations` returns.

    Attributes:
        arrays: Layer or block → [row, coordinate], in float32. Heads are laid end to end. With `target`, the
            coordinates are its units, in the order of its `places`.
        rows: A table with a row for each row of the arrays.

    Examples:
        >>> arrays, rows = si.activations("pythia-70m", "minimal-pairs", layers=[1], limit=20)
        >>> len(arrays[1]) == len(rows)
        True
    """

    arrays: dict[int, Float[np.ndarray, "row coordinate"]]
    rows: pd.DataFrame


# What is read: the inputs

RowMaker = Callable[[dict[str, Any]], dict[str, Any]]
"""Makes an input's row of the table from further columns."""


def _questions(
    model: Model, corpus: Corpus, split: str | None, limit: int | None, seed: int, question: bool, needs_verb: bool
) -> tuple[Sequence[Input], list[RowMaker]]:
    """The questions of a corpus that can be read."""
    split_of = {example.id: name for name in SPLITS for example in corpus.split(name)}
    examples = sample(corpus.filled_split(split) if split else corpus.examples, limit, "activations", seed)
    items, skipped = encode(model, examples, question and any(example.question for example in examples))
    if needs_verb:
        skipped += ["no predicate" for item in items if not item.verb]
        items = [item for item in items if item.verb]
    if not items:
        raise DataError(f"No question of {corpus.name} can be read: {', '.join(set(skipped))}.")
    caveats(skip_warnings(len(skipped), "questions", ", ".join(sorted(set(skipped)))))

    def row(item: Question, columns: dict[str, Any]) -> dict[str, Any]:
        own_split = find_split(split) if split else item.example.split or split_of[item.example.id]
        return item.row({"split": own_split, **columns})

    return items, [partial(row, item) for item in items]


def _is_plain_text(data: Any) -> bool:
    """Whether `data` is a sentence or a list of them, and no name, path or corpus of marked sentences."""
    if isinstance(data, str):
        is_path = os.path.exists(os.path.expanduser(data)) or _FILE_ENDING.search(data)
        return len(data.split()) != 1 and not is_path
    if not isinstance(data, list | tuple) or not all(isinstance(text, str) for text in data):
        return False
    return not any(_MARKED_PHRASE.search(text) for text in data)


def check_texts(given: Any) -> list[str]:
    """A sentence or a list of them as a list, once it is clear that none is empty."""
    texts = [given] if isinstance(given, str) else given
    if not isinstance(texts, Sequence) or not all(isinstance(text, str) for text in texts):
        raise OptionError(f"The text must be a sentence or a list of sentences, not {given!r:.60}.")
    if not texts:
        raise DataError("The list of sentences is empty. Give at least one.")
    for number, text in enumerate(texts, 1):
        if not clean_text(text):
            name = "The text" if len(texts) == 1 else f"Sentence {number} of {len(texts)}"
            raise DataError(f"{name} is empty. Give a sentence, such as 'The auditor warned the committee.'")
    return list(texts)


def unlabelled_example(sentence: str, number: int) -> Example:
    """A typed sentence in the form of a corpus's. It has no answer, so the whole sentence stands in for one."""
    return Example(sentence=sentence, question="", answers=((0, len(sentence)),), role="", sentence_id=str(number))


def encode_typed(model: Model, example: Example, *, question: bool) -> Question:
    """A typed sentence as the model reads a corpus's. One that does not fit is refused, and never cut."""
    items, reasons = encode(model, [example], question)
    if TOO_LONG in reasons:
        (tokens,) = model.tokenizer.encode_ids([example.sentence])
        raise DataError(
            f"The text that begins {example.sentence[:40]!r} has {len(tokens)} tokens, which with those put before it "
            f"is past the context of {model.name}, {model.context} tokens. Shorten it."
        )
    if not items:
        raise DataError(f"The tokenizer of {model.name} makes no token of {example.sentence!r:.60}. Give other text.")
    return items[0]


def _plain_texts(model: Model, given: Any) -> tuple[Sequence[Input], list[RowMaker]]:
    """Typed sentences, as the default protocol reads them."""
    examples = [unlabelled_example(clean_text(text), number) for number, text in enumerate(check_texts(given))]

    def row(example: Example, columns: dict[str, Any]) -> dict[str, Any]:
        return {"sentence_id": int(example.sentence_id), "sentence": example.sentence, **columns}

    items = [encode_typed(model, example, question=False) for example in examples]
    return items, [partial(row, example) for example in examples]


# What is read: the place in the model


def _check_layers(layers: int | Sequence[int] | None, model: Model, site: str) -> list[int]:
    count = model.n_layers + 1 if site == "residual" else model.n_layers
    if layers is None:
        return list(range(count))
    places = sorted(
        {check_count("layers", place, 0) for place in (layers if isinstance(layers, Iterable) else [layers])}
    )
    if not places or places[-1] >= count:
        raise OptionError(f"layers must be from 0 to {count - 1} for the site {site!r}.")
    return places


Pick = Callable[[int, Tensor], Tensor]
"""From a block and its site's values, [batch, position, ...], to the part of them that is wanted."""


@dataclass(frozen=True)
class Reading:
    """Where activations are read: a site in some layers or blocks, and perhaps only a part of it."""

    site: str
    places: Sequence[int]
    pick: Pick | None = None


def prepare_for_target(model: Model, target: Removal) -> Model:
    """The model as the target's study ran it, once it is clear that the target fits."""
    if target.kind == "features":
        return _placed_dictionary(target).prepare(model)
    if target.kind == "subspace":
        widths = {eraser.shape[1] for eraser in target.erasers.values()}
        if widths != {model.d_model} or max(target.erasers) >= model.n_layers:
            raise OptionError(f"The subspace does not fit {model.name}. Pass the model in which it was found.")
    elif target.kind == "heads":
        check_units(target.places, "head", model.n_layers, model.n_heads)
    else:
        check_units(target.places, "neuron", model.n_layers, model.d_mlp)
    return model


def _placed_dictionary(target: Removal) -> PlacedDictionary:
    site: Any = target.site
    return PlacedDictionary(Features(target.dictionary, site=site, block=min(target.places), features=target))


def reading_of_target(model: Model, target: Removal, *, patterns: bool = False) -> Reading:
    """How to read a target's units alone. With `patterns`, it is where its heads attend."""

    def pick_units(block: int, values: Tensor) -> Tensor:
        return values[:, :, list(target.places[block])]

    def pick_heads(block: int, values: Tensor) -> Tensor:
        return pick_units(block, values.flatten(2).unflatten(2, (model.n_heads, -1)))

    def pick_directions(layer: int, states: Tensor) -> Tensor:
        eraser = torch.tensor(target.erasers[layer], device=states.device)
        centre, directions = eraser[0], eraser[1 : 1 + len(eraser) // 2]
        return (states.float() - centre) @ directions.T

    blocks = sorted(target.places)
    if target.kind == "neurons":
        return Reading("neurons", blocks, pick_units)
    if target.kind == "heads":
        return Reading("pattern" if patterns else "heads", blocks, pick_heads)
    if target.kind == "subspace":
        return Reading("input", blocks, pick_directions)
    placed = _placed_dictionary(target)
    return Reading(placed.site_in(model), blocks, lambda block, values: pick_units(block, placed.encode(values)))


def _find_target(given: Any) -> Removal:
    """The target that the option `target` stands for, with its dictionary if it needs one."""
    dictionary = None
    if isinstance(given, Features):
        dictionary, given = given.dictionary, given.features
    if isinstance(given, str | os.PathLike):
        given = load_result(given)

    target = getattr(given, "target", None) if isinstance(given, Result) else given
    if not isinstance(target, Removal):
        raise OptionError("target= takes a result of ablate or patch that holds a target, its file, or its target.")
    if dictionary is not None:
        target = replace(target, dictionary=dictionary)
    if target.kind == "features" and target.dictionary is None:
        raise OptionError(
            "A saved result does not hold its dictionary. Pass Features(dictionary, ..., features=result.target)."
        )
    return target


# Reading


def read_site(
    model: Model, items: Sequence[Input], reading: Reading, pooling: str
) -> dict[int, Float[np.ndarray, "row coordinate"]]:
    """The values in each layer or block: a row for each input, or for each token of its sentence."""
    site, places = reading.site, reading.places
    longest = max(map(len, items))

    def read_whole(batch: Batch) -> Mapping[int, Tensor]:
        if site == "residual" and reading.pick is None:  # a dictionary reads a block's output, and not a layer
            return read_layers(model, batch, places)

        by_place: dict[int, Tensor] = {}
        if site == "pattern":
            for block, (pattern, _) in read_attention(model, batch, places).items():
                by_place[block] = torch.nn.functional.pad(pattern, (0, longest - pattern.shape[-1])).transpose(1, 2)
        else:
            model.backend.site_name(site, places[-1])  # refuses a site that the family lacks
            read_layers(model, batch, [places[-1] + 1], watch=[(site, places, by_place)])
        return by_place

    def pool(values: Float[Tensor, "batch position coordinate"], batch: Batch) -> Float[Tensor, "row coordinate"]:
        if pooling == "tokens":
            return values[batch.sentence]
        where = batch.positions("all" if pooling == "sequence" else pooling)
        weights = where / where.sum(1, keepdim=True)
        return (weights[:, None] @ values)[:, 0]

    def read_batch(batch: Batch) -> list[Tensor]:
        by_place = read_whole(batch)
        picked = [reading.pick(place, by_place[place]) if reading.pick else by_place[place] for place in places]
        pooled = [pool(values.flatten(2).float(), batch) for values in picked]
        # One copy to the host serves all places.
        return list(torch.cat(pooled, 1).cpu().split([values.shape[1] for values in pooled], 1))

    edges = np.cumsum([0, *(item.size if pooling == "tokens" else 1 for item in items)])
    arrays: dict[int, np.ndarray] = {}
    for numbers, parts in map_batches(model, items, read_batch, "Reading activations"):
        rows = np.concatenate([np.arange(edges[number], edges[number + 1]) for number in numbers])
        for place, values in zip(places, parts, strict=True):
            if place not in arrays:
                arrays[place] = np.empty((edges[-1], values.shape[1]), np.float32)
            arrays[place][rows] = values.numpy()

    if site == "pattern":
        return {block: values.reshape(len(values), -1, longest) for block, values in arrays.items()}
    return arrays


def _table(
    items: Sequence[Input], row_makers: Sequence[RowMaker], site: str, pooling: str, *, has_answers: bool
) -> pd.DataFrame:
    rows = []
    for item, make_row in zip(items, row_makers, strict=True):
        start = {"start": item.start} if site == "pattern" else {}
        if pooling != "tokens":
            rows.append(make_row(dict(start)))
            continue
        for position, (first, last) in enumerate(item.offsets):
            columns = {**start, "position": position, "token": item.sentence[first:last]}
            if has_answers:
                columns["in_answer"] = item.gold[0] <= position <= item.gold[1]
            rows.append(make_row(columns))
    return pd.DataFrame(rows)


@plain_torch()
def activations(
    model: ModelSource,
    data: DataSource = "auto",
    *,
    target: Any = None,
    site: Site | Literal["pattern"] | None = None,
    layers: int | Sequence[int] | None = None,
    pooling: Pooled | None = "auto",
    question: bool = False,
    chat: bool = False,
    split: Split | None = None,
    limit: int | None = None,
    seed: int = 42,
) -> Activations:
    """Read the activations of a site, or of a result's units, on your own sentences or on a corpus.

    Args:
        model: A hub id, a short name such as pythia-70m, a folder, or a model in memory. Your hooks on it fire.
        data: A sentence or a list of them; or a corpus's name, a file, a folder, or a table in memory. Put a text of
            one word in a list, since it would pass for a name. Prompts and events work too, and their "answer" is
            where the answer is predicted. The answer itself is not read.
        target: A result of `ablate` or `patch`, its file, or its `target`. Only its neurons, heads or features are
            then read. For a subspace it is the state's coordinates along its directions.
        site: Where to read, by default "residual". With "pattern", a row is [head, position]: how much its tokens
            attend to each token of the input, with zeros beyond its end. The column `start` has the position of the
            sentence's first token.
        layers: For "residual", layers: 0 is the embeddings, and the last is the final state. For any other site,
            blocks from 0. By default, all.
        pooling: The tokens that are averaged for each row. "tokens" or None gives a row to each of the sentence's. By
            default it is "tokens" for plain text, and "answer" for everything else.
        question: Put each question of a corpus before its sentence, as the `standard` and `paper` protocols do.
        chat: Give prompts to the model as a user's turn, in its tokenizer's own template.
        split: The split to read. By default all, which the column `split` tells apart.
        limit: Sample about this many questions.
        seed: Fixes that sample.

    Returns:
        `Activations`: the arrays by layer, and their table of rows.

    Examples:
        >>> arrays, rows = si.activations("pythia-70m", "The cook left.", site="neurons", layers=0)
        >>> len(arrays[0]) == len(rows), "".join(rows["token"])
        (True, 'Thecookleft.')
    """
    is_text = _is_plain_text(data)
    if pooling == "auto":
        pooling = "tokens" if is_text else "answer"
    pooling = pooling or "tokens"
    check_choice("pooling", pooling, get_args(Pooled))
    if site is not None:
        check_choice("site", site, [*get_args(Site), "pattern"])
    source = None if is_text else resolve_data(data, Protocol())

    loaded = load_model(model)
    if target is None:
        site = site or "residual"
        reading = Reading(site, _check_layers(layers, loaded, site))
    else:
        saved = _find_target(target)
        wants_patterns = site == "pattern" and saved.kind == "heads"
        refuse_options(f"a target of {saved.kind}", layers=layers, site=None if wants_patterns else site)
        loaded = prepare_for_target(loaded, saved)
        warn_of_other_model(loaded, saved.model)
        reading = reading_of_target(loaded, saved, patterns=wants_patterns)

    if is_text:
        refuse_options("plain text", question=question, chat=chat, split=split, limit=limit)
        if pooling in ("answer", "predicate"):
            raise OptionError(f"Plain text marks no {pooling}. Use pooling='tokens' or 'sentence', or give a corpus.")
        items, row_makers = _plain_texts(loaded, data)
    elif isinstance(source, Corpus):
        refuse_options("a corpus", chat=chat)
        items, row_makers = _questions(loaded, source, split, limit, seed, question, pooling == "predicate")
    elif isinstance(source, Prompts):
        refuse_options("prompts", question=question)
        if pooling == "predicate":
            raise OptionError("Prompts mark no predicate. Choose another pooling=.")
        loaded = loaded.in_chat() if chat else loaded
        role = source.find_role(None)
        opened = open_choices(loaded, Protocol(), source, role, split=split or ALL, limit=limit, seed=seed)
        choices = opened.scored(role)
        items = [without_answer(loaded, choice.texts[0]) for choice in choices]
        row_makers = [choice.row for choice in choices]
    else:
        raise OptionError("activations does not read stimuli that are whole sentences. Pass those as a list of texts.")

    arrays = read_site(loaded, items, reading, pooling)
    return Activations(arrays, _table(items, row_makers, reading.site, pooling, has_answers=not is_text))
