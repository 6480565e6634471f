"""Several ablations side by side: by dose (`dose_curve`), by role (`ablation_matrix`), and two results (`compare`)."""

from collections.abc import Sequence
from contextlib import suppress
from typing import Any

import pandas as pd

from srl_interp.ablation.design import other_items
from srl_interp.ablation.effect_results import AblationMatrix, Comparison, DoseCurve
from srl_interp.ablation.results import Ablation
from srl_interp.ablation.steps import score_target
from srl_interp.arguments import CacheOption, DataSource, ModelSource, Preset, TargetOption
from srl_interp.data.corpus import UNKNOWN, canonical_role
from srl_interp.data.splits import text_key
from srl_interp.data.stimuli.prompts import Prompts
from srl_interp.errors import NoNeuronsError, OptionError, caveats, check_count, skip_warnings
from srl_interp.models.torch_state import plain_torch
from srl_interp.patching.results import SteeringCurve
from srl_interp.patching.steering import steering_curve
from srl_interp.protocol import Layer, Method, Positions, Selection, Split
from srl_interp.results.base import Result, load_result
from srl_interp.results.provenance import same_model
from srl_interp.results.removal import Removal
from srl_interp.results.tables import tabulate
from srl_interp.scoring.answers import Choices
from srl_interp.scoring.edits import list_neurons
from srl_interp.scoring.outcome import measure_baselines
from srl_interp.scoring.questions import Questions
from srl_interp.scoring.scorer import role_mask
from srl_interp.stats.bootstrap import Bootstrap
from srl_interp.stats.verdicts import size_warnings
from srl_interp.study import Study, TargetRequest, describe_target, open_study, refuse_options
from srl_interp.support.files import PathLike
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


