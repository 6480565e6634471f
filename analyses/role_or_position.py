"""The runs behind "Role or position?" in docs/results.md. Give names or patterns, such as 'gpt2.*', to make only those.

A run is called MODEL.crossed.ANALYSIS. The ablations have every default.
"""

import os
from dataclasses import replace
from functools import lru_cache, partial
from pathlib import Path

from common import make, stored

import srl_interp as si


def on_qasrl(model, name):
    """The neurons that were selected on `everyday`, through a probe that is fitted and scored on QA-SRL."""
    target = stored(f"{name}.crossed.agent", lambda: si.ablate(model)).target
    return si.ablate(model, data="qasrl", target=target)


RUNS = {}
for model in ("pythia-70m", "gpt2", "roberta-base"):
    for name, target in (("agent", "neurons"), ("heads", "heads"), ("subspace", "subspace")):
        RUNS[f"{model}.crossed.{name}"] = partial(si.ablate, target=target)
    RUNS[f"{model}.crossed.transfer"] = partial(
        si.probe_layers,
        data="constructions",
        protocol=si.Protocol.named("crossed", question=True),
        hold_out="construction",
        limit=600,
        twin=model == "pythia-70m",
    )
RUNS["pythia-70m.crossed.layers"] = si.probe_layers
RUNS["pythia-70m.crossed.on-qasrl"] = partial(on_qasrl, name="pythia-70m")
for seed in (1, 2, 3, 4):
    RUNS[f"pythia-70m.crossed.seed-{seed}"] = partial(si.ablate, seed=seed)
for target in ("neurons", "heads"):
    RUNS[f"gpt2.crossed.{target}-on-events"] = partial(si.ablate, target=target, score_on="who-did-what")


def in_german(model):
    """Fitted on the English Universal Propositions, and scored on the German. SRL_INTERP_DATA must hold both."""
    english, german = (
        Path(os.environ["SRL_INTERP_DATA"], "up", f"{name}-up-dev.conllu.gz") for name in ("en_ewt", "de")
    )
    corpora = [replace(si.load_data(path), name=path.name) for path in (english, german)]
    protocol = si.Protocol.named("crossed", controls=0, others=0, layer=8)
    return si.ablate(model, data=corpora[0], score_on=corpora[1], protocol=protocol, by="order", limit=600)


RUNS |= {
    "xlm-roberta-base.crossed.german": in_german,
    "pythia-70m.crossed.swap": partial(
        si.patch, data="minimal-pairs", target="subspace", protocol=si.Protocol(question=True), layer=3, limit=600
    ),
}

load = lru_cache(1)(si.load_model)
make({name: partial(lambda name: RUNS[name](load(name.split(".")[0])), name) for name in RUNS})
