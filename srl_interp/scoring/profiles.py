"""A site's *profile*: its means, variances and word means over some inputs, which an ablation puts in its place.

A `Recorder` builds profiles during passes that may also serve a probe's fit. `Profiles` keeps them, so that each is
recorded at most once.
"""

import math
import tempfile
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from functools import cache
from typing import Any

import numpy as np
import torch
from jaxtyping import Float, Int
from numpy.typing import DTypeLike
from torch import Tensor

from srl_interp.engine.batching import Batch
from srl_interp.engine.edits import Edit
from srl_interp.engine.inputs import Input
from srl_interp.engine.runner import Evidence, Runner, gather, map_batches, read_layers
from srl_interp.hooks.targets import word_rows
from srl_interp.models.model import Hook, Model
from srl_interp.probes.base import SentenceStates
from srl_interp.protocol import Protocol
from srl_interp.support.values import generator

IN_MEMORY = 1 << 28


def empty_array(shape: tuple[int, ...], dtype: DTypeLike) -> np.ndarray:
    """Beyond `IN_MEMORY` bytes it lies in a temporary file, which lasts as long as the array."""
    if math.prod(shape) * np.dtype(dtype).itemsize <= IN_MEMORY:
        return np.empty(shape, dtype)
    with tempfile.TemporaryFile() as file:
        return np.asarray(np.memmap(file, dtype, "w+", shape=shape))


FEWEST_OCCURRENCES = 5


def common_tokens(inputs: Sequence[Input]) -> Int[np.ndarray, " word"]:
    """The ids that occur often enough after position 0, in rising order. Each sentence counts once."""
    by_sentence = {item.sentence or item.run_key: item.ids[1:] for item in inputs}
    ids, counts = np.unique(np.concatenate(list(by_sentence.values())), return_counts=True)
    return ids[counts >= FEWEST_OCCURRENCES].astype(np.int64)


BANK = 512
"""Tokens kept for resampling, each from another input."""
COMPACT_FROM = 1 << 28
"""The bytes of states from which a readout that allows it gets them in bfloat16."""
Transform = Callable[[Tensor], Tensor]
Summaries = dict[int, dict[str, Tensor]]


@dataclass(frozen=True)
class Profile:
    """A site of one block over some inputs. Each distinct input counts once, without position 0, an attention sink.

    Attributes:
        words: The ids of the common tokens, in rising order.
        word_means: The mean on each of those tokens, and in a last row that on all other tokens.
        context_variance: The variance that the token leaves unexplained: that of an activation less its word's mean.
        bank: The activations at some tokens, and `bank_tokens` their ids.
        pooled: Each question's mean over some positions, for each way of pooling that was asked for.
        rate: For features, the share of tokens at which each fires.
    """

    mean: Float[np.ndarray, " coordinate"]
    variance: Float[np.ndarray, " coordinate"]
    words: Int[np.ndarray, " word"]
    word_means: Float[np.ndarray, "word+1 coordinate"]
    context_variance: Float[np.ndarray, " coordinate"]
    bank: Float[np.ndarray, "token coordinate"]
    bank_tokens: Int[np.ndarray, " token"]
    pooled: Float[np.ndarray, "pooling question coordinate"]
    rate: Float[np.ndarray, " coordinate"] = field(default_factory=lambda: np.zeros(0))

    @property
    def word_share(self) -> Float[np.ndarray, " coordinate"]:
        """The share of each coordinate's variance that the token explains. It is 0 for one that never varies."""
        return np.asarray((self.variance - self.context_variance) / self.variance.clip(1e-30))

    def change_size(self, method: str) -> Float[np.ndarray, " coordinate"]:
        """The mean square of what a method of ablation adds to each coordinate."""
        if method == "word-mean":
            return self.context_variance
        if method == "zero":
            return self.variance + self.mean**2
        return 2 * self.variance if method == "resample" else self.variance

    def bank_changes(self, method: str) -> Float[np.ndarray, "token coordinate"]:
        """What a method of ablation adds to the tokens of the bank."""
        if method == "word-mean":
            return self.word_means[word_rows(self.words, self.bank_tokens)] - self.bank
        if method == "zero":
            return -self.bank
        return np.roll(self.bank, 1, 0) - self.bank if method == "resample" else self.mean - self.bank


