"""How often does the verdict say that a random target matters, or reads as the role? Name parts to run only those.

Random targets in Pythia-70M have the blocks and the size of its Agent target, and push about as hard. Each takes the
target's place, against as many controls as `ablate` draws, and is judged as `ablate` would judge it on `everyday`: each
control is scored on only a part of the sentences. In the part "largest", each untrained model gives one whole call.
"""

import json
import sys
import warnings
from collections import Counter
from dataclasses import replace
from pathlib import Path

import numpy as np
import torch

import srl_interp as si
from srl_interp.ablation.steps import count_parts, score
from srl_interp.ablation.verdict import read_role
from srl_interp.engine.cache import Cache
from srl_interp.engine.runner import Runner
from srl_interp.scoring.answers import open_questions
from srl_interp.scoring.edits import list_neurons
from srl_interp.scoring.scorer import role_mask
from srl_interp.study import Study
from srl_interp.targets.features import FeatureTarget
from srl_interp.targets.neurons import HeadTarget, NeuronTarget
from srl_interp.targets.subspaces import SubspaceTarget

RESULTS = Path(__file__).with_name("results") / "calibration.json"
SETS, DRAWS, HEAD_SETS, SENTENCES, UNTRAINED, SEED = 40, 10, 120, 160, 40, 42
CONTROLS = si.Protocol.named("crossed").controls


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


def on_one_part(scores, part_of_item, part):
    """A control's scores, as if it had been scored on only one part of the sentences."""
    return {name: np.where(part_of_item == part, values, np.nan) for name, values in scores.items()}


def by_shared_sets(study, items, wanted, parts):
    """Each random target in turn, against as many of the others as `ablate` draws."""
    target, random = wanted.select(study.task, "Agent"), np.random.default_rng(SEED)
    whole = score(study, items, target, target.controls(study.task), "Random targets")
    for index, scores in enumerate(whole.controls):
        for _ in range(DRAWS):
            others = random.choice(np.delete(np.arange(SETS), index), CONTROLS, replace=False)
            part_of_item = random.permutation(len(items))[whole.bootstrap.units] % parts
            controls = [on_one_part(whole.controls[n], part_of_item, place % parts) for place, n in enumerate(others)]
            yield replace(whole, ablated=scores, controls=controls, pool=None)


def by_own_controls(study, items, wanted, parts):
    """Heads are few, so each random set is a target, against its own controls. Many hold one of the Agent's heads."""
    random, task = np.random.default_rng(SEED), study.task
    selected = list_neurons(wanted.select(task, "Agent").places())
    task.protocol = si.Protocol.named(task.protocol, controls=CONTROLS)
    for _ in range(HEAD_SETS):
        heads = {block: iter(random.permutation(task.model.n_heads).tolist()) for block, _ in selected}
        target = wanted.holding([(block, next(heads[block])) for block, _ in selected])
        yield score(study, items, target, target.controls(task), "A random target", parts=parts)


def tally(verdicts):
    answers, readings = map(Counter, zip(*verdicts, strict=True))
    counts = {"said to harm": answers["harms"], "said to help": answers["helps"], "read as role": readings["role"]}
    return {"trials": answers.total(), **{f"{name}, %": 100 * n / answers.total() for name, n in counts.items()}}


def random_targets(kind):
    model = si.load_model("pythia-70m")
    method = "word-mean" if kind in ("neurons", "features") else "mean"
    task = open_questions(Runner(model, Cache.open()), si.Protocol(method=method), si.load_data("everyday"))
    if kind == "features":
        states = si.activations(model, "everyday", layers=2, pooling="tokens", question=False, limit=400).arrays[2]
        wanted = FeatureTarget(source=si.Features(RandomDictionary(states), site="input", block=2))
    else:
        wanted = {"neurons": NeuronTarget, "heads": HeadTarget, "subspace": SubspaceTarget}[kind]()
    task.choose_layer(wanted.lowest_layer)
    task.fit(wanted.sites, pooled=wanted.compares_inputs)

    design = task.plan("Agent")
    sentences = sorted({item.sentence for item in task.scored("Agent")})
    kept = set(np.random.default_rng(SEED).choice(sentences, SENTENCES, replace=False))
    items = [item for item in design.crossed if item.sentence in kept]
    parts, sides = count_parts(task, replace(design, items=items)), task.sides(items, design.crossing)

    task.protocol = si.Protocol.named(task.protocol, controls=SETS)
    trials = by_own_controls if kind == "heads" else by_shared_sets
    for outcome in trials(Study(task, task), items, wanted, parts):
        yield outcome.finding(role_mask(items, "Agent")).answer, read_role(outcome, design.crossing, sides)[0]


def largest_neurons():
    """In each block of a small untrained model, the ten neurons that write most."""
    for seed in range(UNTRAINED):
        model = si.load_model(si.custom_gpt("tiny", seed=seed))
        states = si.activations(model, "everyday", site="neurons", pooling="tokens", question=False, limit=300)
        writes = {
            b: a.std(0) * model.backend.writing_weights("neurons", b).norm(dim=1).detach().numpy()
            for b, a in states.arrays.items()
        }
        neurons = {block: np.argsort(sizes)[-10:].tolist() for block, sizes in writes.items()}
        verdict = si.ablate(model, neurons=neurons, layer="final", limit=600, seed=seed, cache=False).verdict
        yield verdict.matter.answer, verdict.reads


if __name__ == "__main__":
    warnings.simplefilter("ignore")
    for part in sys.argv[1:] or ("neurons", "heads", "subspace", "features", "largest"):
        figures = tally(largest_neurons() if part == "largest" else random_targets(part))
        print(part, json.dumps(figures), flush=True)
        RESULTS.write_text(json.dumps(json.loads(RESULTS.read_text()) | {part: figures}, indent=1) + "\n")
