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
from srl_interp.ablation.design import plan_design
from srl_interp.ablation.steps import count_parts, score_target
from srl_interp.ablation.verdict import find_contrasts, read_role
from srl_interp.data.splits import deal_units
from srl_interp.engine.cache import Cache
from srl_interp.engine.runner import Runner
from srl_interp.scoring.edits import list_neurons
from srl_interp.scoring.probe import ProbeScorer
from srl_interp.scoring.questions import open_questions
from srl_interp.scoring.scorer import role_mask
from srl_interp.study import Study
from srl_interp.targets.features import FeatureTarget, PlacedDictionary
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
    target, random = wanted.select(study.scorer, "Agent"), np.random.default_rng(SEED)
    whole = score_target(study, items, target, target.controls(study.scorer), "Random targets")
    for index, scores in enumerate(whole.controls):
        for _ in range(DRAWS):
            others = random.choice(np.delete(np.arange(SETS), index), CONTROLS, replace=False)
            part_of_item = random.permutation(len(items))[whole.bootstrap.units] % parts
            controls = [on_one_part(whole.controls[n], part_of_item, place % parts) for place, n in enumerate(others)]
            yield replace(whole, ablated=scores, controls=controls, pool=None), False


def by_own_controls(study, items, wanted, parts):
    """Heads are few, so each random set is a target, against its own controls. Many hold one of the Agent's heads."""
    random, scorer = np.random.default_rng(SEED), study.scorer
    selected = list_neurons(wanted.select(scorer, "Agent").places())
    scorer.protocol = si.Protocol.named(scorer.protocol, controls=CONTROLS)
    part_of = deal_units(items, parts, "parts", SEED)
    for _ in range(HEAD_SETS):
        heads = {block: iter(random.permutation(scorer.model.n_heads).tolist()) for block, _ in selected}
        target = wanted.holding([(block, next(heads[block])) for block, _ in selected])
        outcome = score_target(study, items, target, target.controls(scorer), "A random target", part_of=part_of)
        yield outcome, not set(selected).isdisjoint(list_neurons(target.places()))


def tally(verdicts):
    """Each verdict is whether the target matters, how it reads, and whether it holds a selected unit."""
    answers, readings, _ = map(Counter, zip(*verdicts, strict=True))
    counts = {"said to harm": answers["harms"], "said to help": answers["helps"], "read as role": readings["role"]}
    return {"trials": answers.total(), **{f"{name}, %": 100 * n / answers.total() for name, n in counts.items()}}


def random_targets(kind):
    model = si.load_model("pythia-70m")
    method = "word-mean" if kind in ("neurons", "features") else "mean"
    protocol = si.Protocol(method=method)
    scorer = ProbeScorer(
        Runner(model, Cache.open()), protocol, open_questions(model, protocol, si.load_data("everyday"))
    )
    if kind == "features":
        states = si.activations(model, "everyday", layers=2, pooling="tokens", question=False, limit=400).arrays[2]
        wanted = FeatureTarget(placed=PlacedDictionary(si.Features(RandomDictionary(states), site="input", block=2)))
    else:
        wanted = {"neurons": NeuronTarget, "heads": HeadTarget, "subspace": SubspaceTarget}[kind]()
    scorer.choose_layer(wanted.lowest_layer())
    scorer.fit(wanted.sites, pooled=wanted.pools_inputs)

    design = plan_design(scorer, "Agent")
    sentences = sorted({item.sentence for item in scorer.items.scored("Agent")})
    kept = set(np.random.default_rng(SEED).choice(sentences, SENTENCES, replace=False))
    design = design.only(np.flatnonzero(design.crossed & [item.sentence in kept for item in design.items]))
    items, parts = design.items, count_parts(scorer, design)

    scorer.protocol = si.Protocol.named(scorer.protocol, controls=SETS)
    trials = by_own_controls if kind == "heads" else by_shared_sets
    for outcome, holds_selected in trials(Study(scorer, scorer), items, wanted, parts):
        reading, _ = read_role(outcome, design.crossing, find_contrasts(outcome, design.crossing), "everyday")
        yield outcome.finding(role_mask(items, "Agent")).answer, reading, holds_selected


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
        yield verdict.matter.answer, verdict.reads, False


if __name__ == "__main__":
    warnings.simplefilter("ignore")
    for part in sys.argv[1:] or ("neurons", "heads", "subspace", "features", "largest"):
        verdicts = list(largest_neurons() if part == "largest" else random_targets(part))
        figures = {part: tally(verdicts)}
        if part == "heads":
            figures["unselected-heads"] = tally(verdict for verdict in verdicts if not verdict[2])
        print(json.dumps(figures), flush=True)
        RESULTS.write_text(json.dumps(json.loads(RESULTS.read_text()) | figures, indent=1) + "\n")
