"""Distributed alignment search (Geiger et al. 2024): the subspace whose exchange between two sentences swaps a role.

What a difference of means is set beside: a subspace that is learned, in earnest and for labels that mean nothing.

A search can swap an answer where the model represents nothing of the kind, so it is also run in an untrained model, and
toward two arbitrary tokens (Arora et al. 2024).

`patch(target="subspace")`: learn the subspace that swaps the roles, and test it on what it has not seen.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from itertools import product
from typing import Any

import numpy as np
import torch
from jaxtyping import Bool, Float
from torch import Tensor

from srl_interp.ablation.steps import with_origin
from srl_interp.data.corpus import Example, Span, example_row
from srl_interp.data.crossing import column_value
from srl_interp.data.splits import shuffled_groups
from srl_interp.engine.batching import Batch
from srl_interp.engine.edits import Lay, TokenEdit
from srl_interp.engine.inputs import encode
from srl_interp.engine.runner import Evidence, gather, map_batches, read_layers, run_edits
from srl_interp.errors import OptionError, check_count
from srl_interp.hooks.editing import erase_subspace
from srl_interp.hooks.sites import bind
from srl_interp.models.model import Hook, Model, States
from srl_interp.patching.counterfactuals import ExchangeTask
from srl_interp.patching.results import Interchange
from srl_interp.results.tables import tabulate
from srl_interp.results.wording import MARGIN
from srl_interp.scoring.counterfactuals import Pair, find_pairs
from srl_interp.scoring.outcome import measure_baselines
from srl_interp.scoring.probe import QuestionTask
from srl_interp.scoring.scorer import Task, Twinned
from srl_interp.stats.bootstrap import Shares, share_interval
from srl_interp.stats.verdicts import size_warnings
from srl_interp.study import Study
from srl_interp.support.progress import progress
from srl_interp.support.values import FrozenDict, generator
from srl_interp.targets.subspaces import SubspaceTarget, eraser_along, sides_of, twin_differences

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


LEARN_ON = 200


def learn_basis(task: ExchangeTask, items: Sequence[Twinned], layer: int, rank: int) -> np.ndarray:
    """The orthonormal directions, [rank, width], whose exchange at a layer lowers these items' margins most."""
    model, padding, batches = task.model, task.model.tokenizer.padding, []
    shuffled = [item for group in shuffled_groups(items, "search", task.seed) for item in group]
    with torch.no_grad():
        for low in range(0, len(shuffled), BATCH):
            batch = Batch.of(
                [row for item in shuffled[low : low + BATCH] for row in item.inputs], padding, model.device
            )
            ours, theirs = (read_layers(model, one, [layer])[layer] for one in (batch, batch.counterfactuals(padding)))
            batches.append((batch, ours, theirs))
    matrix = random_basis(model, rank, task.seed, layer).requires_grad_()
    optimizer = torch.optim.Adam([matrix])
    for step in range(STEPS):
        batch, ours, theirs = batches[step % len(batches)]
        with torch.enable_grad():
            basis = orthonormal(matrix).T
            hooks = erase_subspace(model, layer, torch.cat([basis[:1], basis, basis]), toward=theirs)
            state = model.run(
                batch.tokens, batch.mask, hooks=hooks, layer=task.layer, resume=(layer, ours.to(model.dtype))
            )
            (matrix.grad,) = torch.autograd.grad(task.evidence(state.to(ours.dtype), batch)[MARGIN.name].mean(), matrix)
        optimizer.param_groups[0]["lr"] = LEARNING_RATE * (1 - step / STEPS)
        optimizer.step()
    return orthonormal(matrix.detach()).T.cpu().numpy()


def _relabelled(task: ExchangeTask, items: Sequence[Twinned], layer: int, direction: np.ndarray) -> list[Twinned]:
    """The items with one arbitrary token as the answer where the second name is the Agent, and another where not."""
    tokens = generator("labels", task.seed).choice(len(task.model.tokenizer), 2, replace=False)
    sides, relabelled = sides_of(task, items, twin_differences(task, items, [layer])[0], direction), []
    for item, side in zip(items, sides, strict=True):
        row = item.inputs[0]
        assert row.predicts
        asked = replace(row, predicts=(row.predicts[0][[0, 0]], tokens), signs=np.array([side, -side], np.float32))
        relabelled.append(replace(item, inputs=[asked]))
    return relabelled


