"""Distributed alignment search (Geiger et al. 2024): the subspace whose exchange between two sentences swaps a role."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from itertools import product

import numpy as np
import torch
from jaxtyping import Bool, Float
from torch import Tensor

from srl_interp.data.examples import Example, Span
from srl_interp.engine.batching import Batch
from srl_interp.engine.edits import Lay, TokenEdit
from srl_interp.engine.encoding import encode
from srl_interp.engine.passes import map_batches, read_layers, run_edits
from srl_interp.engine.runner import Evidence, gather
from srl_interp.engine.twins import Pair, find_pairs
from srl_interp.hooks.sites import bind
from srl_interp.methods.tasks.base import Task
from srl_interp.models.model import Hook, Model, States
from srl_interp.support.frozen import FrozenDict
from srl_interp.support.hashing import generator
from srl_interp.support.progress import progress

STEPS, BATCH, LEARNING_RATE = 60, 16, 0.05
Basis = Float[Tensor, "width rank"]
_OPENINGS = {"cleft": "It was ", "relative": "Everyone remembered "}


@dataclass(frozen=True, eq=False)
class _Exchange(TokenEdit):
    """The sentence's tokens take the source's coordinates in a subspace. With no basis, they take its whole state."""

    site, positions = "input", "sentence"

    layer: int
    basis: Basis | None
    source: States

    @property
    def blocks(self) -> list[int]:
        return [self.layer]

    def block_hooks(self, model: Model, batch: Batch, block: int, lay: Lay) -> list[Hook]:
        def exchange(value: Tensor) -> Tensor:
            gap = (lay(self.source) - value) * lay(batch.sentence)[..., None]
            return value + (gap if self.basis is None else gap @ self.basis.to(gap) @ self.basis.to(gap).T).to(
                value.dtype
            )

        return [bind(model, "input", block, exchange)]


def _retold(example: Example, opening: str, first: Span, end: int) -> Example:
    """The sentence from its first phrase up to `end`, after an opening and with "who" after that phrase."""
    phrase, rest = example.sentence[slice(*first)], example.sentence[first[1] : end]

    def moved(span: Span) -> Span:
        shift = len(opening) - first[0] + len(" who") * (span[0] > first[1])
        return span[0] + shift, span[1] + shift

    sentence, verb = f"{opening}{phrase[0].lower()}{phrase[1:]} who{rest}.", example.verb_span
    return replace(
        example, sentence=sentence, answers=(moved(example.answers[0]),), predicate_span=verb and moved(verb)
    )


def in_other_constructions(model: Model, pairs: Sequence[Pair], question: bool) -> list[Pair]:
    """English pairs told again with a relative clause, and as a cleft such as "It was the cook who praised Ann"."""
    examples = {}
    for pair in pairs:
        for item, (name, opening) in product((pair.base, pair.source), _OPENINGS.items()):
            first, second = (item.characters(*span) for span in sorted((pair.base.gold, pair.source.gold)))
            told = _retold(item.example, opening, first, second[1])
            examples[told.sentence, told.question] = replace(told, extra=FrozenDict(construction=name))
    return find_pairs(encode(model, list(examples.values()), question)[0])


def _batches(model: Model, pairs: Sequence[Pair]) -> tuple[Batch, Batch, Batch]:
    """The bases with their own answers, the bases with the sources' answers, and the sources."""
    bases, sources = [pair.base for pair in pairs], [pair.source for pair in pairs]
    swapped = [replace(pair.base, gold=pair.source.gold) for pair in pairs]
    base, flipped, source = (
        Batch.of(part, model.tokenizer.padding, model.device) for part in (bases, swapped, sources)
    )
    return base, flipped, source


def random_basis(model: Model, rank: int, *seed: object) -> Basis:
    """An orthonormal basis of a random subspace."""
    noise = generator("basis", *seed).normal(size=(model.d_model, rank))
    return torch.tensor(np.linalg.qr(noise)[0], dtype=torch.float32, device=model.device)


def orthonormal(matrix: Basis) -> Basis:
    """Gram and Schmidt's basis of the columns, which unlike QR has a gradient on every device."""
    columns: list[Tensor] = []
    for column in matrix.T:
        if columns:
            done = torch.stack(columns)
            column = column - done @ column @ done
        columns.append(column / column.norm())
    return torch.stack(columns, 1)


def learn_bases(task: Task, pairs: Sequence[Pair], ranks: Sequence[int]) -> dict[tuple[int, int], Basis]:
    """For each layer below the readout and each rank, the subspace that makes the base give the source's answer."""
    model, top = task.model, task.layer
    free = {
        (layer, rank): random_basis(model, rank, task.seed, layer).requires_grad_()
        for layer in range(top)
        for rank in ranks
    }
    optimizer, random = torch.optim.Adam(free.values()), generator("interchange", task.seed)
    with progress("Learning subspaces", total=STEPS) as bar:
        for step in range(STEPS):
            base, flipped, source = _batches(model, [pairs[index] for index in random.permutation(len(pairs))[:BATCH]])
            with torch.no_grad():
                before, theirs = (read_layers(model, batch, range(top)) for batch in (base, source))
            with torch.enable_grad():
                for (layer, _), matrix in free.items():
                    hooks = _Exchange(layer, orthonormal(matrix), theirs[layer]).hooks(model, base)
                    resume = layer, before[layer].to(model.dtype)
                    state = model.run(base.tokens, base.mask, hooks=hooks, layer=top, resume=resume).to(
                        before[layer].dtype
                    )
                    (matrix.grad,) = torch.autograd.grad(
                        -task.evidence(state, flipped)[task.judged.name].mean(), matrix
                    )
            optimizer.param_groups[0]["lr"] = LEARNING_RATE * (1 - step / STEPS)
            optimizer.step()
            bar.update()
    return {place: orthonormal(matrix.detach()) for place, matrix in free.items()}


def follows_source(
    task: Task, pairs: Sequence[Pair], bases: Sequence[tuple[int, Basis | None]]
) -> Bool[np.ndarray, "exchange pair"]:
    """Whether the readout prefers the source's answer to the base's: with no exchange, then with each of these."""
    model, top = task.model, task.layer
    by_base = {replace(pair.base): pair for pair in pairs}  # a base can have several sources

    def work(batch: Batch) -> list[Evidence]:
        _, flipped, source = _batches(model, [by_base[item] for item in batch.items])
        theirs = read_layers(model, source, range(top))
        edits = [_Exchange(layer, basis, theirs[layer]) for layer, basis in bases]
        scores = (
            [task.evidence(state, asked)[task.judged.name].mean(0) for asked in (flipped, batch)]
            for state in run_edits(model, batch, top, [None, *edits], task.reads)
        )
        return [{"follows": swapped > kept} for swapped, kept in scores]

    return np.stack([part["follows"] for part in gather(map_batches(model, list(by_base), work, "Exchanging"))])