def _bank_position(item: Input) -> int:
    return 1 + int(item.ids.sum()) % (len(item) - 1)


class Recorder:
    """Builds the `Profile` of a site in several blocks, from passes that may also cover other questions."""

    def __init__(
        self,
        items: Sequence[Input],
        site: str,
        blocks: Sequence[int],
        poolings: Sequence[str],
        transform: Transform | None = None,
    ) -> None:
        self.site = site
        self.blocks = list(blocks)
        self.poolings = poolings
        self.transform = transform

        # Questions about one sentence share their tokens, which count once. Each question has a pooled row of its own.
        distinct = list({item.run_key: item for item in items}.values())
        self.counted = set(distinct)
        self.rows = {item: row for row, item in enumerate(items)} if poolings else {}
        self.waiting = dict.fromkeys(items if poolings else distinct)

        donors = [distinct[row] for row in generator("bank").permutation(len(distinct))[:BANK]]
        self.donors = {item: slot for slot, item in enumerate(donors)}
        self.bank_tokens = np.array([item.ids[_bank_position(item)] for item in donors], np.int64)

        self.words = common_tokens(distinct)
        every_token = np.concatenate([item.ids[1:] for item in distinct])
        self.word_counts = np.bincount(word_rows(self.words, every_token), minlength=len(self.words) + 1)
        self.arrays: dict[int, dict[str, Tensor]] = {}

    def summarise(self, batch: Batch, store: dict[int, Tensor]) -> Summaries:
        """What a batch adds in each block. This changes nothing, so a batch that ran out of memory can run again."""
        device = batch.tokens.device
        counted = np.array([item in self.waiting and item in self.counted for item in batch.items])
        where = batch.host_positions("after-first") & counted[:, None]
        places = torch.from_numpy(np.flatnonzero(where)).to(device)
        table_rows = torch.from_numpy(word_rows(self.words, batch.host_tokens()[where])).to(device)
        picks = batch.numbered("donor", _bank_position)
        masks = [batch.positions("all" if name == "sequence" else name) for name in self.poolings]

        summaries = {}
        for block, value in store.items():
            value = (self.transform(value) if self.transform else value).flatten(2).float()
            tokens = batch.watched(value.flatten(0, 1).index_select(0, places), block + 1)
            summaries[block] = summary = {
                "word_sums": tokens.new_zeros(len(self.words) + 1, tokens.shape[1]).index_add_(0, table_rows, tokens),
                "squares": tokens.square().sum(0),
                "bank": value[torch.arange(len(picks), device=device), picks],
            }
            if self.transform:
                summary["firings"] = (tokens != 0).sum(0).float()
            if masks:
                summary["pooled"] = torch.stack([mask / mask.sum(1, keepdim=True) for mask in masks], 1) @ value
        return summaries

    def add(self, items: Sequence[Input], summaries: Summaries) -> None:
        """Add a batch's summaries to the totals, on the device."""
        fresh = []
        for index, item in enumerate(items):
            if item in self.waiting:
                del self.waiting[item]
                fresh.append((index, item))
        device = next(iter(summaries.values()))["bank"].device

        def rows_and_slots(slots: dict[Input, int]) -> Int[Tensor, "item 2"]:
            pairs = [(index, slots[item]) for index, item in fresh if item in slots]
            return torch.tensor(pairs, device=device).view(-1, 2).long()

        pools, donors = rows_and_slots(self.rows), rows_and_slots(self.donors)
        for block, summary in summaries.items():
            picked, sums = summary["bank"], summary.keys() - {"bank", "pooled"}
            if block not in self.arrays:
                exact = torch.float32 if picked.is_mps else torch.float64
                self.arrays[block] = {name: torch.zeros_like(summary[name], dtype=exact) for name in sums} | {
                    "bank": picked.new_zeros(len(self.donors), picked.shape[1]),
                    "pooled": picked.new_zeros(len(self.poolings), len(self.rows), picked.shape[1]),
                }
            arrays = self.arrays[block]
            for name in sums:
                arrays[name] += summary[name]
            arrays["bank"][donors[:, 1]] = picked[donors[:, 0]]
            if self.poolings:
                arrays["pooled"][:, pools[:, 1]] = summary["pooled"][pools[:, 0]].transpose(0, 1)

    def finish(self, model: Model) -> dict[int, Profile]:
        """Run the questions that no pass has covered, and give the profiles."""
        if self.waiting and self.blocks:
            read_states(model, list(self.waiting), [], recorders=[self], label="Recording activations")
        return {block: self._profile(self.arrays.pop(block)) for block in list(self.arrays)}

    def _profile(self, totals: dict[str, Tensor]) -> Profile:
        arrays = {name: array.cpu().numpy() for name, array in totals.items()}
        counts, tokens = self.word_counts[:, None], self.word_counts.sum()
        word_sums, mean_square = arrays["word_sums"].astype(float), arrays["squares"].astype(float) / tokens

        mean = word_sums.sum(0) / tokens
        word_means = np.where(counts > 0, word_sums / counts.clip(1), mean)
        variance = (mean_square - mean**2).clip(0)
        context_variance = (mean_square - (word_sums * word_means).sum(0) / tokens).clip(0, variance)
        return Profile(
            mean=mean,
            variance=variance,
            words=self.words,
            word_means=word_means.astype(np.float32),
            context_variance=context_variance,
            bank=arrays["bank"],
            bank_tokens=self.bank_tokens,
            pooled=arrays["pooled"],
            rate=arrays["firings"] / tokens if self.transform else np.zeros(0),
        )


