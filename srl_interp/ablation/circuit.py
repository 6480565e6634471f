"""`circuit`: the attention layers, MLPs or heads that a role depends on."""

from collections import Counter
from collections.abc import Mapping, Sequence
from itertools import product
from typing import Any, NamedTuple

import numpy as np
from jaxtyping import Float

from srl_interp.ablation.design import other_items
from srl_interp.ablation.results import Circuit
from srl_interp.arguments import CacheOption, DataSource, ModelSource, Preset
from srl_interp.engine.edits import Edit
from srl_interp.errors import check_choice
from srl_interp.hooks.activations import head_coordinates
from srl_interp.models.torch_state import plain_torch
from srl_interp.patching.edges import trace_edges
from srl_interp.patching.results import EdgeCircuit
from srl_interp.protocol import Component, Layer, Method, Positions, Protocol, Split, with_defaults
from srl_interp.results.tables import tabulate
from srl_interp.rounds import Rounds, plan_rounds
from srl_interp.scoring.edits import intervention
from srl_interp.scoring.outcome import Outcome
from srl_interp.scoring.scorer import role_mask
from srl_interp.stats.bootstrap import Interval, percentile_interval
from srl_interp.stats.verdicts import MIN_ITEMS
from srl_interp.study import Study, open_study, refuse_options

SITES = {"layer": ("attention", "mlp"), "attention": ("attention",), "mlp": ("mlp",), "head": ("heads",)}
"""The sites that are ablated for each `unit`."""


class _Part(NamedTuple):
    """One component that is ablated."""

    site: str
    block: int
    head: int | None

    @property
    def kind(self) -> str:
        return "head" if self.site == "heads" else self.site

    @property
    def name(self) -> str:
        return f"{self.kind} {self.block}" if self.head is None else f"{self.kind} {self.block}.{self.head}"


