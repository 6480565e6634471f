"""The runner: a model's evidence on some examples under each of a list of edits.

It decides how examples are batched, where a pass resumes, what stays on the device and what comes from the cache.
"""

from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any

import numpy as np
import torch
from torch import Tensor

from srl_interp.models.model import Model, States
from srl_interp.support.hashing import digest

from .batching import Batch
from .cache import Arrays, Cache
from .edits import Edit
from .encoding import Input, hash_items
from .passes import map_batches, read_layers, run_edits

Evidence = Mapping[str, Tensor]
"""Named values for a batch, whose last axis runs over its examples."""
Read = Callable[[States, Batch], Evidence]
EDITS_AT_ONCE = 64
"""On a CPU, evidence is cached after this many edits, so that an interrupted run loses no more."""


class Runner:
    """Runs one model. The cache is bypassed while the model carries a user's hooks, which no key can describe."""

    def __init__(self, model: Model, cache: Cache) -> None:
        self.model, self.identity = model, model.describe()
        self.cache = Cache(None) if self.identity["user_hooks"] else cache

    def key(self, items: Sequence[Input], *parts: Any) -> list[Any]:
        """A cache key for something that this model computes from these examples."""
        return [self.identity["fingerprint"], hash_items(items), *parts]

    def run(
        self,
        items: Sequence[Input],
        layer: int,
        edits: Sequence[Edit | None],
        read: Read,
        label: str,
        key: Any = None,
        reads: str = "all",
    ) -> list[Arrays]:
        """What `read` makes of the state at `layer` under each edit, where None is the unedited model.

        `key` describes `read`, for the cache. Without one nothing is cached. `reads` names the positions that it uses.
        """
        base = self.key(items, layer, key)
        parts = ["unedited" if edit is None else edit.key() for edit in edits]
        keys = {index: [*base, part] for index, part in enumerate(parts) if key is not None and part is not None}
        found = {index: hit for index, own in keys.items() if (hit := self.cache.get("evidence", own))}
        at_once = EDITS_AT_ONCE if self.model.device.type == "cpu" else None
        first = {digest(own): index for index, own in reversed(keys.items())}  # control sets can coincide
        twins = {index: first[digest(own)] for index, own in keys.items()}
        while some := [i for i in range(len(edits)) if i not in found and twins.get(i, i) == i][:at_once]:
            found |= zip(some, self._run(items, layer, [edits[i] for i in some], read, label, reads), strict=True)
            for index in keys.keys() & some:
                self.cache.put("evidence", keys[index], found[index])
        return [found[twins.get(index, index)] for index in range(len(edits))]

    def _run(
        self, items: Sequence[Input], layer: int, edits: Sequence[Edit | None], read: Read, label: str, reads: str
    ) -> list[Arrays]:
        def work(batch: Batch) -> list[Evidence]:
            return [read(state, batch) for state in run_edits(self.model, batch, layer, edits, reads)]

        return gather(map_batches(self.model, items, work, label))

    def run_layers(
        self, items: Sequence[Input], reads: Sequence[tuple[int, Read]], label: str, edit: Edit | None = None
    ) -> list[Arrays]:
        """What each function makes of the state at its layer, from one pass."""

        def work(batch: Batch) -> list[Evidence]:
            hooks = edit.hooks(self.model, batch) if edit else []
            states = read_layers(self.model, batch, sorted({layer for layer, _ in reads}), hooks)
            return [read(states[layer], batch) for layer, read in reads]

        return gather(map_batches(self.model, items, work, label))


def gather(batches: Iterable[tuple[list[int], Sequence[Evidence]]]) -> list[Arrays]:
    """Join each series of evidence over its batches, in the examples' order, with one copy to the host a name."""
    rows, parts = zip(*batches, strict=True)
    order, joined = np.argsort(np.concatenate(rows)), {}
    for name in parts[0][0]:
        values = torch.cat([torch.stack([evidence[name] for evidence in part]) for part in parts], -1).cpu()
        joined[name] = (values.double() if values.is_floating_point() else values).numpy()[..., order]
    return [{name: values[index] for name, values in joined.items()} for index in range(len(parts[0]))]
