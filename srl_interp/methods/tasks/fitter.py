"""Fitting a protocol's readout on a run's questions, at one layer or at many."""

from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import replace

import numpy as np

from srl_interp.data.sampling import partition, sample
from srl_interp.engine.cache import Arrays, Cache
from srl_interp.engine.edits import Edit
from srl_interp.engine.encoding import Encoded, hash_items
from srl_interp.engine.runner import Runner
from srl_interp.methods.sites.recording import Recorder, read_states, storage_dtype
from srl_interp.options.protocols import Protocol
from srl_interp.readouts.base import Fitting, Readout, Scores
from srl_interp.readouts.kinds import find_readout
from srl_interp.readouts.states import SentenceStates
from srl_interp.stats.sample_size import MIN_ITEMS
from srl_interp.support.errors import DataError

from .samples import Samples

QUICK_SAMPLE = 1200
"""Training questions for a quick readout. To choose the layer, a third of them are held out to judge."""


class Fitter:
    """Fits readouts of the class `kind`, through the cache."""

    def __init__(self, runner: Runner, samples: Samples, protocol: Protocol) -> None:
        self.runner, self.samples, self.protocol, self.seed = runner, samples, protocol, samples.seed
        self.kind = find_readout(protocol.readout)

    def roles_of(self, items: Sequence[Encoded], least: int = MIN_ITEMS) -> tuple[str, ...]:
        """The roles that get weights of their own from these questions; none if the readout does not go by role."""
        counts = Counter(item.role for item in items)
        return tuple(sorted(role for role in counts if counts[role] >= least)) if self.kind.traits.by_role else ()

    def fitting(
        self,
        items: Sequence[Encoded],
        held_out: Sequence[Encoded],
        roles: tuple[str, ...],
        layers: Sequence[int],
        edit: Edit | None = None,
        recorders: Sequence[Recorder] = (),
    ) -> Fitting:
        """What the readout needs in order to be fitted on these questions. The `recorders` share its passes."""
        model = self.runner.model
        dtype = storage_dtype(model, [*items, *held_out], len(layers), self.kind.traits.compact)

        def read(some: Sequence[Encoded], label: str) -> dict[int, SentenceStates]:
            compact = self.kind.traits.compact
            return read_states(
                model, some, layers, recorders=recorders, edit=edit, label=label, dtype=dtype, compact=compact
            )

        return Fitting(model, items, held_out, roles, layers, self.protocol, self.seed, read, dtype)

    def fit(
        self, layers: Sequence[int], *, edit: Edit | None = None, recorders: Sequence[Recorder] = ()
    ) -> dict[int, Readout]:
        """The protocol's readout at each layer, of the model as it is or under an edit."""
        protocol, samples = self.protocol, self.samples
        items, held = samples.stopping(protocol.select_on) if protocol.fit == "adamw" else (samples.fitted, [])
        present = {item.role for item in items}
        roles = tuple(role for role in self.roles_of(samples.fitted) if role in present)
        if self.kind.traits.by_role and not roles:
            raise DataError(f"No role of {samples.corpus.name} has {MIN_ITEMS} training questions. Add some.")
        cache = Cache(None) if self.kind.traits.trained or (edit and edit.key() is None) else self.runner.cache
        fitting = self.fitting(items, held, roles, layers, edit, recorders)
        method = [self.kind.name, protocol.fit, protocol.seeds, self.seed, str(fitting.dtype)]
        key = self.runner.key(items, method, roles, hash_items(held), edit and edit.key())
        stored = {layer: state for layer in layers if (state := cache.get("probe", [*key, layer]))}
        missing = [layer for layer in layers if layer not in stored]
        fresh = self.kind.fit(replace(fitting, layers=missing)) if missing else {}
        for layer, readout in fresh.items():
            cache.put("probe", [*key, layer], readout.state())
        return {layer: fresh.get(layer) or self.kind.restore(stored[layer], fitting) for layer in layers}

    def quick_fit(
        self, items: Sequence[Encoded], layers: Sequence[int], edit: Edit | None = None, draw: int = 0
    ) -> dict[int, Readout]:
        """A readout of each layer from a few questions, with one seed. Each `draw` has another."""
        fitting = self.fitting(items, [], self.roles_of(items, least=1), layers, edit)
        return self.kind.fit(
            replace(fitting, protocol=Protocol(name="standard", readout=self.kind.name), seed=self.seed + draw)
        )

    def layer_quality(self) -> np.ndarray:
        """The judged measure on held-out training questions, of a quick readout of each layer from 1."""
        items = sample(self.samples.fitted, QUICK_SAMPLE, "layer", self.seed)

        def compute() -> Arrays:
            fitted, held = partition(items, (1 - 1 / 3, 1 / 3), "layer", self.seed)
            roles = self.roles_of(fitted, least=1)
            if not (held := [item for item in held if not roles or item.role in roles]):
                raise DataError("There are too few training sentences to choose a layer. Pass layer=.")
            by_layer = self.score_layers(held, self.quick_fit(fitted, range(1, self.runner.model.n_layers + 1)))
            return {"quality": np.array([scores[self.kind.judged.name].mean() for scores in by_layer.values()])}

        return self.runner.cache.fetch("layers", self.runner.key(items, self.kind.name, self.seed), compute)["quality"]

    def score_layers(
        self, items: Sequence[Encoded], readouts: Mapping[int, Readout], edit: Edit | None = None
    ) -> dict[int, Scores]:
        """The scores of each layer's readout, from one pass."""
        reads = [(layer, readout.evidence) for layer, readout in readouts.items()]
        evidence = dict(zip(readouts, self.runner.run_layers(items, reads, "Scoring layers", edit), strict=True))
        return {layer: readout.score(evidence[layer], items) for layer, readout in readouts.items()}