def _ablation_curve(study: Study, doses: set[int], shares: Sequence[float]) -> DoseCurve:
    wanted, selector, role = study.wanted, study.selector, study.role
    items = study.scorer.items.scored(role)
    selector.choose_layer(wanted.lowest_layer())
    selector.fit(wanted.sites, pooled=wanted.pools_inputs)

    ranked = wanted.ranked(selector, role)
    ranking, total, noun = list(ranked.ranking), len(ranked.ranking), wanted.dose_noun or wanted.noun
    if given := set(list_neurons(wanted.places())):
        ranking = [unit for unit in ranking if unit in given]
    doses = doses | {max(1, round(share * total)) for share in shares}
    if not doses:
        doses = {count for count in wanted.doses if count <= min(len(ranking), max(2, total / 4))}
    if max(doses) > len(ranking):
        raise OptionError(f"Only {len(ranking)} {noun} lie below layer {selector.layer}, so {max(doses)} is too many.")

    rows, examples, warnings = [], [], []
    for dose in sorted(doses):
        target = ranked.holding(ranking[:dose])
        controls = target.controls(selector)
        outcome = score_target(study, items, target, controls, f"Dose {dose}", comparisons=len(doses))
        warnings += [f"Dose {dose}: {warning}" for warning in target.warnings(selector, controls)]
        rows.append({"count": dose, "fraction": dose / total, **outcome.judged_row(role_mask(items, role))})
        examples += outcome.example_rows(count=dose)
    baselines, weak_probe = measure_baselines(study.scorer, items, outcome.intact, [role])

    settings = describe_target(wanted) | {"role": role, "counts": sorted(doses)}
    if given:
        settings["target_given"] = True
    return DoseCurve(
        role=role,
        layer=study.scorer.layer,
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
    wanted, selector, scorer = study.wanted, study.selector, study.scorer
    if study.target_was_given:
        raise OptionError("ablation_matrix selects for each role in turn. To score one given target, use ablate.")
    named = [roles] if isinstance(roles, str) else list(roles or ())
    ablated_roles = _roles_to_ablate(study, named)
    scored_roles, items = _roles_to_score(study)

    selector.choose_layer(wanted.lowest_layer())
    selector.fit(wanted.sites, pooled=wanted.pools_inputs)
    targets = {}
    for role in ablated_roles:
        with suppress(NoNeuronsError):
            targets[role] = wanted.select(selector, role)
    if not targets:
        raise NoNeuronsError(f"No role has any {wanted.noun}. Try select='attribution', or a larger limit.")

    rows, examples, warnings = [], [], []
    cells = len(targets) * (len(scored_roles) + 1)
    for role, found in targets.items():
        matched = found.controls(selector)
        outcome = score_target(study, items, found, matched, f"Ablating {role}", comparisons=cells)
        warnings += [f"{role}: {warning}" for warning in found.warnings(selector, matched)]
        for name in (*scored_roles, "all"):
            rows.append({"ablated_role": role, "scored_role": name, **outcome.judged_row(role_mask(items, name))})
        examples += outcome.example_rows(ablated_role=role)
    if empty := [role for role in ablated_roles if role not in targets]:
        warnings.append(f"No {wanted.noun.removesuffix('s')} was selected for: {', '.join(empty)}.")
    baselines, weak_probe = measure_baselines(scorer, items, outcome.intact, scored_roles)

    return AblationMatrix(
        neurons={role: found.places() for role, found in targets.items()},
        noun=wanted.noun,
        layer=scorer.layer,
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


def _open_ablation(source: Result | PathLike) -> Ablation:
    result = source if isinstance(source, Result) else load_result(source)
    if not isinstance(result, Ablation):
        raise OptionError(f"compare takes two results of ablate, not a {result.kind} result.")
    return result


def given_target(result: Result) -> Removal | None:
    """A result's target, if it was given and not selected."""
    given = any(result.settings.get(key) for key in ("target_given", "neurons", "heads"))
    return getattr(result, "target", None) if given else None


def _examples_by_text(result: Ablation) -> pd.DataFrame:
    """The rows by example, under an index that is the same for a question however its text is spelled."""
    rows = result.examples().drop_duplicates(["id", "role"]).sort_values(["id", "role"])
    texts = rows.filter(["sentence", "question", "answer", "other_sentence"]).map(text_key).agg("\n".join, axis=1)
    return rows.set_index((texts + "\n" + texts.groupby(texts).cumcount().astype(str)).to_numpy())


def compare(a: Result | PathLike, b: Result | PathLike, *, role: str | None = None, seed: int = 42) -> Comparison:
    """Compare two ablations on the questions that both scored.

    Args:
        a: A result of `ablate`, or its file.
        b: Another.
        role: The role whose questions are compared; a's by default. So Agent neurons and Time neurons are compared on
            Agent questions.
        seed: Fixes everything that is drawn at random.

    Returns:
        A `Comparison`: the paired difference, and the overlap of the neurons.

    Examples:
        >>> options = {"data": "minimal-pairs", "limit": 40, "layer": 2}
        >>> a, b = (si.ablate("pythia-70m", neurons={0: [1, n]}, **options) for n in (2, 3))
        >>> si.compare(a, b).shared_neurons
        1
    """
    first, second = _open_ablation(a), _open_ablation(b)
    if first.measures != second.measures:
        raise OptionError("The two results come from probes with different measures, so they cannot be paired.")
    role = role or first.role
    left, right, relabelled = _shared_examples(first, second, role)

    shown, judged = first.measures
    measures = {
        f"delta_{shown.name}": shown.change_axis,
        f"delta_{judged.name}": judged.change_axis,
        f"baseline_{shown.name}": f"Intact {shown.label} ({shown.unit})",
    }
    differences = pd.DataFrame({f"{column}_difference": left[column] - right[column] for column in measures})
    bootstrap, rows = Bootstrap.of_rows(left, check_count("seed", seed, 0)), []
    for column, name in measures.items():
        difference = differences[f"{column}_difference"].to_numpy(float)
        low, high = bootstrap.interval(difference)
        means = {"a": left[column].mean(), "b": right[column].mean(), "difference": difference.mean()}
        rows.append({"measure": name, **means, "low": low, "high": high})

    warnings = [f"a: {warning}" for warning in first.warnings] + [f"b: {warning}" for warning in second.warnings]
    warnings += skip_warnings(relabelled, "questions", f"only one of the results labels them {role}")
    warnings += size_warnings(bootstrap.count, "sentences or items that both results share")
    protocols = first.settings["protocol"], second.settings["protocol"]
    if protocols[0]["metric"] != protocols[1]["metric"]:
        warnings.append("One result measures F1 in words and the other in subwords, which adds to their difference.")
    if any(protocol["seeds"] > 1 for protocol in protocols):
        warnings.append("Scores are means over seeds, and the intervals leave out the variation between seeds.")

    shared_units = jaccard = None
    same_kind = first.verdict.noun == second.verdict.noun and first.verdict.noun in ("neurons", "heads")
    if same_kind and same_model(first.settings["model"], second.settings["model"]):
        ours, theirs = set(list_neurons(first.places)), set(list_neurons(second.places))
        shared_units = len(ours & theirs)
        jaccard = shared_units / len(ours | theirs)

    measured = [name for name in left if name.startswith(("baseline_", "ablated_", "delta_", "control_"))]
    return Comparison(
        questions=len(left),
        difference=rows[0]["difference"],
        interval=(rows[0]["low"], rows[0]["high"]),
        shared_neurons=shared_units,
        jaccard=jaccard,
        targets=(given_target(first), given_target(second)),
        settings={
            "a": {"source": f"{first.role}, {first.source}", **first.settings},
            "b": {"source": f"{second.role}, {second.source}", **second.settings},
            "readout": first.settings.get("readout"),
            "role": role,
            "seed": seed,
        },
        warnings=caveats(warnings),
        tables={"main": tabulate(rows), "examples": tabulate(left.drop(columns=measured).join(differences))},
    )


def _shared_examples(first: Ablation, second: Ablation, role: str) -> tuple[pd.DataFrame, pd.DataFrame, int]:
    """Each result's rows for the role's questions that both scored, and how many only one of them gives that role."""
    left, right = _examples_by_text(first), _examples_by_text(second)
    both = left.index.intersection(right.index).sort_values()
    names = role.casefold(), canonical_role(role).casefold()
    in_left = left.loc[both, "role"].str.casefold().isin(names).to_numpy()
    in_right = right.loc[both, "role"].str.casefold().isin(names).to_numpy()
    shared = both[in_left & in_right]
    if len(shared) < 2:
        raise OptionError(
            f"The two results share {len(shared)} {role} questions. Run both with the same data, split, limit and seed."
        )
    return left.loc[shared], right.loc[shared], int((in_left != in_right).sum())
