"""`dose_curve` of a direction: how many answers flip as it is added, and what that does to language modelling."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import torch

from srl_interp.ablation.steps import with_origin
from srl_interp.engine.batching import Batch
from srl_interp.engine.edits import Lay, TokenEdit
from srl_interp.errors import DataError, OptionError
from srl_interp.hooks.sites import add_at, bind
from srl_interp.models.model import Hook, Model
from srl_interp.patching.counterfactuals import ExchangeTask, FullShift
from srl_interp.patching.results import SteeringCurve
from srl_interp.patching.units import constructions_of, exchanging
from srl_interp.results.tables import tabulate
from srl_interp.scoring.outcome import language_loss_effect
from srl_interp.stats.bootstrap import share_interval
from srl_interp.stats.verdicts import size_warnings
from srl_interp.study import Study
from srl_interp.support.values import digest
from srl_interp.targets.subspaces import DirectionTarget, pivot_of, sides_of, twin_differences

STRENGTHS = (0.5, 1, 2, 4, 8)
LOSS_SENTENCES = 40


@dataclass(frozen=True, eq=False)
class _Push(TokenEdit):
    """Adds a multiple of each layer's direction to the stream."""

    site = "input"

    directions: Mapping[int, np.ndarray]
    strength: float
    positions: str

    @property
    def blocks(self) -> list[int]:
        return list(self.directions)

    def key(self) -> Any:
        return ["push", self.positions, self.strength, {layer: digest(d) for layer, d in self.directions.items()}]

    def block_hooks(self, model: Model, batch: Batch, block: int, lay: Lay) -> list[Hook]:
        push = torch.tensor(self.strength * self.directions[block], dtype=torch.float32, device=model.device)
        return [bind(model, "input", block, lambda value: add_at(value, push, lay(batch.positions(self.positions))))]


def steering_curve(plain: Study, wanted: DirectionTarget, strengths: Sequence[float] | None) -> SteeringCurve:
    """Push each prompt's second name toward the other role, along the direction and along random ones."""
    asked = list(STRENGTHS if strengths is None else strengths)
    if not asked or not all(isinstance(strength, int | float) and 0 < strength < np.inf for strength in asked):
        raise OptionError(f"strengths are positive multiples of the difference of means, such as [1, 2]; not {asked}.")
    study, role, doses = exchanging(plain, wanted), plain.role, sorted(set(map(float, asked)))
    task = study.task
    assert isinstance(task, ExchangeTask)
    items = task.scored(role)
    (intact,) = task.margins(items, [None], "Scoring")
    if not (right := intact > 0).any():
        raise DataError(f"{task.model.name} answers none of these prompts rightly, so no answer can flip.")
    full = FullShift.of_items(task, items, intact - task.twins_margins(items))

    target = wanted.select(study.selector, role)
    directions = {layer: target.directions[layer] for layer in target.places()}
    random = [target.at_random(task.seed, number).directions for number in range(task.protocol.controls)]
    pushes = [[_Push(part, strength, pivot_of(items)) for part in (directions, *random)] for strength in doses]
    sides = sides_of(task, items, twin_differences(task, items, [top := max(directions)])[0], directions[top])
    margins = np.zeros((1 + len(doses) * (1 + len(random)), len(items)))
    for side in set(sides.tolist()):
        edits = [replace(push, strength=-side * push.strength) for group in pushes for push in group]
        margins[:, sides == side] = task.margins(
            [items[n] for n in np.flatnonzero(sides == side)], [None, *edits], "Steering"
        )
    bootstrap, rows, by_construction, examples = task.bootstrap([items[n] for n in np.flatnonzero(right)]), [], [], []
    for strength, group, steered in zip(doses, pushes, np.split(margins[1:], len(doses)), strict=True):
        everywhere = [replace(push, positions="after-first") for push in group]
        loss, flips = language_loss_effect(plain.task, everywhere, LOSS_SENTENCES), steered < 0
        for name, among in constructions_of(task, items).items():
            flipped = flips[:, right & among].mean(1) if right[among].any() else np.full(len(flips), np.nan)
            row = {"strength": strength, "n": int(right[among].sum())}
            for column, values in (("flipped", flipped), ("shift", (margins[0] - steered)[:, among].mean(1))):
                row |= {column: values[0], f"random_{column}": values[1:].mean() if random else np.nan}
            by_construction.append({"construction": name, **row})
            if name == "all":
                low, high = share_interval(flips[0, right], bootstrap)
                shift_low, shift_high = full.bootstrap.interval(margins[0] - steered[0])
                intervals = {"low": low, "high": high, "shift_low": shift_low, "shift_high": shift_high}
                rows.append({**row, **intervals, "lm_loss": loss.delta, "random_lm_loss": loss.control_delta})
        examples += [
            item.row({"strength": strength, "margin": a, "steered_margin": b})
            for item, a, b in zip(items, margins[0], steered[0], strict=True)
        ]
    warnings = list(size_warnings(bootstrap.count, full.noun))
    if full.obstacle and not full.shortage:
        warnings.append(f"{full.obstacle} Answers that flip may be right only by chance.")
    settings = wanted.settings() | {"role": role, "strengths": doses}
    saved = with_origin(target.saved(plain.selector), plain, wanted)
    assert saved
    return SteeringCurve(
        role=role,
        layer=task.layer,
        target=saved,
        tables={"main": tabulate(rows), "constructions": tabulate(by_construction), "examples": tabulate(examples)},
        **plain.conclude(warnings, selects=not wanted.places(), target_given=bool(wanted.places()), **settings),
    )
