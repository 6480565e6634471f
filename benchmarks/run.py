"""`make bench`: srl-interp against what a user would write instead. Name parts to run only those."""

import argparse
import json
import statistics
import tempfile
import time
import warnings
from dataclasses import replace
from functools import cache
from pathlib import Path
from unittest import mock

import numpy as np
import torch
from contenders import Lens, Traced, batches, collect, matrix_products
from timing import isolated, operator_shares, race

import srl_interp as si
from srl_interp.data.sampling import sample
from srl_interp.engine.batching import group_by_length, pad, token_budget
from srl_interp.methods import probing
from srl_interp.methods.decomposition import gradient_times_input
from srl_interp.methods.samples import Samples, subsample
from srl_interp.readouts.fitting import fit_adamw
from srl_interp.readouts.spans import SpanReadout
from srl_interp.readouts.states import SentenceStates
from srl_interp.studies.setup import start_experiment
from srl_interp.support.hashing import generator

RESULTS = Path(__file__).with_name("results") / "speed.json"
SENTENCE = (
    "Plans to add oxygen to the parts of the Baltic that have lost most of it were proposed last spring by a small "
    "team of engineers and a university in the west of Sweden ."
)


@cache
def setting(name):
    """A model, a final-layer readout, Agent questions, and TransformerLens's own copy of the model."""
    model, protocol = si.load_model(name), si.Protocol(layer="final", method="zero", positions="all")
    experiment = start_experiment(model, si.load_data("qasrl"), protocol, split="dev", limit=None, seed=0, cache=False)
    weight = torch.randn(1, 1, model.d_model, 2, generator=torch.Generator().manual_seed(0)) / model.d_model
    experiment.readout = SpanReadout(weight)
    return experiment, subsample(experiment.samples.of_role("Agent"), 192 if "70m" in name else 96, 0), Lens(model)


