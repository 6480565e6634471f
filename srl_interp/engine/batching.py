"""Batches of similar length under a token budget, halved when memory runs out."""

import os
from collections.abc import Callable, Hashable, Iterator, Sequence, Sized
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any, TypeVar

import numpy as np
import torch
from jaxtyping import Bool, Int
from torch import Tensor

from srl_interp.engine.inputs import Input
from srl_interp.errors import ModelError, OptionError
from srl_interp.models.model import Mask, Model, Tokens
from srl_interp.models.torch_state import fast_products, is_out_of_memory
from srl_interp.support.progress import progress

TOKEN_BUDGETS = {"cpu": 1024, "mps": 4096, "cuda": 32768}
MOST_TOKENS = 1 << 16
BUDGET_VARIABLE = "SRL_INTERP_TOKEN_BUDGET"
PART = "part:"
"""What comes before the name of a part of the sentence, in a name of positions."""
HostMask = Bool[np.ndarray, "batch position"]

T = TypeVar("T")


def pad(
    rows: Sequence[Sequence[int] | np.ndarray], padding: int, device: torch.device | str = "cpu"
) -> tuple[Tokens, Mask]:
    """Pad on the right, so that no token's position depends on its batch."""
    lengths = np.array([len(row) for row in rows])
    mask = np.arange(lengths.max()) < lengths[:, None]
    tokens = np.full(mask.shape, padding, dtype=np.int64)
    tokens[mask] = np.concatenate(rows)
    return torch.from_numpy(tokens).to(device), torch.from_numpy(mask).to(device)


def unchanged(value: Tensor) -> Tensor:
    """The layout of a tensor that needs no laying out."""
    return value


@dataclass(frozen=True)
class Batch:
    """Inputs, padded on the right to one length."""

    items: Sequence[Input]
    tokens: Tokens
    mask: Mask
    sums: dict[int, Tensor] = field(default_factory=dict, init=False, repr=False)
    """The sum of all states seen at each layer, which is not finite if any of them was not."""
    from_counterfactuals: dict[str, dict[int, Tensor]] = field(default_factory=dict, init=False, repr=False)
    """The counterfactuals' activations by site and block, once activation patching has asked for them."""
    _placed: dict[Hashable, Tensor] = field(default_factory=dict, init=False, repr=False)

    @classmethod
    def of(cls, items: Sequence[Input], padding: int, device: torch.device | str = "cpu") -> "Batch":
        """The batch of these inputs, padded with the token `padding`."""
        tokens, mask = pad([item.ids for item in items], padding, device)
        return cls(items, tokens, mask)

    def placed(self, name: Hashable, compute: Callable[[], np.ndarray]) -> Tensor:
        """An array about this batch, on the device. It is worked out once for each `name`."""
        if name not in self._placed:
            self._placed[name] = torch.from_numpy(compute()).to(self.tokens.device)
        return self._placed[name]

    def numbered(self, name: Hashable, number: Callable[[Any], int]) -> Int[Tensor, " batch"]:
        """A number for each example, on the device."""
        return self.placed(("number", name), lambda: np.array([number(item) for item in self.items], np.int64))

    def host_tokens(self) -> Int[np.ndarray, "batch position"]:
        """The token ids without asking the device for them, with 0 as padding."""
        tokens = np.zeros(self.tokens.shape, np.int64)
        for row, item in zip(tokens, self.items, strict=True):
            row[: len(item)] = item.ids
        return tokens

    def counterfactuals(self, padding: int) -> "Batch":
        """The batch of these inputs' counterfactuals."""
        items = [
            replace(item, ids=item.counterfactual, counterfactual=None)
            for item in self.items
            if item.counterfactual is not None
        ]
        return Batch.of(items, padding, self.tokens.device)

    @cached_property
    def distinct(self) -> "tuple[Batch, Callable[[Tensor], Tensor]]":
        """The rows that need a pass of their own, and what turns a tensor over those into one over all rows."""
        first_rows: dict[object, int] = {}
        served_by = [first_rows.setdefault(item.run_key, row) for row, item in enumerate(self.items)]
        if len(first_rows) == len(self.items):
            return replace(self), unchanged  # a copy, since a cycle would keep its tensors alive

        kept, places = np.unique(served_by, return_inverse=True)
        rows = torch.from_numpy(kept).to(self.tokens.device)
        sources = torch.from_numpy(places).to(self.tokens.device)

        def spread(value: Tensor) -> Tensor:
            return value.index_select(0, sources)

        return Batch([self.items[row] for row in kept], self.tokens[rows], self.mask[rows]), spread

    def watched(self, state: Tensor, layer: int) -> Tensor:
        """The state in at least float32, noted in `sums`. Nothing waits for the device."""
        state = state.to(torch.promote_types(state.dtype, torch.float32))
        self.sums[layer] = state.detach().sum() + self.sums.get(layer, 0)
        return state

    @property
    def starts(self) -> Int[Tensor, " batch"]:
        """The position of each sentence's first token."""
        return self.numbered("start", lambda item: item.start)

    @property
    def sentence(self) -> Mask:
        """The positions of each sentence's tokens."""
        return self.positions("sentence")

    @cached_property
    def gold(self) -> Int[Tensor, "batch 2"]:
        """The positions of each gold span's first and last token."""
        bounds = [(item.start + item.gold[0], item.start + item.gold[1]) for item in self.items]
        return torch.tensor(bounds, device=self.tokens.device)

    def between(self, bounds: Sequence[tuple[int, int]]) -> Mask:
        """For each row, the positions from a first to a last, both included."""
        return torch.from_numpy(self._between(bounds)).to(self.tokens.device)

    def _between(self, bounds: Sequence[tuple[int, int]]) -> HostMask:
        limits = np.array(bounds)
        position = np.arange(self.tokens.shape[1])
        return (position >= limits[:, :1]) & (position <= limits[:, 1:])

    def positions(self, name: str) -> Mask:
        """The positions that the option `positions` names, never including padding."""
        if name == "all":
            return self.mask
        return self.placed(("positions", name), lambda: self.host_positions(name))

    def host_positions(self, name: str) -> HostMask:
        """The same on the host, where more names are known.

        "predicting" has the positions at which the model's own prediction is wanted, "differing" those from the first
        at which the counterfactual differs, and "part:NAME" those of a part of the sentence.
        """
        if name != "predicting" and not name.startswith(PART):
            return self._between([_bounds(item, name) for item in self.items])

        mask = np.zeros(self.tokens.shape, bool)
        for row, item in zip(mask, self.items, strict=True):
            if name.startswith(PART):
                row[: len(item.parts)] = [PART + part == name for part in item.parts]
            elif item.predicts:
                row[item.predicts[0]] = True
        return mask


