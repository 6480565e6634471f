"""`ablation_matrix`: each role's neurons removed in turn, with every role scored."""

from collections.abc import Sequence
from contextlib import suppress
from typing import Any

from srl_interp.data.roles import UNKNOWN
from srl_interp.data.stimuli.pairs import PairCorpus
from srl_interp.methods.baselines import readout_table
from srl_interp.methods.groups import role_mask
from srl_interp.models.loading import load_model
from srl_interp.models.torch_state import plain_torch
from srl_interp.options.choices import Layer, Method, Positions, Selection, Split
from srl_interp.options.kinds import CacheOption, DataSource, ModelSource, Preset, TargetOption
from srl_interp.options.protocols import Protocol
from srl_interp.results.effects import AblationMatrix
from srl_interp.results.tables import tabulate
from srl_interp.studies.setup import conclude, resolve_either, start_experiment
from srl_interp.support.errors import NoNeuronsError, OptionError
from srl_interp.targets.base import contrast_target
from srl_interp.targets.choice import choose_target

STIMULI = "stimuli"
"""What stands in the place of a role for a contrast between sentences."""


@plain_torch()
def ablation_matrix(
    model: ModelSource,
    *,
    roles: Sequence[str] | None = None,
    target: TargetOption = "neurons",
    data: DataSource = "auto",
    protocol: Preset = "crossed",
    method: Method | None = None,
    select: Selection | None = None,
    count: int | None = None,
    layer: Layer | None = None,
    positions: Positions | None = None,
    controls: int | None = None,
    split: Split = "dev",
    score_on: DataSource = None,
    limit: int | None = None,
    seed: int = 42,
    cache: CacheOption = True,
) -> AblationMatrix:
    """Remove each role's neurons in turn, and score every role.

    Intervals and verdicts are corrected for the number of cells.

    Args:
        model: A hub id, a short name such as pythia-70m, a folder, or a model in memory.
        roles: The roles to ablate; by default, all that have enough questions.
        target: What to remove: "neurons", "heads", "subspace", or a dictionary's `Features`.
        data: A corpus's name, a file, a folder, or a table in memory. It supplies the training and the scored split.
            Stimuli work too: half of their items then select, and the rest are scored.
        protocol: How roles are read, removed and judged: a preset's name, or a `Protocol`.
        method: What replaces an activation, in place of the protocol's choice.
        select: How neurons are found: by their contrast with rival roles, by components that separate the roles, or
            by gradients. By default contrast under `crossed`, else pca.
        count: The most neurons that contrast or attribution selects; 20 by default.
        layer: The layer read, as the number of blocks before it, in place of the protocol's choice.
        positions: Where in the input to edit, in place of the protocol's choice.
        controls: The number of matched random sets, in place of the protocol's.
        split: The scored split. Keep the test split for confirming a finding.
        score_on: Another corpus to score: its `split`, or all of it if it came without splits. With stimuli, the
            evidence is the model's own preference for the expected sentence of each pair.
        limit: Sample about this many examples for each job, such as fitting or scoring.
        seed: Fixes everything that is drawn at random.
        cache: Whether to use the cache of probes and scores. A folder holds it there.

    Returns:
        An `AblationMatrix`, with a row for each role ablated and role scored.

    Examples:
        >>> small = {"data": "minimal-pairs", "limit": 40}
        >>> result = si.ablation_matrix("pythia-70m", roles=["Agent"], select="attribution", **small)
        >>> list(result.neurons)
        ['Agent']
    """
    protocol = Protocol.named(protocol, method=method, layer=layer, positions=positions, controls=controls)
    corpus, loaded = resolve_either(data, STIMULI, protocol), load_model(model)
    wanted = choose_target(
        loaded, protocol, target, on_stimuli=isinstance(corpus, PairCorpus), select=select, count=count
    )
    if wanted.places():
        raise OptionError("ablation_matrix selects for each role in turn. To score one given target, use ablate.")
    named = [corpus.find_role(role) for role in ([roles] if isinstance(roles, str) else roles or ())]
    shared: dict[str, Any] = {"split": split, "score_on": score_on, "limit": limit, "seed": seed, "cache": cache}
    experiment = start_experiment(
        wanted.suited(loaded), corpus, protocol, lowest=wanted.lowest_layer, own_readout=True, role=STIMULI, **shared
    )
    samples, selector = experiment.samples, experiment.selector
    for role in named:
        selector.samples.of_role(role)
    items = samples.of_all_roles()
    wanted.prepare(selector)
    candidates, targets = (
        [role for role in named or selector.samples.roles if role != UNKNOWN and role in corpus.roles],
        {},
    )
    for role in candidates:
        with suppress(NoNeuronsError):
            targets[role] = wanted.select(selector, role)
    if not targets:
        raise NoNeuronsError(f"No role has any {wanted.noun}. Try select='attribution', or a larger limit.")
    scored, rows, examples, warnings = [*samples.roles, "all"], [], [], []
    for role, found in targets.items():
        matched = found.controls(experiment)
        contrast = contrast_target(experiment, items, found, matched, f"Ablating {role}", len(targets) * len(scored))
        warnings += [f"{role}: {note}" for note in found.warnings(experiment, matched)]
        for name in scored:
            rows.append({"ablated_role": role, "scored_role": name, **contrast.judged_row(role_mask(items, name))})
        examples += contrast.example_rows(ablated_role=role)
    if empty := [role for role in candidates if role not in targets]:
        warnings.append(f"No {wanted.noun.removesuffix('s')} was selected for: {', '.join(empty)}.")
    checked, weak = readout_table(experiment, items, contrast.baseline, samples.roles)
    return AblationMatrix(
        neurons={role: found.places() for role, found in targets.items()},
        noun=wanted.noun,
        layer=experiment.layer,
        tables={"main": tabulate(rows), "readout": tabulate(checked), "examples": tabulate(examples)},
        **conclude(
            experiment,
            warnings + weak,
            selects=True,
            roles=named or None,
            target=wanted.kind,
            select=getattr(wanted, "selection", None),
            count=count,
        ),
    )