@plain_torch()
def circuit(
    model: ModelSource,
    role: str | None = None,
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
    """Ablate each attention layer and MLP, or each head, in turn, and score the role; or trace the edges.

    Args:
        model: A hub id, a short name such as pythia-70m, a folder, or a model in memory.
        role: A role of the data, in any letter case. PropBank names work. By default it is the Agent, or of events the
            first of their two roles.
        unit: The components. A layer is each block's attention and its MLP. An edge runs from one to a later one's
            input, and is not ablated but given its counterfactual's value, so it needs prompts, events or pairs.
        data: A corpus's name, a file, a folder, or a table in memory. It supplies the training and the scored split.
            Stimuli work too, and are all scored.
        protocol: How roles are read, ablated and judged: a preset's name, or a `Protocol`. The name paper means 3 seeds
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
    check_choice("unit", unit, [*SITES, "edge"])
    if unit == "edge":
        refuse_options("a study of edges", method=method, positions=positions)
    protocol = with_defaults(protocol, seeds=Protocol.named(protocol).conventions.circuit_seeds)
    if protocol.layer == "best":
        protocol = Protocol.named(protocol, layer="final")

    study = open_study(
        model,
        role,
        data=data,
        protocol=protocol,
        method=method,
        layer=layer,
        positions=positions,
        split=split,
        score_on=score_on,
        chat=chat,
        limit=limit,
        seed=seed,
        cache=cache,
        selects=unit == "edge",
    )
    return trace_edges(study) if unit == "edge" else _ablate_components(study, unit)


def _component_edits(study: Study, unit: str) -> dict[_Part, Edit]:
    """Fit the study's probe, if it has one, and give the edit that ablates each component below its layer."""
    scorer, selector, model = study.scorer, study.selector, study.scorer.model

    # The means come from the selector's training items, all blocks' from one pass.
    sites_with_means = () if scorer.protocol.method == "zero" else SITES[unit]
    scorer.choose_layer()
    scorer.fit(sites_with_means if selector is scorer else ())
    for site in sites_with_means:
        selector.profiles.of(site, "train", range(scorer.layer))

    heads = range(model.n_heads) if unit == "head" else [None]
    edits: dict[_Part, Edit] = {}
    for block, site, head in product(range(scorer.layer), SITES[unit], heads):
        coordinates = None if head is None else head_coordinates(model, [head])
        edits[_Part(site, block, head)] = intervention(selector, site, {block: coordinates})
    return edits


def _ablate_each(rounds: Rounds, edits: Mapping[int, Mapping[_Part, Edit]], parts: Sequence[_Part]) -> list[Outcome]:
    """The outcome of ablating each part. `edits` has those of each fold."""
    by_round = []
    for round in rounds:
        scorer, own_edits = round.study.scorer, [edits[round.fold][part] for part in parts]
        intact, *ablated = scorer.score(round.items, [None, *own_edits], "Ablating components")
        by_round.append([Outcome(scorer, round.items, intact, scores, comparisons=len(parts)) for scores in ablated])
    return [rounds.join(outcomes) for outcomes in zip(*by_round, strict=True)]


def _ablate_components(study: Study, unit: str) -> Circuit:
    scorer, role = study.scorer, study.role
    scorer.model.family.require("components")
    others = other_items(scorer, role) if "mlp" in SITES[unit] else []
    rounds = plan_rounds(study, [*scorer.items.scored(role), *others])
    is_own = role_mask(rounds.items, role)

    edits = {round.fold: _component_edits(round.study, unit) for round in rounds}
    parts = list(edits[min(edits)])
    outcomes = _ablate_each(rounds.only(is_own), edits, parts)
    items = outcomes[0].items

    rows, examples, losses = [], [], []
    for part, outcome in zip(parts, outcomes, strict=True):
        effect = {key: value for key, value in outcome.row(role_mask(items, role)).items() if "control" not in key}
        # The paper counts every loss. Noise alone then gives about a quarter of the components 80% of the importance.
        is_clear = effect["high"] is not None and effect["high"] < 0
        counts = is_clear or scorer.protocol.conventions.counts_every_loss
        place = {"component": part.name, "unit": part.kind, "layer": part.block, "head": part.head}
        rows.append({**place, **effect, "importance": max(0.0, -effect["delta"]) if counts else 0.0})
        examples += outcome.example_rows(component=part.name)
        loss = -outcome.changes(scorer.shown.name)[0]
        losses.append(loss if counts else np.zeros_like(loss))
    needed, interval = _concentration(np.stack(losses), outcomes[0])

    critical = []
    if mlps := [index for index, part in enumerate(parts) if part.site == "mlp"]:
        critical = _critical_layers([outcomes[index] for index in mlps])
        if not is_own.all():
            critical += _critical_layers(_ablate_each(rounds.only(~is_own), edits, [parts[index] for index in mlps]))
    baselines, weak_probe = rounds.only(is_own).check_baselines([role])

    tables = {"main": rows, "critical": critical, "readout": baselines, "examples": examples}
    return Circuit(
        role=role,
        layer=rounds.layer,
        baseline=float(outcomes[0].intact[scorer.shown.name].mean()),
        components_for_80=needed,
        concentration=None if needed is None else needed / len(parts),
        interval=interval,
        critical_layers={row["role"]: row["layer"] for row in critical},
        tables={name: tabulate(table) for name, table in tables.items()},
        settings=study.settings(role=role, unit=unit),
        warnings=study.warnings(weak_probe),
    )


def _concentration(losses: Float[np.ndarray, "part seed item"], outcome: Outcome) -> tuple[float | None, Interval]:
    """How many components have 80% of the importance, and the interval of their share of all components."""
    by_seed = count_for_share(losses.mean(2))
    needed = float(np.nanmean(by_seed)) if np.isfinite(by_seed).any() else None
    draws = np.stack([count_for_share(outcome.bootstrap.means(loss)) for loss in losses.swapaxes(0, 1)])
    return needed, percentile_interval(np.ma.masked_invalid(draws).mean(0).filled(np.nan) / len(losses))


def _critical_layers(by_block: Sequence[Outcome]) -> list[dict[str, Any]]:
    """For each role with enough items and any loss, the block whose MLP costs it most."""
    first, rows = by_block[0], []
    changes = np.stack([outcome.changes(first.scorer.shown.name)[0].mean(0) for outcome in by_block])
    for role, count in Counter(sorted(item.role for item in first.items)).most_common():
        among = role_mask(first.items, role)
        effects = changes[:, among].mean(1)
        if count >= MIN_ITEMS and effects.min() < 0:
            block = int(effects.argmin())
            stability = np.mean(first.bootstrap.means(changes, among).argmin(0) == block)
            rows.append({"role": role, "n": count, "layer": block, "delta": effects[block], "stability": stability})
    return rows


def count_for_share(importance: Float[np.ndarray, "component ..."]) -> Float[np.ndarray, "..."]:
    """The fewest components that hold 80% of the total importance; NaN if nothing has any."""
    running = np.cumsum(-np.sort(-importance.clip(0), axis=0), axis=0)
    counts = (running < 0.8 * running[-1] * (1 - 1e-12)).sum(0) + 1
    return np.where(running[-1] > 0, counts, np.nan)
