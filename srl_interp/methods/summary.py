"""The fields of an `Ablation`, from the scores of its three conditions."""

from collections.abc import Iterator
from dataclasses import replace
from typing import Any

import numpy as np

from srl_interp.data.columns import column_value
from srl_interp.options.protocols import seed_series
from srl_interp.results.ablation import Verdict
from srl_interp.results.tables import tabulate

from .baselines import check_readout
from .cells import Reading, judge_cells
from .contrast import Contrast
from .design import Design
from .groups import SMALL_CELL, Among, has_rivals, role_mask, subgroups
from .outcomes import Measured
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


def _group_rows(contrast: Contrast, role: str, column: str) -> Iterator[dict[str, Any]]:
    values, own = [column_value(item.example, column) for item in contrast.items], role_mask(contrast.items, role)
    names = list(dict.fromkeys(value for value, inside in zip(values, own, strict=True) if inside))
    for name in names:
        among = own & np.array([value == name for value in values])
        row = {"group": "(blank)" if name is None else name}
        row |= replace(contrast, comparisons=len(names)).judged_row(among)
        yield {column: name, **row}


def _size_advice(samples: Samples, contrast: Contrast, role: str) -> list[str]:
    own = role_mask(contrast.items, role)
    units = len(set(contrast.bootstrap.units[own]))
    whole = own.sum() == sum(item.example.role == role for item in samples.scorable)
    if (
        units >= SMALL_CELL
        or not whole
        or samples.folds
        or samples.split == "all"
        or samples.target is not samples.corpus
    ):
        return []
    return [f"The scored split has only {units} sentences or items of this role. folds=5 would score every one once."]


def summarise_ablation(
    design: Design, main: Measured, added: Measured | None, samples: Samples, noun: str, by: str | None
) -> tuple[dict[str, Any], list[str]]:
    """The measured fields of the result, and its warnings.

    Args:
        main: What was measured on the corpus that was asked for.
        added: What was measured on its companion.
        noun: What was removed, such as "neurons".
        by: A column, each value of which gets a row.
    """
    role, contrast, baselines = design.role, main.contrast, main.baselines
    items, readout = contrast.items, contrast.readout
    own, (groups, small) = role_mask(items, role), subgroups(items, role, samples.pool, samples.others_name)
    checked, warnings = check_readout(items, contrast.baseline, baselines, [role], type(readout), contrast.bootstrap)
    answers = {
        f"{name}_answer": texts
        for name, scores in (("baseline", contrast.baseline), ("ablated", contrast.ablated))
        if (texts := readout.answers(items, scores))
    }
    compared = {name: among for name, among in groups.items() if name in (role, samples.others_name)}
    tables = {
        "main": tabulate({"group": name, **contrast.row(among)} for name, among in groups.items()),
        "controls": tabulate(_control_rows(contrast, compared)),
        "seeds": tabulate(_seed_rows(contrast, own, samples.seed)),
        "readout": tabulate(checked),
        "examples": tabulate(
            contrast.example_rows(several_candidates=has_rivals(items, samples.pool).tolist(), **answers)
        ),
    }
    tables |= {"too_small": tabulate({"group": name, "n": n} for name, n in small.items())} if small else {}
    reading: Reading = "inconclusive"
    evidence = f"{design.obstacle}, so role and position cannot be told apart"
    if design.crossing:
        crossed, source = (added, samples.companion) if added and samples.companion else (main, samples)
        cells, reading, evidence = judge_cells(crossed.contrast, crossed.baselines, design.crossing)
        tables |= {"cells": tabulate({**row, "corpus": source.target.name} for row in cells)} if cells else {}
    if by is not None:
        tables["groups"] = tabulate(
            _group_rows((main if design.has_column(by) or not added else added).contrast, role, by)
        )
    findings = contrast.finding(own), contrast.finding(own, ~own)
    refitted = main.refitted and replace(contrast, ablated=main.refitted, controls=[])
    fields = {
        "role": role,
        **vars(contrast.effect(readout.shown.name, own)),
        "log_prob": contrast.effect(readout.judged.name, own),
        "floors": {name: float(values[own].mean()) for name, values in baselines.floors.items()},
        "twin": checked[0]["twin"],
        "refit": refitted.effect(readout.shown.name, own) if refitted else None,
        "verdict": Verdict(role, *findings, noun, readout.judged.unit, reading, evidence, samples.others_name),
        "tables": tables,
    }
    if contrast.protocol.crossed and not (design.crossing or samples.companion or readout.needs_lead):
        warnings.append(f"Role and position cannot be told apart: {design.obstacle}.")
    return fields, [*warnings, *_size_advice(samples, contrast, role)]
