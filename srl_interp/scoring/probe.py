"""Scoring questions by a probe: choosing its layer, fitting it through the cache, and its baselines."""

from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any, Self

import numpy as np

from srl_interp.data.splits import items_where, partition, sample
from srl_interp.engine.batching import Batch
from srl_interp.engine.cache import Arrays, Cache
from srl_interp.engine.edits import Edit
from srl_interp.engine.inputs import Question, hash_items
from srl_interp.engine.runner import Evidence, Runner
from srl_interp.errors import DataError, OptionError
from srl_interp.models.loading import untrained_model
from srl_interp.models.model import Model, States
from srl_interp.models.torch_state import release_models
from srl_interp.probes import find_probe
from srl_interp.probes.base import Fitting, Probe, Scores, SentenceStates
from srl_interp.probes.spans import has_own_head
from srl_interp.protocol import Protocol
from srl_interp.scoring.profiles import Recorder, read_states, storage_dtype
from srl_interp.scoring.questions import Questions
from srl_interp.scoring.scorer import ItemValues, Scorer
from srl_interp.stats.verdicts import MIN_ITEMS

QUICK_SAMPLE = 1200
"""The training questions of a quick probe. To choose the layer, a third of them are held out to judge it."""


def with_own_head(model: Model, protocol: Protocol) -> Protocol:
    """A fine-tuned model is scored with its own head, unless the caller asked for another probe or layer."""
    asked_for_another = "readout" in protocol.changes or "fit" in protocol.changes or isinstance(protocol.layer, int)
    if asked_for_another or not has_own_head(model):
        return protocol
    return Protocol.named(protocol, readout="own", layer="final", seeds=1, uncertainty="bootstrap")


