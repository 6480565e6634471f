"""`circuit(unit="edge")`: a decoder as a graph of edges, from what writes into the stream to what reads it later.

The writers are the embeddings, each head and each MLP. The readers are each head's query, key and value, each MLP and
the output. An edge covers all positions. To *cut* one is to give its reader the writer's output in the counterfactual.
Every edge is estimated by its gradient, the strongest are confirmed, and the circuits that they make are tested.
"""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from einops import repeat
from jaxtyping import Bool, Float
from torch import Tensor

from srl_interp.engine.batching import Batch
from srl_interp.engine.fused import fused_parts
from srl_interp.engine.runner import Evidence, gather, map_batches
from srl_interp.errors import ModelError, OptionError
from srl_interp.models.fused import Function, rotate
from srl_interp.models.model import States
from srl_interp.patching.results import EdgeCircuit
from srl_interp.patching.units import FullShift, Patchers, only_construction
from srl_interp.results.tables import Table, tabulate
from srl_interp.results.wording import MARGIN
from srl_interp.scoring.counterfactuals import Paired, PatchScorer
from srl_interp.scoring.scorer import ItemValues, inputs_of, sum_by_item
from srl_interp.stats.bootstrap import Shares
from srl_interp.study import Study
from srl_interp.support.progress import one_bar, step
from srl_interp.support.values import generator

Cut = Bool[np.ndarray, "reader writer"]
Outputs = Float[Tensor, "writer batch position width"]
Read = Callable[[slice, int, States], tuple[Tensor, Sequence[int]]]
"""From some readers, the number of writers before them and the stream, to their distinct inputs and each one's own."""


@dataclass(frozen=True)
class _Pass:
    """What a run wrote, and the stream that entered each block and that left the last."""

    outputs: Outputs
    streams: list[States]


def _plain(readers: slice, writers: int, stream: States) -> tuple[Tensor, Sequence[int]]:
    return stream[None], [0] * (readers.stop - readers.start)


