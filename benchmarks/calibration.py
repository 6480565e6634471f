"""How often does the verdict say that random neurons matter?

Random sets of Pythia-70M, matched to its Agent neurons, are scored once. Each then takes the target's place, against
five of the others drawn at random, exactly as `ablate` would judge it.
"""

import json
from collections import Counter
from pathlib import Path

import numpy as np
from srl_interp.methods.effects import Contrast

import srl_interp as si
from srl_interp.methods.groups import role_mask
from srl_interp.methods.samples import subsample
from srl_interp.studies.setup import start_experiment

SETS, QUESTIONS, DRAWS, SEED = 80, 200, 10, 42

protocol = si.Protocol(controls=SETS)
experiment = start_experiment(
    "pythia-70m", si.load_data("qasrl"), protocol, split="dev", limit=None, seed=SEED, cache=True
)
items = subsample(experiment.samples.of_role("Agent"), QUESTIONS, SEED)
experiment.prepare()
sets = choose_controls(experiment, choose_neurons(experiment, "Agent", "pca"))
baseline, *scores = experiment.score(items, [None, *map(experiment.intervention, sets)])

random, everything = np.random.default_rng(SEED), role_mask(items, "Agent")
answers, excluded, naive = Counter(), 0, 0
for target in range(SETS):
    for _ in range(DRAWS):
        controls = [scores[index] for index in random.choice(np.delete(np.arange(SETS), target), 5, replace=False)]
        contrast = Contrast(items, baseline, scores[target], controls, protocol, SEED)
        finding = contrast.finding(everything)
        answers[finding.answer] += 1
        excluded += finding.interval[0] > 0 or finding.interval[1] < 0
        changes = contrast.changes("log_prob").mean(1)
        low, high = contrast.bootstrap.interval(changes[0] - changes[1:].mean(0))
        naive += low > 0 or high < 0

trials = SETS * DRAWS
report = {
    "sets": SETS,
    "questions": len(items),
    "trials": trials,
    "answers": dict(answers),
    "said to matter, %": 100 * (answers["harms"] + answers["helps"]) / trials,
    "interval excludes zero, %": 100 * excluded / trials,
    "the same when only sentences are resampled, %": 100 * naive / trials,
}
Path(__file__).with_name("results").joinpath("calibration.json").write_text(json.dumps(report, indent=1) + "\n")
print(json.dumps(report, indent=1))