def storage_dtype(model: Model, items: Sequence[Input], layers: int, compact: bool) -> torch.dtype:
    """The dtype in which the states of these questions are kept for a fit."""
    size = 4 * layers * sum({item.run_key: item.size for item in items}.values()) * model.d_model
    return torch.bfloat16 if compact and size > COMPACT_FROM else torch.float32


def _allocate(model: Model, layers: int, tokens: int, dtype: torch.dtype) -> Float[Tensor, "layer token width"]:
    """On the model's device if they fit with ease, else in a temporary file that the system pages in as needed."""
    shape = (layers, tokens, model.d_model)
    if model.device.type == "cuda" and dtype.itemsize * np.prod(shape) <= torch.cuda.mem_get_info(model.device)[0] // 2:
        return torch.empty(shape, dtype=dtype, device=model.device)
    held = torch.from_numpy(empty_array(shape, f"i{dtype.itemsize}")).view(dtype)
    return held.to(model.device) if model.device.type != "cuda" and held.nbytes <= 2 << 30 else held


def read_states(
    model: Model,
    items: Sequence[Any],
    layers: Sequence[int],
    *,
    recorders: Sequence[Recorder] = (),
    edit: Edit | None = None,
    label: str = "Reading states",
    dtype: torch.dtype = torch.float32,
    compact: bool = False,
) -> dict[int, SentenceStates]:
    """The sentence tokens' states at `layers`. The `recorders` share the pass.

    With `compact`, questions that have the same input are stored once.
    """
    compact = compact and (edit is None or edit.ignores_questions)
    keys = [item.run_key if compact else row for row, item in enumerate(items)]
    sizes = {key: item.size for key, item in zip(keys, items, strict=True)}
    first_tokens = dict(zip(sizes, np.cumsum([0, *sizes.values()]).tolist(), strict=False))
    starts = np.array([first_tokens[key] for key in keys])
    values = _allocate(model, len(layers), sum(sizes.values()), dtype)

    # A repeat stays in the pass only if a recorder wants it.
    wanted = {item for recorder in recorders if recorder.blocks for item in recorder.waiting}
    one_for_each_key = {key: row for row, key in enumerate(keys)}.values()
    kept = sorted({*one_for_each_key, *(row for row, item in enumerate(items) if item in wanted)})
    asked, items = items, [items[row] for row in kept]

    def work(batch: Batch) -> tuple[list[Tensor], list[tuple[Recorder, Summaries]]]:
        active = [r for r in recorders if r.blocks and any(item in r.waiting for item in batch.items)]
        stores: dict[Recorder, dict[int, Tensor]] = {recorder: {} for recorder in active}
        hooks: list[Hook] = edit.hooks(model, batch) if edit else []
        watch = [(recorder.site, recorder.blocks, store) for recorder, store in stores.items()]
        states = read_layers(
            model, batch, sorted({*layers, *(max(r.blocks) + 1 for r in active)}), hooks, watch=watch, reads="sentence"
        )
        summaries = [(recorder, recorder.summarise(batch, store)) for recorder, store in stores.items()]
        inside = batch.placed("sentence places", lambda: np.flatnonzero(batch.host_positions("sentence")))
        return [states[layer].flatten(0, 1)[inside] for layer in layers], summaries

    for rows, (states, summaries) in map_batches(model, items, work, label):
        places = torch.from_numpy(np.concatenate([starts[kept[row]] + np.arange(items[row].size) for row in rows]))
        for index, state in enumerate(states):
            values[index, places.to(values.device)] = state.to(values)
        for recorder, summary in summaries:
            recorder.add([items[row] for row in rows], summary)
    return {
        layer: SentenceStates(asked, values[index], starts if compact else None) for index, layer in enumerate(layers)
    }


