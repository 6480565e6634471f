"""`patch` of heads, neurons or a direction: select on training items, and exchange with the twin's on held-out ones."""

from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import replace
from typing import Any

import numpy as np

from srl_interp.ablation.steps import edits_of, with_origin
from srl_interp.errors import NoNeuronsError, OptionError
from srl_interp.patching.counterfactuals import ExchangeTask, FullShift
from srl_interp.patching.flow import flow_rows, head_rows, word_rows
from srl_interp.patching.results import Mechanism
from srl_interp.patching.subspaces import run_searches
from srl_interp.results.removal import Removal
from srl_interp.results.tables import tabulate
from srl_interp.results.wording import MARGIN
from srl_interp.scoring.edits import list_neurons
from srl_interp.scoring.outcome import Outcome
from srl_interp.scoring.scorer import Task, Twinned, Values
from srl_interp.stats.bootstrap import Shares
from srl_interp.stats.verdicts import Finding, Pool, classify
from srl_interp.study import Study
from srl_interp.support.progress import one_bar, step
from srl_interp.targets.base import Target
from srl_interp.targets.subspaces import SubspaceTarget

CURVE_CONTROLS, MOST_TRACED = 2, 12


def exchanging(study: Study, wanted: Target) -> Study:
    """The study with interchanges for edits, once its layer is chosen and its readout fitted."""
    study.task.twinned(study.role, training=False)  # refuses data without twins before any work
    study.selector.choose_layer(wanted.lowest_layer)
    if study.selector is study.task or not wanted.places():
        study.selector.fit()
    task = ExchangeTask(study.task)
    return replace(study, selector=task if study.selector is study.task else ExchangeTask(study.selector), task=task)


def constructions_of(task: ExchangeTask, items: Sequence[Twinned]) -> dict[str, np.ndarray]:
    """All the items, and then those of each construction if there are several."""
    names = np.array([str(task.column(item, "construction") or "") for item in items])
    each = {name: names == name for name in dict.fromkeys(names.tolist()) if name and len(set(names)) > 1}
    return {"all": np.ones(len(items), bool)} | each


def only_construction(task: Task, items: Sequence[Any]) -> dict[str, Any]:
    """For a result's settings: the construction of these items, if the task has others too."""
    ours, every = ({task.column(item, "construction") for item in some} for some in (items, task.scored(items[0].role)))
    return {"construction": ours.pop()} if len(ours) == 1 < len(every) else {}


def _share_row(
    shares: Shares, shifts: np.ndarray, among: np.ndarray | None = None, comparisons: int = 1
) -> dict[str, Any]:
    """`shifts` has the target's first, and then its controls'."""
    controls = shares.of(shifts[1:].mean(0), among) if len(shifts) > 1 else {}
    random = {"control_shift": controls.get("shift"), "control_share": controls.get("share")}
    return {**shares.of(shifts[0], among, comparisons), **random}


def _construction_rows(
    task: ExchangeTask, role: str, shares: Shares, shifts: np.ndarray, apart: bool
) -> Iterator[dict[str, Any]]:
    items, familiar = task.scored(role), set(task.familiar(role))
    known, groups = np.array([item in familiar for item in items]), constructions_of(task, items)
    for number, (name, among) in enumerate(groups.items()):
        about = {
            "construction": name,
            "held_out": "data" if apart else "items" if known[among].any() else "construction",
            "n": int(among.sum()),
        }
        found = _share_row(shares, shifts, among, len(groups) - 1 if number else 1)
        yield {**about, "full_shift": shares.whole[among].mean(), **found}


def _in_untrained(study: Study, twin: ExchangeTask, wanted: Target) -> tuple[float | None, float]:
    """What the same selection and exchange move in an untrained model, and that model's full shift."""
    selector, edits = twin if study.selector is study.task or wanted.places() else study.selector.untrained(), []
    with suppress(NoNeuronsError):
        edits = edits_of(replace(study, selector=selector, task=twin), [wanted.select(selector, study.role)])
    intact, *exchanged = twin.margins(items := twin.scored(study.role), [None, *edits])
    shift = float((intact - exchanged[0]).mean()) if exchanged else None
    return shift, float((intact - twin.twins_margins(items)).mean())


def _head_tables(task: ExchangeTask, role: str, heads: Sequence[tuple[int, int]], shares: Shares) -> dict[str, Any]:
    items, wholes = task.familiar(role), dict(zip(task.scored(role), shares.whole, strict=True))
    if len(heads) > MOST_TRACED:
        task.inner.notes.append(f"Words were traced for the first {MOST_TRACED} of the {len(heads)} heads.")
    flow = list(flow_rows(task, items, heads[:MOST_TRACED], np.array([wholes[item] for item in items])))
    return {"heads": head_rows(flow), "flow": flow, "words": word_rows(task, items)}


def _search_tables(
    task: ExchangeTask,
    twin: ExchangeTask,
    role: str,
    saved: Removal,
    ranks: Sequence[int],
    shifts: Values,
    full: Shares,
) -> tuple[list[dict[str, Any]], Removal]:
    """The table that sets a direction beside learned subspaces, and the last of those. `shifts` are the direction's."""
    familiar = task.familiar(role)
    known = np.isin(list(map(id, task.scored(role))), list(map(id, familiar)))
    shares = Shares(full.whole[known], task.bootstrap(familiar))
    means = {"search": "difference of means", "rank": 1, **shares.of(shifts[known])}
    searches, erasers = run_searches(task, twin, role, dict(saved.directions), ranks, shares)
    places = SubspaceTarget(erasers=erasers).places()
    return [means, *searches], replace(saved, erasers=erasers, places=places, directions={}, orientation="")