def run_searches(
    task: ExchangeTask,
    twin: ExchangeTask,
    role: str,
    directions: dict[int, np.ndarray],
    ranks: Sequence[int],
    shares: Shares,
) -> tuple[list[dict[str, Any]], dict[int, np.ndarray]]:
    """What each search moves on the familiar scored items, as a share of the trained model's full shift.

    With those rows comes the last subspace that was learned in earnest, as an eraser by its layer.
    """
    ((layer, direction),), real = directions.items(), (task.confirming(role, LEARN_ON), task.familiar(role))
    arbitrary = [_relabelled(task, items, layer, direction) for items in real]
    searches = {
        "learned": (task, real),
        "learned, untrained model": (twin, real),
        "learned, arbitrary labels": (task, arbitrary),
    }
    learned: dict[int, np.ndarray] = {}
    rows, centre = [], task.profiles.of("input", "train", [layer])[layer].mean
    for rank in ranks:
        for name, (learner, (train, scored)) in searches.items():
            eraser = eraser_along(learn_basis(learner, train, layer, rank), centre)
            before, after = learner.margins(
                scored, [None, SubspaceTarget(erasers={layer: eraser}).edit(learner, "all")]
            )
            rows.append({"search": name, "rank": rank, **shares.of(before - after)})
            learned |= {layer: eraser} if name == "learned" else {}
    return rows, learned


CHOOSE_ON = 200


def check_ranks(rank: int | Sequence[int] | None, default: Sequence[int], model: Model) -> list[int]:
    """The sizes of the subspaces to learn."""
    asked = default if rank is None else rank if isinstance(rank, Sequence) else [rank]
    if not (ranks := sorted({check_count("rank", size) for size in asked})) or ranks[-1] > model.d_model:
        raise OptionError(f"rank must be from 1 to the model's width, {model.d_model}.")
    return ranks


def _held_out(task: QuestionTask, train: Sequence[Pair], scored: Sequence[Pair]) -> dict[str, Sequence[Pair]]:
    """The scored pairs in constructions that training had, and in others."""
    corpus = task.samples.target
    if corpus.published and corpus.name == "minimal-pairs":
        return {"words": scored, "constructions": in_other_constructions(task.model, scored, task.protocol.question)}
    seen = {column_value(pair.base.example, "construction") for pair in train}
    parts: dict[str, list[Pair]] = {"words": [], "constructions": []}
    for pair in scored:
        parts["words" if column_value(pair.base.example, "construction") in seen else "constructions"].append(pair)
    return dict(parts)


def swap_roles(study: Study, task: QuestionTask, ranks: Sequence[int]) -> Interchange:
    """Search at each layer and rank, in the model and in its untrained twin."""
    model, samples, role = task.model, task.samples, study.role
    scored, train = (task.pairs(role, training=training) for training in (False, True))
    task.choose_layer()
    task.fit()
    sets = {name: pairs for name, pairs in _held_out(task, train, scored).items() if pairs}
    twin = task.untrained()
    twin.fit()
    learned, in_twin = (learn_bases(one, train, ranks) for one in (task, twin))
    random = [(layer, random_basis(model, size, task.seed, "control", layer)) for layer, size in learned]
    rows: list[dict[str, Any]] = []
    examples = []
    for name, pairs in sets.items():
        exchanges = [*((layer, basis) for (layer, _), basis in learned.items()), *random]
        intact, *found = follows_source(task, pairs, exchanges)
        twin_intact, *untrained = follows_source(twin, pairs, [(layer, basis) for (layer, _), basis in in_twin.items()])
        bootstrap = task.bootstrap([pair.base for pair in pairs])
        for index, (layer, size) in enumerate(learned):
            place, (low, high) = (
                {"held_out": name, "layer": layer, "rank": size},
                share_interval(found[index], bootstrap),
            )
            against = {"random": found[len(learned) + index].mean(), "intact": intact.mean()}
            against |= {"twin": untrained[index].mean(), "twin_intact": twin_intact.mean()}
            rows.append(
                {**place, "n": len(pairs), "accuracy": found[index].mean(), "low": low, "high": high, **against}
            )
            examples += [
                example_row(pair.base.example, {"source": pair.source.example.sentence, **place, "swapped": swapped})
                for pair, swapped in zip(pairs, found[index], strict=True)
            ]
    swaps = follows_source(task, train[:: 1 + len(train) // CHOOSE_ON], exchanges[: len(learned)])[1:].mean(1)
    (layer, _), basis = list(learned.items())[int(swaps.argmax())]
    best = SubspaceTarget(
        erasers={layer: eraser_along(basis.T.cpu().numpy(), task.profiles.of("input", "train", [layer])[layer].mean)}
    )
    items = samples.of_role(role)
    checked, warnings = measure_baselines(task, items, task.score(items, [None])[0], [role])
    fewest = min(task.bootstrap([pair.base for pair in pairs]).count for pairs in sets.values())
    warnings += size_warnings(fewest, "items with a reversed sentence")
    if "constructions" not in sets:
        warnings.append(
            "No scored pair has a value of the column construction that training lacked, so only words are held out."
        )
    return Interchange(
        role=role,
        layer=task.layer,
        target=with_origin(best.saved(task), study, SubspaceTarget()),
        tables={"main": tabulate(rows), "readout": tabulate(checked), "examples": tabulate(examples)},
        **study.conclude(warnings, role=role, target="subspace", rank=ranks),
    )
