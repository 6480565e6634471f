"""What a readout that is fitted afresh finds above an edit: a model can rebuild a role from the words."""

from collections.abc import Sequence
from typing import Any

from srl_interp.engine.edits import Edit

from .experiment import LAYER_SAMPLE, Experiment
from .samples import RARE_ROLE, subsample

SCORED = 300


def recovery_rows(experiment: Experiment, role: str, edit: Edit, layers: Sequence[int]) -> list[dict[str, Any]]:
    """For each layer, the score of a quick readout that is fitted and scored without the edit, and with it."""
    samples, shown = experiment.samples, experiment.kind.shown.name
    fitted = subsample(samples.fitted, LAYER_SAMPLE, "recovery", experiment.seed, per_role=RARE_ROLE)
    items, roles = samples.pick(samples.of_role(role), SCORED, "recovery"), experiment.fitted_roles(fitted, least=1)
    intact, erased = (
        experiment.score_layers(items, experiment.quick_fit(fitted, roles, layers, own), own) for own in (None, edit)
    )
    bootstrap, rows = samples.bootstrap(items), []
    for layer in layers:
        before, after = intact[layer][shown].mean(0), erased[layer][shown].mean(0)
        low, high = bootstrap.interval(after - before)
        scores = {"intact": before.mean(), "erased": after.mean(), "delta": (after - before).mean()}
        rows.append({"layer": layer, "n": len(items), **scores, "low": low, "high": high})
    return rows
