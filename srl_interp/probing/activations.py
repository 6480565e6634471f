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
from srl_interp.data.corpus import SPLITS, Corpus
from srl_interp.data.splits import sample
from srl_interp.data.stimuli.prompts import Prompts
from srl_interp.engine.batching import Batch
from srl_interp.engine.cache import Cache
from srl_interp.engine.inputs import Input, Question, encode
from srl_interp.engine.runner import Runner, map_batches, read_attention, read_layers
from srl_interp.engine.texts import without_answer
from srl_interp.errors import DataError, OptionError, caveats, check_choice, check_count, skip_warnings
from srl_interp.ledger import Options
from srl_interp.models.loading import load_model
from srl_interp.models.model import Model
from srl_interp.models.torch_state import plain_torch
from srl_interp.protocol import Protocol, Site, Split
from srl_interp.scoring.answers import open_task, resolve_data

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


def _questions(
    model: Model, corpus: Corpus, split: str | None, limit: int | None, seed: int, question: bool, needs_verb: bool
) -> tuple[Sequence[Input], list[Callable[[dict[str, Any]], dict[str, Any]]]]:
    """The questions that can be read, and for each what makes its row from further columns."""
    splits = {id(example): name for name in SPLITS for example in corpus.split(name)}
    examples = sample(corpus.filled_split(split) if split else corpus.examples, limit, "activations", seed)
    items, skipped = encode(model, examples, question and any(example.question for example in examples))
    if needs_verb:
        skipped += ["no predicate"] * sum(not item.verb for item in items)
        items = [item for item in items if item.verb]
    if not items:
        raise DataError(f"No question of {corpus.name} can be read: {', '.join(set(skipped))}.")
    caveats(skip_warnings(len(skipped), "questions", ", ".join(sorted(set(skipped)))))

    def row(item: Question, columns: dict[str, Any]) -> dict[str, Any]:
        return item.row({"split": splits[id(item.example)], **columns})

    return items, [partial(row, item) for item in items]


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
    check_choice("pooling", pooling := pooling or "tokens", get_args(Pooled))
    check_choice("site", site, [*get_args(Site), "pattern"])
    source, loaded = resolve_data(data, Protocol()), load_model(model)
    count = loaded.n_layers + (site == "residual")
    asked = range(count) if layers is None else layers if isinstance(layers, Iterable) else [layers]
    if not (places := sorted({check_count("layers", place, 0) for place in asked})) or places[-1] >= count:
        raise OptionError(f"layers must be from 0 to {count - 1} for the site {site!r}.")
    if isinstance(source, Corpus) and not chat:
        items, about = _questions(loaded, source, split, limit, seed, question, pooling == "predicate")
    elif isinstance(source, Prompts) and pooling != "predicate" and question:
        options = Options(activations, locals()).having(split=split or "all")
        loaded = loaded.in_chat() if chat else loaded
        choices = open_task(Runner(loaded, Cache(None)), Protocol(), source, "Agent", options, selects=False).scored(
            "Agent"
        )
        items = [without_answer(loaded, choice.texts[0]) for choice in choices]
        about = [choice.row for choice in choices]
    else:
        raise OptionError("activations reads questions without chat=, or prompts without question= and a predicate.")
    longest = max(map(len, items))

    def work(batch: Batch) -> Float[Tensor, "layer row coordinate"]:
        store: dict[int, Tensor] = {}
        if site == "residual":
            store = read_layers(loaded, batch, places)
        elif site == "pattern":
            for block, (pattern, _) in read_attention(loaded, batch, places).items():
                store[block] = torch.nn.functional.pad(pattern, (0, longest - pattern.shape[-1])).transpose(1, 2)
        else:
            loaded.backend.site_name(site, places[-1])
            read_layers(loaded, batch, [places[-1] + 1], watch=[(site, places, store)])
        values = torch.stack([store[place].flatten(2).float() for place in places])
        where = batch.positions({"tokens": "sentence", "sequence": "all"}.get(pooling, pooling))
        return (
            values[:, where]
            if pooling == "tokens"
            else ((where / where.sum(1, keepdim=True))[:, None] @ values)[:, :, 0]
        ).cpu()

    edges, arrays = np.cumsum([0, *(item.size if pooling == "tokens" else 1 for item in items)]), None
    for numbers, part in map_batches(loaded, items, work, "Reading activations"):
        arrays = np.empty((len(places), edges[-1], part.shape[2]), np.float32) if arrays is None else arrays
        arrays[:, np.concatenate([np.arange(edges[number], edges[number + 1]) for number in numbers])] = part.numpy()
    assert arrays is not None
    rows = []
    for item, row in zip(items, about, strict=True):
        tokens = [
            {"position": n, "token": item.sentence[slice(*span)], "in_answer": item.gold[0] <= n <= item.gold[1]}
            for n, span in enumerate(item.offsets if pooling == "tokens" else ())
        ]
        rows += [row(({"start": item.start} if site == "pattern" else {}) | token) for token in tokens or [{}]]
    by_place = arrays.reshape(*arrays.shape[:2], loaded.n_heads, longest) if site == "pattern" else arrays
    return Activations(dict(zip(places, by_place, strict=True)), pd.DataFrame(rows))
