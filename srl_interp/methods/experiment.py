"""A model, its questions and a protocol, with the cached steps that every study shares."""

from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import replace
from functools import cached_property

import numpy as np
import torch

from srl_interp.engine.cache import Arrays, Cache
from srl_interp.engine.edits import Edit
from srl_interp.engine.encoding import Encoded, hash_items
from srl_interp.engine.runner import Runner
from srl_interp.models.loading import untrained_twin
from srl_interp.models.model import Model
from srl_interp.options.protocols import Protocol
from srl_interp.readouts.base import Fitting, Readout, Scores
from srl_interp.readouts.kinds import find_readout
from srl_interp.readouts.states import SentenceStates
from srl_interp.support.errors import DataError, OptionError

from .interventions import Intervention
from .profiles import Profiles
from .recording import Recorder, read_states, storage_dtype
from .samples import MIN_QUESTIONS, Samples, hold_out, subsample

LAYER_SAMPLE = 1200
"""Training questions on which the layer is chosen; a third of them are held out to judge."""


class Experiment:
    """Chooses the layer, fits the readout and scores edits. Each step runs when it is first needed, and only once.

    Attributes:
        kind: The class of the protocol's readout.
        lowest: The lowest layer that may be read.
    """

    def __init__(self, runner: Runner, samples: Samples, protocol: Protocol, *, lowest: int = 1) -> None:
        self.runner, self.samples, self.protocol, self.lowest = runner, samples, protocol, lowest
        self.kind, self.seed = find_readout(protocol.readout), samples.seed
        self.profiles = Profiles(runner, samples, protocol)
        if protocol.positions == "predicate" and not all(item.verb for item in (*samples.scorable, *samples.train)):
            raise DataError("positions='predicate' needs the predicate's place in every training and scored sentence.")

    @property
    def model(self) -> Model:
        return self.runner.model

    @property
    def cache(self) -> Cache:
        return self.runner.cache

    @property
    def selector(self) -> "Experiment":
        """The experiment in which targets are selected."""
        return self

    def describe(self) -> dict[str, object]:
        """What a result's settings say of the data."""
        return self.samples.describe()

    def inputs(self, items: Sequence[Encoded]) -> list[list[Encoded]]:
        """For each example, the model's inputs whose evidence adds up to its own."""
        return [[item] for item in items]

    @cached_property
    def layer(self) -> int:
        """The layer read. The best is the one whose readout does best on held-out training questions."""
        asked, top = self.protocol.layer, self.model.n_layers
        if self.kind.trained and asked not in ("best", "final", top):
            raise OptionError("A fine-tuned model's own head reads the final layer. Drop layer=, or fit a new readout.")
        if asked == "final" or self.kind.trained or (asked == "best" and self.lowest == top):
            return top
        if isinstance(asked, int):
            if not self.lowest <= asked <= top:
                raise OptionError(
                    f"layer must be from {self.lowest} to {top}, not {asked}. It counts the blocks that run before "
                    f"the readout, so block {self.lowest - 1} has no effect on any lower layer."
                )
            return asked
        return self.lowest + int(self.layer_quality[self.lowest - 1 :].argmax())

    @cached_property
    def layer_quality(self) -> np.ndarray:
        """The judged measure on held-out training questions, of a quick readout of each layer from 1."""
        items = subsample(self.samples.fitted, LAYER_SAMPLE, "layer", self.seed)

        def compute() -> Arrays:
            fitted, held = hold_out(items, 1 / 3, "layer", self.seed)
            roles = self.fitted_roles(fitted, least=1)
            held = [item for item in held if not roles or item.example.role in roles]
            if not held:
                raise DataError("There are too few training sentences to choose a layer. Pass layer=.")
            scores = self.score_layers(held, self.quick_fit(fitted, roles, range(1, self.model.n_layers + 1))).values()
            return {"quality": np.array([own[self.kind.judged.name].mean() for own in scores])}

        return self.cache.fetch("layers", self.runner.key(items, self.kind.name, self.seed), compute)["quality"]

    def quick_fit(
        self, items: Sequence[Encoded], roles: tuple[str, ...], layers: Sequence[int], edit: Edit | None = None
    ) -> dict[int, Readout]:
        """A readout of each layer from a few questions, with one seed and no early stopping."""
        protocol = Protocol(readout=self.kind.name)
        dtype = storage_dtype(self.model, items, len(layers), self.kind.compact)
        return self.kind.fit(replace(self.fitting(items, [], roles, layers, edit, (), dtype), protocol=protocol))

    def fitted_roles(self, items: Sequence[Encoded], least: int = MIN_QUESTIONS) -> tuple[str, ...]:
        """The roles that get weights of their own from these questions; none if the readout does not go by role."""
        counts = Counter(item.example.role for item in items)
        return tuple(sorted(role for role in counts if counts[role] >= least)) if self.kind.by_role else ()

    def fitting(
        self,
        items: Sequence[Encoded],
        held_out: Sequence[Encoded],
        roles: tuple[str, ...],
        layers: Sequence[int],
        edit: Edit | None = None,
        recorders: Sequence[Recorder] = (),
        dtype: torch.dtype = torch.float32,
    ) -> Fitting:
        """What the readout needs in order to be fitted on these questions. The `recorders` share its passes."""

        def read(some: Sequence[Encoded], label: str) -> dict[int, SentenceStates]:
            return read_states(self.model, some, layers, recorders=recorders, edit=edit, label=label, dtype=dtype)

        return Fitting(self.model, items, held_out, roles, layers, self.protocol, self.seed, read)

    def fit(
        self, layers: Sequence[int], *, edit: Edit | None = None, recorders: Sequence[Recorder] = ()
    ) -> dict[int, Readout]:
        """The protocol's readout at each layer, of the model as it is or under an edit."""
        protocol, samples = self.protocol, self.samples
        items, held = samples.stopping(protocol.select_on) if protocol.fit == "adamw" else (samples.fitted, [])
        present = {item.example.role for item in items}
        roles = tuple(role for role in self.fitted_roles(samples.fitted) if role in present)
        if self.kind.by_role and not roles:
            raise DataError(f"No role of {samples.corpus.name} has {MIN_QUESTIONS} training questions. Add some.")
        cache = Cache(None) if self.kind.trained or (edit and edit.key() is None) else self.cache
        dtype = storage_dtype(self.model, [*items, *held], len(layers), self.kind.compact)
        method = [self.kind.name, protocol.fit, protocol.seeds, self.seed, str(dtype)]
        key = self.runner.key(items, method, roles, hash_items(held), edit and edit.key())
        stored = {layer: state for layer in layers if (state := cache.get("probe", [*key, layer]))}
        fitting = self.fitting(
            items, held, roles, [layer for layer in layers if layer not in stored], edit, recorders, dtype
        )
        fresh = self.kind.fit(fitting) if fitting.layers else {}
        for layer, readout in fresh.items():
            cache.put("probe", [*key, layer], readout.state())
        return {layer: fresh.get(layer) or self.kind.restore(stored[layer], fitting) for layer in layers}

    @cached_property
    def readout(self) -> Readout:
        """The readout of the layer read."""
        return self.fit([self.layer])[self.layer]

    def prepare(self, sites: Sequence[str], on: str = "train") -> None:
        """Fit the readout and profile these sites below it in one pass, not one each."""
        recorders = [self.profiles.recorder(site, on, range(self.layer)) for site in sites]
        if "readout" not in vars(self):
            self.readout = self.fit([self.layer], recorders=recorders)[self.layer]
        for recorder in recorders:
            self.profiles.keep(recorder, on)

    def intervention(
        self, coordinates: Mapping[int, Sequence[int] | None], site: str = "neurons", positions: str | None = None
    ) -> Intervention:
        """The edit that replaces these coordinates of a site, by the protocol's method and at its positions."""
        method, positions = self.protocol.method, positions or self.protocol.positions
        profiles = {} if method == "zero" else self.profiles.of(site, "train", list(coordinates))
        in_place = not self.runner.identity["user_hooks"]
        return Intervention(site, coordinates, method, positions, profiles, self.seed, in_place)

    def evidence(
        self, items: Sequence[Encoded], edits: Sequence[Edit | None], label: str, readout: Readout
    ) -> list[Arrays]:
        """The readout's evidence for each example, under each edit."""
        return self.runner.run(items, self.layer, edits, readout.evidence, label, readout.key(), readout.reads)

    def score(
        self,
        items: Sequence[Encoded],
        edits: Sequence[Edit | None],
        label: str = "Scoring",
        readout: Readout | None = None,
    ) -> list[Scores]:
        """The readout's scores under each edit; None is the unedited model."""
        readout = readout or self.readout
        evidence = self.evidence(items, edits, label, readout)
        # Scoring takes the edits for further seeds, so that its work on each question is done once.
        scores = readout.score(join_seeds(evidence), items)
        parts = {name: np.split(values, len(edits)) for name, values in scores.items()}
        return [{name: own[index] for name, own in parts.items()} for index in range(len(edits))]

    def score_layers(
        self, items: Sequence[Encoded], readouts: Mapping[int, Readout], edit: Edit | None = None
    ) -> dict[int, Scores]:
        """The scores of each layer's readout, from one pass."""
        reads = [(layer, readout.evidence) for layer, readout in readouts.items()]
        evidence = dict(zip(readouts, self.runner.run_layers(items, reads, "Scoring layers", edit), strict=True))
        return {layer: readout.score(evidence[layer], items) for layer, readout in readouts.items()}

    def twin(self) -> "Experiment":
        """The same experiment on an untrained model of the same architecture."""
        return Experiment(Runner(untrained_twin(self.model, self.seed), self.cache), self.samples, self.protocol)

    def others(self, role: str) -> list[Encoded]:
        """A sample of the other roles' scored questions. With folds, it is all of them."""
        fitted = self.fitted_roles(self.samples.fitted)
        rest = [i for i in self.samples.scorable if i.example.role != role and (not fitted or i.example.role in fitted)]
        most = len(rest) if self.samples.folds and self.protocol.others else self.protocol.others
        size = min(most, self.samples.limit or most)
        return self.samples.pick(rest, size, "others") if size else []


def join_seeds(parts: Sequence[Scores]) -> Scores:
    """Scores of the same questions, as those of one readout with all their seeds."""
    return {name: np.concatenate([part[name] for part in parts]) for name in parts[0]}
