"""Fitting a protocol's readout on a run's questions, at one layer or at many.

The task of finding a role's span in a sentence, through a readout that is fitted on the model's states.
"""

from collections import Counter, defaultdict
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from functools import cache, cached_property
from itertools import compress
from typing import Any, Self

import numpy as np

from srl_interp.data.corpus import UNKNOWN
from srl_interp.data.crossing import ELSEWHERE, FUNCTIONS, Crossing, column_value, find_crossing, function_of
from srl_interp.data.splits import partition, sample, units_of, whole_units
from srl_interp.engine.batching import Batch
from srl_interp.engine.cache import Arrays, Cache
from srl_interp.engine.edits import Edit
from srl_interp.engine.inputs import Question, hash_items
from srl_interp.engine.runner import Evidence, Runner
from srl_interp.errors import DataError, OptionError
from srl_interp.models.loading import untrained_model
from srl_interp.models.model import States
from srl_interp.models.torch_state import release_models
from srl_interp.probes import find_probe
from srl_interp.probes.base import Fitting, Probe, Scores, SentenceStates
from srl_interp.probes.spans import SpanProbe
from srl_interp.protocol import Protocol
from srl_interp.results.wording import MARGIN, UNRELATED
from srl_interp.scoring.counterfactuals import MIN_PAIRS, Pair, find_pairs
from srl_interp.scoring.profiles import Recorder, read_states, storage_dtype
from srl_interp.scoring.questions import Samples
from srl_interp.scoring.scorer import Among, Cell, Design, Labelled, Sides, Task, Twinned, Values, role_mask
from srl_interp.stats.verdicts import FEW_ITEMS, MIN_ITEMS, SMALL_GROUP

QUICK_SAMPLE = 1200
"""Training questions for a quick readout. To choose the layer, a third of them are held out to judge."""


class Fitter:
    """Fits readouts of the class `kind`, through the cache."""

    def __init__(self, runner: Runner, samples: Samples, protocol: Protocol) -> None:
        self.runner, self.samples, self.protocol, self.seed = runner, samples, protocol, samples.seed
        self.kind = find_probe(protocol.readout)

    def roles_of(self, items: Sequence[Question], least: int = MIN_ITEMS) -> tuple[str, ...]:
        """The roles that get weights of their own from these questions; none if the readout does not go by role."""
        counts = Counter(item.role for item in items)
        return tuple(sorted(role for role in counts if counts[role] >= least)) if self.kind.traits.by_role else ()

    def fitting(
        self,
        items: Sequence[Question],
        held_out: Sequence[Question],
        roles: tuple[str, ...],
        layers: Sequence[int],
        edit: Edit | None = None,
        recorders: Sequence[Recorder] = (),
    ) -> Fitting:
        """What the readout needs in order to be fitted on these questions. The `recorders` share its passes."""
        model = self.runner.model
        dtype = storage_dtype(model, [*items, *held_out], len(layers), self.kind.traits.compact)

        def read(some: Sequence[Question], label: str) -> dict[int, SentenceStates]:
            compact = self.kind.traits.compact
            return read_states(
                model, some, layers, recorders=recorders, edit=edit, label=label, dtype=dtype, compact=compact
            )

        return Fitting(model, items, held_out, roles, layers, self.protocol, self.seed, read, dtype)

    def fit(
        self, layers: Sequence[int], *, edit: Edit | None = None, recorders: Sequence[Recorder] = ()
    ) -> dict[int, Probe]:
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
        self, items: Sequence[Question], layers: Sequence[int], edit: Edit | None = None, draw: int = 0
    ) -> dict[int, Probe]:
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
        self, items: Sequence[Question], readouts: Mapping[int, Probe], edit: Edit | None = None
    ) -> dict[int, Scores]:
        """The scores of each layer's readout, from one pass."""
        reads = [(layer, readout.evidence) for layer, readout in readouts.items()]
        evidence = dict(zip(readouts, self.runner.run_layers(items, reads, "Scoring layers", edit), strict=True))
        return {layer: readout.score(evidence[layer], items) for layer, readout in readouts.items()}


PROFILE_SAMPLE = 8000
"""The most questions whose activations are kept for means and selection."""
CROSSED_SAMPLE = 4000
"""The same under `crossed`, which keeps two rows for each question. A companion corpus gives half of them."""


