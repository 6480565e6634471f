"""`activations`: a site's values on a corpus, for analyses that the package does not have."""

from collections.abc import Callable, Iterable, Sequence
from functools import partial
from typing import Any, Literal, NamedTuple, get_args

import numpy as np
import pandas as pd
import torch
from jaxtyping import Float
from torch import Tensor

from srl_interp.arguments import DataSource, ModelSource
from srl_interp.data.corpus import SPLITS, Corpus, find_split
from srl_interp.data.splits import ALL, sample
from srl_interp.data.stimuli.prompts import Prompts
from srl_interp.engine.batching import Batch
from srl_interp.engine.inputs import Input, Question, encode
from srl_interp.engine.runner import map_batches, read_attention, read_layers
from srl_interp.engine.texts import without_answer
from srl_interp.errors import DataError, OptionError, caveats, check_choice, check_count, skip_warnings
from srl_interp.models.loading import load_model
from srl_interp.models.model import Model
from srl_interp.models.torch_state import plain_torch
from srl_interp.protocol import Protocol, Site, Split
from srl_interp.scoring.answers import open_choices
from srl_interp.study import resolve_data

Pooled = Literal["answer", "predicate", "sentence", "sequence", "tokens"]


class Activations(NamedTuple):
    """What `activations` returns.

    Attributes:
        arrays: Layer or block → [row, coordinate], in float32. Heads are laid end to end.
        rows: A table with a row for each row of the arrays.

    Examples:
        >>> arrays, rows = si.activations("pythia-70m", "minimal-pairs", layers=[1], limit=20)
        >>> len(arrays[1]) == len(rows)
        True
    """

    arrays: dict[int, Float[np.ndarray, "row coordinate"]]
    rows: pd.DataFrame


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


def _read(
    model: Model, items: Sequence[Input], site: str, places: Sequence[int], pooling: str
) -> Float[np.ndarray, "place row coordinate"]:
    """A site's values in some layers or blocks: a row for each input, or for each token of its sentence."""
    longest = max(map(len, items))

    def read_batch(batch: Batch) -> Float[Tensor, "place row coordinate"]:
        by_place: dict[int, Tensor] = {}
        if site == "residual":
            by_place = read_layers(model, batch, places)
        elif site == "pattern":
            for block, (pattern, _) in read_attention(model, batch, places).items():
                by_place[block] = torch.nn.functional.pad(pattern, (0, longest - pattern.shape[-1])).transpose(1, 2)
        else:
            model.backend.site_name(site, places[-1])  # refuses a site that the family lacks
            read_layers(model, batch, [places[-1] + 1], watch=[(site, places, by_place)])

        values = torch.stack([by_place[place].flatten(2).float() for place in places])
        if pooling == "tokens":
            return values[:, batch.sentence].cpu()
        where = batch.positions("all" if pooling == "sequence" else pooling)
        weights = where / where.sum(1, keepdim=True)
        return (weights[:, None] @ values)[:, :, 0].cpu()

    edges = np.cumsum([0, *(item.size if pooling == "tokens" else 1 for item in items)])
    arrays = np.empty(0, np.float32)
    for numbers, values in map_batches(model, items, read_batch, "Reading activations"):
        if not arrays.size:
            arrays = np.empty((len(places), edges[-1], values.shape[2]), np.float32)
        rows = np.concatenate([np.arange(edges[number], edges[number + 1]) for number in numbers])
        arrays[:, rows] = values.numpy()
    return arrays


def _table(items: Sequence[Input], row_makers: Sequence[RowMaker], site: str, pooling: str) -> pd.DataFrame:
    rows = []
    for item, make_row in zip(items, row_makers, strict=True):
        start = {"start": item.start} if site == "pattern" else {}
        if pooling != "tokens":
            rows.append(make_row(dict(start)))
            continue
        for position, (first, last) in enumerate(item.offsets):
            in_answer = item.gold[0] <= position <= item.gold[1]
            rows.append(
                make_row({**start, "position": position, "token": item.sentence[first:last], "in_answer": in_answer})
            )
    return pd.DataFrame(rows)


@plain_torch()
def activations(
    model: ModelSource,
    data: DataSource = "auto",
    *,
    site: Site | Literal["pattern"] = "residual",
    layers: int | Sequence[int] | None = None,
    pooling: Pooled | None = "answer",
    question: bool = True,
    chat: bool = False,
    split: Split | None = None,
    limit: int | None = None,
    seed: int = 42,
) -> Activations:
    """Read a site's activations on questions.

    Args:
        model: A hub id, a short name such as pythia-70m, a folder, or a model in memory. Your hooks on it fire.
        data: A corpus's name, a file, a folder, or a table in memory. Prompts and events work too, and their
            "answer" is where the answer is predicted. The answer itself is not read.
        site: Where to read. With "pattern", a row is [head, position]: how much its tokens attend to each token of the
            input, with zeros beyond its end. The column `start` has the position of the sentence's first token.
        layers: For "residual", layers: 0 is the embeddings, and the last is the final state. For any other site,
            blocks from 0. By default, all.
        pooling: The tokens that are averaged for each question. "tokens" or None gives a row to each of the sentence's.
        question: Put each question before its sentence, if the data has any. The `crossed` protocol does not.
        chat: Give prompts to the model as a user's turn, in its tokenizer's own template.
        split: The split to read. By default all, which the column `split` tells apart.
        limit: Sample about this many questions.
        seed: Fixes that sample.

    Returns:
        `Activations`: the arrays by layer, and their table of rows.

    Examples:
        >>> found = si.activations("pythia-70m", "minimal-pairs", site="neurons", layers=0, split="dev", limit=20)
        >>> list(found.arrays), set(found.rows["split"])
        ([0], {'dev'})
    """
    pooling = pooling or "tokens"
    check_choice("pooling", pooling, get_args(Pooled))
    check_choice("site", site, [*get_args(Site), "pattern"])
    source, loaded = resolve_data(data, Protocol()), load_model(model)
    places = _check_layers(layers, loaded, site)

    if isinstance(source, Corpus) and not chat:
        items, row_makers = _questions(loaded, source, split, limit, seed, question, pooling == "predicate")
    elif isinstance(source, Prompts) and pooling != "predicate" and question:
        loaded = loaded.in_chat() if chat else loaded
        choices = open_choices(loaded, Protocol(), source, split=split or ALL, limit=limit, seed=seed).scored("Agent")
        items = [without_answer(loaded, choice.texts[0]) for choice in choices]
        row_makers = [choice.row for choice in choices]
    else:
        raise OptionError("activations reads questions without chat=, or prompts without question= and a predicate.")

    arrays = _read(loaded, items, site, places, pooling)
    if site == "pattern":
        arrays = arrays.reshape(*arrays.shape[:2], loaded.n_heads, -1)
    return Activations(dict(zip(places, arrays, strict=True)), _table(items, row_makers, site, pooling))
