"""An edit: a change to a model's activations that the runner applies while it scores."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from typing import Any

from torch import Tensor

from srl_interp.engine.batching import Batch, unchanged
from srl_interp.models.model import Hook, Model


class Edit(ABC):
    """Hooks as a value, with what the runner needs to skip work and to cache its scores."""

    @property
    @abstractmethod
    def first_block(self) -> int:
        """The lowest block that the hooks touch. The blocks below it are not run again."""

    @abstractmethod
    def hooks(self, model: Model, batch: Batch) -> list[Hook]:
        """TransformerLens hook functions that make the edit in this batch."""

    @property
    def ignores_questions(self) -> bool:
        """Whether inputs with the same tokens get the same edit, so that one pass serves them all."""
        return False

    def key(self) -> Any:
        """JSON that differs whenever the edit does. With None, its scores are never cached."""
        return None


Lay = Callable[[Tensor], Tensor]
"""Lays a tensor [batch, position, ...] out as the activations are that a hook will get."""


class TokenEdit(Edit):
    """An edit of one site that treats each token on its own, so that tokens can be packed, shared and skipped.

    Attributes:
        site: The site's name, such as "neurons".
        positions: Where it edits, as the option `positions` names it.
    """

    site: str
    positions: str

    @property
    @abstractmethod
    def blocks(self) -> Sequence[int]:
        """The blocks whose site is edited."""

    @abstractmethod
    def block_hooks(self, model: Model, batch: Batch, block: int, lay: Lay) -> list[Hook]:
        """The hooks at one block. Every tensor with a value for each token has to go through `lay`."""

    def columns(self, block: int) -> Sequence[int] | None:
        """The only coordinates that change in a block, if they are few."""
        return None

    @property
    def ignores_examples(self) -> bool:
        """Whether a token's edit depends on nothing but its activation and its position's number.

        Inputs that begin alike then share their work. An edit has to say so itself, since it would otherwise get
        another example's values.
        """
        return False

    @property
    def first_block(self) -> int:
        return min(self.blocks)

    def hooks(self, model: Model, batch: Batch) -> list[Hook]:
        hooks = []
        for block in self.blocks:
            hooks += self.block_hooks(model, batch, block, unchanged)
        return hooks
