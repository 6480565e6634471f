"""`ablation_matrix`: each role's neurons removed in turn, with every role scored."""

from collections.abc import Sequence
from contextlib import suppress

from srl_interp.methods.judging.baselines import measure_baselines
from srl_interp.methods.tasks.base import role_mask
from srl_interp.models.torch_state import plain_torch
from srl_interp.options.choices import Layer, Method, Positions, Selection, Split
from srl_interp.options.kinds import CacheOption, DataSource, ModelSource, Preset, TargetOption
from srl_interp.options.ledger import Options
from srl_interp.results.effects import AblationMatrix
from srl_interp.results.tables import tabulate
from srl_interp.studies.setup import open_removal, protocol_of
from srl_interp.support.errors import NoNeuronsError, OptionError

from .steps import score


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
    chat: bool = False,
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
        select: How units are found: by their effect (attribution), by their contrast with rival roles, or by
            components that separate the roles. By default attribution under `crossed`, else pca.
        count: The most neurons that contrast or attribution selects; 20 by default.
        layer: The layer read, as the number of blocks before it, in place of the protocol's choice.
        positions: Where in the input to edit, in place of the protocol's choice.
        controls: The number of matched random sets, in place of the protocol's.
        split: The scored split. Keep the test split for confirming a finding.
        score_on: Another corpus to score: its `split`, or all of it if it came without splits. With stimuli, the
            evidence is the model's own preference for the expected sentence, or for the right answer.
        chat: Give stimuli to the model as a user's turn, in its tokenizer's own template.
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
    options = Options(ablation_matrix, locals())
    study, wanted = open_removal(options, protocol_of(options), ["roles"])
    if wanted.places():
        raise OptionError("ablation_matrix selects for each role in turn. To score one given target, use ablate.")
    selector, task, named = study.selector, study.task, [roles] if isinstance(roles, str) else list(roles or ())
    candidates, (scored, items) = selector.roles_to_select(study.role, named), task.roles_to_score(study.role)
    selector.choose_layer(wanted.lowest_layer)
    selector.fit(wanted.sites, pooled=wanted.compares_inputs)
    targets, rows, examples, warnings = {}, [], [], []
    for role in candidates:
        with suppress(NoNeuronsError):
            targets[role] = wanted.select(selector, role)
    if not targets:
        raise NoNeuronsError(f"No role has any {wanted.noun}. Try select='attribution', or a larger limit.")
    for role, found in targets.items():
        matched = found.controls(selector)
        outcome = score(study, items, found, matched, f"Ablating {role}", len(targets) * (len(scored) + 1))
        warnings += [f"{role}: {note}" for note in found.warnings(selector, matched)]
        for name in (*scored, "all"):
            rows.append({"ablated_role": role, "scored_role": name, **outcome.judged_row(role_mask(items, name))})
        examples += outcome.example_rows(ablated_role=role)
    if empty := [role for role in candidates if role not in targets]:
        warnings.append(f"No {wanted.noun.removesuffix('s')} was selected for: {', '.join(empty)}.")
    checked, weak = measure_baselines(task, items, outcome.baseline, scored)
    return AblationMatrix(
        neurons={role: found.places() for role, found in targets.items()},
        noun=wanted.noun,
        layer=task.layer,
        tables={"main": tabulate(rows), "readout": tabulate(checked), "examples": tabulate(examples)},
        **study.conclude(warnings + weak, selects=True, roles=candidates if named else None, **wanted.settings()),
    )