def _bounds(item: Input, name: str) -> tuple[int, int]:
    """The first and last of an input's positions that have this name."""
    if name == "all":
        return 0, len(item) - 1
    if name == "sentence":
        return item.start, item.start + item.size - 1
    if name == "after-first":
        return 1, len(item) - 1
    if name == "differing":
        return int(np.argmax(item.ids != item.counterfactual)), len(item) - 1
    if name == "question":
        return 1, item.start - 1

    tokens = item.gold if name == "answer" else item.verb
    if not tokens:
        return 0, -1
    return item.start + tokens[0], item.start + tokens[1]


def token_budget(device: torch.device, bytes_per_token: int | None = None) -> int:
    """The most tokens in one pass: the user's choice, or on a GPU a power of two that fills half its free memory."""
    asked = os.environ.get(BUDGET_VARIABLE)
    if asked:
        if not asked.isdecimal() or not int(asked):
            raise OptionError(f"{BUDGET_VARIABLE} must be a whole number of tokens, such as 8192, not {asked!r}.")
        return int(asked)
    if device.type != "cuda" or not bytes_per_token:
        return TOKEN_BUDGETS.get(device.type, 4096)

    idle = torch.cuda.memory_reserved(device) - torch.cuda.memory_allocated(device)
    free, _ = torch.cuda.mem_get_info(device)
    tokens_that_fit = (free + idle) // 2 // bytes_per_token
    power_of_two = 1 << max(8, tokens_that_fit.bit_length() - 1)
    return min(MOST_TOKENS, power_of_two)


def model_budget(model: Model) -> int:
    """The token budget of a model's passes, which may keep some activations of every block."""
    values_per_token = (model.n_layers + 6) * (model.d_mlp + 4 * model.d_model)
    return token_budget(model.device, bytes_per_token=values_per_token * max(4, model.dtype.itemsize))


def group_by_length(lengths: Sequence[int], budget: int, apart: int | None = None) -> list[list[int]]:
    """Row numbers in groups of at most `budget` padded tokens. The longest come first, so memory fails early.

    A group that is a quarter full takes no row that would be over a tenth padding. Rows of up to `apart` tokens
    never share a group with longer ones.
    """

    def takes(group: list[int], length: int) -> bool:
        longest = lengths[group[0]]
        is_full = (len(group) + 1) * longest > budget
        wastes_padding = 4 * len(group) * longest >= budget and length < 0.9 * longest
        must_stay_apart = length <= (apart or 0) < longest
        return not (is_full or wastes_padding or must_stay_apart)

    groups: list[list[int]] = []
    for index in sorted(range(len(lengths)), key=lambda index: -lengths[index]):
        if groups and takes(groups[-1], lengths[index]):
            groups[-1].append(index)
        else:
            groups.append([index])
    return groups


def map_rows(
    rows: Sequence[Sized],
    work: Callable[[list[int]], T],
    device: torch.device,
    label: str,
    *,
    weight: int = 1,
    budget: int | None = None,
    apart: int | None = None,
) -> Iterator[tuple[list[int], T]]:
    """Run `work` on groups of row numbers. `weight` shrinks the groups for work that needs more memory a token.

    `work` must change nothing outside itself, since it runs again on each half of a group that ran out of memory.
    """
    lengths = [len(row) for row in rows]
    budget = (budget or token_budget(device)) // weight
    pending = group_by_length(lengths, budget, apart)[::-1]  # taken from the end
    too_large = float("inf")  # the number of padded tokens from which a group is halved without being tried

    with progress(label, total=sum(lengths)) as bar:
        while pending:
            group = pending.pop()
            size = len(group) * lengths[group[0]]
            if size >= too_large and len(group) > 1:
                half = len(group) // 2
                pending += [group[half:], group[:half]]
                continue

            try:
                with fast_products(device):
                    value = work(group)
            except RuntimeError as error:
                if not is_out_of_memory(error):
                    raise
                if len(group) == 1:
                    raise ModelError(
                        f"One input of {size} tokens does not fit in the memory of {device}. "
                        "Try dtype='bfloat16', a smaller model, or device='cpu'."
                    ) from error
                too_large = size // 2 + 1
                pending.append(group)
                continue

            bar.update(sum(lengths[index] for index in group))
            yield group, value
