"""Next-token prediction on windows of a token file."""

import math
from collections.abc import Mapping, Sequence
from pathlib import Path

import numpy as np
import torch
from jaxtyping import Float, Int
from torch import Tensor

from srl_interp.models.plain import Plain
from srl_interp.support.errors import DataError, ModelError, OptionError
from srl_interp.support.hashing import generator

from .losses import Hidden, Targets, Unembedding, log_loss, smoothed_loss
from .tasks import EVALUATION_TOKENS, Rows, Task

HELD_OUT_SHARE = 0.05
HELD_OUT_MOST = 250_000
TokenFile = Int[np.ndarray, " token"]


def split_tail(tokens: TokenFile) -> tuple[TokenFile, TokenFile]:
    """Hold out the end of a corpus that has no validation text."""
    cut = len(tokens) - min(HELD_OUT_MOST, max(2, int(len(tokens) * HELD_OUT_SHARE)))
    return tokens[:cut], tokens[cut:]


class LanguageTask(Task):
    """A row is a window's first position.

    An epoch's windows tile the text, in a random order. With a number of `samples`, they start anywhere instead.
    """

    def __init__(
        self, plain: Plain, train: TokenFile, held: TokenFile, length: int, samples: int | None, smoothing: float
    ) -> None:
        super().__init__()
        if not plain.causal or getattr(plain.module.get_output_embeddings(), "bias", None) is not None:
            raise ModelError(f"pretrain predicts the next token, which {plain.name} does not. Pass a GPT-style model.")
        if length > plain.context:
            raise OptionError(f"sequence_length is {length}, but the model's context is {plain.context} tokens.")
        if not 0 <= smoothing < 1:
            raise OptionError(f"label_smoothing must be from 0 to below 1, not {smoothing}.")
        if len(train) <= length or len(held) < 2:
            raise DataError(
                f"The corpus is too small: {len(train)} training and {len(held)} held-out tokens, for windows of "
                f"{length}. Add text, or lower sequence_length."
            )
        self.plain, self.module = plain, plain.module.requires_grad_(True)
        self.tokens, self.held, self.length, self.smoothing = train, held, length, smoothing
        self.held_length = min(length, len(held) - 1)
        self.samples = samples

    def batches(self, epoch: int, size: int, seed: int) -> Sequence[Rows]:
        random, last_start = generator("windows", seed, epoch), len(self.tokens) - self.length - 1
        if self.samples:
            starts = random.integers(last_start + 1, size=self.samples)
        else:
            count, spare = divmod(len(self.tokens), self.length)
            tiles = self.length * np.arange(count) + random.integers(spare + 1)
            starts = random.permutation(np.minimum(tiles, last_start))
        return np.split(starts, range(size, len(starts), size))

    def terms(self, rows: Rows) -> int:
        return len(rows) * self.length

    def _predict(self, tokens: TokenFile, rows: Rows, length: int) -> tuple[Hidden, Unembedding, Targets]:
        windows = torch.from_numpy(tokens[rows[:, None] + np.arange(length + 1)].astype(np.int64)).to(self.device)
        inputs = windows[:, :-1]
        output = self.module.base_model(input_ids=inputs, attention_mask=torch.ones_like(inputs), use_cache=False)
        return output[0].flatten(0, 1), self.module.get_output_embeddings().weight, windows[:, 1:].flatten()

    def forward(self, rows: Rows) -> Float[Tensor, ""]:
        return smoothed_loss(*self._predict(self.tokens, rows, self.length), self.smoothing)

    def held_out(self) -> Sequence[Rows]:
        starts = np.arange(0, len(self.held) - self.held_length, self.held_length)
        return np.array_split(starts, min(len(starts), math.ceil(len(self.held) / EVALUATION_TOKENS)))

    def measure(self, rows: Rows) -> Sequence[float]:
        return log_loss(*self._predict(self.held, rows, self.held_length)), len(rows) * self.held_length

    def report(self, totals: Sequence[float]) -> Mapping[str, float]:
        loss = totals[0] / totals[1]
        return {"score": -loss, "perplexity": math.exp(loss) if loss < 700 else math.inf}

    def export(self, folder: Path) -> None:
        self.plain.save(folder)
