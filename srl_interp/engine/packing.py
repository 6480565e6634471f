"""A batch's tokens end to end: without padding, with shared prefixes once, and sorted by the work that they need."""

from dataclasses import dataclass

import numpy as np
import torch
from jaxtyping import Int
from torch import Tensor

from .batching import Batch, HostMask


def _share_prefixes(batch: Batch, present: HostMask) -> Int[np.ndarray, "batch position"]:
    """For each place, the flat number of the first place that has the same tokens up to it, in its twin too."""
    tokens = np.full(present.shape, -1)
    for row, item in zip(tokens, batch.items, strict=True):
        row[: len(item)] = item.ids if item.twin is None else item.ids + (item.twin.astype(np.int64) << 32)
    tokens[~present] = -1
    order = np.lexsort(tokens.T[::-1])
    same = np.zeros_like(present)
    same[1:] = np.logical_and.accumulate(tokens[order[1:]] == tokens[order[:-1]], 1)
    leaders = np.maximum.accumulate(np.where(same, 0, np.arange(len(order))[:, None]), 0)
    owners = np.empty_like(tokens)
    owners[order] = order[leaders] * present.shape[1] + np.arange(present.shape[1])
    return owners


@dataclass(frozen=True)
class Packing:
    """The tokens in four runs: unchanged and unread, unchanged and read, changed and read, changed and unread.

    So the tokens that an edit can change are one slice, and so are those whose last state is read.

    Attributes:
        places: Each packed token's place in the flattened batch.
        slots: Each place's packed token. Places that were left out point at any one.
    """

    places: Int[Tensor, " token"]
    slots: Int[Tensor, "batch position"]
    changed: slice
    read: slice

    @classmethod
    def of(cls, batch: Batch, read: HostMask, edited: HostMask, *, causal: bool, share: bool) -> "Packing":
        """`read` has the positions whose last state is wanted, and `edited` those that any edit writes to."""
        present = batch.host_positions("all")
        changed = np.logical_or.accumulate(edited, 1) if causal else present
        if causal:
            present &= np.logical_or.accumulate(read[:, ::-1], 1)[:, ::-1]
        owners = _share_prefixes(batch, present) if causal and share else np.arange(read.size).reshape(read.shape)
        places, wanted = np.unique(owners[present]), np.zeros(read.size, bool)
        wanted[owners[read]] = True
        runs = np.where(changed.ravel()[places], 3 - wanted[places], wanted[places].astype(int))
        places, edges = places[runs.argsort(kind="stable")], np.bincount(runs, minlength=4).cumsum().tolist()
        slots = np.zeros(read.size, np.int64)
        slots[places] = np.arange(len(places))
        placed = (torch.from_numpy(array).to(batch.tokens.device) for array in (places, slots[owners]))
        return cls(next(placed), next(placed), slice(edges[1], edges[3]), slice(edges[0], edges[2]))

    @property
    def everything(self) -> slice:
        """All the tokens."""
        return slice(0, len(self.places))

    def pack(self, padded: Tensor, part: slice) -> Tensor:
        """[row, batch, position, ...] → [row, token, ...], for some of the tokens."""
        return padded.flatten(1, 2).index_select(1, self.places[part])

    def spread(self, packed: Tensor, part: slice) -> Tensor:
        """[row, token, ...] → [row, batch, position, ...]. Places outside `part` get values that mean nothing."""
        slots = self.slots if part == self.everything else (self.slots - part.start).clamp(0, packed.shape[1] - 1)
        rows = torch.arange(len(packed), device=slots.device)[:, None, None] * packed.shape[1] + slots
        return packed.flatten(0, 1).index_select(0, rows.flatten()).unflatten(0, rows.shape)
