"""`circuit`: the attention layers, MLPs or heads that a role depends on."""

from collections import Counter
from collections.abc import Sequence
from typing import Any

import numpy as np

from srl_interp.ablation.effect_results import Circuit
from srl_interp.arguments import CacheOption, DataSource, ModelSource, Preset
from srl_interp.errors import check_choice
from srl_interp.hooks.editing import head_coordinates
from srl_interp.ledger import Options
from srl_interp.models.torch_state import plain_torch
from srl_interp.patching.edges import trace_edges
from srl_interp.patching.results import EdgeCircuit
from srl_interp.protocol import Component, Layer, Method, Positions, Protocol, Split, is_preset_value
from srl_interp.results.tables import tabulate
from srl_interp.scoring.outcome import Outcome, measure_baselines
from srl_interp.scoring.scorer import role_mask
from srl_interp.stats.bootstrap import percentile_interval
from srl_interp.stats.structure import count_for_share
from srl_interp.stats.verdicts import MIN_ITEMS
from srl_interp.study import open_study, protocol_of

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
    chat: bool = False,
    limit: int | None = None,
    seed: int = 42,
    cache: CacheOption = True,
) -> Circuit | EdgeCircuit:
    """Remove each attention layer and MLP, or each head, in turn, and score the role; or trace the edges.

    Args:
        model: A hub id, a short name such as pythia-70m, a folder, or a model in memory.
        role: A role of the data, in any letter case. PropBank names work.
        unit: The components. A layer is each block's attention and its MLP. An edge runs from one to a later one's
            input, and is not removed but given its twin's value, so it needs prompts, events or pairs.
        data: A corpus's name, a file, a folder, or a table in memory. It supplies the training and the scored split.
            Stimuli work too, and are all scored.
        protocol: How roles are read, removed and judged: a preset's name, or a `Protocol`. The name paper means 3 seeds
            here, as in the paper.
        method: What replaces an activation, in place of the protocol's choice.
        layer: The layer read. It is the final one by default, since components above it can have no effect.
        positions: Where in the input to edit, in place of the protocol's choice.
        split: The scored split. Keep the test split for confirming a finding.
        score_on: Another corpus to score: its `split`, or all of it if it came without splits. With stimuli, the
            evidence is the model's own preference for the expected sentence, or for the right answer.
        chat: Give stimuli to the model as a user's turn, in its tokenizer's own template.
        limit: Sample about this many examples for each job, such as fitting or scoring.
        seed: Fixes everything that is drawn at random.
        cache: Whether to use the cache of probes and scores. A folder holds it there.

    Returns:
        A `Circuit`, with a row for each component, or for edges an `EdgeCircuit`.

    Examples:
        >>> list(si.circuit("pythia-70m", data="minimal-pairs", limit=40).to_frame()["component"])[:3]
        ['attention 0', 'mlp 0', 'attention 1']
    """
    options = Options(circuit, locals())
    check_choice("unit", unit, [*UNITS, "edge"])
    preset = Protocol.named(protocol)
    seeds = PAPER_SEEDS if preset.name == "paper" and is_preset_value(protocol, "seeds") else None
    protocol = protocol_of(options, seeds=seeds, layer="final" if preset.layer == "best" else None)
    if unit == "edge":
        return trace_edges(open_study(options, protocol, ["unit"], selects=True))
    study = open_study(options, protocol, ["unit", "method", "positions"])
    task, role, items = study.task, study.role, study.task.scored(study.role)
    task.model.family.require("components")
    task.choose_layer()
    task.fit(UNITS[unit] if protocol.method != "zero" and study.selector is task else ())
    heads = range(task.model.n_heads) if unit == "head" else [None]
    parts = [(site, block, head) for block in range(task.layer) for site in UNITS[unit] for head in heads]
    for site in UNITS[unit] if protocol.method != "zero" else ():  # all blocks' means, from one pass
        study.selector.profiles.of(site, "train", range(task.layer))
    edits = [
        study.selector.intervention({block: None if head is None else head_coordinates(task.model, [head])}, site)
        for site, block, head in parts
    ]
    baseline, *scores = task.score(items, [None, *edits], "Ablating components")
    outcomes, rows, examples = [Outcome(task, items, baseline, part, comparisons=len(parts)) for part in scores], [], []
    for (site, block, head), outcome in zip(parts, outcomes, strict=True):
        kind = "head" if site == "heads" else site
        name = f"{kind} {block}" + ("" if head is None else f".{head}")
        row = {key: value for key, value in outcome.row(role_mask(items, role)).items() if "control" not in key}
        # The paper counts every loss. Noise alone then gives about a quarter of the components 80% of the importance.
        counts = protocol.name == "paper" or (row["high"] is not None and row["high"] < 0)
        rows.append({"component": name, "unit": kind, "layer": block, "head": head, **row})
        rows[-1]["importance"] = max(0.0, -row["delta"]) * counts
        examples += outcome.example_rows(component=name)
    losses = np.stack([-outcome.changes(task.shown.name)[0] for outcome in outcomes])
    losses *= np.array([protocol.name == "paper" or row["importance"] > 0 for row in rows])[:, None, None]
    by_seed = count_for_share(losses.mean(2))
    needed = float(np.nanmean(by_seed)) if np.isfinite(by_seed).any() else None
    draws = np.stack([count_for_share(outcomes[0].bootstrap.means(loss)) for loss in losses.swapaxes(0, 1)])
    critical = []
    if mlps := [index for index, edit in enumerate(edits) if edit.site == "mlp"]:
        critical = _critical_layers([outcomes[index] for index in mlps])
        if others := task.others(role):
            intact, *ablated = task.score(others, [None, *(edits[index] for index in mlps)], "Other roles")
            critical += _critical_layers([Outcome(task, others, intact, part) for part in ablated])
    checked, weak = measure_baselines(task, items, baseline, [role])
    tables = {"main": rows, "critical": critical, "readout": checked, "examples": examples}
    return Circuit(
        role=role,
        layer=task.layer,
        baseline=float(baseline[task.shown.name].mean()),
        components_for_80=needed,
        concentration=needed and needed / len(parts),
        interval=percentile_interval(np.ma.masked_invalid(draws).mean(0).filled(np.nan) / len(parts)),
        critical_layers={row["role"]: row["layer"] for row in critical},
        tables={name: tabulate(table) for name, table in tables.items()},
        **study.conclude(weak, role=role, unit=unit),
    )


def _critical_layers(by_block: Sequence[Outcome]) -> list[dict[str, Any]]:
    """For each role with enough items and any loss, the block whose MLP costs it most."""
    first, rows = by_block[0], []
    changes = np.stack([outcome.changes(first.task.shown.name)[0].mean(0) for outcome in by_block])
    for role, count in Counter(sorted(item.role for item in first.items)).most_common():
        among = role_mask(first.items, role)
        if count >= MIN_ITEMS and (effects := changes[:, among].mean(1)).min() < 0:
            block = int(effects.argmin())
            stability = np.mean(first.bootstrap.means(changes, among).argmin(0) == block)
            rows.append({"role": role, "n": count, "layer": block, "delta": effects[block], "stability": stability})
    return rows
