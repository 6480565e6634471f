"""The fields of an `Ablation`, from the scores of its three conditions."""

from typing import Any

from srl_interp.results.base import Table, tabulate

from .effects import Contrast, check_floors, example_row, has_rivals, predicted_text, role_mask, subgroups
from .protocols import seed_series
from .samples import Samples


def _example_rows(contrast: Contrast, samples: Samples) -> Table:
    columns: dict[str, Any] = {"several_candidates": has_rivals(contrast.items, samples.pool)}
    for measure in ("f1", "log_prob"):
        changes = contrast.changes(measure).mean(1)
        columns |= {
            f"baseline_{measure}": getattr(contrast.baseline, measure).mean(0),
            f"ablated_{measure}": getattr(contrast.ablated, measure).mean(0),
            f"delta_{measure}": changes[0],
            f"control_delta_{measure}": changes[1:].mean(0) if contrast.controls else [None] * len(contrast.items),
        }
    return tabulate(
        example_row(
            item.example,
            {
                "baseline_answer": predicted_text(item, contrast.baseline, index),
                "ablated_answer": predicted_text(item, contrast.ablated, index),
                **{name: values[index] for name, values in columns.items()},
            },
        )
        for index, item in enumerate(contrast.items)
    )


def summarise_ablation(contrast: Contrast, samples: Samples, role: str) -> tuple[dict[str, Any], list[str]]:
    """The measured fields of the result, and its warnings."""
    items, protocol = contrast.items, contrast.protocol
    own, groups = role_mask(items, role), subgroups(items, role, samples.pool)
    asked = [item for item in items if item.example.role == role]
    floors, warnings = check_floors(samples, asked, contrast.baseline.f1.mean(0)[own], protocol.metric, role)
    f1, log_prob = contrast.changes("f1"), contrast.changes("log_prob")
    controls = [
        {
            "set": index,
            "group": name,
            "delta": f1[index][:, among].mean(),
            "log_prob_delta": log_prob[index][:, among].mean(),
        }
        for index in range(1, len(f1))
        for name, among in groups.items()
        if name in (role, "other roles")
    ]
    seeds = [
        {
            "seed": seed,
            "baseline": contrast.baseline.f1[index, own].mean(),
            "delta": f1[0, index, own].mean(),
            "exact_match": contrast.baseline.exact[index, own].mean(),
            "exact_match_delta": contrast.changes("exact")[0, index, own].mean(),
        }
        for index, seed in enumerate(seed_series(contrast.seed, f1.shape[1]))
    ]
    fields = {
        "role": role,
        **vars(contrast.effect("f1", own)),
        "log_prob": contrast.effect("log_prob", own),
        "floors": floors,
        "verdict": contrast.verdict(role),
        "tables": {
            "main": tabulate({"group": name, **contrast.row(among)} for name, among in groups.items()),
            "controls": tabulate(controls),
            "seeds": tabulate(seeds),
            "examples": _example_rows(contrast, samples),
        },
    }
    return fields, warnings
