"""Training the proto-role head: with the backbone, or on its frozen, pooled states."""

import copy
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import torch
from jaxtyping import Float
from torch import Tensor
from torch.nn.utils.rnn import pad_sequence

from srl_interp.data.ratings.items import POSITIVE, Item
from srl_interp.models.parts import blocks_of, final_norm_of, only_blocks
from srl_interp.models.plain import Plain
from srl_interp.readouts.properties import KIND, Asked, Logits, PropertyReadout, collate, is_predicted, lead, pool
from srl_interp.readouts.tensor_files import tensor_path
from srl_interp.stats.thresholds import choose_thresholds
from srl_interp.support.progress import progress

from .tasks import Rows, Task, bucketed_batches, evaluation_batches


def class_shares(items: Sequence[Item]) -> Float[Tensor, "item property class"]:
    """Each annotator's class counts equally, as if each had a row."""

    def shares(ratings: Sequence[int]) -> np.ndarray:
        classes = np.array([(rating >= POSITIVE - 1) + (rating >= POSITIVE) for rating in ratings], int)
        return np.bincount(classes, minlength=3) / max(len(ratings), 1)

    return torch.tensor(np.array([[shares(own) for own in item.ratings] for item in items]), dtype=torch.float32)


class ProtoTask(Task):
    """`asked` and `items` hold the training items, then the held-out ones, then any others to predict."""

    tunes_thresholds = False
    head_pace = 1.0

    def __init__(
        self, head: PropertyReadout, asked: Sequence[Asked], items: Sequence[Item], train: int, held: int
    ) -> None:
        super().__init__()
        self.head, self.asked, self.targets, self.sizes = head, asked, class_shares(items), (train, held)
        self.class_weights = torch.ones(self.targets.shape[1:])

    @torch.no_grad()
    def weight_classes(self) -> None:
        """Weight a property's positive and other ratings by one over the root of their share of the training items.

        The head's bias starts at the classes' shares, so that the model's first steps are not spent on learning them.
        """
        counts = self.targets[: self.sizes[0]].sum(0) + 1
        shares = counts / counts.sum(-1, keepdim=True)
        weights = torch.stack([1 - shares[:, 2], 1 - shares[:, 2], shares[:, 2]], -1).rsqrt()
        self.class_weights = weights / (weights * shares).sum(-1, keepdim=True)
        if self.head.out.bias is not None:
            self.head.out.bias.copy_(shares.log().flatten())

    def pace(self, name: str) -> float:
        return self.head_pace if name.startswith("head.") else 1

    def logits(self, rows: Rows) -> Logits:
        raise NotImplementedError

    def batches(self, epoch: int, size: int, seed: int) -> Sequence[Rows]:
        return bucketed_batches([len(one) for one in self.asked[: self.sizes[0]]], size, seed, epoch)

    def forward(self, rows: Rows) -> Float[Tensor, ""]:
        # Weights raise a class's best logit by their log. With that added here, the head's own stay calibrated.
        weights = self.class_weights.to(self.device)
        log_probs = (self.logits(rows).float() + weights.log()).log_softmax(-1)
        return -(log_probs * weights * self.targets[rows].to(self.device)).sum(-1).mean(-1).sum()

    def batches_between(self, start: int, end: int) -> list[Rows]:
        return [start + rows for rows in evaluation_batches([len(one) for one in self.asked[start:end]])]

    def held_out(self) -> Sequence[Rows]:
        return self.batches_between(self.sizes[0], sum(self.sizes))

    def measure(self, rows: Rows) -> Sequence[float]:
        log_probs, targets = self.logits(rows).float().log_softmax(-1).cpu(), self.targets[rows]
        right = torch.where(is_predicted(log_probs), targets[..., 2], targets[..., :2].sum(-1))
        return float(-(log_probs * targets).sum()), float(right.sum()), float(targets.sum())

    @torch.no_grad()
    def logits_between(self, start: int, end: int) -> np.ndarray:
        """The logits of a run of items, without dropout."""
        self.eval()
        found = np.empty((end - start, *self.targets.shape[1:]))
        for rows in self.batches_between(start, end):
            found[rows - start] = self.logits(rows).float().cpu().numpy()
        return found

    def set_thresholds(self) -> None:
        """Choose the head's thresholds on the held-out items, if they are to be chosen."""
        if self.tunes_thresholds and not self.head.thresholds:
            targets, logits = (
                self.targets[self.sizes[0] : sum(self.sizes)].numpy(),
                self.logits_between(self.sizes[0], sum(self.sizes)),
            )
            self.head.thresholds = choose_thresholds(lead(logits), targets[..., 2], targets.sum(-1)).tolist()

    def report(self, totals: Sequence[float]) -> Mapping[str, float]:
        loss, right, count = totals
        return {"score": -loss / count, "accuracy": 100 * right / count, "loss": loss / count}