class ProbeScorer(Scorer):
    """Answers each question with a span of its sentence, by a probe that is fitted on the model's states.

    Attributes:
        kind: The class of the probe.
        probe: The fitted probe, once `fit` has run.
    """

    items: Questions
    probe: Probe

    def __init__(self, runner: Runner, protocol: Protocol, questions: Questions) -> None:
        super().__init__(runner, protocol, questions)
        self.kind = find_probe(protocol.readout)
        self.name = self.kind.name
        self.shown = self.kind.shown
        self.judged = self.kind.judged
        self.reads = self.kind.reads
        if protocol.positions == "predicate" and not all(one.verb for one in (*questions.scorable, *questions.train)):
            raise DataError("positions='predicate' needs the predicate's place in every training and scored sentence.")

    def choose_layer(self, lowest: int = 1) -> None:
        """The best layer is the one whose quick probe does best on held-out training questions."""
        super().choose_layer(lowest)
        asked, top = self.protocol.layer, self.model.n_layers
        if self.kind.traits.trained:
            if asked not in ("best", "final", top):
                raise OptionError(
                    "A fine-tuned model's own head reads the final layer. Drop layer=, or fit a new probe."
                )
        elif isinstance(asked, int):
            if not lowest <= asked <= top:
                raise OptionError(
                    f"layer must be from {lowest} to {top}, not {asked}. It counts the blocks that run before "
                    f"the probe, so block {lowest - 1} has no effect on any lower layer."
                )
            self.layer = asked
        elif asked == "best" and top > 1:
            quality = self._quality_by_layer()
            best = 1 + int(quality.argmax())
            self.layer = lowest + int(quality[lowest - 1 :].argmax())
            if best < lowest:
                self.items.notes.append(
                    f"The probe is at layer {self.layer}, not at its best layer, {best}, because what was given "
                    f"reaches block {lowest - 1} and can only affect later layers. Give only blocks below {best} to "
                    "read there."
                )

    def _quality_by_layer(self) -> np.ndarray:
        """The judged measure of a quick probe on held-out training questions, for each layer from 1."""
        questions = sample(self.items.fitted, QUICK_SAMPLE, "layer", self.seed)

        def compute() -> Arrays:
            fitted, held_out = partition(questions, (1 - 1 / 3, 1 / 3), "layer", self.seed)
            if self.kind.traits.by_role:
                roles = self.roles_with_weights(fitted, fewest=1)
                held_out = [question for question in held_out if question.role in roles]
            if not held_out:
                raise DataError("There are too few training sentences to choose a layer. Pass layer=.")
            probes = self.fit_quickly(fitted, range(1, self.model.n_layers + 1))
            by_layer = self.score_layers(held_out, probes)
            return {"quality": np.array([scores[self.judged.name].mean() for scores in by_layer.values()])}

        key = self.runner.key(questions, self.kind.name, self.seed)
        return self.runner.cache.fetch("layers", key, compute)["quality"]

    def fit(self, sites: Sequence[str] = (), *, pooled: bool = True) -> None:
        """The sites are recorded in the same pass that reads the probe's states."""
        recorders = [
            self.profiles.recorder(site, self.profiles.split_for(site), range(self.layer), pooled=pooled)
            for site in sites
        ]
        self.probe = self.fit_layers([self.layer], recorders=recorders)[self.layer]
        for recorder in recorders:
            self.profiles.keep(recorder, self.profiles.split_for(recorder.site))

    def roles_with_weights(self, questions: Sequence[Question], fewest: int = MIN_ITEMS) -> tuple[str, ...]:
        """The roles that get weights of their own from these questions; none if the probe does not go by role."""
        if not self.kind.traits.by_role:
            return ()
        counts = Counter(question.role for question in questions)
        return self.items.in_probe_order(role for role, count in counts.items() if count >= fewest)

    def fitting(
        self,
        questions: Sequence[Question],
        held_out: Sequence[Question],
        roles: tuple[str, ...],
        layers: Sequence[int],
        edit: Edit | None = None,
        recorders: Sequence[Recorder] = (),
        *,
        as_alone: bool = False,
    ) -> Fitting:
        """What the probe needs in order to be fitted on these questions. The `recorders` share its passes."""
        compact = self.kind.traits.compact
        dtype = storage_dtype(self.model, [*questions, *held_out], 1 if as_alone else len(layers), compact)

        def read(some: Sequence[Question], label: str) -> dict[int, SentenceStates]:
            return read_states(
                self.model, some, layers, recorders=recorders, edit=edit, label=label, dtype=dtype, compact=compact
            )

        return Fitting(self.model, questions, held_out, roles, layers, self.protocol, self.seed, read, dtype)

    def fit_layers(
        self,
        layers: Sequence[int],
        *,
        edit: Edit | None = None,
        recorders: Sequence[Recorder] = (),
        as_alone: bool = False,
    ) -> dict[int, Probe]:
        """The protocol's probe at each of these layers, of the model as it is or under an edit.

        Args:
            as_alone: Give each layer the very probe that `fit` would. Otherwise the states of many layers may be kept
                in lower precision than those of one, to save memory.
        """
        questions, held_out = self.items.fitted, list[Question]()
        if self.protocol.fit == "adamw":
            questions, held_out = self.items.fitted_and_held_out()
        present = {question.role for question in questions}
        roles = tuple(role for role in self.roles_with_weights(self.items.fitted) if role in present)
        if self.kind.traits.by_role and not roles:
            raise DataError(f"No role of {self.items.corpus.name} has {MIN_ITEMS} training questions. Add some.")
        fitting = self.fitting(questions, held_out, roles, layers, edit, recorders, as_alone=as_alone)

        edit_key = None if edit is None else edit.key()
        can_be_cached = not self.kind.traits.trained and (edit is None or edit_key is not None)
        cache = self.runner.cache if can_be_cached else Cache(None)
        method = [self.kind.name, self.protocol.fit, self.protocol.seeds, self.seed, str(fitting.dtype)]
        key = self.runner.key(questions, method, roles, hash_items(held_out), edit_key)

        probes = {}
        for layer in layers:
            if state := cache.get("probe", [*key, layer]):
                probes[layer] = self.kind.restore(state, fitting)
        if missing := [layer for layer in layers if layer not in probes]:
            for layer, probe in self.kind.fit(replace(fitting, layers=missing)).items():
                cache.put("probe", [*key, layer], probe.state())
                probes[layer] = probe
        return {layer: probes[layer] for layer in layers}

    def fit_quickly(
        self, questions: Sequence[Question], layers: Sequence[int], edit: Edit | None = None, draw: int = 0
    ) -> dict[int, Probe]:
        """A probe of each layer from a few questions, with one seed. Each `draw` has another seed."""
        fitting = self.fitting(questions, [], self.roles_with_weights(questions, fewest=1), layers, edit)
        plain_protocol = Protocol(name="standard", readout=self.kind.name)
        return self.kind.fit(replace(fitting, protocol=plain_protocol, seed=self.seed + draw))

    def score_layers(
        self, questions: Sequence[Question], probes: Mapping[int, Probe], edit: Edit | None = None
    ) -> dict[int, Scores]:
        """The scores of each layer's probe, from one pass."""
        reads = [(layer, probe.evidence) for layer, probe in probes.items()]
        by_layer = self.runner.run_layers(questions, reads, "Scoring layers", edit)
        return {
            layer: probes[layer].score(evidence, questions) for layer, evidence in zip(probes, by_layer, strict=True)
        }

    def evidence(self, states: States, batch: Batch) -> Evidence:
        return self.probe.evidence(states, batch)

    def key(self) -> Any:
        return self.probe.key()

    def measure(self, evidence: Arrays, items: Sequence[Question]) -> Scores:
        return self.probe.score(evidence, items)

    def untrained(self) -> Self:
        runner = Runner(untrained_model(self.model, self.seed), self.runner.cache)
        scorer = type(self)(runner, self.protocol, self.items)
        scorer.layer = self.layer
        return scorer

    def no_model_baselines(self, items: Sequence[Question]) -> dict[str, ItemValues]:
        """A rule is fitted on the corpus that its question comes from, which may be the companion."""
        companion = self.items.companion
        borrowed = set(companion.scorable) if companion else set()
        is_borrowed = np.array([question in borrowed for question in items])

        baselines: dict[str, ItemValues] = {}
        for source, own in ((self.items, ~is_borrowed), (companion, is_borrowed)):
            if source and own.any():
                for rule, values in self.probe.floors(source.train, items_where(items, own)).items():
                    baselines.setdefault(rule, np.full(len(items), np.nan))[own] = values
        return {rule: values for rule, values in baselines.items() if np.isfinite(values).all()}

    def untrained_baseline(self, items: Sequence[Question]) -> ItemValues | None:
        if not self.kind.traits.needs_untrained:
            return None

        def compute() -> Arrays:
            untrained = self.untrained()
            untrained.fit()
            return untrained.score(items, [None], "Scoring an untrained model")[0]

        fit = [self.protocol.to_dict(), hash_items(self.items.fitted), self.layer, self.seed]
        scores = self.runner.cache.fetch("untrained", self.runner.key(items, fit), compute)
        release_models()
        return np.asarray(scores[self.shown.name].mean(0))
