"""`activations`: a site's values on a corpus, for analyses that the package does not have."""

from collections.abc import Iterable, Sequence
from typing import Literal, NamedTuple, get_args

import numpy as np
import pandas as pd
import torch
from jaxtyping import Float
from torch import Tensor

from srl_interp.data.examples import SPLITS, example_row
from srl_interp.data.questions.loading import load_data
from srl_interp.data.sampling import sample
from srl_interp.engine.batching import Batch
from srl_interp.engine.encoding import encode
from srl_interp.engine.passes import map_batches, read_layers
from srl_interp.models.loading import load_model
from srl_interp.models.torch_state import plain_torch
from srl_interp.options.choices import Site, Split
from srl_interp.options.kinds import DataSource, ModelSource
from srl_interp.support.errors import DataError, OptionError, check_choice, check_count, warn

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


@plain_torch()
def activations(
    model: ModelSource,
    data: DataSource = "auto",
    *,
    site: Site = "residual",
    layers: int | Sequence[int] | None = None,
    pooling: Pooled | None = "answer",
    question: bool = True,
    split: Split | None = None,
    limit: int | None = None,
    seed: int = 42,
) -> Activations:
    """Read a site's activations on questions.

    Args:
        model: A hub id, a short name such as pythia-70m, a folder, or a model in memory. Your hooks on it fire.
        data: A corpus's name, a file, a folder, or a table in memory.
        site: Where to read.
        layers: For "residual", layers: 0 is the embeddings, and the last is the final state. For any other site,
            blocks from 0. By default, all.
        pooling: The tokens that are averaged for each question. "tokens" or None gives a row to each of the sentence's.
        question: Put each question before its sentence, if the data has any. The `crossed` protocol does not.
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
    check_choice("site", site, get_args(Site))
    corpus, loaded = load_data(data), load_model(model)
    count = loaded.n_layers + (site == "residual")
    asked = range(count) if layers is None else layers if isinstance(layers, Iterable) else [layers]
    if not (places := sorted({check_count("layers", place, 0) for place in asked})) or places[-1] >= count:
        raise OptionError(f"layers must be from 0 to {count - 1} for the site {site!r}.")
    splits = {id(example): name for name in SPLITS for example in corpus.split(name)}
    examples = sample(corpus.filled_split(split) if split else corpus.examples, limit, "activations", seed)
    items, skipped = encode(loaded, examples, question and any(example.question for example in examples))
    if pooling == "predicate":
        skipped += ["no predicate"] * sum(not item.verb for item in items)
        items = [item for item in items if item.verb]
    if not items:
        raise DataError(f"No question of {corpus.name} can be read: {', '.join(set(skipped))}.")
    if skipped:
        warn(f"{len(skipped)} questions were skipped: {', '.join(sorted(set(skipped)))}.")

    def work(batch: Batch) -> Float[Tensor, "layer row coordinate"]:
        store: dict[int, Tensor] = {}
        if site == "residual":
            store = read_layers(loaded, batch, places)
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
    for item in items:
        own = {"split": splits[id(item.example)]}
        tokens = [
            {
                "position": n,
                "token": item.example.sentence[slice(*span)],
                "in_answer": item.gold[0] <= n <= item.gold[1],
            }
            for n, span in enumerate(item.offsets if pooling == "tokens" else ())
        ]
        rows += [example_row(item.example, own | token) for token in tokens or [{}]]
    return Activations(dict(zip(places, arrays, strict=True)), pd.DataFrame(rows))