def pool_layers(model: Model, items: Sequence[Input], positions: str) -> Float[np.ndarray, "layer question width"]:
    """Every layer's state, averaged over these positions of each question."""

    def work(batch: Batch) -> list[Evidence]:
        where = batch.positions(positions)
        weights = (where / where.sum(1, keepdim=True))[:, None]
        states = read_layers(model, batch, range(model.n_layers + 1)).values()
        return [{"mean": (weights.to(state) @ state)[:, 0].T} for state in states]

    return np.stack([layer["mean"].T for layer in gather(map_batches(model, items, work, "Reading layers"))])


POOLED_SITES = ("neurons", "input")
"""The sites at which selection compares inputs."""


class Profiles:
    """Gives a site's `Profile` in any block, from the cache if it can.

    Attributes:
        inputs: From "train" or "scored" to the inputs behind a profile, in the order of its pooled rows.
    """

    def __init__(self, runner: Runner, inputs: Callable[[str], Sequence[Input]], protocol: Protocol) -> None:
        self.runner = runner
        self.inputs = cache(inputs)
        self.select_on = protocol.select_on
        self.poolings = (protocol.pooling, "sentence") if protocol.crossed else (protocol.pooling,)
        self._known: dict[tuple[str, str, int], Profile] = {}
        self._transformed: dict[tuple[str, str, int, Transform], Profile] = {}

    def split_for(self, site: str) -> str:
        """Which inputs a site's profile is first needed on."""
        return self.select_on if site in POOLED_SITES else "train"

    def _has(self, site: str, on: str, block: int, pooled: bool) -> bool:
        profile = self._known.get((site, on, block))
        return profile is not None and (len(profile.pooled) > 0 or not pooled)

    def recorder(self, site: str, on: str, blocks: Sequence[int], *, pooled: bool = False) -> Recorder:
        """Take what the cache has of these profiles, and give a recorder for the rest, to join another job's pass."""
        pooled = pooled and site in POOLED_SITES
        items, poolings = self.inputs(on), self.poolings if pooled else ()
        key, missing = self.runner.key(items, site, poolings), []
        for block in blocks:
            if not self._has(site, on, block, pooled):
                if hit := self.runner.cache.get("activations", [*key, block]):
                    self._known[site, on, block] = Profile(**hit)
                else:
                    missing.append(block)
        return Recorder(items, site, missing, poolings)

    def keep(self, recorder: Recorder, on: str) -> None:
        """Let a recorder finish, and keep its profiles."""
        if profiles := recorder.finish(self.runner.model):
            key = self.runner.key(self.inputs(on), recorder.site, recorder.poolings)
            for block, profile in profiles.items():
                self.runner.cache.put("activations", [*key, block], vars(profile))
                self._known[recorder.site, on, block] = profile

    def of_transformed(self, site: str, on: str, block: int, transform: Transform) -> Profile:
        """The profile of a function of a site, such as a dictionary's features. It is not cached on disk."""
        if (key := (site, on, block, transform)) not in self._transformed:
            recorder = Recorder(self.inputs(on), site, [block], self.poolings, transform)
            self._transformed[key] = recorder.finish(self.runner.model)[block]
        return self._transformed[key]

    def of(self, site: str, on: str, blocks: Sequence[int], *, pooled: bool = False) -> dict[int, Profile]:
        """The site's profile in each of these blocks. A row for each input takes much memory, so `pooled` asks."""
        if not all(self._has(site, on, block, pooled) for block in blocks):
            self.keep(self.recorder(site, on, blocks, pooled=pooled), on)
        return {block: self._known[site, on, block] for block in blocks}
