"""An experiment whose evidence is the model's own preference within pairs of stimuli."""

from collections.abc import Sequence
from dataclasses import replace
from functools import cache, cached_property

import numpy as np

from srl_interp.data.examples import Example
from srl_interp.data.stimuli.loading import load_stimuli
from srl_interp.data.stimuli.pairs import SentencePair, pair_corpus
from srl_interp.engine.cache import Arrays
from srl_interp.engine.edits import Edit
from srl_interp.engine.encoding import TOO_LONG, Encoded, Reader
from srl_interp.engine.runner import Runner
from srl_interp.engine.scored_sentences import frame_sentence, scoring_rows
from srl_interp.options.protocols import Protocol
from srl_interp.readouts.base import Readout
from srl_interp.readouts.preference import OTHER_CONDITION, PreferenceReadout
from srl_interp.support.errors import DataError, OptionError

from .experiment import Experiment
from .samples import MIN_QUESTIONS, Samples

AGREEMENT = "number agreement"


@cache
def _agreement() -> tuple[Example, ...]:
    return pair_corpus(load_stimuli("number-agreement"), AGREEMENT).examples


def frame_pair(model: Reader, pair: Example) -> list[Encoded]:
    """The preferred sentence and the other, or nothing if either does not fit the model."""
    assert isinstance(pair, SentencePair)
    other = replace(pair, sentence=pair.other.sentence, role=OTHER_CONDITION)
    sides = (pair, pair.preferred.region), (other, pair.other.region)
    framed = [own for side, region in sides if (own := frame_sentence(model, side, side.sentence, region))]
    return framed if len(framed) == 2 else []


def scored_tokens(framed: Encoded) -> range:
    """The tokens of one sentence of a pair on which the two are compared."""
    by_region = isinstance(framed.example, SentencePair) and framed.example.by_region
    return range(framed.gold[0], framed.gold[1] + 1) if by_region else range(framed.size)


class PairSamples(Samples):
    """A pair is encoded as its preferred sentence. The experiment adds the other."""

    others_name = AGREEMENT

    def _encode(self, examples: Sequence[Example]) -> list[Encoded]:
        items = [framed[0] for example in examples if (framed := frame_pair(self.model, example))]
        if len(items) < len(examples):
            self.skipped[TOO_LONG] += len(examples) - len(items)
        return items

    def profiled(self, items: Sequence[Encoded]) -> list[Encoded]:
        return [framed for item in items for framed in frame_pair(self.model, item.example)]

    @cached_property
    def agreement(self) -> list[Encoded]:
        """Pairs that differ in something other than roles. General damage shrinks their preference too."""
        return self.pick(self._encode(_agreement()), self.limit and max(self.limit, MIN_QUESTIONS), "others")

    @cached_property
    def train(self) -> list[Encoded]:
        return [] if self.split == "all" and not self.folds else super().train

    def of_role(self, role: str) -> list[Encoded]:
        if len(self.scorable) < 2:
            raise DataError(f"{self.target.name} has only {len(self.scorable)} pair to score. Add items.")
        return self.scored

    @cached_property
    def roles(self) -> list[str]:
        return [*self.corpus.roles, AGREEMENT]

    def of_all_roles(self) -> list[Encoded]:
        return self.scored + self.agreement

    def warnings(self) -> list[str]:
        return [*self.notes, *(f"{count} pairs were skipped: {reason}." for reason, count in self.skipped.items())]


class PreferenceExperiment(Experiment):
    """Scores pairs through all the model's blocks. With a `selector`, targets and means come from its corpus."""

    samples: PairSamples

    def __init__(
        self,
        runner: Runner,
        samples: PairSamples,
        protocol: Protocol,
        *,
        lowest: int = 1,
        selector: Experiment | None = None,
    ) -> None:
        if protocol.positions in ("question", "predicate"):
            raise OptionError(f"Stimuli have no {protocol.positions}. Use positions='sentence'.")
        if protocol.positions == "answer" and runner.model.causal:
            raise OptionError(
                "A decoder predicts a region from what precedes it, so editing it shows nothing. Use 'sentence'."
            )
        super().__init__(runner, samples, Protocol.named(protocol, seeds=1, uncertainty="bootstrap"), lowest=lowest)
        self.kind, self.layer, self.readout = PreferenceReadout, runner.model.n_layers, PreferenceReadout(runner.model)
        self._selector = selector
        if selector:
            self.profiles = selector.profiles

    @property
    def selector(self) -> Experiment:
        return self._selector or self

    def inputs(self, items: Sequence[Encoded]) -> list[list[Encoded]]:
        def rows(own: Encoded) -> list[Encoded]:
            return scoring_rows(self.model, own, own.example.sentence, scored_tokens(own))

        return [[row for own in frame_pair(self.model, item.example) for row in rows(own)] for item in items]

    def evidence(
        self, items: Sequence[Encoded], edits: Sequence[Edit | None], label: str, readout: Readout
    ) -> list[Arrays]:
        inputs = self.inputs(items)
        starts = np.cumsum([0, *map(len, inputs)])[:-1]
        found = super().evidence([row for own in inputs for row in own], edits, label, readout)
        return [{name: np.add.reduceat(values, starts, -1) for name, values in own.items()} for own in found]

    def others(self, role: str) -> list[Encoded]:
        return self.samples.agreement if self.protocol.others else []

    def describe(self) -> dict[str, object]:
        own = self.samples.describe()
        if self._selector is None:
            return own
        return {**self._selector.describe(), "score_on": own["data"], "split": own["split"], "skipped": own["skipped"]}
