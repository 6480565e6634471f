"""`circuit`: the attention layers, MLPs or heads that a role depends on."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from srl_interp.hooks.overwriting import head_coordinates
from srl_interp.methods.baselines import readout_table
from srl_interp.methods.contrast import Contrast
from srl_interp.methods.groups import role_mask
from srl_interp.methods.samples import MIN_QUESTIONS
from srl_interp.models.torch_state import plain_torch
from srl_interp.options.choices import Component, Layer, Method, Positions, Split
from srl_interp.options.kinds import CacheOption, DataSource, ModelSource, Preset
from srl_interp.options.protocols import Protocol, is_preset_value
from srl_interp.results.effects import Circuit
from srl_interp.results.tables import tabulate
from srl_interp.stats.bootstrap import percentile_interval
from srl_interp.stats.structure import count_for_share
from srl_interp.studies.setup import conclude, resolve_study, start_experiment
from srl_interp.support.errors import check_choice

UNITS = {"layer": ("attention", "mlp"), "attention": ("attention",), "mlp": ("mlp",), "head": ("heads",)}
PAPER_SEEDS = 3


@plain_torch()
def circuit(
    model: ModelSource,
    role: str = "Agent",
    *,
    unit: Component = "layer",
    data: DataSource = "auto",
    protocol: Preset = "crossed",
    method: Method | None = None,
    layer: Layer | None = None,
    positions: Positions | None = None,
    split: Split = "dev",
    score_on: DataSource = None,
    limit: int | None = None,
    seed: int = 42,
    cache: CacheOption = True,
) -> Circuit:
    """Remove each attention layer and MLP, or each head, in turn, and score the role.

    Args:
        model: A hub id, a short name such as pythia-70m, a folder, or a model in memory.
        role: A role of the data, in any letter case. PropBank names work.
        unit: The components. A layer is each block's attention and its MLP.
        data: A corpus's name, a file, a folder, or a table in memory. It supplies the training and the scored split.
            Stimuli work too: half of their items then select, and the rest are scored.
        protocol: How roles are read, removed and judged: a preset's name, or a `Protocol`. The name paper means 3 seeds
            here, as in the paper.
        method: What replaces an activation, in place of the protocol's choice.
        layer: The layer read. It is the final one by default, since components above it can have no effect.
        positions: Where in the input to edit, in place of the protocol's choice.
        split: The scored split. Keep the test split for confirming a finding.
        score_on: Another corpus to score: its `split`, or all of it if it came without splits. With stimuli, the
            evidence is the model's own preference for the expected sentence of each pair.
        limit: Sample about this many examples for each job, such as fitting or scoring.
        seed: Fixes everything that is drawn at random.
        cache: Whether to use the cache of probes and scores. A folder holds it there.

    Returns:
        A `Circuit`, with a row for each component.

    Examples:
        >>> list(si.circuit("pythia-70m", data="minimal-pairs", limit=40).to_frame()["component"])[:3]
        ['attention 0', 'mlp 0', 'attention 1']
    """
    check_choice("unit", unit, UNITS)
    seeds = PAPER_SEEDS if Protocol.named(protocol).name == "paper" and is_preset_value(protocol, "seeds") else None
    protocol = Protocol.named(protocol, method=method, layer=layer, positions=positions, seeds=seeds)
    if layer is None and protocol.layer == "best":
        protocol = Protocol.named(protocol, layer="final")
    corpus, role = resolve_study(data, role, protocol)
    experiment = start_experiment(
        model,
        corpus,
        protocol,
        split=split,
        score_on=score_on,
        limit=limit,
        seed=seed,
        cache=cache,
        own_readout=True,
        role=role,
    )
    loaded, protocol, items = experiment.model, experiment.protocol, experiment.samples.of_role(role)
    loaded.family.require("components")
    if protocol.method != "zero":
        experiment.prepare(UNITS[unit])
    heads = range(loaded.n_heads) if unit == "head" else [None]
    parts = [(site, block, head) for block in range(experiment.layer) for site in UNITS[unit] for head in heads]
    edits = [
        experiment.intervention({block: None if head is None else head_coordinates(loaded, [head])}, site)
        for site, block, head in parts
    ]
    baseline, *scores = experiment.score(items, [None, *edits], "Ablating components")
    readout, shown, bootstrap = experiment.readout, experiment.kind.shown.name, experiment.samples.bootstrap(items)
    contrasts = [Contrast(items, baseline, ablated, [], readout, protocol, bootstrap, len(parts)) for ablated in scores]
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
    losses = np.stack([baseline[shown] - ablated[shown] for ablated in scores])
    by_seed = count_for_share(losses.mean(2))
    needed = float(np.nanmean(by_seed)) if np.isfinite(by_seed).any() else None
    draws = np.stack([count_for_share(contrasts[0].bootstrap.means(loss)) for loss in losses.swapaxes(0, 1)])
    draws = np.ma.masked_invalid(draws).mean(0).filled(np.nan)
    critical = []
    if mlps := [edit for edit in edits if edit.site == "mlp"]:
        own = [contrast for edit, contrast in zip(edits, contrasts, strict=True) if edit.site == "mlp"]
        critical = _critical_layers(own, [role])
        if others := experiment.others(role):
            intact, *ablated = experiment.score(others, [None, *mlps], "Other roles")
            bootstrap = experiment.samples.bootstrap(others)
            critical += _critical_layers(
                [Contrast(others, intact, part, [], readout, protocol, bootstrap) for part in ablated],
                [*corpus.roles, experiment.samples.others_name],
            )
    checked, weak = readout_table(experiment, items, baseline, [role])
    return Circuit(
        role=role,
        layer=experiment.layer,
        baseline=float(baseline[shown].mean()),
        components_for_80=needed,
        concentration=needed and needed / len(parts),
        interval=percentile_interval(draws / len(parts)),
        critical_layers={row["role"]: row["layer"] for row in critical},
        tables={
            "main": tabulate(rows),
            "critical": tabulate(critical),
            "readout": tabulate(checked),
            "examples": tabulate(examples),
        },
        **conclude(experiment, weak, role=role, unit=unit),
    )


def _critical_layers(by_block: Sequence[Contrast], roles: Sequence[str]) -> list[dict[str, Any]]:
    """For each role with enough questions and any loss, the block whose MLP costs it most."""
    changes, rows = np.stack([contrast.changes(contrast.readout.shown.name)[0].mean(0) for contrast in by_block]), []
    for role in roles:
        among = role_mask(by_block[0].items, role)
        if among.sum() >= MIN_QUESTIONS and (effects := changes[:, among].mean(1)).min() < 0:
            block = int(effects.argmin())
            stability = np.mean(by_block[0].bootstrap.means(changes, among).argmin(0) == block)
            rows.append(
                {"role": role, "n": among.sum(), "layer": block, "delta": effects[block], "stability": stability}
            )
    return rows
