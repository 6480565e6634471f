"""From where to where a head carries the role: exact patches of parts of its output.

A head's output is Σ pattern × value over the words that it reads. The change that its counterfactual would bring is
split by the word at which it is written, by the word that it is read from, and into the values' part and the pattern's.
The values' bias is taken off first. A pattern sums to one, so the bias is read from no word, and it can be moved to the
output's bias without changing the model.
"""

from collections import defaultdict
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
from srl_interp.results.wording import MARGIN
from srl_interp.scoring.counterfactuals import Paired, PatchScorer
from srl_interp.scoring.edits import edited_positions
from srl_interp.scoring.scorer import ItemMask, column_texts, inputs_of, sum_by_item
from srl_interp.stats.bootstrap import Shares

MOST_TRACED = 12
Head = tuple[int, int]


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


def parts_of(items: Sequence[Paired]) -> list[str]:
    """The parts of these items' sentences, in the order in which they first come."""
    return list(dict.fromkeys(part for item in items for part in item.inputs[0].parts))


def _ways(parts: Sequence[str]) -> list[tuple[str, str | None]]:
    """The ways in which a head is patched: whole, its values, its pattern, then at each part and from each part."""
    whole: list[tuple[str, str | None]] = [("whole", None), ("values", None), ("pattern", None)]
    return whole + [(way, part) for way in ("at", "from") for part in parts]


def _shifts(patcher: PatchScorer, items: Sequence[Paired], heads: Sequence[Head]) -> Float[np.ndarray, "head way item"]:
    """How far each margin falls when each head is patched in each of the `_ways`."""
    model, padding = patcher.model, patcher.model.tokenizer.padding
    parts, blocks = parts_of(items), sorted({block for block, _ in heads})
    biases = value_biases(model, Batch.of(items[0].inputs[:1], padding, model.device), blocks)
    positions = edited_positions(patcher, "all")

    def patch_heads(batch: Batch) -> list[Evidence]:
        own = read_attention(model, batch, blocks)
        swapped = read_attention(model, batch.counterfactuals(padding), blocks)
        masks = [batch.positions(PART + part)[..., None] for part in parts]

        edits = []
        for block, head in heads:
            pattern, values = own[block][0][:, head], own[block][1][:, head] - biases[block][head]
            new_pattern, new_values = swapped[block][0][:, head], swapped[block][1][:, head] - biases[block][head]
            whole = new_pattern @ new_values - pattern @ values
            changes = [whole, pattern @ (new_values - values), (new_pattern - pattern) @ values]
            changes += [whole * mask for mask in masks]
            changes += [new_pattern @ (new_values * mask) - pattern @ (values * mask) for mask in masks]
            edits += [_Added((block, head), torch.nan_to_num(change), positions) for change in changes]
        states = run_edits(model, batch, patcher.layer, [None, *edits], patcher.reads)
        return [patcher.evidence(state, batch) for state in states]

    by_edit = gather(map_batches(model, inputs_of(items), patch_heads, "Tracing words"))
    margins = sum_by_item(np.concatenate([evidence[MARGIN.name] for evidence in by_edit]), items)
    return np.reshape(margins[0] - margins[1:], (len(heads), -1, len(items)))


def _voices(items: Sequence[Paired]) -> dict[str, ItemMask]:
    """All the items, and those of each voice if both occur. A user's two frames stand in for the voices."""
    groups = {"all": np.ones(len(items), bool)}
    for column, names in (("frame", ("first frame", "second frame")), ("voice", ("active", "passive"))):
        values = np.char.lower(column_texts(items, column))
        if set(names) <= set(values):
            return groups | {name: values == name for name in names}
    return groups


def _flow_rows(
    patcher: PatchScorer, items: Sequence[Paired], heads: Sequence[Head], full: Shares
) -> Iterator[dict[str, Any]]:
    """For each head and voice, the share of the full shift that each way of patching it moves."""
    ways, voices = _ways(parts_of(items)), _voices(items)
    for (block, head), by_way in zip(heads, _shifts(patcher, items, heads), strict=True):
        for voice, among in voices.items():
            for (way, part), shifts in zip(ways, by_way, strict=True):
                yield {"block": block, "head": head, "voice": voice, "way": way, "part": part, **full.of(shifts, among)}


def _head_rows(flow: Sequence[dict[str, Any]]) -> Iterator[dict[str, Any]]:
    """A row for each head and voice: its own share, the parts where most of it is written and read, and its carrier."""
    groups = defaultdict(list)
    for row in flow:
        groups[row["block"], row["head"], row["voice"]].append(row)

    for (block, head, voice), rows in groups.items():
        whole, values, pattern = rows[:3]
        sign = 1 if whole["shift"] >= 0 else -1
        largest = {}
        for way in ("at", "from"):
            by_part = {row["part"]: sign * row["shift"] for row in rows if row["way"] == way}
            largest[way] = max(by_part, key=by_part.__getitem__)
        yield {
            "block": block,
            "head": head,
            "voice": voice,
            **{name: whole[name] for name in ("shift", "share", "low", "high")},
            **largest,
            "travels_in": "values" if sign * values["shift"] >= sign * pattern["shift"] else "pattern",
            "values_share": values["share"],
            "pattern_share": pattern["share"],
        }


def _word_rows(items: Sequence[Paired]) -> Iterator[dict[str, Any]]:
    """For each voice, one item's words in each part."""
    for voice, among in _voices(items).items():
        text = items[int(among.argmax())].inputs[0]
        tokens = list(zip(text.offsets.tolist(), text.parts[text.start :], strict=False))
        for part in parts_of(items):
            spans = [span for span, name in tokens if name == part]
            words = text.sentence[spans[0][0] : spans[-1][1]] if spans else ""
            yield {"voice": voice, "part": part, "words": words.strip()}


def trace_heads(patcher: PatchScorer, role: str, heads: Sequence[Head], full: Shares) -> dict[str, Any]:
    """The tables "heads", "flow" and "words", on the items in familiar constructions. `full` is their full shift."""
    if len(heads) > MOST_TRACED:
        patcher.items.notes.append(f"Words were traced for the first {MOST_TRACED} of the {len(heads)} heads.")
    items = patcher.items.familiar(role)
    flow = list(_flow_rows(patcher, items, heads[:MOST_TRACED], full))
    return {"heads": list(_head_rows(flow)), "flow": flow, "words": list(_word_rows(items))}