class QuestionTask(Task[Question]):
    """Questions about who did what, each answered by a span. `readout` exists once `fit` has run."""

    noun, others_name = "questions", "other roles"
    has_probe = True
    readout: Probe

    def __init__(self, runner: Runner, samples: Samples, protocol: Protocol) -> None:
        super().__init__(runner, protocol, seed=samples.seed, limit=samples.limit)
        self.samples, self.fitter, self.split = samples, Fitter(runner, samples, protocol), samples.split
        self.kind = kind = self.fitter.kind
        self.shown, self.judged, self.also, self.reads = kind.shown, kind.judged, kind.also, kind.reads
        self.labelled = cache(self.labelled)  # type: ignore[method-assign]
        if protocol.positions == "predicate" and not all(item.verb for item in (*samples.scorable, *samples.train)):
            raise DataError("positions='predicate' needs the predicate's place in every training and scored sentence.")

    @staticmethod
    def default_selection(protocol: Protocol) -> str:
        return "attribution" if protocol.crossed else "pca"

    def choose_layer(self, lowest: int = 1) -> None:
        """The best layer is the one whose readout does best on held-out training questions."""
        super().choose_layer(lowest)
        asked, top = self.protocol.layer, self.model.n_layers
        if self.kind.traits.trained and asked not in ("best", "final", top):
            raise OptionError("A fine-tuned model's own head reads the final layer. Drop layer=, or fit a new readout.")
        if isinstance(asked, int):
            if not lowest <= asked <= top:
                raise OptionError(
                    f"layer must be from {lowest} to {top}, not {asked}. It counts the blocks that run before "
                    f"the readout, so block {lowest - 1} has no effect on any lower layer."
                )
            self.layer = asked
        elif asked == "best" and not self.kind.traits.trained and top > 1:
            quality = self.fitter.layer_quality()
            self.layer, best = lowest + int(quality[lowest - 1 :].argmax()), 1 + int(quality.argmax())
            if best < lowest:
                self.notes.append(
                    f"The readout is at layer {self.layer}, not at its best layer, {best}, because what was given "
                    f"reaches block {lowest - 1} and can only affect later layers. Give only blocks below {best} to "
                    "read there."
                )

    def fit(self, sites: Sequence[str] = (), *, pooled: bool = True) -> None:
        """The sites are recorded in the same pass that reads the readout's states."""
        recorders = [
            self.profiles.recorder(site, self.profiles.split_for(site), range(self.layer), pooled=pooled)
            for site in sites
        ]
        self.readout = self.fitter.fit([self.layer], recorders=recorders)[self.layer]
        for recorder in recorders:
            self.profiles.keep(recorder, self.profiles.split_for(recorder.site))

    def untrained(self) -> Self:
        twin = type(self)(
            Runner(untrained_model(self.model, self.seed), self.runner.cache), self.samples, self.protocol
        )
        twin.layer = self.layer
        return twin

    def twin_scores(self, items: Sequence[Question]) -> Values | None:
        if not self.kind.traits.needs_untrained:
            return None

        def compute() -> Arrays:
            twin = self.untrained()
            twin.fit()
            return twin.score(items, [None], "Scoring the untrained twin")[0]

        fit = [self.protocol.to_dict(), hash_items(self.samples.fitted), self.layer, self.seed]
        scores = self.runner.cache.fetch("twin", self.runner.key(items, fit), compute)
        release_models()
        return scores[self.shown.name].mean(0)

    def refitted_scores(self, items: Sequence[Question], edit: Edit) -> Scores:
        if self.kind.traits.trained:
            raise OptionError("refit= needs a probe, not a model's own head. Give layer= as a number to fit one.")
        return self.fitter.score_layers(items, self.fitter.fit([self.layer], edit=edit), edit)[self.layer]

    def inputs(self, item: Question) -> Sequence[Question]:
        return [item]

    def evidence(self, states: States, batch: Batch) -> Evidence:
        return self.readout.evidence(states, batch)

    def key(self) -> Any:
        return self.readout.key()

    def measure(self, evidence: Arrays, items: Sequence[Question]) -> Scores:
        return self.readout.score(evidence, items)

    def _home(self, item: Question) -> Samples:
        """The samples that a scored question comes from: the corpus's or its companion's."""
        companion = self.samples.companion
        return companion if companion and any(item is other for other in companion.scorable) else self.samples

    def floors(self, items: Sequence[Question]) -> dict[str, Values]:
        return self.readout.floors(self._home(items[0]).train, items)

    def profiled(self, on: str) -> list[Question]:
        samples, size = self.samples, CROSSED_SAMPLE if self.protocol.crossed else PROFILE_SAMPLE
        if samples.companion:
            size //= 2
        items = samples.train if on == "train" else samples.in_order(samples.scored)
        added = sample(samples.companion.train, size, "profile", self.seed) if samples.companion else []
        return sample(items, size, "profile", self.seed, per_role=MIN_ITEMS) + added

    @property
    def selected_on(self) -> Sequence[Any]:
        """The questions that selection may see."""
        return self.profiles.inputs(self.protocol.select_on)

    def labelled(self, role: str) -> Labelled:
        examples = [item.example for item in self.selected_on]
        crossing = find_crossing(examples, role, MIN_ITEMS, self.rival_of(role))
        homes = [crossing.cell_of(example) for example in examples] if crossing else []
        cells = {cell: np.array([home == cell for home in homes]) for cell in (crossing.cells if crossing else ())}
        return Labelled([example.role for example in examples], list(map(function_of, examples)), cells)

    def training(self, role: str) -> list[Question]:
        return list(compress(self.selected_on, role_mask(self.selected_on, role)))

    def _by_function(self, role: str) -> list[list[Question]]:
        """Under `crossed`, the role's training questions as subject and elsewhere."""
        cells = self.labelled(role).cells if self.protocol.crossed else {}
        return [list(compress(self.selected_on, cells[role, function])) for function in FUNCTIONS if cells]

    def selection_measure(self, role: str) -> str:
        rivalled = [sum(item.rival is not None for item in items) for items in self._by_function(role)]
        usable = issubclass(self.kind, SpanProbe) and min(rivalled, default=0) >= MIN_ITEMS
        return MARGIN.name if usable and self.protocol.select_for == "margin" else self.judged.name

    def selection_samples(self, role: str, size: int) -> list[Sequence[Question]]:
        if not (groups := self._by_function(role)):
            return super().selection_samples(role, size)
        if self.selection_measure(role) == MARGIN.name:
            groups = [[item for item in items if item.rival] for items in groups]
        return [sample(items, size // 2, "attribution", self.seed) for items in groups]

    def rival_of(self, role: str) -> str | None:
        companion = self.samples.companion
        return self.samples.rival_roles.get(role) or (companion.rival_roles.get(role) if companion else None)

    def spared(self, role: str, size: int) -> Sequence[Question]:
        left_out = (role, self.rival_of(role))
        others = [item for item in self.selected_on if item.role not in left_out and self.can_score(item)]
        return sample(others, size, "spared", self.seed)

    def margin_groups(self, items: Sequence[Question], among: Among) -> list[Among] | None:
        roles = {item.role for item in compress(items, among)}
        if len(roles) != 1 or not self.protocol.crossed or not issubclass(self.kind, SpanProbe):
            return None
        (role,) = roles
        if (rival := self.rival_of(role)) is None:
            return None
        crossing = Crossing(role, rival)
        cells = [item.rival and crossing.cell_of(item.example) for item in items]
        groups = [np.array([cell == (role, function) for cell in cells]) for function in FUNCTIONS]
        if min(group.sum() for group in groups) < MIN_ITEMS:
            return None
        return [group & among for group in groups if (group & among).any()]

    def with_margin(self, items: Sequence[Question]) -> Among:
        return np.array([bool(item.foils) for item in items])

    def confirming(self, role: str, size: int) -> Sequence[Question]:
        if self.selection_measure(role) != MARGIN.name:
            return super().confirming(role, size)
        return [item for group in self.selection_samples(role, size) for item in group]

    def pairs(self, role: str, *, training: bool) -> list[Pair]:
        """The role's questions that have a twin in which the roles swap, each with that twin."""
        samples = self.samples
        pairs = find_pairs([item for item in (samples.train if training else samples.scorable) if item.role == role])
        if not training:
            most = samples.limit and max(samples.limit, MIN_PAIRS)
            kept = set(map(id, samples.pick([pair.base for pair in pairs], most, "pairs")))
            pairs = [pair for pair in pairs if id(pair.base) in kept]
        if len(pairs) < (1 if training else MIN_PAIRS):
            name = f"The training split of {samples.corpus.name}" if training else samples.target.name
            raise DataError(
                f"{name} has {len(pairs)} usable {role} pairs. A pair shares its item and question, and its "
                "sentences differ only between the two answers, in as many tokens. "
                "minimal-pairs has such pairs for Agent and Theme; pass it as data= or score_on=."
            )
        return pairs

    def twinned(self, role: str, *, training: bool) -> list[Twinned]:
        if not issubclass(self.kind, SpanProbe):
            raise OptionError("An interchange moves the margin between two phrases, and this readout gives none.")
        return [
            Twinned(
                pair.base,
                [replace(pair.base, rival=pair.source.gold, counterfactual=pair.source.ids, parts=pair.parts())],
                [replace(pair.source, gold=pair.base.gold, rival=pair.source.gold)],
            )
            for pair in self.pairs(role, training=training)
        ]

    def scorable_texts(self) -> Sequence[Question]:
        return self.samples.in_order(self.samples.scorable)

    def seen(self) -> list[str]:
        samples = self.samples
        scored = samples.pool if samples.folds else samples.scored if self.protocol.select_on == "scored" else ()
        return [item.sentence for part in (samples.fitted, scored) for item in part]

    def leave_out(self, was_seen: Callable[[str], bool]) -> int:
        return sum(samples.leave_out(was_seen) for samples in (self.samples, self.samples.companion) if samples)

    def scored(self, role: str) -> list[Question]:
        return self.samples.of_role(role)

    @cached_property
    def _fitted_roles(self) -> tuple[str, ...]:
        return self.fitter.roles_of(self.samples.fitted)

    def can_score(self, item: Question) -> bool:
        return not self.kind.traits.by_role or item.role in self._fitted_roles

    def others(self, role: str) -> list[Question]:
        """A sample of the other roles' scored questions, with the rare roles topped up. With folds, it is all."""
        rest = [item for item in self.samples.scorable if item.role != role and self.can_score(item)]
        if not self.protocol.others:
            return []
        if self.samples.folds and not self.limit:
            return rest
        size = min(self.protocol.others, self.limit or self.protocol.others)
        if self.protocol.question:
            return self.samples.pick(rest, size, "others")

        # Questions about the role's own sentences need no further pass, so all of them are scored.
        sentences = {item.sentence for item in self.scored(role)}
        near = Counter(item.role for item in rest if item.sentence in sentences)
        far = [item for item in rest if item.sentence not in sentences]
        added = set(self.samples.pick(far, size - near.total(), "others") if near.total() < size else ())
        for name in {item.role for item in far}:
            if (lacking := min(size, SMALL_GROUP) - near[name]) > 0:
                added.update(self.samples.pick([item for item in far if item.role == name], lacking, "others"))
        return [item for item in rest if item.sentence in sentences or item in added]

    def plan(self, role: str) -> Design[Question]:
        samples, companion, design = self.samples, self.samples.companion, super().plan(role)
        if not self.protocol.crossed:
            return replace(design, obstacle=f"the {self.protocol.name} protocol does not cross role with function")
        for source in filter(None, [samples, companion]):
            usable = list(filter(self.can_score, source.scorable))
            examples = [item.example for item in usable]
            if crossing := find_crossing(examples, role, MIN_ITEMS, source.rival_roles.get(role)):
                crossed = [item for item in usable if item.role in (role, crossing.rival)]
                most = self.limit and max(self.limit, 8 * MIN_ITEMS)
                kept = set(whole_units(source.in_order(crossed), most, "cells", self.seed, fewest=FEW_ITEMS))
                return replace(design, crossed=[item for item in crossed if item in kept], crossing=crossing)
        return replace(design, obstacle=self._why_uncrossed(role))

    def _why_uncrossed(self, role: str) -> str:
        samples, name = self.samples, self.samples.target.name
        functions = {function_of(example) for example in samples.pool if example.role == role}
        if functions == {ELSEWHERE}:
            return f"the {role} is never the subject in {name}"
        if samples.companion or functions != {None}:
            return f"{role} and a rival role do not each have {MIN_ITEMS} scored questions as subject and elsewhere"
        for column in ("voice", "construction"):
            if any(example.role_source == "given" and column_value(example, column) for example in samples.pool):
                return (
                    f"the column {column} of {name} shows the subject only where it names a voice and the roles are "
                    "Agent and Theme, and there is no column function"
                )
        return f"{name} does not say which phrases are subjects, by a mark or by a column function or voice"

    def roles_to_score(self, role: str) -> tuple[Sequence[str], Sequence[Question]]:
        return self.samples.roles, self.samples.of_all_roles()

    def roles_to_select(self, role: str, named: Sequence[str]) -> Sequence[str]:
        roles = [self.samples.corpus.find_role(name) for name in named]
        for name in roles:
            self.scored(name)  # refuses a role with too few questions
        return [name for name in roles or self.samples.roles if name != UNKNOWN]

    def divide(self) -> list[Self]:
        return [type(self)(self.runner, part, self.protocol) for part in self.samples.divide()]

    def held(self, items: Sequence[Question]) -> list[Question]:
        sentences = {example.sentence for example in self.samples.pool}
        return [item for item in items if item.sentence in sentences]

    def column(self, item: Question, name: str) -> Any:
        return column_value(item.example, name)

    def _has_rivals(self, items: Sequence[Question]) -> Among:
        """Whether the sentence has another answer of the same role, so that the readout has to heed the question."""
        answers = defaultdict(set)
        for example in self.samples.pool:
            answers[example.sentence, example.role].add(example.answers[0])
        return np.array([len(answers[item.sentence, item.role]) > 1 for item in items])

    def subgroups(self, items: Sequence[Question]) -> dict[str, Among]:
        rivals, voices = self._has_rivals(items), np.array([item.example.voice for item in items])
        return {"several candidates": rivals, "one candidate": ~rivals} | {
            v: voices == v for v in ("active", "passive")
        }

    def example_columns(self, items: Sequence[Question], intact: Scores, ablated: Scores) -> dict[str, list[Any]]:
        answers = {
            "baseline_answer": self.kind.answers(items, intact),
            "ablated_answer": self.kind.answers(items, ablated),
        }
        return {"several_candidates": self._has_rivals(items).tolist()} | {k: v for k, v in answers.items() if v}

    def doubts(
        self, role: str, items: Sequence[Question], intact: Scores, baselines: Mapping[str, Values]
    ) -> list[str]:
        values, among, label = intact[self.shown.name].mean(0), role_mask(items, role), self.shown.label
        return [
            f"The {role} probe ({values[among].mean():.1f} {label}) does not beat {name} ({theirs[among].mean():.1f} "
            f"{label}) by a 95% interval. It may be reading position or the words themselves, not the role."
            for name, theirs in baselines.items()
            if not self.bootstrap(items).interval(values - theirs, among)[0] > 0
        ]

    def advice(self, design: Design[Question]) -> list[str]:
        samples, items, notes = self.samples, [item for item in design.items if item.role == design.role], []
        if self.protocol.crossed and not (design.crossing or samples.target.published):
            notes.append(f"Role and position cannot be told apart: {design.obstacle}.")
        whole, units = (
            len(items) == Counter(item.role for item in samples.scorable)[design.role],
            len(set(units_of(items))),
        )
        if units < FEW_ITEMS and whole and samples.split != "all" and samples.target is samples.corpus:
            notes.append(
                f"The scored split has only {units} sentences or items of this role. folds=5 would score them all."
            )
        return notes

    def cell_of(self, item: Question, crossing: Crossing) -> Cell | None:
        return crossing.cell_of(item.example)

    def sides(self, items: Sequence[Question], crossing: Crossing) -> Sides | str:
        if not issubclass(self.kind, SpanProbe):
            return "this readout gives no margin over a rival phrase"
        homes = [item.rival and crossing.cell_of(item.example) for item in items]
        subject, elsewhere = (np.array([home == cell for home in homes]) for cell in crossing.cells[:2])
        if min(subject.sum(), elsewhere.sum()) < MIN_ITEMS:
            return f"too few sentences have questions on both the {crossing.role} and the {crossing.rival} of one verb"
        # The rival's questions took no part in the selection, and do not need whatever marks this role alone.
        rivals = np.array([home in crossing.cells[2:] for home in homes])
        return Sides(subject, elsewhere, (UNRELATED, rivals), "finding either phrase at all")

    def corpus_name(self, item: Question) -> str:
        return self._home(item).target.name

    def warnings(self) -> list[str]:
        return [*self.notes, *self.samples.warnings()]

    def describe(self) -> dict[str, Any]:
        return {**self.samples.describe(), "readout": self.kind.describe()}
