"""`dose_curve`: the effect against the number of neurons removed."""

from collections.abc import Sequence

from srl_interp.methods.judging.baselines import measure_baselines
from srl_interp.methods.sites.unit_sets import list_neurons
from srl_interp.methods.tasks.base import role_mask
from srl_interp.models.torch_state import plain_torch
from srl_interp.options.choices import Layer, Method, Positions, Selection, Split
from srl_interp.options.kinds import CacheOption, DataSource, ModelSource, Preset, TargetOption
from srl_interp.options.ledger import Options
from srl_interp.results.effects import DoseCurve
from srl_interp.results.mechanism import SteeringCurve
from srl_interp.results.tables import tabulate
from srl_interp.studies.setup import open_removal, protocol_of
from srl_interp.support.errors import OptionError, check_count
from srl_interp.targets.directions import DirectionTarget

from .steering import steering_curve
from .steps import score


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
