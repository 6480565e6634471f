"""`patch` of heads, neurons or a direction: select on training items, and exchange with the twin's on held-out ones."""

from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import replace
from typing import Any

import numpy as np

from srl_interp.methods.exchange.flow import flow_rows, head_rows, word_rows
from srl_interp.methods.judging.outcome import Outcome
from srl_interp.methods.sites.unit_sets import list_neurons
from srl_interp.methods.tasks.base import Task, Twinned
from srl_interp.methods.tasks.exchange import ExchangeTask
from srl_interp.results.measures import MARGIN
from srl_interp.results.mechanism import Mechanism
from srl_interp.results.tables import tabulate
from srl_interp.stats.shares import Shares
from srl_interp.studies.setup import Study
from srl_interp.support.errors import NoNeuronsError, OptionError
from srl_interp.support.progress import one_bar, step
from srl_interp.targets.base import Target
from srl_interp.targets.learned_directions import run_searches
from srl_interp.targets.subspaces import SubspaceTarget

from .steps import edits_of, with_origin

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
    controls = shares.of(shifts[1:].mean(0), among)["share"] if len(shifts) > 1 else None
    return {**shares.of(shifts[0], among, comparisons), "control_share": controls}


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


@one_bar()
def exchange_target(plain: Study, wanted: Target, ranks: Sequence[int], brief: bool) -> Mechanism:
    """The steps of an interchange. `ranks` are those of the subspaces that are learned beside a direction."""
    step(f"Selecting {wanted.noun}", 0.15)
    study, role = exchanging(plain, wanted), plain.role
    selector, task = study.selector, study.task
    assert isinstance(task, ExchangeTask)
    target, items = wanted.select(selector, role), task.scored(role)
    if (saved := with_origin(target.saved(plain.selector), plain, wanted)) is None:
        raise OptionError(f"These {target.noun} have no saved form, which patch needs. Define the target's `saved`.")
    ranking, curve = target.in_order(), {}
    for count in sorted(
        {count for count in target.counts_shown if count <= len(ranking) and not (wanted.places() or brief)}
    ):
        curve[count] = [part := target.holding(ranking[:count]), *part.controls(selector)[:CURVE_CONTROLS]]
    step(f"Exchanging {wanted.noun}", 0.5)
    sets = [[target, *(controls := target.controls(selector))], *curve.values()]
    margins = task.margins(items, [None, *edits_of(study, [part for group in sets for part in group])])
    shifts, *by_count = np.split(margins[0] - margins[1:], np.cumsum([len(group) for group in sets])[:-1])
    shares = Shares(margins[0] - task.twins_margins(items), task.bootstrap(items))
    intact, exchanged, *rest = ({MARGIN.name: row[None]} for row in margins[: 1 + len(shifts)])
    outcome = Outcome(task, items, intact, exchanged, rest, pool=target.pool(controls))
    finding, main = (
        outcome.finding(np.ones(len(items), bool)),
        list(_construction_rows(task, role, shares, shifts, selector is not task)),
    )
    by_item = zip(items, margins[0], margins[1], margins[0] - shares.whole, strict=True)
    tables: dict[str, Any] = {
        "main": main,
        "counts": [{"count": count, **_share_row(shares, found)} for count, found in zip(curve, by_count, strict=True)],
        "examples": [item.row({"margin": a, "exchanged_margin": b, "twin_margin": c}) for item, a, b, c in by_item],
    }
    step("Reading an untrained model", 0.2)
    twin = None if brief else task.untrained()
    twin_shift, twin_whole = _in_untrained(study, twin, wanted.afresh()) if twin else (None, None)
    step("Tracing", 0.15)
    learned = None
    if not shares.bootstrap.interval(shares.whole)[0] > 0:
        finding = replace(finding, answer="inconclusive", reason="there is nothing to trace")
    elif saved.kind == "heads" and not brief:
        tables |= _head_tables(task, role, ranking[: len(list_neurons(saved.places))], shares)
    elif twin and saved.directions and not wanted.places() and plain.selector is plain.task:
        known = np.isin(list(map(id, items)), list(map(id, task.familiar(role))))
        shares_there = Shares(shares.whole[known], task.bootstrap(task.familiar(role)))
        means = {"search": "difference of means", "rank": 1, **shares_there.of(shifts[0, known])}
        searches, erasers = run_searches(task, twin, role, dict(saved.directions), ranks, shares_there)
        tables["searches"] = [means, *searches]
        learned = replace(saved, erasers=erasers, places=SubspaceTarget(erasers=erasers).places(), directions={})
    settings = wanted.settings() | {"role": role, "brief": brief} | ({"rank": ranks} if "searches" in tables else {})
    settings |= {"target_given": True} if wanted.places() else {}
    return Mechanism(
        role=role,
        layer=task.layer,
        noun=target.noun,
        full_shift=float(shares.whole.mean()),
        full_interval=shares.bootstrap.interval(shares.whole),
        share=main[0]["share"],
        interval=(main[0]["low"], main[0]["high"]),
        control_share=main[0]["control_share"],
        finding=finding,
        twin_shift=twin_shift,
        twin_full_shift=twin_whole,
        target=saved,
        learned=learned,
        tables={name: table for name, rows in tables.items() if (table := tabulate(rows))},
        **plain.conclude(target.warnings(selector, controls), selects=not wanted.places(), **settings),
    )
