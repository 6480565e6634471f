"""A probe and a target that the package has never seen, each written with nothing but its base class."""

from dataclasses import dataclass, replace

import numpy as np
import torch

import srl_interp as si
from srl_interp.engine.edits import Edit
from srl_interp.probes.base import Probe, Traits
from srl_interp.results.wording import Measure
from srl_interp.targets.base import Target
from srl_interp.targets.selection import measure_effects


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

    def select(self, scorer, role):
        if self.chosen:
            return self
        effects = measure_effects(scorer, role, [Zero((index,), "all") for index in range(scorer.model.d_model)], 400)
        return replace(self, chosen=tuple(sorted(np.argsort(effects)[:2].tolist())))

    def places(self):
        return {0: self.chosen} if self.chosen else {}

    def controls(self, scorer):
        draw, free = np.random.default_rng(scorer.seed), np.setdiff1d(range(scorer.model.d_model), self.chosen)
        return [Channels(tuple(draw.choice(free, 2, replace=False))) for _ in range(scorer.protocol.controls)]

    def edit(self, scorer, positions):
        return Zero(self.chosen, positions)
