"""Several ablations side by side: by dose (`dose_curve`) and by role (`ablation_matrix`)."""

from collections.abc import Sequence
from contextlib import suppress
from typing import Any

from srl_interp.ablation.design import other_items
from srl_interp.ablation.results import AblationMatrix, DoseCurve
from srl_interp.ablation.steps import score_target
from srl_interp.arguments import CacheOption, DataSource, ModelSource, Preset, TargetOption
from srl_interp.data.corpus import UNKNOWN
from srl_interp.data.stimuli.prompts import Prompts
from srl_interp.errors import NoNeuronsError, OptionError, check_count
from srl_interp.models.torch_state import plain_torch
from srl_interp.patching.results import SteeringCurve
from srl_interp.patching.steering import steering_curve
from srl_interp.protocol import Layer, Method, Positions, Selection, Split
from srl_interp.results.tables import tabulate
from srl_interp.rounds import Rounds, plan_rounds
from srl_interp.scoring.answers import Choices
from srl_interp.scoring.edits import list_neurons
from srl_interp.scoring.outcome import Outcome
from srl_interp.scoring.questions import Questions
from srl_interp.scoring.scorer import Scorer, role_mask
from srl_interp.study import Study, TargetRequest, describe_target, open_study, refuse_options
from srl_interp.targets.base import Target
from srl_interp.targets.subspaces import DirectionTarget


@plain_torch()
def dose_curve(
    model: ModelSource,
    role: str | None = None,
    *,
    counts: Sequence[int] | None = None,
    fractions: Sequence[float] | None = None,
    strengths: Sequence[float] | None = None,
    target: TargetOption = "neurons",
    data: DataSource = "auto",
    protocol: Preset = "crossed",
    method: Method | None = None,
    select: Selection | None = None,
    layer: Layer | None = None,
    positions: Positions | None = None,
    controls: int | None = None,
    split: Split = "dev",
    score_on: DataSource = None,
    chat: bool = False,
    limit: int | None = None,
    seed: int = 42,
    cache: CacheOption = True,
) -> DoseCurve | SteeringCurve:
    """Ablate more and more of a role's neurons, each dose against its own matched random sets.

    Args:
        model: A hub id, a short name such as pythia-70m, a folder, or a model in memory.
        role: A role of the data, in any letter case. PropBank names work. By default it is the Agent, or of events the
            first of their two roles.
        counts: Doses as numbers of neurons, heads or features, or for a subspace of layers; by default 1 to 300.
        fractions: Doses as shares of all the neurons below the probe, for comparing models of different widths.
        strengths: For a direction that is found on prompts, doses as multiples of it. It is then added, not ablated.
        target: What to ablate: "neurons", "heads", "subspace", or a dictionary's `Features`.
        data: A corpus's name, a file, a folder, or a table in memory. It supplies the training and the scored split.
            Stimuli work too: half of their items then select, and the rest are scored.
        protocol: How roles are read, ablated and judged: a preset's name, or a `Protocol`.
        method: What replaces an activation, in place of the protocol's choice.
        select: How units are found: by their effect (attribution), by their contrast with rival roles, or by
            components that separate the roles. By default attribution under `crossed`, else pca.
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
        A `DoseCurve`, with a row for each dose, or for a direction a `SteeringCurve`.

    Examples:
        >>> list(si.dose_curve("pythia-70m", data="minimal-pairs", limit=40, counts=[1, 10]).to_frame()["count"])
        [1, 10]
    """
    doses = {check_count("A count", count) for count in (() if counts is None else counts)}
    shares = [] if fractions is None else list(fractions)
    if not all(isinstance(share, int | float) and 0 < share <= 1 for share in shares):
        raise OptionError(f"fractions are shares above 0 and up to 1, such as 0.01; not {shares}.")
    study = open_study(
        model,
        role,
        data=data,
        protocol=protocol,
        target=TargetRequest(target, select=select),
        method=method,
        layer=layer,
        positions=positions,
        controls=controls,
        split=split,
        score_on=score_on,
        chat=chat,
        limit=limit,
        seed=seed,
        cache=cache,
    )

    scored = study.scorer.items
    if (
        isinstance(study.wanted, DirectionTarget)
        and isinstance(scored, Choices)
        and isinstance(scored.stimuli, Prompts)
    ):
        if doses or shares or positions:
            raise OptionError(
                "On prompts or events, a subspace is added at the second name in doses of strengths=, so counts=, "
                "fractions= and positions= do not apply. To remove it, use ablate(target='subspace')."
            )
        return steering_curve(study, strengths)
    if strengths is not None:
        raise OptionError("strengths= steers a direction. Pass target='subspace', with prompts or events as data=.")
    return _ablation_curve(study, doses, shares)


