"""Why does `stable` fail on a fine-tuned classifier? Each suspect goes to δ in turn. Name models to run only those.

The figures are mean rank correlations with zeroing each word, on short training items, so that dev stays fresh.
`proto_role_study.py` must have fine-tuned the models.
"""

import json
import sys
from collections import defaultdict
from itertools import chain
from pathlib import Path

import numpy as np
import torch

import srl_interp as si
from srl_interp.hooks.decomposition import unstack
from srl_interp.models.families import Shared
from srl_interp.protoroles.classifier import Classifier, encode_items
from srl_interp.protoroles.decompose import Health, rank_agreement, run_decomposition
from srl_interp.protoroles.head import collate, contrast, pool
from srl_interp.protoroles.ratings import PROPERTIES

RESULTS = Path(__file__).with_name("rule_diagnosis.json")
ITEMS, LENGTHS = 30, range(6, 12)
JUDGED = [PROPERTIES.index(name) for name in ("instigation", "volition", "change_of_state", "change_of_location")]
IN_THE_BIAS = {
    "neither": ("stable", False),
    "special tokens": ("stable", True),
    "positions": ("anchored", False),
    "both": ("anchored", True),
}


def rankings(classifier, asked, words):
    """Each variant's [word, property] scores; then those of zeroing, with the intact sentence's attention patterns."""
    model, readout = classifier.model, classifier.readout
    tokens, mask, pooling = collate([asked], model.tokenizer.padding, model.device)
    focus, special = torch.from_numpy(words)[:, None], torch.from_numpy(asked.sentence.special)[None]
    for name, (rule, specials) in IN_THE_BIAS.items():
        (store,) = run_decomposition(model, tokens, mask, focus, Health(rule), readout.layer, special & specials)
        yield name, contrast(unstack(readout.decompose(pool(store[readout.layer], pooling), rule))[2])[:, 0].numpy()
    kept = torch.from_numpy(~np.vstack([words[:1] & False, words]))
    shared = [step for step in chain(*model.backend.wiring().blocks) if isinstance(step, Shared)]
    hooks = [(model.backend.token_site, lambda value, hook: value * kept[..., None])]
    hooks += [(step.site, lambda value, hook: value[:1].expand_as(value).contiguous()) for step in shared]
    states = model.run(tokens.repeat(len(kept), 1), mask.repeat(len(kept), 1), hooks=hooks, layer=readout.layer)
    logits = contrast(readout(pool(states, pooling))).numpy()
    yield "zeroing, with attention fixed", logits[0] - logits[1:]


@torch.no_grad()
def diagnose(name):
    classifier, found = Classifier.open(f"runs/proto-roles/{name}", None, None, device="cpu"), defaultdict(list)
    items = [item for item in si.load_ratings().split("train") if len(item.sentence.split()) in LENGTHS]
    items = [items[index] for index in np.random.default_rng(0).permutation(len(items))[:ITEMS]]
    for asked in encode_items(classifier.model, classifier.readout, items)[1]:
        words = np.stack([asked.sentence.positions([span]) for span in asked.sentence.words()])
        logits = contrast(classifier.without_words(asked, np.vstack([words[:1] & False, words]))).numpy()
        for variant, scores in rankings(classifier, asked, words):
            own = [rank_agreement(scores[:, index], logits[0, index] - logits[1:, index]) for index in JUDGED]
            found[variant].append(np.mean(own))
    return {
        variant: {"spearman": round(np.mean(own), 3), "standard error": round(np.std(own, ddof=1) / ITEMS**0.5, 3)}
        for variant, own in found.items()
    }


report = json.loads(RESULTS.read_text()) if RESULTS.exists() else {}
for model in sys.argv[1:] or ("roberta-base", "gpt2"):
    report[model] = diagnose(model)
    print(model, report[model], flush=True)
    RESULTS.write_text(json.dumps(report, indent=1) + "\n")
