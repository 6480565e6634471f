"""The model's own preference between two sentences, as a readout. Nothing is fitted."""

from collections.abc import Sequence
from typing import Self

import numpy as np

from srl_interp.engine.batching import Batch
from srl_interp.engine.cache import Arrays
from srl_interp.engine.encoding import Encoded
from srl_interp.engine.predictions import predicted_log_probs
from srl_interp.engine.runner import Evidence
from srl_interp.models.model import Model, States
from srl_interp.results.measures import ACCURACY, PREFERENCE

from .base import Fitting, Readout, Scores

OTHER_CONDITION = "other condition"
"""The role of the inputs that count against a pair's preference."""


class PreferenceReadout(Readout):
    """Each input's evidence is the log-probability of its scored tokens, negated for the pair's other sentence."""

    shown, judged, reads, trained, needs_lead = ACCURACY, PREFERENCE, "predicting", True, True

    def __init__(self, model: Model) -> None:
        self.model = model

    @classmethod
    def fit(cls, fitting: Fitting) -> dict[int, Self]:
        return {layer: cls(fitting.model) for layer in fitting.layers}

    def state(self) -> Arrays:
        return {}

    @classmethod
    def restore(cls, state: Arrays, fitting: Fitting) -> Self:
        return cls(fitting.model)

    def evidence(self, states: States, batch: Batch) -> Evidence:
        signs = batch.numbered("sign", lambda item: -1 if item.example.role == OTHER_CONDITION else 1)
        return {self.judged.name: (signs * predicted_log_probs(self.model, states, batch).sum(1))[None]}

    def score(self, evidence: Arrays, items: Sequence[Encoded]) -> Scores:
        return {**evidence, self.shown.name: 100.0 * (evidence[self.judged.name] > 1e-6)}

    def floors(self, train: Sequence[Encoded], scored: Sequence[Encoded]) -> dict[str, np.ndarray]:
        return {"chance": np.full(len(scored), 50.0)}


# Named here and not in the class, so that no protocol can choose it: stimuli do.
PreferenceReadout.name = "preference"
