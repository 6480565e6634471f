"""The fields of an `Ablation`, from the scores of its three conditions."""

from typing import Any

from srl_interp.results.base import tabulate

from .effects import Contrast, check_floors, has_rivals, role_mask, subgroups
from .protocols import seed_series
from .rows import predicted_text
from .samples import Samples


def summarise_ablation(contrast: Contrast, samples: Samples, role: str) -> tuple[dict[str, Any], list[str]]:
    """The measured fields of the result, and its warnings."""
    items = contrast.items
    own, groups = role_mask(items, role), subgroups(items, role, samples.pool)
    floors, warnings = check_floors(samples, contrast, role)
    answers = {
        f"{name}_answer": [predicted_text(item, scores, index) for index, item in enumerate(items)]
        for name, scores in (("baseline", contrast.baseline), ("ablated", contrast.ablated))
    }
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
            "examples": tabulate(
                contrast.example_rows(several_candidates=has_rivals(items, samples.pool).tolist(), **answers)
            ),
        },
    }
    return fields, warnings
