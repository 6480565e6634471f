"""A task, a readout and a target that the package has never seen, each with nothing but its seam's base class."""

from dataclasses import dataclass, replace

import numpy as np
import torch

import srl_interp as si
from srl_interp.engine.edits import Edit
from srl_interp.engine.texts import frame_sentence, scoring_rows, summed_log_probs
from srl_interp.probes.base import Probe, Traits
from srl_interp.results.wording import Measure
from srl_interp.scoring.scorer import Labelled, Task
from srl_interp.targets.base import Target
from tests import tiny


@dataclass
class MeanDifference(Probe):
    """How far the answer stands out from its sentence, along the direction in which its role's answers do."""

    name, traits = "mean-difference", Traits(by_role=True)
    shown = judged = Measure("lead", "lead of the answer", "units")

    directions: dict

    @classmethod
    def fit(cls, fitting):
        def direction(states, role):
            parts = zip(states.items, states.values.split([item.size for item in states.items]), strict=True)
            return sum(part[item.gold[0]] - part.mean(0) for item, part in parts if item.example.role == role)

        by_layer = fitting.read(fitting.items, "Reading")
        return {
            layer: cls({role: torch.nn.functional.normalize(direction(states, role), dim=0) for role in fitting.roles})
            for layer, states in by_layer.items()
        }

    def state(self):
        return {role: direction.cpu().numpy() for role, direction in self.directions.items()}

    @classmethod
    def restore(cls, state, fitting):
        return cls({role: torch.from_numpy(values).to(fitting.model.device) for role, values in state.items()})

    def evidence(self, states, batch):
        along = (states * torch.stack([self.directions[item.example.role] for item in batch.items])[:, None]).sum(-1)
        answer, sentence = ((along * at).sum(1) / at.sum(1) for at in (batch.positions("answer"), batch.sentence))
        return {"lead": (answer - sentence)[None]}


@dataclass
class Zero(Edit):
    coordinates: tuple
    positions: str
    first_block = 0

    def hooks(self, model, batch):
        return si.hooks.ablate_site(model, "mlp", 0, indices=self.coordinates, where=batch.positions(self.positions))


@dataclass
class Channels(Target):
    """The two coordinates of the first MLP's output whose removal costs the role most on training questions."""

    noun = "channels"

    chosen: tuple = ()

    def select(self, task, role):
        scores = task.score(task.training(role), [Zero((index,), "all") for index in range(task.model.d_model)])
        left = [each[task.judged.name].mean() for each in scores]
        return replace(self, chosen=tuple(sorted(np.argsort(left)[:2].tolist())))

    def places(self):
        return {0: self.chosen} if self.chosen else {}

    def controls(self, task):
        draw, free = np.random.default_rng(task.seed), np.setdiff1d(range(task.model.d_model), self.chosen)
        return [Channels(tuple(draw.choice(free, 2, replace=False))) for _ in range(task.protocol.controls)]

    def edit(self, task, positions):
        return Zero(self.chosen, positions)


@dataclass(frozen=True)
class Text:
    sentence: str
    role: str
    item = None

    def row(self, measures):
        return {"sentence": self.sentence, "role": self.role, **measures}


class LastWord(Task):
    """How likely the model finds the last token of active sentences, against that of passive ones."""

    shown = judged = Measure("ending", "log-probability of the ending", "nats")
    others_name = "passives"

    def _texts(self, split, role):
        roles = {e.sentence: "Agent" if e.voice == "active" else "passive" for e in tiny.pairs().split(split)[:120]}
        return [Text(sentence, name) for sentence, name in roles.items() if role in (name, "all")]

    def training(self, role):
        return self._texts("train", role)

    def scored(self, role):
        return self._texts("dev", role)

    def others(self, role):
        return self.scored("passive")

    def labelled(self, role):
        roles = [text.role for text in self.training("all")]
        return Labelled(roles, [None] * len(roles))

    def inputs(self, item):
        framed = frame_sentence(self.model, item.sentence, None, None)
        return scoring_rows(self.model, framed, [framed.size - 1])

    def evidence(self, states, batch):
        return {"ending": summed_log_probs(self.model, states, batch)[None]}