class Graph:
    """The edges below the layer that is read.

    Attributes:
        writers: Their names, and `readers` each one's name and input.
        exists: Which writers come before each reader.
    """

    def __init__(self, patcher: PatchScorer) -> None:
        self.patcher = patcher
        self.model = model = patcher.model
        model.family.require("edges")
        if (parts := fused_parts(model)) is None:
            raise ModelError(
                f"{model.name} lacks the capability 'edges' as it is loaded. That needs TransformerLens 4, unprocessed "
                "weights and no hooks of your own."
            )
        self.parts = parts
        self.heads = model.n_heads
        self.d_head = int(model.hooked.cfg.d_head)

        self.writers = ["embeddings"]
        self.readers: list[tuple[str, str]] = []
        before: list[int] = []  # for each reader, how many writers come before it
        for block in range(patcher.layer):
            heads = [f"head {block}.{head}" for head in range(self.heads)]
            self.readers += [
                *((name, kind) for kind in ("query", "key", "value") for name in heads),
                (f"mlp {block}", "input"),
            ]
            before += [len(self.writers)] * 3 * self.heads
            before.append(len(self.writers) if parts.parallel else len(self.writers) + self.heads)
            self.writers += [*heads, f"mlp {block}"]
        self.readers.append(("output", "input"))
        self.before = [*before, len(self.writers)]
        self.exists: Cut = np.arange(len(self.writers)) < np.array(self.before)[:, None]
        self._maps = [[self._by_head(f) for f in (b.queries, b.keys, b.values)] for b in parts.blocks[: patcher.layer]]

    @torch.no_grad()
    def _by_head(self, project: Function) -> tuple[Float[Tensor, "head width part"], Float[Tensor, "head 1 part"]]:
        """A projection's weights and biases. Heads that share them each get their own."""
        assert isinstance(project, torch.nn.Module)
        own = project.get_parameter("weight")
        weight = own.T if isinstance(project, torch.nn.Linear) else own  # or a Conv1D
        bias = weight.new_zeros(weight.shape[1]) if project.bias is None else project.get_parameter("bias")
        groups = self.heads * self.d_head // weight.shape[1]
        pattern = "width (shared part) -> (shared group) width part"
        weights = repeat(weight, pattern, group=groups, part=self.d_head)
        biases = repeat(bias[None], pattern, group=groups, part=self.d_head)
        return weights.detach().contiguous(), biases.detach()

    def _run(
        self, batch: Batch, read: Callable[[Outputs], Read], resume: tuple[int, _Pass] | None = None
    ) -> tuple[States, _Pass]:
        """The state that the scorer reads, when `read` says what each reader gets from the outputs so far."""
        model, shape, count = self.model, batch.tokens.shape, 3 * self.heads
        positions = torch.arange(shape[1], device=model.device).expand(shape).flatten()
        embedded = self.parts.embed(batch.tokens.flatten(), positions, None)
        rotations, start = self.parts.rotations(embedded, positions), resume[0] if resume else 0
        outputs = resume[1].outputs.clone() if resume else embedded.new_zeros(len(self.writers), *shape, model.d_model)
        streams = resume[1].streams[: start + 1] if resume else [embedded.unflatten(0, shape)]
        outputs[0], get = streams[0].detach(), read(outputs)
        for index, block in list(enumerate(self.parts.blocks))[start : self.patcher.layer]:
            reader, writer, stream = index * (count + 1), 1 + index * (self.heads + 1), streams[-1]
            inputs, owners = get(slice(reader, reader + count), writer, stream)
            normed, projected = block.attention_norm(inputs).flatten(1, 2), []
            for kind, (weights, biases) in enumerate(self._maps[index]):
                theirs = owners[kind * self.heads : (kind + 1) * self.heads]
                # The bias is added before the product is rounded, as in the model's own layer.
                by_head = [torch.addmm(b, normed[n], w) for n, w, b in zip(theirs, weights, biases, strict=True)]
                projected.append(torch.stack(by_head, 1))
            rotation = rotations.get(block.rotation)
            queries, keys = (
                rotate(block.query_norm(projected[0]), rotation),
                rotate(block.key_norm(projected[1]), rotation),
            )
            z = block.attend(*(part.unflatten(0, shape) for part in (queries, keys, projected[2])), None)  # type: ignore[call-arg]
            writing = model.backend.writing_weights("heads", index).detach().unflatten(0, (self.heads, -1))
            outputs[writer : writer + self.heads] = torch.einsum("bphd,hdw->hbpw", z.detach(), writing)
            middle = stream + block.attention_out(z.flatten(2))
            reader += count
            inputs, _ = get(slice(reader, reader + 1), self.before[reader], stream if self.parts.parallel else middle)
            mlp = block.down(block.neurons(block.mlp_norm(inputs[0])))
            outputs[writer + self.heads] = mlp.detach()
            streams.append(middle + mlp)
        last = get(slice(len(self.readers) - 1, len(self.readers)), len(self.writers), streams[-1])[0][0]
        last = self.parts.final_norm(last) if self.patcher.layer == model.n_layers else last
        return batch.watched(last, self.patcher.layer), _Pass(outputs, streams)

    def _counterfactual_outputs(self, batch: Batch) -> Outputs:
        return self._run(batch.counterfactuals(self.model.tokenizer.padding), lambda _: _plain)[1].outputs

    def estimate(self, items: Sequence[Paired]) -> Float[np.ndarray, "reader writer"]:
        """To first order, how far cutting each edge lowers the mean margin: gradient × change in output."""

        def work(batch: Batch) -> Tensor:
            theirs, handles = self._counterfactual_outputs(batch), list[Tensor]()

            def tracked(readers: slice, writers: int, stream: States) -> tuple[Tensor, Sequence[int]]:
                handles.append(stream.new_zeros(readers.stop - readers.start, *stream.shape, requires_grad=True))
                return stream + handles[-1], range(len(handles[-1]))

            with torch.enable_grad():
                state, ours = self._run(batch, lambda _: tracked)
                gradients = torch.autograd.grad(self.patcher.evidence(state, batch)[MARGIN.name].sum(), handles)
            gaps = (ours.outputs - theirs).flatten(1).float().T
            return torch.cat([gradient.flatten(1).float() @ gaps for gradient in gradients])

        batches = map_batches(self.model, inputs_of(items), work, "Estimating edges", weight=4)
        total = sum(part.cpu().double() for _, part in batches)
        return np.asarray(total) * self.exists / len(items)

    def margins(self, items: Sequence[Paired], cuts: Sequence[Cut]) -> Float[np.ndarray, "cut item"]:
        """Each item's margin with each set of edges cut."""
        size = 3 * self.heads + 1

        def work(batch: Batch) -> list[Evidence]:
            theirs, (_, intact) = self._counterfactual_outputs(batch), self._run(batch, lambda _: _plain)

            def evidence(cut: Cut) -> Evidence:
                def reading(outputs: Outputs) -> Read:
                    gaps, known = torch.empty_like(outputs), 0

                    def read(readers: slice, writers: int, stream: States) -> tuple[Tensor, Sequence[int]]:
                        nonlocal known
                        rows, owners = np.unique(cut[readers, :writers], axis=0, return_inverse=True)
                        if not rows.any():
                            return _plain(readers, writers, stream)
                        gaps[known:writers], known = outputs[known:writers] - theirs[known:writers], max(known, writers)
                        taken = torch.from_numpy(rows).to(stream)
                        inputs = torch.addmm(stream.flatten(), taken, gaps[:writers].flatten(1), alpha=-1)
                        return inputs.view(-1, *stream.shape), owners.ravel().tolist()

                    return read

                start = int(cut.any(1).argmax()) // size if cut.any() else self.patcher.layer
                return self.patcher.evidence(self._run(batch, reading, (start, intact))[0], batch)

            return [evidence(cut & self.exists) for cut in cuts]

        by_cut = gather(map_batches(self.model, inputs_of(items), work, "Cutting edges", weight=4))
        return sum_by_item(np.concatenate([evidence[MARGIN.name] for evidence in by_cut]), items)


