"""How often does the verdict say that a random target matters? Name kinds of target to run only those.

Random targets in Pythia-70M, matched to its Agent target, are scored once. Each then takes the target's place, against
as many of the others as `ablate` draws by default, and is judged exactly as `ablate` would judge it.
"""

import json
import sys
from collections import Counter
from dataclasses import replace
from pathlib import Path

import numpy as np
import torch
from srl_interp.methods.groups import role_mask

import srl_interp as si
from srl_interp.studies.setup import start_experiment
from srl_interp.targets.base import contrast_target
from srl_interp.targets.choice import choose_target

RESULTS = Path(__file__).with_name("results") / "calibration.json"
DRAWS, SEED, CONTROLS = 10, 42, si.Protocol.named("crossed").controls
SETS = {"neurons": 60, "heads": 32, "subspace": 40, "features": 40}
QUESTIONS = {"neurons": None, "heads": 150, "subspace": 150, "features": 150}


class RandomDictionary:
    """Rectified random directions of the stream, each of which fires on about one token in six."""

    def __init__(self, states):
        directions = torch.randn(1024, states.shape[1], generator=torch.Generator().manual_seed(SEED))
        self.directions = torch.nn.functional.normalize(directions)
        self.thresholds = (torch.from_numpy(states) @ self.directions.T).quantile(5 / 6, dim=0)

    def encode(self, states):
        return (states @ self.directions.T.to(states) - self.thresholds.to(states)).relu()

    def decode(self, features):
        return features @ self.directions.to(features)


def by_shared_sets(experiment, items, target):
    """Each random target in turn, against as many of the others as `ablate` draws."""
    whole = contrast_target(experiment, items, target, target.controls(experiment), "Random targets")
    random = np.random.default_rng(SEED)
    for index, own in enumerate(whole.controls):
        for _ in range(DRAWS):
            others = random.choice(np.delete(np.arange(len(whole.controls)), index), CONTROLS, replace=False)
            yield replace(whole, ablated=own, controls=[whole.controls[other] for other in others], pool=None)


def by_own_controls(experiment, items, target):
    """Heads are few, so a set's controls overlap. Each single head is a target, against its own matched controls."""
    experiment.protocol = replace(experiment.protocol, controls=CONTROLS)
    for head in np.ndindex(experiment.layer, experiment.model.n_heads):
        own = target.holding([head])
        yield contrast_target(experiment, items, own, own.controls(experiment), f"Head {head}")


def calibrate(kind):
    model, protocol = si.load_model("pythia-70m"), si.Protocol.named("crossed", controls=SETS[kind])
    experiment = start_experiment(
        model, si.load_data("qasrl"), protocol, split="dev", limit=None, seed=SEED, cache=True
    )
    asked = kind
    if kind == "features":
        states = si.activations(model, "qasrl", layers=2, pooling="tokens", split="train", limit=200).arrays[2]
        asked = si.Features(RandomDictionary(states), site="input", block=2)
    wanted = choose_target(model, protocol, asked, on_stimuli=False)
    items = experiment.samples.pick(experiment.samples.of_role("Agent"), QUESTIONS[kind], "calibration")
    wanted.prepare(experiment)
    trials = (
        by_own_controls(experiment, items, wanted)
        if kind == "heads"
        else by_shared_sets(experiment, items, wanted.select(experiment, "Agent"))
    )
    findings = [contrast.finding(role_mask(items, "Agent")) for contrast in trials]
    answers = Counter(finding.answer for finding in findings)
    excluded = sum(bool(own.interval) and not own.interval[0] <= 0 <= own.interval[1] for own in findings)
    return {
        "sets": SETS[kind],
        "controls": CONTROLS,
        "questions": len(items),
        "trials": len(findings),
        "interval excludes zero, %": 100 * excluded / len(findings),
        "said to matter, %": 100 * (answers["harms"] + answers["helps"]) / len(findings),
        "called negligible, %": 100 * answers["negligible"] / len(findings),
    }


if __name__ == "__main__":
    report = {kind: own for kind, own in json.loads(RESULTS.read_text()).items() if kind in SETS}
    for kind in sys.argv[1:] or SETS:
        report[kind] = calibrate(kind)
        print(kind, json.dumps(report[kind]), flush=True)
        RESULTS.write_text(json.dumps(report, indent=1) + "\n")
