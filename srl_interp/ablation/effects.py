"""`dose_curve`: the effect against the number of neurons removed.

`ablation_matrix`: each role's neurons removed in turn, with every role scored.

`compare`: the paired difference of two ablations, and the overlap of their neurons.
"""

from collections.abc import Sequence
from contextlib import suppress

import pandas as pd

from srl_interp.ablation.effect_results import AblationMatrix, Comparison, DoseCurve
from srl_interp.ablation.results import Ablation
from srl_interp.ablation.steps import score
from srl_interp.arguments import CacheOption, DataSource, ModelSource, Preset, TargetOption
from srl_interp.data.corpus import canonical_role
from srl_interp.data.splits import text_key
from srl_interp.errors import NoNeuronsError, OptionError, caveats, check_count, skip_warnings
from srl_interp.ledger import Options
from srl_interp.models.torch_state import plain_torch
from srl_interp.patching.results import SteeringCurve
from srl_interp.patching.steering import steering_curve
from srl_interp.protocol import Layer, Method, Positions, Selection, Split
from srl_interp.results.base import Result, load_result
from srl_interp.results.provenance import same_model
from srl_interp.results.removal import Removal
from srl_interp.results.tables import tabulate
from srl_interp.scoring.edits import list_neurons
from srl_interp.scoring.outcome import measure_baselines
from srl_interp.scoring.scorer import role_mask
from srl_interp.stats.bootstrap import Bootstrap
from srl_interp.stats.verdicts import size_warnings
from srl_interp.study import open_removal, protocol_of
from srl_interp.support.files import PathLike
from srl_interp.targets.subspaces import DirectionTarget


