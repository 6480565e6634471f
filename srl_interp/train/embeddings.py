"""Training an embedding table by the few rows that the training data can reach."""

from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from typing import Any

import torch
from jaxtyping import Float, Int
from torch import Tensor

Table = Float[Tensor, "vocabulary width"]


class ReachedRows(torch.nn.Module):
    """The rows of some tokens, which stand in for a whole table under AdamW and give the same weights.

    Any other row never has a gradient, so all that AdamW would do to it is weight decay. `decay` is one number whose
    gradient is zero too, so it shrinks as those rows would, and they are multiplied by it when they are read.
    """

    tokens: Int[Tensor, " row"]
    slots: Int[Tensor, " vocabulary"]

    def __init__(self, embedding: Any, tokens: Int[Tensor, " row"]) -> None:
        super().__init__()
        table = embedding.weight
        if embedding.padding_idx is not None:  # torch gives that row no gradient, wherever it occurs
            tokens = tokens[tokens != embedding.padding_idx]
        slots = torch.full((len(table),), -1, device=table.device)
        slots[tokens] = torch.arange(len(tokens), device=table.device)
        self.register_buffer("tokens", tokens.to(table.device), persistent=False)
        self.register_buffer("slots", slots, persistent=False)
        self.rows = torch.nn.Parameter(table.detach()[tokens])
        self.decay = torch.nn.Parameter(table.new_ones(1))

    def substitute(self, embedding: Any, inputs: tuple[Tensor, ...], embedded: Tensor) -> Tensor:
        """A forward hook for the embedding, whose own table is left as it was at the start."""
        slots = self.slots[inputs[0]]
        trained = scaled_as(embedding, torch.nn.functional.embedding(slots.clamp(min=0), self.rows))
        decay = self.decay.detach() + 0 * self.decay  # AdamW skips a parameter unless it has a gradient, even of zero
        return torch.where((slots >= 0)[..., None], trained, embedded * decay)

    @contextmanager
    def written_into(self, table: Table) -> Iterator[None]:
        """Give the table its trained values for a while, so that the model can be saved."""
        start = table.data
        table.data = (start * self.decay.data).index_copy_(0, self.tokens, self.rows.data)
        try:
            yield
        finally:
            table.data = start

    def from_whole_table(self, start: Table, kind: str, stored: Tensor) -> Mapping[str, Tensor]:
        """The entries of a run's state for these parameters, from the entry of a run that trained the whole table."""
        if kind == "step":
            return {"rows": stored, "decay": stored.clone()}
        unreached = (self.slots < 0).cpu()
        if kind in ("weights", "best") and unreached.any():
            decay = stored[unreached].double().norm() / start.cpu()[unreached].double().norm()
        else:
            decay = torch.zeros(())
        return {"rows": stored[self.tokens.cpu()], "decay": decay.float().nan_to_num().reshape(1)}


def scaled_as(embedding: Any, rows: Float[Tensor, "*batch width"]) -> Float[Tensor, "*batch width"]:
    """Rows of the table as the embedding gives them out. Gemma's multiplies them by a constant."""
    scale = getattr(embedding, "embed_scale", None)
    return rows if scale is None else rows * scale
