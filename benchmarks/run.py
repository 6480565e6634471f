"""`make bench`: srl-interp against what a user would write instead. Name parts to run only those."""

import argparse
import copy
import json
import os
import statistics
import time
import warnings
from functools import cache
from importlib.util import find_spec
from pathlib import Path

import numpy as np
import torch
import transformers
from contenders import Lens, Traced, matrix_products
from timing import isolated, race
from training_steps import CUSTOM_SIZES, MULTIPLIED_WEIGHTS, bare_seconds, product_rates

import srl_interp as si
from srl_interp.data.splits import sample, whole_units
from srl_interp.engine.batching import pad
from srl_interp.engine.cache import Cache
from srl_interp.engine.runner import Runner
from srl_interp.hooks.activations import head_coordinates
from srl_interp.models.plain import load_module
from srl_interp.probes import find_probe
from srl_interp.scoring.counterfactuals import Counterfactuals
from srl_interp.scoring.edits import intervention
from srl_interp.scoring.probe import ProbeScorer
from srl_interp.scoring.questions import open_questions
from srl_interp.study import open_study
from srl_interp.targets.neurons import NeuronTarget

RESULTS = Path(__file__).with_name("results") / "speed.json"
SHAPES = {
    "pythia-70m": transformers.GPTNeoXConfig(
        vocab_size=50304, hidden_size=512, num_hidden_layers=6, num_attention_heads=8, intermediate_size=2048
    ),
    "gpt2": transformers.GPT2Config(),
}
QUESTIONS = {"pass": (96, 48), "study": (24, 12), "heads": (8, 2)}
"""For Pythia-70M and for GPT-2, on a CPU. `--scale` multiplies them."""


@cache
def setting(name):
    """A model, the same as a plain module, and TransformerLens's own copy of it."""
    if args.untrained:
        torch.manual_seed(0)
        module = transformers.AutoModelForCausalLM.from_config(SHAPES[name]).eval()
    else:
        module = load_module(name).module
    model = si.load_model(module, tokenizer=args.tokenizer or name)
    return model, module.to(model.device), Lens(model, copy.deepcopy(module))


def scoring(name, part, layer):
    """A scorer with a random linear probe of a layer, and its Agent questions."""
    model, protocol = (
        setting(name)[0],
        si.Protocol(name="standard", layer=layer, method="zero", positions="all", match="count"),
    )
    questions = open_questions(model, protocol, si.load_data(args.data), seed=0)
    scorer = ProbeScorer(Runner(model, Cache(None)), protocol, questions)
    scorer.choose_layer()
    weight = torch.randn(1, 1, model.d_model, 2, generator=torch.Generator().manual_seed(0)) / model.d_model
    scorer.probe = find_probe("single")({"weight": weight.to(model.device)})
    count, agents = QUESTIONS[part][name == "gpt2"] * args.scale, scorer.items.scored("Agent")
    return scorer, sample(agents, count, 0)[:count]


def compare(name, scorer, items, site, sets, **others):
    """Ours, plain TransformerLens and the expert's, each scoring the model without each set in turn."""
    model, _, lens = setting(name)
    columns = (lambda own: head_coordinates(model, own)) if site == "heads" else list
    ours = [intervention(scorer, site, {b: columns(own) for b, own in one.items()}) if one else None for one in sets]
    theirs = [[(model.backend.site_name(site, block), list(own)) for block, own in one.items()] for one in sets]
    contenders = {"srl-interp": lambda: np.concatenate([own["log_prob"] for own in scorer.score(items, ours)])}
    for way in ("plain", "expert"):
        contenders[way] = lambda way=way: lens.run(way, items, scorer.probe, scorer.layer, theirs)
    return {"questions": len(items), "edits": len(sets), **race(contenders | others, args.rounds)}


