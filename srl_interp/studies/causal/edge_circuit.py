"""`circuit(unit="edge")`: estimate every edge, confirm the strongest, and test the circuits that they make."""

from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np

from srl_interp.methods.exchange.edges import Graph
from srl_interp.methods.exchange.full_shift import FullShift
from srl_interp.methods.tasks.base import Twinned, Values
from srl_interp.methods.tasks.exchange import ExchangeTask
from srl_interp.results.edges import EdgeCircuit
from srl_interp.results.tables import Table, tabulate
from srl_interp.stats.shares import Shares
from srl_interp.studies.setup import Study
from srl_interp.support.errors import OptionError
from srl_interp.support.hashing import generator
from srl_interp.support.progress import one_bar, step

from .interchange import only_construction

ESTIMATE_ON, CONFIRMED, RANDOM = 200, 20, 2
SIZES = (0.001, 0.002, 0.005, 0.01, 0.02, 0.05, 0.1, 0.2, 0.5, 1.0)
"""The circuits' shares of all edges, as in Mueller et al. (2025)."""
TOLERANCE = 0.05
"""How far the graph's margins may lie from the model's own without a warning, as a share of a typical full shift."""
_CURVE_COLUMNS = ("edges", "fraction", "faithfulness", "low", "high", "random")
_EDGE_COLUMNS = ("source", "destination", "input", "estimate", "exact", "share", "low", "high")


def _marking(graph: Graph, edges: np.ndarray) -> np.ndarray:
    marked = np.zeros(graph.exists.shape, bool)
    marked.flat[edges] = True
    return marked


def _curve_rows(sizes: Sequence[int], total: int, kept: np.ndarray, shares: Shares) -> Iterator[dict[str, Any]]:
    """`kept` has each size's circuit and then its random ones, as margins above the twins'."""
    for size, (circuit, *random) in zip(sizes, kept.reshape(len(sizes), 1 + RANDOM, -1), strict=True):
        found, chance = shares.of(circuit), shares.of(np.mean(random, 0))["share"]
        interval = {"low": found["low"], "high": found["high"]}
        yield {"edges": size, "fraction": size / total, "faithfulness": found["share"], **interval, "random": chance}


def _rounding_warnings(graph: Graph, rebuilt: Values, own: Values, full: FullShift) -> list[str]:
    """A warning if the graph, with no edge cut, does not give the model's own margins."""
    error, typical = np.abs(rebuilt - own).mean(), np.abs(full.whole).mean()
    if error <= TOLERANCE * typical:
        return []
    dtype = str(graph.model.dtype).removeprefix("torch.")
    cure = "float32" if graph.model.dtype.itemsize < 4 else "float64"
    return [
        f"Rounding in {dtype} moves an item's margin by {error:.2g} nats, beside a typical full shift of "
        f"{typical:.2g}, so the edges' shares are inexact. Load the model with dtype={cure!r}."
    ]


def _cut_edges(graph: Graph, role: str, items: Sequence[Twinned], twins: Values) -> tuple[dict[str, Table], Values]:
    """The tables of edges and of circuits, and the graph's margins with no edge cut."""
    task, edges = graph.task, np.flatnonzero(graph.exists)
    step("Estimating edges", 0.2)
    estimates = graph.estimate(task.confirming(role, ESTIMATE_ON))
    ranked = edges[np.argsort(-np.abs(estimates.flat[edges]), kind="stable")]
    sizes = sorted({max(1, round(share * len(edges))) for share in SIZES})
    orders = [ranked, *(generator("edges", task.seed, number).permutation(edges) for number in range(RANDOM))]
    cuts = [_marking(graph, ranked[[place]]) for place in range(min(CONFIRMED, len(edges)))]
    circuits = [~_marking(graph, order[:size]) for size in sizes for order in orders]

    step("Cutting edges", 0.75)
    intact, *found = graph.margins(items, [_marking(graph, edges[:0]), *cuts, *circuits])
    shares, rows = Shares(intact - twins, task.bootstrap(items)), []
    for place, (reader, writer) in enumerate(zip(*np.unravel_index(ranked, estimates.shape), strict=True)):
        exact = shares.of(intact - found[place], comparisons=len(cuts)) if place < len(cuts) else {}
        destination, kind = graph.readers[reader]
        rows.append(
            {
                "source": graph.writers[writer],
                "destination": destination,
                "input": kind,
                "estimate": float(estimates[reader, writer]),
                "exact": exact.get("shift"),
                **{name: exact.get(name) for name in ("share", "low", "high")},
            }
        )
    curve = tabulate(_curve_rows(sizes, len(edges), np.array(found[len(cuts) :]) - twins, shares))
    return {"main": curve, "faithfulness": curve, "edges": tabulate(rows)}, intact


@one_bar()
def trace_edges(study: Study) -> EdgeCircuit:
    """Edges are ranked on training items by the size of their estimates, and everything is tested on held-out ones."""
    if study.selector is not study.task:
        raise OptionError("unit='edge' ranks and tests edges on one task. Pass the prompts as data=, not as score_on=.")
    study.task.choose_layer()
    task, role = ExchangeTask(study.task), study.role
    graph, items = Graph(task), task.familiar(role)

    step("Scoring the twins", 0.05)
    study.task.fit()
    (intact,) = task.margins(items, [None], "Scoring")
    twins = task.twins_margins(items)
    full = FullShift.of_items(task, items, intact - twins)
    warnings = full.warnings()
    if full.ends_study:
        curve: Table = dict.fromkeys(_CURVE_COLUMNS, ())
        tables = {"main": curve, "faithfulness": curve, "edges": dict.fromkeys(_EDGE_COLUMNS, ())}
    else:
        tables, rebuilt = _cut_edges(graph, role, items, twins)
        warnings += _rounding_warnings(graph, rebuilt, intact, full)

    examples = (item.row({"margin": a, "twin_margin": b}) for item, a, b in zip(items, intact, twins, strict=True))
    return EdgeCircuit(
        role=role,
        layer=task.layer,
        full_shift=full.mean,
        full_interval=full.interval,
        obstacle=full.obstacle,
        tables={**tables, "examples": tabulate(examples)},
        **study.conclude(warnings, role=role, unit="edge", **only_construction(task, items)),
    )