ESTIMATE_ON = 200
CONFIRMED = 20
"""The number of edges that are really cut, one at a time."""
RANDOM = 2
"""The number of random circuits of each size."""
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
    """`kept` has each size's circuit and then its random ones, as margins above the counterfactuals'."""
    for size, (circuit, *random) in zip(sizes, kept.reshape(len(sizes), 1 + RANDOM, -1), strict=True):
        found, chance = shares.of(circuit), shares.of(np.mean(random, 0))["share"]
        interval = {"low": found["low"], "high": found["high"]}
        yield {"edges": size, "fraction": size / total, "faithfulness": found["share"], **interval, "random": chance}


def _rounding_warnings(graph: Graph, rebuilt: ItemValues, own: ItemValues, full: FullShift) -> list[str]:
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


def _cut_edges(patchers: Patchers, role: str) -> tuple[dict[str, Table], ItemValues]:
    """The tables of edges and of circuits, and the graph's margins with no edge cut.

    In folds, each fold's circuits follow its own ranking, and an edge is cut alone only if all folds rank it highly.
    """
    graphs = [Graph(own.scorer) for own in patchers.each]
    graph, edges, seed = graphs[0], np.flatnonzero(graphs[0].exists), patchers.whole.seed

    def by_size(estimates: np.ndarray) -> np.ndarray:
        return np.asarray(edges[np.argsort(-np.abs(estimates.flat[edges]), kind="stable")])

    step("Estimating edges", 0.2)
    by_round = [own.estimate(own.patcher.items.training_units(role, ESTIMATE_ON)) for own in graphs]
    rankings, estimates = [by_size(own) for own in by_round], np.mean(by_round, 0)
    ranked = by_size(estimates)
    confirmed = [edge for edge in ranked[:CONFIRMED] if all(edge in ranking[:CONFIRMED] for ranking in rankings)]
    sizes = sorted({max(1, round(share * len(edges))) for share in SIZES})
    random_orders = [generator("edges", seed, number).permutation(edges) for number in range(RANDOM)]

    step("Cutting edges", 0.75)
    cuts = [_marking(graph, edges[:0]), *(_marking(graph, np.array([edge])) for edge in confirmed)]
    margins = []
    for own, own_graph, ranking in zip(patchers.each, graphs, rankings, strict=True):
        circuits = [~_marking(graph, order[:size]) for size in sizes for order in (ranking, *random_orders)]
        margins.append(np.array(own_graph.margins(own.items, [*cuts, *circuits])))
    (intact, *found), (swapped,) = patchers.rounds.join_values(margins)[0], patchers.swapped

    shares, rows = Shares(intact - swapped, patchers.full.bootstrap), []
    when_cut = dict(zip(confirmed, found, strict=False))
    for edge, reader, writer in zip(ranked, *np.unravel_index(ranked, estimates.shape), strict=True):
        exact = shares.of(intact - when_cut[edge], comparisons=len(confirmed)) if edge in when_cut else {}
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
    curve = tabulate(_curve_rows(sizes, len(edges), np.array(found[len(confirmed) :]) - swapped, shares))
    return {"main": curve, "faithfulness": curve, "edges": tabulate(rows)}, intact


@one_bar()
def trace_edges(study: Study) -> EdgeCircuit:
    """Edges are ranked on training items by the size of their estimates, and everything is tested on held-out ones."""
    if study.selector is not study.scorer:
        raise OptionError(
            "unit='edge' ranks and tests edges on one set of prompts. Pass the prompts as data=, not as score_on=."
        )
    study.scorer.choose_layer()
    patcher, role = PatchScorer(study.scorer), study.role
    graph = Graph(patcher)  # refuses a model whose edges are not known, before any work

    step("Scoring the counterfactuals", 0.05)
    patchers = Patchers.of(study, patcher.items.familiar(role))
    items, (intact,), (swapped,), full = patchers.items, patchers.intact, patchers.swapped, patchers.full
    warnings = full.warnings()
    if full.ends_study:
        curve: Table = dict.fromkeys(_CURVE_COLUMNS, ())
        tables = {"main": curve, "faithfulness": curve, "edges": dict.fromkeys(_EDGE_COLUMNS, ())}
    else:
        tables, rebuilt = _cut_edges(patchers, role)
        warnings += _rounding_warnings(graph, rebuilt, intact, full)

    examples = (item.row({"margin": a, "twin_margin": b}) for item, a, b in zip(items, intact, swapped, strict=True))
    return EdgeCircuit(
        role=role,
        layer=patcher.layer,
        full_shift=full.mean,
        full_interval=full.interval,
        obstacle=full.obstacle,
        tables={**tables, "examples": tabulate(examples)},
        settings=study.settings(role=role, unit="edge", **only_construction(items, patcher.items.scored(role))),
        warnings=study.warnings(warnings),
    )
