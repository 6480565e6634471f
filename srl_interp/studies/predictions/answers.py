"""`surprisal` on prompts or events: does the model's own answer follow who did what?"""

from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np

from srl_interp.methods.judging.role_scores import SIGNS, by_construction
from srl_interp.methods.tasks.base import Sides, Values
from srl_interp.methods.tasks.choices import Choice
from srl_interp.methods.tasks.prompts import PromptTask
from srl_interp.methods.tasks.splits import sameness
from srl_interp.results.answers import Answers
from srl_interp.results.measures import MARGIN
from srl_interp.results.tables import tabulate
from srl_interp.stats.bootstrap import share_interval
from srl_interp.stats.sample_size import size_warnings, too_few
from srl_interp.studies.setup import versions
from srl_interp.support.errors import OptionError, caveats

ROUNDING = 1e-4
"""A score within this of zero is not taken for more, however narrow its interval."""
MOST_GROUPS = 30


def _group_rows(task: PromptTask, items: Sequence[Choice], margins: Values) -> Iterator[dict[str, Any]]:
    labels = ([item.column(name) for name in ("condition", "construction", "voice")] for item in items)
    names = np.array([", ".join(str(part) for part in parts if part is not None) for parts in labels])
    known = [name for name in dict.fromkeys(names.tolist()) if name and 1 < len(set(names)) <= MOST_GROUPS]
    bootstrap = task.bootstrap(items)
    for number, (name, among) in enumerate(
        [("all", np.ones(len(items), bool)), *((name, names == name) for name in known)]
    ):
        low, high = bootstrap.interval(margins, among, comparisons=len(known) if number else 1)
        means = {"margin": margins[among].mean(), "low": low, "high": high}
        right = margins[among] > 1e-6
        own = task.bootstrap([item for item, kept in zip(items, among, strict=True) if kept])
        accuracy_low, accuracy_high = share_interval(right, own)
        accuracy = {"accuracy": right.mean(), "accuracy_low": accuracy_low, "accuracy_high": accuracy_high}
        yield {"group": name, "n": int(among.sum()), "items": own.count, **means, **accuracy}


def _score_rows(
    task: PromptTask, items: Sequence[Choice], sides: Sides, margins: Values, twin: Values | None
) -> Iterator[dict[str, Any]]:
    bootstrap, groups = task.bootstrap(items), list(by_construction(task, items, sides))
    orders = np.array([str(item.column("order")) for item in items])
    for number, (name, subject, elsewhere) in enumerate(groups):
        scores = {score: (margins, subject, elsewhere, sign) for score, sign in SIGNS.items()}
        if {"first", "second"} <= set(orders[both := subject | elsewhere]):
            scores["order"] = margins, both & (orders == "first"), both & (orders == "second"), -1
        if twin is not None:
            scores["twin_role"] = twin, subject, elsewhere, 1
        row: dict[str, Any] = {"construction": name, "n": int(both.sum())}
        for score, (values, one, other, sign) in scores.items():
            found = bootstrap.half_sum(values, one, other, sign, len(groups) - 1 if number else 1)
            row |= dict(zip((f"{score}_score", f"{score}_low", f"{score}_high"), found, strict=True))
        yield row


def _tracks(row: dict[str, Any]) -> str:
    """What the intervals of the scores over all constructions show."""
    if row["role_high"] < -ROUNDING:
        return "reversed"
    tracks_position = any(
        row.get(f"{name}_low", 0) > ROUNDING or row.get(f"{name}_high", 0) < -ROUNDING for name in ("position", "order")
    )
    if row["role_low"] > ROUNDING:
        return "both" if tracks_position else "roles"
    return "position" if tracks_position else "neither"


def _size_warnings(task: PromptTask, units: int) -> list[str]:
    """The warning that few items were scored, with the likely cause if the stimuli have more rows than that."""
    warnings = size_warnings(units, task.unit_noun)
    rows = len(task.pool) // task.prompts_per_row
    if task.limit is not None and len(task.pool) >= task.limit:
        return [f"{warning} A higher limit= scores more of them." for warning in warnings]
    if units < rows:
        return [f"{warning} {sameness(task.row_noun)}" for warning in warnings]
    return list(warnings)


def score_answers(task: PromptTask, scale: float, *, twin: bool, **settings: Any) -> Answers:
    """Each prompt's margin, in nats over `scale`, and where role is crossed with function, the two scores."""
    design = task.plan(task.role)
    if not twin and not design.crossing:
        raise OptionError(f"twin= does not apply, since {design.obstacle}. Leave it out.")

    def margins_in(one: PromptTask, label: str) -> Values:
        found: Values = one.score(design.items, [None], label)[0][MARGIN.name][0] / scale
        return found

    items, tracks, margins = design.items, None, margins_in(task, "Scoring")
    units = task.bootstrap(items).count
    rows = [item.row({"margin": margin}) for item, margin in zip(items, margins, strict=True)]
    tables = {"main": tabulate(_group_rows(task, items, margins)), "examples": tabulate(rows)}
    if design.crossing:
        untrained = margins_in(task.untrained(), "Scoring an untrained model") if twin else None
        scores = list(_score_rows(task, items, task.sides(items, design.crossing), margins, untrained))
        tables["roles"] = tabulate(scores)
        tracks = None if too_few(units, task.unit_noun) else _tracks(scores[0])
    about = {"model": task.runner.identity, **task.describe(), "sentences": None, "versions": versions()}
    return Answers(
        unit=settings["unit"],
        masked=not task.model.causal,
        tracks=tracks,
        tables=tables,
        settings=about | settings | {"twin": twin},
        warnings=caveats([*task.warnings(), *_size_warnings(task, units)]),
    )
