"""A readout and a target that the package has never seen, each with nothing but its seam's base class."""

from dataclasses import dataclass, replace

import numpy as np
import pytest
import torch

import srl_interp as si
from srl_interp.engine.edits import Edit
from srl_interp.readouts.base import Readout
from srl_interp.results.measures import Measure
from srl_interp.targets.base import Target
from tests import tiny


@dataclass
class MeanDifference(Readout):
    """How far the answer stands out from its sentence, along the direction in which its role's answers do."""

    name, by_role = "mean-difference", True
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
        return {role: direction.numpy() for role, direction in self.directions.items()}

    @classmethod
    def restore(cls, state, fitting):
        return cls({role: torch.from_numpy(values) for role, values in state.items()})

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

    def select(self, experiment, role):
        own = [item for item in experiment.samples.train if item.example.role == role]
        scores = experiment.score(own, [Zero((index,), "all") for index in range(experiment.model.d_model)])
        left = [each[experiment.kind.judged.name].mean() for each in scores]
        return replace(self, chosen=tuple(sorted(np.argsort(left)[:2].tolist())))

    def places(self):
        return {0: self.chosen} if self.chosen else {}

    def controls(self, experiment):
        draw, free = np.random.default_rng(experiment.seed), np.setdiff1d(range(experiment.model.d_model), self.chosen)
        return [Channels(tuple(draw.choice(free, 2, replace=False))) for _ in range(experiment.protocol.controls)]

    def edit(self, experiment, positions):
        return Zero(self.chosen, positions)


@pytest.mark.parametrize("readout", ["per-role", "mean-difference"])
@pytest.mark.parametrize("target", ["neurons", Channels()], ids=["neurons", "channels"])
def test_any_readout_gives_a_verdict_on_any_target(planted, planted_data, readout, target):
    options = {"data": planted_data, "protocol": si.Protocol(readout=readout, layer=1), "target": target}
    result = si.ablate(planted, select="attribution", count=2, **options)
    assert result.places == {0: tiny.PLANTED["Agent"] if target == "neurons" else (2, 3)}
    assert (result.verdict.matter.answer, result.verdict.specific.answer) == ("harms", "harms")
    assert f"Do the {getattr(target, 'noun', target)} matter? Yes." in str(result)
    assert ("F1" in str(result) + result.plot().to_json()) == (readout == "per-role")
    assert si.load_result(result.save("saved.json")) == si.ablate(planted, select="attribution", count=2, **options)


@pytest.mark.parametrize("verb", [si.circuit, si.dose_curve, si.ablation_matrix, si.probe_layers])
def test_the_other_verbs_report_a_new_readouts_measure(planted, planted_data, verb):
    result = verb(planted, data=planted_data, protocol=si.Protocol(readout="mean-difference", controls=2))
    assert any("lead" in column for column in result.examples())
    assert "F1" not in str(result) + result.plot().to_json()
