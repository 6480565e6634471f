"""The fields of an `Ablation`, from the scores of its three conditions."""

from collections.abc import Iterator
from typing import Any

from srl_interp.options.protocols import seed_series
from srl_interp.results.ablation import Verdict
from srl_interp.results.tables import tabulate

from .contrast import Contrast
from .floor_checks import check_floors
from .groups import Among, has_rivals, role_mask, subgroups
from .samples import Samples


def _control_rows(contrast: Contrast, groups: dict[str, Among]) -> Iterator[dict[str, Any]]:
    shown, judged = (contrast.changes(measure.name) for measure in (contrast.readout.shown, contrast.readout.judged))
    for index in range(1, len(shown)):
        for name, among in groups.items():
            means = {"delta": shown[index][:, among].mean(), "log_prob_delta": judged[index][:, among].mean()}
            yield {"set": index, "group": name, **means}


def _seed_rows(contrast: Contrast, own: Among, seed: int) -> Iterator[dict[str, Any]]:
    shown = contrast.readout.shown.name
    columns = {shown: ("baseline", "delta"), **{name: (name, f"{name}_delta") for name in contrast.readout.also}}
    for index, number in enumerate(seed_series(seed, len(contrast.baseline[shown]))):
        row = {"seed": number}
        for name, (before, change) in columns.items():
            row[before] = contrast.baseline[name][index, own].mean()
            row[change] = contrast.changes(name)[0, index, own].mean()
        yield row


def summarise_ablation(contrast: Contrast, samples: Samples, role: str, noun: str) -> tuple[dict[str, Any], list[str]]:
    """The measured fields of the result, and its warnings. `noun` is what was removed, such as "neurons"."""
    items, readout = contrast.items, contrast.readout
    own, groups = role_mask(items, role), subgroups(items, role, samples.pool)
    floors, warnings = check_floors(samples, contrast, role)
    answers = {
        f"{name}_answer": texts
        for name, scores in (("baseline", contrast.baseline), ("ablated", contrast.ablated))
        if (texts := readout.answers(items, scores))
    }
    compared = {name: among for name, among in groups.items() if name in (role, "other roles")}
    examples = contrast.example_rows(several_candidates=has_rivals(items, samples.pool).tolist(), **answers)
    fields = {
        "role": role,
        **vars(contrast.effect(readout.shown.name, own)),
        "log_prob": contrast.effect(readout.judged.name, own),
        "floors": floors,
        "verdict": Verdict(role, contrast.finding(own), contrast.finding(own, ~own), noun, readout.judged.unit),
        "tables": {
            "main": tabulate({"group": name, **contrast.row(among)} for name, among in groups.items()),
            "controls": tabulate(_control_rows(contrast, compared)),
            "seeds": tabulate(_seed_rows(contrast, own, samples.seed)),
            "examples": tabulate(examples),
        },
    }
    return fields, warnings
