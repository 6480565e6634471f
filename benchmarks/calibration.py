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

import srl_interp as si
from srl_interp.methods.groups import role_mask
from srl_interp.studies.setup import start_experiment
from srl_interp.targets.base import contrast_target
from srl_interp.targets.neurons import NeuronTarget

RESULTS = Path(__file__).with_name("results") / "calibration.json"
SETS, DRAWS, SEED = 80, 10, 42
TARGETS = {"neurons": lambda protocol: NeuronTarget.wanted(protocol, None)}


def calibrate(kind):
    protocol, size = si.Protocol.named("crossed", controls=SETS), si.Protocol.named("crossed").controls
    experiment = start_experiment(
        "pythia-70m", si.load_data("qasrl"), protocol, split="dev", limit=None, seed=SEED, cache=True
    )
    wanted, items = TARGETS[kind](protocol), experiment.samples.of_role("Agent")
    wanted.prepare(experiment)
    target = wanted.select(experiment, "Agent")
    whole = contrast_target(experiment, items, target, target.controls(experiment), "Random targets")
    random, answers, excluded = np.random.default_rng(SEED), Counter(), 0
    for index, own in enumerate(whole.controls):
        for _ in range(DRAWS):
            others = random.choice(np.delete(np.arange(SETS), index), size, replace=False)
            contrast = replace(whole, ablated=own, controls=[whole.controls[other] for other in others])
            finding = contrast.finding(role_mask(items, "Agent"))
            answers[finding.answer] += 1
            excluded += finding.interval[0] > 0 or finding.interval[1] < 0
    trials = answers.total()
    return {
        "sets": SETS,
        "controls": size,
        "questions": len(items),
        "trials": trials,
        "interval excludes zero, %": 100 * excluded / trials,
        "said to matter, %": 100 * (answers["harms"] + answers["helps"]) / trials,
        "called negligible, %": 100 * answers["negligible"] / trials,
    }


if __name__ == "__main__":
    report = {kind: own for kind, own in json.loads(RESULTS.read_text()).items() if kind in TARGETS}
    for kind in sys.argv[1:] or TARGETS:
        report[kind] = calibrate(kind)
        print(kind, json.dumps(report[kind]), flush=True)
        RESULTS.write_text(json.dumps(report, indent=1) + "\n")