class MarkedTask(ProtoTask):
    """Blocks that are not trained run once for each item, without dropout, and their output is kept."""

    def attach(self, plain: Plain, upper_layers: int | None) -> "MarkedTask":
        self.plain, self.backbone = plain, plain.module.base_model.requires_grad_(upper_layers is None)
        self.frozen = 0 if upper_layers is None else plain.n_layers - upper_layers
        if upper_layers is not None:
            for part in (*blocks_of(plain.module)[self.frozen :], *final_norm_of(plain.module)):
                part.requires_grad_(True)
        self.entering: dict[int, Tensor] = {}
        return self

    def _run(self, rows: Rows) -> Float[Tensor, "batch feature"]:
        tokens, mask, pooling = collate([self.asked[row] for row in rows], self.plain.tokenizer.padding, self.device)
        return pool(self.backbone(input_ids=tokens, attention_mask=mask.long(), use_cache=False)[0], pooling)

    @torch.no_grad()
    def prepare(self) -> None:
        """Items always run in the same company, so that a resumed run gets the same states to the last bit."""
        if not self.frozen:
            return
        self.eval()
        outputs: list[Any] = []
        with (
            only_blocks(self.plain.module, slice(self.frozen)) as blocks,
            blocks[-1].register_forward_hook(lambda module, inputs, output: outputs.append(output)),
        ):
            for rows in progress("Running the frozen blocks", self.batches_between(0, len(self.asked))):
                self._run(rows)
                output = outputs.pop()
                for row, state in zip(rows, output[0] if isinstance(output, tuple) else output, strict=True):
                    self.entering[row] = state[: len(self.asked[row])].cpu()

    def logits(self, rows: Rows) -> Logits:
        if not self.frozen:
            return self.head(self._run(rows))
        states = pad_sequence([self.entering[row] for row in rows], batch_first=True).to(self.device)
        with (
            only_blocks(self.plain.module, slice(self.frozen, None)) as blocks,
            blocks[0].register_forward_pre_hook(lambda module, inputs: (states, *inputs[1:])),
        ):
            return self.head(self._run(rows))

    def export(self, folder: Path) -> None:
        self.set_thresholds()
        self.plain.save(folder)
        self.head.save(tensor_path(folder, KIND))


class FrozenTask(ProtoTask):
    def attach(self, features: Float[Tensor, "item feature"]) -> "FrozenTask":
        own = features[: self.sizes[0]]
        self.mean, self.scale = own.mean(0), own.std(0, correction=0).clamp(min=1e-6)
        self.features = (features - self.mean) / self.scale
        return self

    def logits(self, rows: Rows) -> Logits:
        logits: Tensor = self.head(self.features[rows].to(self.device))
        return logits

    @torch.no_grad()
    def export(self, folder: Path) -> None:
        """The saved head has the standardisation folded in."""
        self.set_thresholds()
        head = copy.deepcopy(self.head).cpu()
        head.out.weight.div_(self.scale)
        head.out.bias.sub_(head.out.weight @ self.mean)
        head.save(tensor_path(folder, KIND))