@plain_torch()
def dose_curve(
    model: ModelSource,
    role: str = "Agent",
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
    """Remove more and more of a role's neurons, each dose against its own matched random sets.

    Args:
        model: A hub id, a short name such as pythia-70m, a folder, or a model in memory.
        role: A role of the data, in any letter case. PropBank names work.
        counts: Doses as numbers of neurons, heads or features, or for a subspace of layers; by default 1 to 300.
        fractions: Doses as shares of all the neurons below the readout, for comparing models of different widths.
        strengths: For a direction that is found on prompts, doses as multiples of it. It is then added, not removed.
        target: What to remove: "neurons", "heads", "subspace", or a dictionary's `Features`.
        data: A corpus's name, a file, a folder, or a table in memory. It supplies the training and the scored split.
            Stimuli work too: half of their items then select, and the rest are scored.
        protocol: How roles are read, removed and judged: a preset's name, or a `Protocol`.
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
    options = Options(dose_curve, locals())
    doses = {check_count("A count", count) for count in (() if counts is None else counts)}
    shares = [] if fractions is None else list(fractions)
    if not all(isinstance(share, int | float) and 0 < share <= 1 for share in shares):
        raise OptionError(f"fractions are shares above 0 and up to 1, such as 0.01; not {shares}.")
    study, wanted = open_removal(options, protocol_of(options), ["counts", "fractions", "strengths"])
    if isinstance(wanted, DirectionTarget) and study.task.has_twins:
        if doses or shares or positions:
            raise OptionError(
                "On prompts or events, a subspace is added at the second name in doses of strengths=, so counts=, "
                "fractions= and positions= do not apply. To remove it, use ablate(target='subspace')."
            )
        return steering_curve(study, wanted, strengths)
    if strengths is not None:
        raise OptionError("strengths= steers a direction. Pass target='subspace', with prompts or events as data=.")
    selector, role, items = study.selector, study.role, study.task.scored(study.role)
    selector.choose_layer(wanted.lowest_layer)
    selector.fit(wanted.sites, pooled=wanted.compares_inputs)
    ranking = wanted.rank(selector, role)
    total, units = len(ranking), wanted.dose_unit or wanted.noun
    if given := set(list_neurons(wanted.places())):
        ranking = [pair for pair in ranking if pair in given]
    doses |= {max(1, round(share * total)) for share in shares}
    doses = doses or {count for count in wanted.doses if count <= min(len(ranking), max(2, total / 4))}
    if max(doses) > len(ranking):
        raise OptionError(f"Only {len(ranking)} {units} lie below layer {selector.layer}, so {max(doses)} is too many.")
    ranking, rows, examples, warnings = ranking[: max(doses)], [], [], []
    for dose in sorted(doses):
        removed = wanted.holding(ranking[:dose])
        matched = removed.controls(selector)
        outcome = score(study, items, removed, matched, f"Dose {dose}", len(doses))
        warnings += [f"Dose {dose}: {note}" for note in removed.warnings(selector, matched)]
        rows.append({"count": dose, "fraction": dose / total, **outcome.judged_row(role_mask(items, role))})
        examples += outcome.example_rows(count=dose)
    checked, weak = measure_baselines(study.task, items, outcome.baseline, [role])
    settings = wanted.settings() | {"role": role, "counts": sorted(doses)} | ({"target_given": True} if given else {})
    return DoseCurve(
        role=role,
        layer=study.task.layer,
        ranking=tuple(ranking),
        noun=units,
        tables={"main": tabulate(rows), "readout": tabulate(checked), "examples": tabulate(examples)},
        **study.conclude(warnings + weak, selects=True, **settings),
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


def _open(source: Result | PathLike) -> Ablation:
    result = source if isinstance(source, Result) else load_result(source)
    if not isinstance(result, Ablation):
        raise OptionError(f"compare takes two results of ablate, not a {result.kind} result.")
    return result


def given_target(result: Result) -> Removal | None:
    """A result's target, if it was given and not selected."""
    given = any(result.settings.get(key) for key in ("target_given", "neurons", "heads"))
    return getattr(result, "target", None) if given else None


def _questions(result: Ablation) -> pd.DataFrame:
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
    first, second = _open(a), _open(b)
    if first.measures != second.measures:
        raise OptionError("The two results come from readouts with different measures, so they cannot be paired.")
    role, (shown, judged) = role or first.role, first.measures
    measures = {f"delta_{shown.name}": shown.change_axis, f"delta_{judged.name}": judged.change_axis}
    measures[f"baseline_{shown.name}"] = f"Intact {shown.label} ({shown.unit})"
    left, right = (_questions(result) for result in (first, second))
    wanted = role.casefold(), canonical_role(role).casefold()
    both = left.index.intersection(right.index).sort_values()
    in_a, in_b = (rows.loc[both, "role"].str.casefold().isin(wanted).to_numpy() for rows in (left, right))
    if len(shared := both[in_a & in_b]) < 2:
        raise OptionError(
            f"The two results share {len(shared)} {role} questions. Run both with the same data, split, limit and seed."
        )
    left, right = left.loc[shared], right.loc[shared]
    bootstrap, rows = Bootstrap.of_rows(left, check_count("seed", seed, 0)), []
    differences = pd.DataFrame({f"{column}_difference": left[column] - right[column] for column in measures})
    for column, name in measures.items():
        gap = differences[f"{column}_difference"].to_numpy(float)
        low, high = bootstrap.interval(gap)
        means = {"a": left[column].mean(), "b": right[column].mean(), "difference": gap.mean()}
        rows.append({"measure": name, **means, "low": low, "high": high})
    warnings = [f"{name}: {warning}" for name, result in (("a", first), ("b", second)) for warning in result.warnings]
    warnings += skip_warnings(int((in_a != in_b).sum()), "questions", f"only one of the results labels them {role}")
    warnings += size_warnings(len(set(bootstrap.units)), "sentences or items that both results share")
    if first.settings["protocol"]["metric"] != second.settings["protocol"]["metric"]:
        warnings.append("One result measures F1 in words and the other in subwords, which adds to their difference.")
    if any(result.settings["protocol"]["seeds"] > 1 for result in (first, second)):
        warnings.append("Scores are means over seeds, and the intervals leave out the variation between seeds.")
    ours, theirs = ({(k, i) for k, indices in r.places.items() for i in indices} for r in (first, second))
    alike = first.verdict.noun == second.verdict.noun and first.verdict.noun in ("neurons", "heads")
    same = alike and same_model(first.settings["model"], second.settings["model"])
    sides = {name: {"source": f"{r.role}, {r.source}", **r.settings} for name, r in (("a", first), ("b", second))}
    questions = left.drop(
        columns=[name for name in left if name.startswith(("baseline_", "ablated_", "delta_", "control_"))]
    )
    return Comparison(
        questions=len(shared),
        difference=rows[0]["difference"],
        interval=(rows[0]["low"], rows[0]["high"]),
        shared_neurons=len(ours & theirs) if same else None,
        jaccard=len(ours & theirs) / len(ours | theirs) if same else None,
        targets=(given_target(first), given_target(second)),
        settings={**sides, "readout": first.settings.get("readout"), "role": role, "seed": seed},
        warnings=caveats(warnings),
        tables={"main": tabulate(rows), "examples": tabulate(questions.join(differences))},
    )