def part_of_qasrl(name):
    """A share of each split, and of the other roles' sample, so that the jobs keep their proportions."""
    corpus, share = si.load_data("qasrl"), 8 if "70m" in name else 16
    splits = {split: sample(own := corpus.split(split), len(own) // share, split) for split in ("train", "dev")}
    return replace(corpus, **splits), si.Protocol().others // share


def edits_of(model, neurons):
    return [(model.backend.site_name("neurons", block), list(indices)) for block, indices in neurons.items()]


def one_pass(name, rounds):
    """Neurons of every block are ablated, so there is nothing to resume from."""
    experiment, items, lens = setting(name)
    model, readout = experiment.model, experiment.readout
    neurons, traced = dict.fromkeys(range(model.n_layers), (1, 20, 300)), Traced(model)
    contenders = {
        "srl-interp": lambda: experiment.score(items, [experiment.intervention(neurons)])[0].log_prob[0],
        "plain": lambda: lens.plain(items, readout, edits_of(model, neurons)),
        "expert": lambda: lens.expert(items, readout, edits_of(model, neurons)),
        "nnsight": lambda: traced.run(items, readout, neurons),
    }
    lengths = [len(item) for item in items]
    padded = sum(len(rows) * lengths[rows[0]] for rows in group_by_length(lengths, token_budget(model.device)))
    seconds = race(contenders | matrix_products(model, sum(lengths)), rounds)
    return {**seconds, **operator_shares(contenders["srl-interp"]), "padding, %": 100 * (1 - sum(lengths) / padded)}


def circuit(name, rounds):
    experiment, items, lens = setting(name)
    model, readout, items = experiment.model, experiment.readout, subsample(items, 32, 0)[:32]
    parts = [(site, block) for block in range(model.n_layers) for site in ("attention", "mlp")]
    edits = [[], *([(model.backend.site_name(site, block), slice(None))] for site, block in parts)]
    variants = [None, *(experiment.intervention({block: None}, site) for site, block in parts)]
    contenders = {
        "srl-interp": lambda: np.stack([scores.log_prob[0] for scores in experiment.score(items, variants)]),
        "plain": lambda: np.stack([lens.plain(items, readout, edit) for edit in edits]),
        "expert": lambda: np.stack([lens.expert(items, readout, edit) for edit in edits]),
    }
    return race(contenders, rounds)


def paper(name, rounds):
    """The plain script keeps the backbone's states, and is spared selection and given our own head fitting."""
    experiment, _, lens = setting(name)
    model, corpus, fitting = experiment.model, part_of_qasrl(name)[0], []
    samples, found = Samples(model, corpus, split="dev", score_on=None, limit=None, seed=42), []

    def timed_fit(*arguments):
        start = time.perf_counter()
        weights = fit_adamw(*arguments)
        fitting.append(time.perf_counter() - start)
        return weights

    def ours():
        with mock.patch.object(probing, "fit_adamw", timed_fit):
            protocol = si.Protocol.named("paper", others=0)
            found[:] = [si.ablate(model, data=corpus, protocol=protocol, cache=False)]
        return np.array([found[0].log_prob.delta, found[0].log_prob.control_delta])

    @torch.no_grad()
    def states(items):
        groups = batches(items, model.tokenizer.padding, model.device, sort=False)
        return SentenceStates(items, torch.cat([lens.plain_state(batch)[batch.sentence] for _, batch in groups]))

    def plain():
        train = [samples.train[index] for index in generator("order", 42).permutation(len(samples.train))]
        heads, agents = (
            fit_adamw(states(train), states(samples.scored), range(42, 5000, 1000)),
            samples.of_role("Agent"),
        )
        intact = collect(agents, model, SpanReadout(heads[:, None]), lens.plain_state, sort=False).mean()
        ablated = [
            [
                lens.plain(agents, SpanReadout(head[None, None]), edits_of(model, own)).mean()
                for own in (found[0].neurons, control)
            ]
            for head, control in zip(heads, found[0].controls, strict=True)
        ]
        return np.mean(ablated, 0) - intact

    return {**race({"srl-interp": ours, "plain": plain}, rounds), "of ours, fitting heads": statistics.median(fitting)}


def second_role(name, rounds):
    model, (corpus, others), seconds = (
        setting(name)[0].model,
        part_of_qasrl(name),
        {"Agent": [], "Time": []},
    )
    for _ in range(rounds):
        with tempfile.TemporaryDirectory() as cold:
            for role, times in seconds.items():
                start = time.perf_counter()
                si.ablate(model, role, data=corpus, protocol=si.Protocol(layer="final", others=others), cache=cold)
                times.append(time.perf_counter() - start)
    return {role: statistics.median(times) for role, times in seconds.items()}


def decomposition(name, rounds):
    """Against forward passes of the sentence alone, and of one batch with a copy for each word."""
    model = setting(name)[0].model
    tokens, mask = pad(model.tokenizer.encode_ids([SENTENCE]), 0, model.device)
    words = len(SENTENCE.split())

    forward = torch.no_grad()(lambda copies: model.run(tokens.repeat(copies, 1), mask.repeat(copies, 1)))
    contenders = {
        "one pass": lambda: forward(1),
        "a batch of one pass a word": lambda: forward(words),
        "stable, every word": lambda: si.decompose(model, SENTENCE),
        "secant, every word": lambda: gradient_times_input(
            model, tokens, mask, model.n_layers, lambda s: s[:, -1, 0], secant=True
        ),
    }
    return {
        **race(contenders, rounds, check=False),
        "words": words,
        **operator_shares(contenders["stable, every word"]),
    }


def processes(workloads, rounds):
    runs = [{label: isolated(*arguments) for label, arguments in workloads.items()} for _ in range(rounds)]
    return {
        f"{label}, {measure}": statistics.median(run[label][measure] for run in runs)
        for label in workloads
        for measure in ("seconds", "peak_mb")
    }


BY_MODEL = {"pass": one_pass, "circuit": circuit, "paper": paper, "second-role": second_role, "gcd": decomposition}
BY_PROCESS = {
    "pretrain": {"srl-interp": ("pretrain_ours", 6), "Trainer": ("pretrain_trainer", 6)},
    "scale": {"6,200": ("ablate_copies", 1), "62,000": ("ablate_copies", 10)},
    "read": {"QA-SRL": ("read_copies", 1), "ten times": ("read_copies", 10)},
}

if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("parts", nargs="*", help=f"of {', '.join([*BY_MODEL, *BY_PROCESS])}; all by default")
    parser.add_argument("--models", nargs="+", default=["pythia-70m", "gpt2"])
    parser.add_argument("--rounds", type=int, default=3)
    args = parser.parse_args()
    warnings.simplefilter("ignore")
    results = json.loads(RESULTS.read_text()) if RESULTS.exists() else {}
    for part in args.parts or [*BY_MODEL, *BY_PROCESS]:
        for name in args.models if part in BY_MODEL else [None]:
            figures = BY_MODEL[part](name, args.rounds) if name else processes(BY_PROCESS[part], args.rounds)
            label = f"{part}, {name}" if name else part
            results[label] = {"rounds": args.rounds, **{key: round(value, 3) for key, value in figures.items()}}
            print(label, json.dumps(results[label]), flush=True)
            RESULTS.write_text(json.dumps(results, indent=1) + "\n")