def _fit_each(rounds: Rounds) -> list[Scorer]:
    """Each round's selector, with its layer chosen and its probe fitted."""
    wanted, selectors = rounds.study.wanted, [round.study.selector for round in rounds]
    for selector in selectors:
        selector.choose_layer(wanted.lowest_layer())
        selector.fit(wanted.sites, pooled=wanted.pools_inputs)
    return selectors


def _score_each(rounds: Rounds, targets: Sequence[Target], label: str, comparisons: int) -> tuple[Outcome, list[str]]:
    """The outcome of each round's target beside its controls, and the warnings about them."""
    selectors = [round.study.selector for round in rounds]
    controls = rounds.match_controls(selectors, targets)
    outcomes = [
        score_target(round.study, round.items, target, own_controls, label, comparisons=comparisons)
        for round, target, own_controls in zip(rounds, targets, controls, strict=True)
    ]
    return rounds.join(outcomes), targets[0].warnings(selectors[0], controls[0])


def _ablation_curve(study: Study, doses: set[int], shares: Sequence[float]) -> DoseCurve:
    wanted, role = study.wanted, study.role
    rounds = plan_rounds(study, study.scorer.items.scored(role))
    selectors = _fit_each(rounds)

    ranked = [wanted.ranked(selector, role) for selector in selectors]
    given = set(list_neurons(wanted.places()))
    rankings = [[unit for unit in target.ranking if unit in given or not given] for target in ranked]
    total, most = min(len(target.ranking) for target in ranked), min(len(ranking) for ranking in rankings)
    noun = wanted.dose_noun or wanted.noun

    doses = doses | {max(1, round(share * total)) for share in shares}
    if not doses:
        doses = {count for count in wanted.doses if count <= min(most, max(2, total / 4))}
    if max(doses) > most:
        lowest = min(selector.layer for selector in selectors)
        raise OptionError(f"Only {most} {noun} lie below layer {lowest}, so {max(doses)} is too many.")

    rows, examples, warnings = [], [], []
    for dose in sorted(doses):
        targets = [target.holding(ranking[:dose]) for target, ranking in zip(ranked, rankings, strict=True)]
        outcome, own_warnings = _score_each(rounds, targets, f"Dose {dose}", len(doses))
        warnings += [f"Dose {dose}: {warning}" for warning in own_warnings]
        rows.append({"count": dose, "fraction": dose / total, **outcome.judged_row(role_mask(rounds.items, role))})
        examples += outcome.example_rows(count=dose)
    baselines, weak_probe = rounds.check_baselines([role])
    ranking = rankings[rounds.agree(targets).typical]

    settings = describe_target(wanted) | {"role": role, "counts": sorted(doses)}
    if given:
        settings["target_given"] = True
    return DoseCurve(
        role=role,
        layer=rounds.layer,
        ranking=tuple(ranking[: max(doses)]),
        noun=noun,
        tables={"main": tabulate(rows), "readout": tabulate(baselines), "examples": tabulate(examples)},
        settings=study.settings(**settings),
        warnings=study.warnings(warnings + weak_probe, selected=True),
    )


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
    """Ablate each role's neurons in turn, and score every role.

    Intervals and verdicts are corrected for the number of cells.

    Args:
        model: A hub id, a short name such as pythia-70m, a folder, or a model in memory.
        roles: The roles to ablate; by default, all that have enough questions.
        target: What to ablate: "neurons", "heads", "subspace", or a dictionary's `Features`.
        data: A corpus's name, a file, a folder, or a table in memory. It supplies the training and the scored split.
            Stimuli work too: half of their items then select, and the rest are scored.
        protocol: How roles are read, ablated and judged: a preset's name, or a `Protocol`.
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
    study = open_study(
        model,
        None,
        every_role=True,
        data=data,
        protocol=protocol,
        target=TargetRequest(target, select=select, count=count),
        method=method,
        layer=layer,
        positions=positions,
        controls=controls,
        split=split,
        score_on=score_on,
        chat=chat,
        limit=limit,
        seed=seed,
        cache=cache,
    )
    wanted = study.wanted
    if study.target_was_given:
        raise OptionError("ablation_matrix selects for each role in turn. To score one given target, use ablate.")
    named = [roles] if isinstance(roles, str) else list(roles or ())
    ablated_roles = _roles_to_ablate(study, named)
    scored_roles, items = _roles_to_score(study)

    rounds = plan_rounds(study, items)
    scored_roles = [role for role in scored_roles if role_mask(rounds.items, role).any()]
    if isinstance(study.selector.items, Questions) and study.folds:  # a rare role may not be fitted in every fold
        ablated_roles = [role for role in ablated_roles if role in scored_roles or named]

    selectors, targets = _fit_each(rounds), {}
    for role in ablated_roles:
        with suppress(NoNeuronsError):
            targets[role] = [wanted.select(selector, role) for selector in selectors]
    if not targets:
        raise NoNeuronsError(f"No role has any {wanted.noun}. Try select='attribution', or a larger limit.")

    rows, examples, warnings = [], [], []
    cells = len(targets) * (len(scored_roles) + 1)
    for role, found in targets.items():
        outcome, own_warnings = _score_each(rounds, found, f"Ablating {role}", cells)
        warnings += [f"{role}: {warning}" for warning in own_warnings]
        for name in (*scored_roles, "all"):
            effect = outcome.judged_row(role_mask(rounds.items, name))
            rows.append({"ablated_role": role, "scored_role": name, **effect})
        examples += outcome.example_rows(ablated_role=role)
    if empty := [role for role in ablated_roles if role not in targets]:
        warnings.append(f"No {wanted.noun.removesuffix('s')} was selected for: {', '.join(empty)}.")
    baselines, weak_probe = rounds.check_baselines(scored_roles)

    return AblationMatrix(
        neurons={role: rounds.agree(found).target.places() for role, found in targets.items()},
        noun=wanted.noun,
        layer=rounds.layer,
        tables={"main": tabulate(rows), "readout": tabulate(baselines), "examples": tabulate(examples)},
        settings=study.settings(roles=ablated_roles if named else None, **describe_target(wanted)),
        warnings=study.warnings(warnings + weak_probe, selected=True),
    )


def _roles_to_ablate(study: Study, named: Sequence[str]) -> list[str]:
    questions = study.selector.items
    if not isinstance(questions, Questions):
        refuse_options("data that has no roles", roles=named or None)
        return [study.role]
    roles = [questions.corpus.find_role(name) for name in named]
    for role in roles:
        questions.scored(role)  # refuses a role with too few questions
    return [role for role in roles or questions.roles if role != UNKNOWN]


def _roles_to_score(study: Study) -> tuple[Sequence[str], Sequence[Any]]:
    """The roles that can be scored, and their items. Stimuli have their own contrast and an unrelated one."""
    scored = study.scorer.items
    if isinstance(scored, Questions):
        return scored.roles, scored.scored_in_all_roles()
    items = [*scored.scored(study.role), *other_items(study.scorer, study.role)]
    return list(dict.fromkeys(item.role for item in items)), items
