"""`circuit`: the attention layers, MLPs or heads that a role depends on."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from srl_interp.hooks.ablation import head_coordinates
from srl_interp.methods.effects import Contrast, floor_warnings, role_mask
from srl_interp.methods.probing import MIN_QUESTIONS
from srl_interp.methods.protocols import Protocol
from srl_interp.models.families import site_name
from srl_interp.results.base import tabulate
from srl_interp.results.effects import Circuit
from srl_interp.stats.bootstrap import percentile_interval
from srl_interp.stats.structure import count_for_share
from srl_interp.support.errors import check_choice

from .setup import CacheOption, Preset, conclude, resolve_data, start_experiment

UNITS = {"layer": ("attention", "mlp"), "attention": ("attention",), "mlp": ("mlp",), "head": ("heads",)}
PAPER_SEEDS = 3


def circuit(
    model: Any,
    role: str = "Agent",
    *,
    unit: str = "layer",
    data: Any = "auto",
    protocol: Preset = "standard",
    method: str | None = None,
    layer: int | str | None = None,
    positions: str | None = None,
    split: str = "dev",
    score_on: Any = None,
    limit: int | None = None,
    seed: int = 42,
    cache: CacheOption = True,
) -> Circuit:
    """Ablate each component's output in turn, and score the role.

    Args:
        unit: "layer" (every attention layer and MLP), "attention", "mlp", or "head".
        layer: The layer read. It is the final one by default, since components above it can have no effect.

    The name "paper" means 3 seeds here, as in the paper; a `Protocol` keeps its own number.
    The other options are as in `ablate`.
    """
    check_choice("unit", unit, UNITS)
    seeds = PAPER_SEEDS if protocol == "paper" else None
    rules = Protocol.named(protocol, method=method, layer=layer, positions=positions, seeds=seeds)
    if layer is None and rules.layer == "best":
        rules = Protocol.named(rules, layer="final")
    corpus = resolve_data(data, rules)
    role = corpus.find_role(role)
    experiment = start_experiment(
        model, corpus, rules, split=split, score_on=score_on, limit=limit, seed=seed, cache=cache, own_head=True
    )
    loaded, rules, items = experiment.model, experiment.protocol, experiment.samples.of_role(role)
    site_name(loaded.hooked, UNITS[unit][0], 0)  # refuses an unverified family before any work
    if rules.method != "zero":
        experiment.prepare(*UNITS[unit])
    heads = range(loaded.n_heads) if unit == "head" else [None]
    parts = [(site, block, head) for block in range(experiment.layer) for site in UNITS[unit] for head in heads]
    variants = [
        experiment.intervention({block: None if head is None else head_coordinates(loaded, [head])}, site)
        for site, block, head in parts
    ]
    baseline, *scores = experiment.score(items, [None, *variants], "Ablating components")
    contrasts = [Contrast(items, baseline, ablated, [], rules, seed, len(parts)) for ablated in scores]
    rows, examples = [], []
    for (site, block, head), contrast in zip(parts, contrasts, strict=True):
        kind = "head" if site == "heads" else site
        name = f"{kind} {block}" + ("" if head is None else f".{head}")
        row = {key: value for key, value in contrast.row(role_mask(items, role)).items() if "control" not in key}
        rows.append(
            {
                "component": name,
                "unit": kind,
                "layer": block,
                "head": head,
                **row,
                "importance": max(0.0, -row["delta"]),
            }
        )
        examples += contrast.example_rows(component=name)
    losses = np.stack([baseline.f1 - ablated.f1 for ablated in scores])
    by_seed = count_for_share(losses.mean(2))
    needed = float(np.nanmean(by_seed)) if np.isfinite(by_seed).any() else None
    draws = np.stack([count_for_share(contrasts[0].bootstrap.means(loss)) for loss in losses.swapaxes(0, 1)])
    draws = np.ma.masked_invalid(draws).mean(0).filled(np.nan)
    critical = []
    if mlps := [variant for variant in variants if variant.site == "mlp"]:
        own = [contrast for variant, contrast in zip(variants, contrasts, strict=True) if variant.site == "mlp"]
        critical = _critical_layers(own, [role])
        if others := experiment.others(role):
            intact, *ablated = experiment.score(others, [None, *mlps], "Other roles")
            critical += _critical_layers(
                [Contrast(others, intact, part, [], rules, seed) for part in ablated], corpus.roles
            )
    return Circuit(
        role=role,
        layer=experiment.layer,
        baseline=float(baseline.f1.mean()),
        components_for_80=needed,
        concentration=needed and needed / len(parts),
        interval=percentile_interval(draws / len(parts)),
        critical_layers={row["role"]: row["layer"] for row in critical},
        tables={"main": tabulate(rows), "critical": tabulate(critical), "examples": tabulate(examples)},
        **conclude(experiment, floor_warnings(experiment.samples, contrasts[0], [role]), role=role, unit=unit),
    )


def _critical_layers(by_block: Sequence[Contrast], roles: Sequence[str]) -> list[dict[str, Any]]:
    """For each role with enough questions and any loss, the block whose MLP costs it most."""
    changes, rows = np.stack([contrast.changes("f1")[0].mean(0) for contrast in by_block]), []
    for role in roles:
        among = role_mask(by_block[0].items, role)
        if among.sum() >= MIN_QUESTIONS and (effects := changes[:, among].mean(1)).min() < 0:
            block = int(effects.argmin())
            stability = np.mean(by_block[0].bootstrap.means(changes, among).argmin(0) == block)
            rows.append(
                {"role": role, "n": among.sum(), "layer": block, "delta": effects[block], "stability": stability}
            )
    return rows