def one_pass(name):
    """Neurons of every block are ablated, so there is nothing to resume from."""
    (model, module, _), (scorer, items) = setting(name), scoring(name, "pass", "final")
    neurons, others = dict.fromkeys(range(model.n_layers), (1, 20, 300)), matrix_products(model, sum(map(len, items)))
    if find_spec("nnsight"):
        traced = Traced(model, copy.deepcopy(module).base_model)
        others["nnsight"] = lambda: traced.run(items, scorer.probe, neurons)[None]
    return compare(name, scorer, items, "neurons", [neurons], **others)


def study(name):
    """The passes of `ablate`: intact, without 20 neurons, and without 20 matched sets, read at the middle layer.

    The neurons lie in every block below that layer, which leaves the least to skip.
    """
    model = setting(name)[0]
    scorer, items = scoring(name, "study", model.n_layers // 2)
    target = NeuronTarget().holding([(number % scorer.layer, 7 * number) for number in range(20)])
    return compare(name, scorer, items, "neurons", [{}, *(own.chosen for own in (target, *target.controls(scorer)))])


def heads(name):
    """The passes of `circuit(unit="head")`."""
    model = setting(name)[0]
    sets = [{block: [head]} for block, head in np.ndindex(model.n_layers, model.n_heads)]
    return compare(name, *scoring(name, "heads", "final"), "heads", [{}, *sets])


def blimp(name):
    """Every sentence's log-probability, against minicons in batches of 32."""
    from minicons.scorer import IncrementalLMScorer

    model, stimuli = setting(name)[0], si.load_stimuli(args.blimp)
    judge, texts = IncrementalLMScorer(model.name, str(model.device)), [row.sentence for row in stimuli.rows]

    def theirs():
        parts = (texts[start : start + 32] for start in range(0, len(texts), 32))
        return -np.concatenate(
            [judge.sequence_score(part, reduction=lambda x: x.sum().item(), bos_token=True) for part in parts]
        )

    contenders = {
        "srl-interp": lambda: si.surprisal(model, stimuli, unit="nats").examples()["surprisal"].to_numpy(),
        "minicons": theirs,
    }
    return {"pairs": len(stimuli.pairs), **race(contenders, args.rounds)}


def mechanism(name):
    """Finding the leading heads on some events, against TransformerLens's patching of every head in turn.

    Ours is the whole study, with its controls and its untrained model. Theirs only patches the training prompts. That
    is so slow that each of its passes is timed on `--events` of them, and multiplied up.
    """
    from transformer_lens import patching

    (model, _, lens), start = setting(name), time.perf_counter()
    result = si.patch(model, data="who-did-what", target="heads", cache=False)
    ours = time.perf_counter() - start
    study = open_study(model, "Agent", data="who-did-what", protocol="crossed", selects=True)
    items = Counterfactuals(study.scorer.items).training("Agent")
    rows = [item.inputs[0] for item in whole_units(items, 4 * args.events, "bench")]
    tokens, counterfactuals = (
        pad([getattr(row, part) for row in rows], 0, model.device)[0] for part in ("ids", "counterfactual")
    )
    last, answers = [len(row) - 1 for row in rows], torch.tensor(np.stack([row.predicts[1] for row in rows]))

    def margin(logits):
        return -logits[range(len(rows)), last].gather(1, answers.to(logits.device)).diff().mean()

    start = time.perf_counter()
    with torch.no_grad():
        stored = lens.bridge.run_with_cache(counterfactuals)[1]
        effects = patching.get_act_patch_attn_head_out_all_pos(lens.bridge, tokens, stored, margin)
    theirs = time.perf_counter() - start
    leading = [divmod(int(index), model.n_heads) for index in effects.flatten().argsort()[:5]]
    chosen = [(block, head) for block, heads in result.target.places.items() for head in heads]
    print("ours:", chosen, "theirs:", leading)
    figures = {
        "srl-interp": ours,
        "prompts": len(items),
        "prompts patched": len(rows),
        "TransformerLens on those": theirs,
    }
    return figures | {
        "TransformerLens on all": theirs * len(items) / len(rows),
        "of ours in their top five": len({*chosen} & {*leading}),
    }


def processes(workloads):
    runs = [{label: isolated(*arguments) for label, arguments in workloads.items()} for _ in range(args.rounds)]
    return {
        f"{label}, {measure}": statistics.median(run[label][measure] for run in runs)
        for label in workloads
        for measure in ("seconds", "peak_mb")
    }


def training(step):
    """A step's seconds for 1,000 tokens, and the share of the machine's best rate of products that it reaches."""
    workloads = BY_PROCESS[step]
    if args.release:
        workloads = workloads | {"other release": (*workloads["srl-interp"], args.release)}
    before, figures, after = product_rates(), processes(workloads), product_rates()
    rates = {name: (before[name] + after[name]) / 2 for name in before}
    for name, rate in rates.items():
        figures[f"GFLOP/s, {name}"] = rate / 1e9
    for label in workloads:
        figures[f"{label}, share"] = bare_seconds(step, max(rates.values())) / figures[f"{label}, seconds"]
    return figures


BY_MODEL = {"pass": one_pass, "study": study, "heads": heads, "blimp": blimp, "mechanism": mechanism}
BY_PROCESS = {
    "default": {"this release": ("default_call", 0), "on QA-SRL": ("call_on_qasrl", 0)},
    "lens": {
        "first": ("first_lens", 0),
        "later sentence": ("later_lens", 0),
    },
    "edges": {"gpt2": ("trace_edges", 0)},
    "interchange": {"gpt2": ("exchange_heads", 0)},
    "explain": {"once": ("explain_often", 1), "twenty times": ("explain_often", 20)},
    "decompose": {"10 words": ("decompose_words", 10), "100 words": ("decompose_words", 100)},
    "finetune": {"srl-interp": ("training_steps.finetune_ours", 8), "Trainer": ("training_steps.finetune_trainer", 8)},
    "pretrain": {"srl-interp": ("training_steps.pretrain_ours", 3), "Trainer": ("training_steps.pretrain_trainer", 2)},
    "custom": {size: ("training_steps.pretrain_custom", width) for width, size in CUSTOM_SIZES.items()},
    "scale": {"6,200": ("ablate_copies", 1), "62,000": ("ablate_copies", 10)},
    "read": {"QA-SRL": ("read_copies", 1), "ten times": ("read_copies", 10)},
}

if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("parts", nargs="*", help=f"of {', '.join([*BY_MODEL, *BY_PROCESS])}; all by default")
    parser.add_argument("--models", nargs="+", default=list(SHAPES))
    parser.add_argument("--rounds", type=int, default=3)
    parser.add_argument("--scale", type=int, default=1, help="times as many questions; 25 suits a GPU")
    parser.add_argument("--events", type=int, default=5, help="training events that TransformerLens patches, of 40")
    parser.add_argument(
        "--release", help="a checkout of another release, to time its default call and its training too"
    )
    parser.add_argument("--data", default="qasrl")
    parser.add_argument("--blimp", default=Path(os.environ.get("SRL_INTERP_DATA", "."), "stimuli", "passive_1.jsonl"))
    parser.add_argument("--untrained", action="store_true", help="random weights of the same shapes, for no network")
    parser.add_argument("--tokenizer", help="a tokenizer's folder, for no network")
    args = parser.parse_args()
    warnings.simplefilter("ignore")
    BY_PROCESS["default"] |= {"other release": ("call_on_qasrl", 0, args.release)} if args.release else {}
    results = json.loads(RESULTS.read_text()) if RESULTS.exists() else {}
    for part in args.parts or [*BY_MODEL, *BY_PROCESS]:
        for name in [None] if part in BY_PROCESS else ["gpt2"] if part in ("blimp", "mechanism") else args.models:
            if name:
                figures = BY_MODEL[part](name)
            else:
                figures = training(part) if part in MULTIPLIED_WEIGHTS else processes(BY_PROCESS[part])
            label = ", ".join(filter(None, (part, name, torch.cuda.is_available() and torch.cuda.get_device_name())))
            results[label] = {"rounds": args.rounds, **{key: round(value, 3) for key, value in figures.items()}}
            print(label, json.dumps(results[label]), flush=True)
            RESULTS.write_text(json.dumps(results, indent=1) + "\n")