def _judge(task: ExchangeTask, role: str, margins: np.ndarray, pool: Pool | None, full: FullShift) -> Finding:
    """The target's exchange against its controls'. `margins` has the intact model's, the target's, and then theirs."""
    negligible = task.protocol.margin * abs(full.mean)
    if full.shortage or full.obstacle:
        return Finding("inconclusive", negligible, reason=full.shortage or "there is nothing to trace")
    items = task.scored(role)
    intact, exchanged, *controls = ({MARGIN.name: row[None]} for row in margins)
    finding = Outcome(task, items, intact, exchanged, controls, pool=pool).finding(np.ones(len(items), bool))
    if finding.interval is None:
        return finding
    # An interchange can move the full shift, so that is what an effect is negligible beside.
    return replace(finding, answer=classify(finding.interval, negligible), margin=negligible, reason=None)


def _without_search(plain: Study, task: ExchangeTask, wanted: Target, intact: Values, full: FullShift) -> Mechanism:
    """The result for a model whose answer does not follow the twin: the full shift, and no target."""
    role = plain.role
    rows = _construction_rows(task, role, full, np.zeros((1, len(intact))), plain.selector is not plain.task)
    unmeasured = dict.fromkeys(("shift", "share", "low", "high"))
    by_item = zip(task.scored(role), intact, intact - full.whole, strict=True)
    examples = [item.row({"margin": margin, "twin_margin": twins}) for item, margin, twins in by_item]
    return Mechanism(
        role=role,
        layer=task.layer,
        noun=wanted.noun,
        full_shift=full.mean,
        full_interval=full.interval,
        obstacle=full.obstacle,
        share=None,
        interval=(None, None),
        control_share=None,
        finding=_judge(task, role, intact[None], None, full),
        twin_shift=None,
        twin_full_shift=None,
        target=None,
        tables={"main": tabulate(row | unmeasured for row in rows), "examples": tabulate(examples)},
        **plain.conclude(full.warnings(), role=role, **wanted.settings()),
    )


@one_bar()
def exchange_target(plain: Study, wanted: Target, ranks: Sequence[int], brief: bool) -> Mechanism:
    """The steps of an interchange. `ranks` are those of the subspaces that are learned beside a direction."""
    step("Scoring the twins", 0.05)
    study, role = exchanging(plain, wanted), plain.role
    selector, task = study.selector, study.task
    assert isinstance(task, ExchangeTask)
    items, given = task.scored(role), bool(wanted.places())
    (intact,) = task.margins(items, [None], "Scoring")
    full = FullShift.of_items(task, items, intact - task.twins_margins(items))
    if full.ends_study and not given:
        return _without_search(plain, task, wanted, intact, full)
    thorough = not brief and not full.ends_study

    step(f"Selecting {wanted.noun}", 0.15)
    target = wanted.select(selector, role)
    if (saved := with_origin(target.saved(plain.selector), plain, wanted)) is None:
        raise OptionError(f"These {target.noun} have no saved form, which patch needs. Define the target's `saved`.")
    controls = [] if full.ends_study else target.controls(selector)
    ranking, curve = target.in_order(), {}
    if thorough and not given:
        for count in sorted({count for count in target.counts_shown if count <= len(ranking)}):
            part = target.holding(ranking[:count])
            curve[count] = [part, *part.controls(selector)[:CURVE_CONTROLS]]

    step(f"Exchanging {wanted.noun}", 0.45)
    sets = [[target, *controls], *curve.values()]
    margins = task.margins(items, [None, *edits_of(study, [part for group in sets for part in group])])
    shifts, *by_count = np.split(margins[0] - margins[1:], np.cumsum([len(group) for group in sets])[:-1])
    main = list(_construction_rows(task, role, full, shifts, selector is not task))
    if full.obstacle:
        main = [row | dict.fromkeys(("share", "low", "high", "control_share")) for row in main]
    by_item = zip(items, margins[0], margins[1], margins[0] - full.whole, strict=True)
    tables: dict[str, Any] = {
        "main": main,
        "counts": [{"count": count, **_share_row(full, found)} for count, found in zip(curve, by_count, strict=True)],
        "examples": [item.row({"margin": a, "exchanged_margin": b, "twin_margin": c}) for item, a, b, c in by_item],
    }

    twin_shift = twin_whole = learned = None
    if thorough:
        step("Reading an untrained model", 0.2)
        twin = task.untrained()
        twin_shift, twin_whole = _in_untrained(study, twin, wanted.afresh())
        step("Tracing", 0.15)
        if saved.kind == "heads" and not full.obstacle:
            tables |= _head_tables(task, role, ranking[: len(list_neurons(saved.places))], full)
        elif saved.directions and not (given or full.obstacle) and plain.selector is plain.task:
            tables["searches"], learned = _search_tables(task, twin, role, saved, ranks, shifts[0], full)

    settings = wanted.settings() | {"role": role, "brief": brief}
    if "searches" in tables:
        settings["rank"] = ranks
    if given:
        settings["target_given"] = True
    return Mechanism(
        role=role,
        layer=task.layer,
        noun=target.noun,
        full_shift=full.mean,
        full_interval=full.interval,
        obstacle=full.obstacle,
        share=main[0]["share"],
        interval=(main[0]["low"], main[0]["high"]),
        control_share=main[0]["control_share"],
        finding=_judge(task, role, margins[: 1 + len(shifts)], target.pool(controls), full),
        twin_shift=twin_shift,
        twin_full_shift=twin_whole,
        target=saved,
        learned=learned,
        tables={name: table for name, rows in tables.items() if (table := tabulate(rows))},
        **plain.conclude([*full.warnings(), *target.warnings(selector, controls)], selects=not given, **settings),
    )
