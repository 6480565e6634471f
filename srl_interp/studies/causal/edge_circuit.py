"""`circuit(unit="edge")`: estimate every edge, confirm the strongest, and test the circuits that they make."""

from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np

from srl_interp.methods.exchange.edges import Graph
from srl_interp.methods.tasks.exchange import ExchangeTask
from srl_interp.results.edges import EdgeCircuit
from srl_interp.results.tables import tabulate
from srl_interp.stats.shares import Shares
from srl_interp.studies.setup import Study
from srl_interp.support.errors import OptionError
from srl_interp.support.hashing import generator
from srl_interp.support.progress import one_bar, step

from .interchange import only_construction

ESTIMATE_ON, CONFIRMED, RANDOM = 200, 20, 2
SIZES = (0.001, 0.002, 0.005, 0.01, 0.02, 0.05, 0.1, 0.2, 0.5, 1.0)
"""The circuits' shares of all edges, as in Mueller et al. (2025)."""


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


def trace_edges(study: Study) -> EdgeCircuit:
    """Edges are ranked on training items by the size of their estimates, and everything is tested on held-out ones."""
    if study.selector is not study.task:
        raise OptionError("unit='edge' ranks and tests edges on one task. Pass the prompts as data=, not as score_on=.")
    study.task.choose_layer()
    graph, role = Graph(task := ExchangeTask(study.task)), study.role
    items, train = task.familiar(role), task.confirming(role, ESTIMATE_ON)
    with one_bar():
        step("Estimating edges", 0.2)
        study.task.fit()
        estimates, edges = graph.estimate(train), np.flatnonzero(graph.exists)
        ranked = edges[np.argsort(-np.abs(estimates.flat[edges]), kind="stable")]
        sizes = sorted({max(1, round(share * len(edges))) for share in SIZES})
        orders = [ranked, *(generator("edges", task.seed, number).permutation(edges) for number in range(RANDOM))]
        cuts = [_marking(graph, ranked[[place]]) for place in range(min(CONFIRMED, len(edges)))]
        circuits = [~_marking(graph, order[:size]) for size in sizes for order in orders]
        step("Cutting edges", 0.8)
        intact, *found = graph.margins(items, [_marking(graph, edges[:0]), *cuts, *circuits])
        twins = task.twins_margins(items)
    shares, rows = Shares(intact - twins, task.bootstrap(items)), []
    for place, (reader, writer) in enumerate(zip(*np.unravel_index(ranked, estimates.shape), strict=True)):
        exact = shares.of(intact - found[place], comparisons=len(cuts)) if place < len(cuts) else {}
        ends = {
            "source": graph.writers[writer],
            **dict(zip(("destination", "input"), graph.readers[reader], strict=True)),
        }
        rows.append({**ends, "estimate": float(estimates[reader, writer]), "exact": exact.get("shift")})
        rows[-1] |= {name: exact.get(name) for name in ("share", "low", "high")}
    curve = tabulate(_curve_rows(sizes, len(edges), np.array(found[len(cuts) :]) - twins, shares))
    examples = (item.row({"margin": a, "twin_margin": b}) for item, a, b in zip(items, intact, twins, strict=True))
    return EdgeCircuit(
        role=role,
        layer=task.layer,
        full_shift=float(shares.whole.mean()),
        full_interval=shares.bootstrap.interval(shares.whole),
        tables={"main": curve, "faithfulness": curve, "edges": tabulate(rows), "examples": tabulate(examples)},
        **study.conclude(role=role, unit="edge", **only_construction(task, items)),
    )
