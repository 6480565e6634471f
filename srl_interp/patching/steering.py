"""`dose_curve` of a direction: how many answers flip as it is added, and what that does to language modelling."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import torch
from jaxtyping import Float

from srl_interp.data.splits import items_where
from srl_interp.engine.batching import Batch
from srl_interp.engine.edits import Lay, TokenEdit
from srl_interp.errors import DataError, OptionError
from srl_interp.hooks.sites import add_at, bind
from srl_interp.models.model import Hook, Model
from srl_interp.patching.results import SteeringCurve
from srl_interp.patching.units import Patchers, constructions_of
from srl_interp.results.tables import tabulate
from srl_interp.scoring.counterfactuals import Paired, PatchScorer
from srl_interp.scoring.outcome import language_loss_effect
from srl_interp.scoring.scorer import ItemMask, ItemValues, bootstrap_of
from srl_interp.stats.bootstrap import share_interval
from srl_interp.stats.verdicts import size_warnings
from srl_interp.study import Study, describe_target
from srl_interp.support.values import digest
from srl_interp.targets.subspaces import DirectionTarget, pivot_of, sides_of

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


def _check_strengths(strengths: Sequence[float] | None) -> list[float]:
    asked = list(STRENGTHS if strengths is None else strengths)
    if not asked or not all(isinstance(strength, int | float) and 0 < strength < np.inf for strength in asked):
        raise OptionError(f"strengths are positive multiples of the difference of means, such as [1, 2]; not {asked}.")
    return sorted({float(strength) for strength in asked})


def _pushes_by_dose(
    patcher: PatchScorer, target: DirectionTarget, doses: Sequence[float], positions: str
) -> list[list[_Push]]:
    """For each dose, a push along the target's directions, and then along each control's."""
    own = {layer: target.directions[layer] for layer in target.places()}
    random = [target.at_random(patcher.seed, number).directions for number in range(patcher.protocol.controls)]
    return [[_Push(directions, dose, positions) for directions in (own, *random)] for dose in doses]


def _steered_margins(
    patcher: PatchScorer, items: Sequence[Paired], pushes: Sequence[_Push]
) -> Float[np.ndarray, "push item"]:
    """Each item's margin when it is pushed away from its own side of the first push's direction."""
    layer, direction = max(pushes[0].directions.items())
    sides = sides_of(patcher.model, items, layer, direction)
    margins = np.zeros((len(pushes), len(items)))
    for side in set(sides.tolist()):
        edits = [replace(push, strength=-side * push.strength) for push in pushes]
        margins[:, sides == side] = patcher.margins(items_where(items, sides == side), edits, "Steering")
    return margins


def _flip_row(intact: ItemValues, steered: Float[np.ndarray, "set item"], among: ItemMask) -> dict[str, Any]:
    """The share of some items' right answers that flip, and their mean shift, by the direction and by random ones."""
    was_right = among & (intact > 0)
    flipped = (steered[:, was_right] < 0).mean(1) if was_right.any() else np.full(len(steered), np.nan)
    shifts = (intact - steered)[:, among].mean(1)
    has_random = len(steered) > 1
    return {
        "n": int(was_right.sum()),
        "flipped": flipped[0],
        "random_flipped": flipped[1:].mean() if has_random else np.nan,
        "shift": shifts[0],
        "random_shift": shifts[1:].mean() if has_random else np.nan,
    }


def steering_curve(study: Study, strengths: Sequence[float] | None) -> SteeringCurve:
    """Push each prompt's second name toward the other role, along the direction and along random ones."""
    role, doses = study.role, _check_strengths(strengths)
    patchers = Patchers.of(study)
    items, (intact,), full = patchers.items, patchers.intact, patchers.full
    was_right = intact > 0
    if not was_right.any():
        raise DataError(f"{study.scorer.model.name} answers none of these prompts rightly, so no answer can flip.")

    targets, pushes_by_round, margins_by_round = [], [], []
    for own in patchers.each:
        target = study.wanted.select(own.study.selector, role)
        assert isinstance(target, DirectionTarget)
        by_dose = _pushes_by_dose(own.scorer, target, doses, pivot_of(items))
        every_push = [push for pushes in by_dose for push in pushes]
        targets.append(target)
        pushes_by_round.append(by_dose)
        margins_by_round.append(_steered_margins(own.scorer, own.items, every_push))
    (margins,) = patchers.rounds.join_values(margins_by_round)
    typical = patchers.rounds.agree(targets).typical
    saved = targets[typical].saved(patchers.rounds.rounds[typical].study.selector)
    by_dose = pushes_by_round[typical]

    rows, by_construction, examples = [], [], []
    right_answers = bootstrap_of(items_where(items, was_right), study.scorer.seed)
    for dose, pushes, steered in zip(doses, by_dose, np.split(margins, len(doses)), strict=True):
        flips = {name: _flip_row(intact, steered, among) for name, among in constructions_of(items).items()}
        by_construction += [{"construction": name, "strength": dose, **row} for name, row in flips.items()]

        low, high = share_interval(steered[0, was_right] < 0, right_answers)
        shift_low, shift_high = full.bootstrap.interval(intact - steered[0])
        everywhere = [replace(push, positions="after-first") for push in pushes]
        loss = language_loss_effect(study.scorer, everywhere, LOSS_SENTENCES)
        intervals = {"low": low, "high": high, "shift_low": shift_low, "shift_high": shift_high}
        losses = {"lm_loss": loss.delta, "random_lm_loss": loss.control_delta}
        rows.append({"strength": dose, **flips["all"], **intervals, **losses})
        for item, before, after in zip(items, intact, steered[0], strict=True):
            examples.append(item.row({"strength": dose, "margin": before, "steered_margin": after}))

    warnings = list(size_warnings(right_answers.count, full.noun))
    if full.ends_study:
        warnings.append(f"{full.obstacle} Answers that flip may be right only by chance.")
    was_given = study.target_was_given
    return SteeringCurve(
        role=role,
        layer=patchers.rounds.layer,
        target=patchers.rounds.with_origin(saved),
        tables={"main": tabulate(rows), "constructions": tabulate(by_construction), "examples": tabulate(examples)},
        settings=study.settings(target_given=was_given, **describe_target(study.wanted), role=role, strengths=doses),
        warnings=study.warnings(warnings, selected=not was_given),
    )
