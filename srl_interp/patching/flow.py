"""From where to where a head carries the role: exact interchanges of parts of its output.

A head's output is Σ pattern × value over the words that it reads. The change that its twin would bring is split by the
word at which it is written, by the word that it is read from, and into the values' part and the pattern's.
The values' bias is taken off first. A pattern sums to one, so the bias is read from no word, and it can be moved to the
output's bias without changing the model.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from jaxtyping import Float
from torch import Tensor

from srl_interp.engine.batching import PART, Batch
from srl_interp.engine.edits import Lay, TokenEdit
from srl_interp.engine.runner import Evidence, gather, map_batches, read_attention, run_edits, value_biases
from srl_interp.hooks.sites import bind
from srl_interp.models.model import Hook, Model
from srl_interp.patching.counterfactuals import ExchangeTask
from srl_interp.results.wording import MARGIN
from srl_interp.scoring.scorer import Twinned
from srl_interp.stats.bootstrap import Shares

Head = tuple[int, int]
ALL = "all"


@dataclass(frozen=True, eq=False)
class _Added(TokenEdit):
    """Adds a change to one head's output."""

    site = "heads"

    head: Head
    change: Float[Tensor, "batch position part"]
    positions: str

    @property
    def blocks(self) -> list[int]:
        return [self.head[0]]

    def columns(self, block: int) -> list[int]:
        width = self.change.shape[-1]
        return list(range(self.head[1] * width, (self.head[1] + 1) * width))

    def block_hooks(self, model: Model, batch: Batch, block: int, lay: Lay) -> list[Hook]:
        def add(value: Tensor) -> Tensor:
            value = value.clone()
            value[:, :, self.head[1]] += lay(self.change).to(value.dtype)
            return value

        return [bind(model, "heads", block, add)]


def parts_of(items: Sequence[Twinned]) -> list[str]:
    """The parts of these items' sentences, in the order in which they first come."""
    return list(dict.fromkeys(part for item in items for part in item.inputs[0].parts))


def _shifts(task: ExchangeTask, items: Sequence[Twinned], heads: Sequence[Head]) -> Float[np.ndarray, "head way item"]:
    """How far each margin falls: for the whole head, its values, its pattern, then at each part and from each part."""
    model, parts, blocks = task.model, parts_of(items), sorted({block for block, _ in heads})
    biases = value_biases(model, Batch.of(items[0].inputs[:1], model.tokenizer.padding, model.device), blocks)

    def work(batch: Batch) -> list[Evidence]:
        ours, theirs = (
            read_attention(model, one, blocks) for one in (batch, batch.counterfactuals(model.tokenizer.padding))
        )
        masks, edits = [batch.positions(PART + part)[..., None] for part in parts], []
        for block, head in heads:
            pattern, values, new_pattern, new_values = (part[:, head] for part in (*ours[block], *theirs[block]))
            values, new_values = values - biases[block][head], new_values - biases[block][head]
            whole = new_pattern @ new_values - pattern @ values
            changes = [whole, pattern @ (new_values - values), (new_pattern - pattern) @ values]
            changes += [whole * mask for mask in masks]
            changes += [new_pattern @ (new_values * mask) - pattern @ (values * mask) for mask in masks]
            edits += [
                _Added((block, head), torch.nan_to_num(change), task.way_of_editing("all")[1]) for change in changes
            ]
        return [
            task.evidence(state, batch) for state in run_edits(model, batch, task.layer, [None, *edits], task.reads)
        ]

    found = gather(map_batches(model, [row for item in items for row in item.inputs], work, "Tracing words"))
    starts = np.cumsum([0, *(len(item.inputs) for item in items)])[:-1]
    margins = np.add.reduceat(np.concatenate([part[MARGIN.name] for part in found]), starts, 1)
    return np.reshape(margins[0] - margins[1:], (len(heads), -1, len(items)))


def voices_of(task: ExchangeTask, items: Sequence[Twinned]) -> dict[str, np.ndarray]:
    """All the items, and those of each voice if both occur."""
    voices = np.array([str(task.column(item, "voice")).casefold() for item in items])
    both = {"active", "passive"} <= set(voices)
    return {ALL: np.ones(len(items), bool)} | {voice: voices == voice for voice in ("active", "passive") if both}


def flow_rows(
    task: ExchangeTask, items: Sequence[Twinned], heads: Sequence[Head], whole: np.ndarray
) -> Iterator[dict[str, Any]]:
    """For each head and voice, the share that each way of exchanging it moves. `whole` is each item's full shift."""
    shares, parts = Shares(whole, task.bootstrap(items)), parts_of(items)
    ways = [
        ("whole", None),
        ("values", None),
        ("pattern", None),
        *((way, part) for way in ("at", "from") for part in parts),
    ]
    for (block, head), by_way in zip(heads, _shifts(task, items, heads), strict=True):
        for voice, among in voices_of(task, items).items():
            for (way, part), shifts in zip(ways, by_way, strict=True):
                yield {
                    "block": block,
                    "head": head,
                    "voice": voice,
                    "way": way,
                    "part": part,
                    **shares.of(shifts, among),
                }


def head_rows(flow: Sequence[dict[str, Any]]) -> Iterator[dict[str, Any]]:
    """A row for each head and voice: its own share, the parts where most of it is written and read, and its carrier."""
    groups: dict[tuple[int, int, str], list[dict[str, Any]]] = {}
    for row in flow:
        groups.setdefault((row["block"], row["head"], row["voice"]), []).append(row)
    for (block, head, voice), rows in groups.items():
        (whole, values, pattern), sign = rows[:3], 1 if rows[0]["shift"] >= 0 else -1
        tops = {
            way: max((row for row in rows if row["way"] == way), key=lambda row: sign * row["shift"])
            for way in ("at", "from")
        }
        yield {
            "block": block,
            "head": head,
            "voice": voice,
            **{name: whole[name] for name in ("shift", "share", "low", "high")},
            **{way: top["part"] for way, top in tops.items()},
            "travels_in": "values" if sign * values["shift"] >= sign * pattern["shift"] else "pattern",
            "values_share": values["share"],
            "pattern_share": pattern["share"],
        }


def word_rows(task: ExchangeTask, items: Sequence[Twinned]) -> Iterator[dict[str, Any]]:
    """For each voice, one item's words in each part."""
    for voice, among in voices_of(task, items).items():
        text = items[int(among.argmax())].inputs[0]
        for part in parts_of(items):
            spans = [
                span
                for span, name in zip(text.offsets.tolist(), text.parts[text.start :], strict=False)
                if name == part
            ]
            words = text.sentence[spans[0][0] : spans[-1][1]] if spans else ""
            yield {"voice": voice, "part": part, "words": words.strip()}
