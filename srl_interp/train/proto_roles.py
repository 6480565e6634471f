"""Training the proto-role head: with the backbone, or on its frozen, pooled states."""

import copy
from collections.abc import Mapping, Sequence
from pathlib import Path

import numpy as np
import torch
from jaxtyping import Float
from torch import Tensor

from srl_interp.data.ratings import POSITIVE, Item
from srl_interp.models.plain import Plain
from srl_interp.models.surgery import blocks_of, final_norm_of, save_plain
from srl_interp.readouts.heads import head_path
from srl_interp.readouts.proto_roles import KIND, Asked, Logits, ProtoHead, collate, pool

from .tasks import Rows, Task, bucketed_batches, evaluation_batches


def class_shares(items: Sequence[Item]) -> Float[Tensor, "item property class"]:
    """Each annotator's class counts equally, as if each had a row."""

    def shares(ratings: Sequence[int]) -> np.ndarray:
        classes = np.array([(rating >= POSITIVE - 1) + (rating >= POSITIVE) for rating in ratings], int)
        return np.bincount(classes, minlength=3) / max(len(ratings), 1)

    return torch.tensor(np.array([[shares(own) for own in item.ratings] for item in items]), dtype=torch.float32)


class ProtoTask(Task):
    """`asked` and `items` hold the training items, then the held-out ones, then any others to predict."""

    def __init__(self, head: ProtoHead, asked: Sequence[Asked], items: Sequence[Item], train: int, held: int) -> None:
        super().__init__()
        self.head, self.asked, self.targets, self.sizes = head, asked, class_shares(items), (train, held)

    def logits(self, rows: Rows) -> Logits:
        raise NotImplementedError

    def batches(self, epoch: int, size: int, seed: int) -> Sequence[Rows]:
        return bucketed_batches([len(one) for one in self.asked[: self.sizes[0]]], size, seed, epoch)

    def forward(self, rows: Rows) -> Float[Tensor, ""]:
        return -(self.logits(rows).float().log_softmax(-1) * self.targets[rows].to(self.device)).sum(-1).mean(-1).sum()

    def batches_between(self, start: int, end: int) -> list[Rows]:
        return [start + rows for rows in evaluation_batches([len(one) for one in self.asked[start:end]])]

    def held_out(self) -> Sequence[Rows]:
        return self.batches_between(self.sizes[0], sum(self.sizes))

    def measure(self, rows: Rows) -> Sequence[float]:
        log_probs, targets = self.logits(rows).float().log_softmax(-1).cpu(), self.targets[rows]
        right = torch.where(log_probs.argmax(-1) == 2, targets[..., 2], targets[..., :2].sum(-1))
        return float(-(log_probs * targets).sum()), float(right.sum()), float(targets.sum())

    def report(self, totals: Sequence[float]) -> Mapping[str, float]:
        loss, right, count = totals
        return {"score": -loss / count, "accuracy": 100 * right / count, "loss": loss / count}


class MarkedTask(ProtoTask):
    def attach(self, plain: Plain, upper_layers: int | None) -> "MarkedTask":
        self.plain, self.backbone = plain, plain.module.base_model.requires_grad_(upper_layers is None)
        if upper_layers is not None:
            for part in (*blocks_of(plain.module)[-upper_layers:], *final_norm_of(plain.module)):
                part.requires_grad_(True)
        return self

    def logits(self, rows: Rows) -> Logits:
        tokens, mask, pooling = collate([self.asked[row] for row in rows], self.plain.tokenizer.padding, self.device)
        states = self.backbone(input_ids=tokens, attention_mask=mask.long(), use_cache=False)[0]
        logits: Tensor = self.head(pool(states, pooling))
        return logits

    def export(self, folder: Path) -> None:
        save_plain(self.plain, folder)
        self.head.save(head_path(folder, KIND))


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
        head = copy.deepcopy(self.head).cpu()
        head.out.weight.div_(self.scale)
        head.out.bias.sub_(head.out.weight @ self.mean)
        head.save(head_path(folder, KIND))
