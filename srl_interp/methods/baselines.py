"""What a readout has to beat: rules that use no model, and the same readout on an untrained model."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from jaxtyping import Float

from srl_interp.engine.cache import Arrays
from srl_interp.engine.encoding import Encoded, hash_items
from srl_interp.models.memory import release_models
from srl_interp.readouts.base import Readout, Scores
from srl_interp.stats.bootstrap import Bootstrap

from .contrast import missing_lead
from .experiment import Experiment
from .groups import SMALL_CELL, Among, role_mask

Values = Float[np.ndarray, " example"]


@dataclass(frozen=True)
class Baselines:
    """Each example's score in the readout's shown measure, by each rule and by the untrained twin."""

    floors: dict[str, Values]
    twin: Values | None

    def row(self, among: Among) -> dict[str, Any]:
        """The highest floor and the twin's score on some examples, as columns."""
        means = {name: float(values[among].mean()) for name, values in self.floors.items()}
        rule = max(means, key=means.__getitem__, default=None)
        twin = None if self.twin is None else float(self.twin[among].mean())
        return {"twin": twin, "floor": means.get(rule or ""), "floor_rule": rule}


def twin_scores(experiment: Experiment, items: Sequence[Encoded]) -> Values | None:
    """What the readout scores when it is fitted in the same way at the same layer of an untrained model."""
    if not experiment.kind.needs_twin:
        return None

    def compute() -> Arrays:
        twin = experiment.twin()
        twin.layer = experiment.layer
        return twin.score(items, [None], "Scoring the untrained twin")[0]

    fit = [vars(experiment.protocol), hash_items(experiment.samples.fitted), experiment.layer, experiment.seed]
    scores = experiment.cache.fetch("twin", experiment.runner.key(items, fit), compute)
    release_models()
    values: Values = scores[experiment.kind.shown.name].mean(0)
    return values


def measure_baselines(experiment: Experiment, items: Sequence[Encoded]) -> Baselines:
    """Both kinds of baseline, on questions of the experiment's own corpus."""
    return Baselines(experiment.readout.floors(experiment.samples.train, items), twin_scores(experiment, items))


def check_readout(
    items: Sequence[Encoded],
    scores: Scores,
    baselines: Baselines,
    roles: Sequence[str],
    kind: type[Readout],
    bootstrap: Bootstrap,
) -> tuple[list[dict[str, Any]], list[str]]:
    """A row for each role's readout beside its baselines, and warnings where it does not beat them or rests on few."""
    shown = kind.shown
    values, rows, warnings = scores[shown.name].mean(0), [], []
    for role in roles:
        among = role_mask(items, role)
        rows.append(row := {"role": role, "n": among.sum(), "score": values[among].mean(), **baselines.row(among)})
        rivals = [
            (f"the no-model floor '{row['floor_rule']}'", baselines.floors.get(row["floor_rule"]), "position"),
            ("the same readout on an untrained model", baselines.twin, "the words themselves"),
        ]
        alone = len(set(bootstrap.units[among])) < 2
        if kind.needs_lead and (reason := missing_lead(scores, kind, bootstrap, among)):
            warnings.append(f"There is no verdict for {role}: {reason}.")
        for name, theirs, cause in () if alone or kind.needs_lead else rivals:
            if theirs is not None and not bootstrap.interval(values - theirs, among)[0] > 0:
                warnings.append(
                    f"The {role} readout ({row['score']:.1f} {shown.label}) does not beat {name} "
                    f"({theirs[among].mean():.1f} {shown.label}) by a 95% interval. It may be reading {cause}, not "
                    "the role."
                )
        if alone:
            warnings.append(f"All scored {role} questions are of one item or sentence, so no interval can be given.")
        if row["n"] < SMALL_CELL:
            warnings.append(
                f"Only {row['n']} {'pairs' if kind.needs_lead else f'{role} questions'} were scored: too few "
                "to publish."
            )
    return rows, warnings


def readout_table(
    experiment: Experiment, items: Sequence[Encoded], scores: Scores, roles: Sequence[str]
) -> tuple[list[dict[str, Any]], list[str]]:
    """`check_readout`, with the baselines measured here."""
    baselines, bootstrap = measure_baselines(experiment, items), experiment.samples.bootstrap(items)
    return check_readout(items, scores, baselines, roles, experiment.kind, bootstrap)
