"""An edit: a change to a model's activations that the runner applies while it scores."""

from abc import ABC, abstractmethod
from typing import Any

from srl_interp.models.model import Hook, Model

from .batching import Batch


class Edit(ABC):
    """Hooks as a value, with what the runner needs to skip work and to cache its scores."""

    @property
    @abstractmethod
    def first_block(self) -> int:
        """The lowest block that the hooks touch. The blocks below it are not run again."""

    @abstractmethod
    def hooks(self, model: Model, batch: Batch) -> list[Hook]:
        """TransformerLens hook functions that make the edit in this batch."""

    def key(self) -> Any:
        """JSON that differs whenever the edit does. With None, its scores are never cached."""
        return None
