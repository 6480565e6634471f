"""The runs behind "Role or position?" in docs/results.md. Give names or patterns, such as 'gpt2.*', to make only those.

A run is called MODEL.crossed.ANALYSIS. Pythia-70M has the defaults; the limits of the others are what two cores bear.
"""

import os
from dataclasses import replace
from functools import lru_cache, partial
from pathlib import Path

from common import make

import srl_interp as si

SHORT = {"limit": 500, "protocol": si.Protocol.named("crossed", controls=6, others=60)}
LIMITS = {
    "pythia-70m": {},
    "gpt2": SHORT,
    "roberta-base": SHORT,
    "smollm2-135m": {"limit": 200, "protocol": si.Protocol.named("crossed", controls=4, others=30, layer=15)},
}
FEWER = {"protocol": SHORT["protocol"]}
QUICK = {"data": "constructions", "limit": 100, "layer": 4, "controls": 2}

RUNS = {}
for model, limits in LIMITS.items():
    RUNS[f"{model}.crossed.agent"] = partial(
        si.ablate, data="qasrl", by="construction", lm_loss=model in ("pythia-70m", "gpt2"), **limits
    )
for model in ("pythia-70m", "gpt2", "roberta-base"):
    RUNS[f"{model}.crossed.transfer"] = partial(
        si.probe_layers, data="constructions", hold_out="construction", limit=600, twin=model == "pythia-70m"
    )
for model in ("pythia-70m", "gpt2"):
    for target in ("heads", "subspace"):
        RUNS[f"{model}.crossed.{target}"] = partial(
            si.ablate, data="qasrl", target=target, lm_loss=True, **LIMITS[model] | FEWER
        )
    RUNS[f"{model}.crossed.predictions"] = partial(si.ablate, data="qasrl", score_on="role-reversals", **LIMITS[model])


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
    "pythia-70m.crossed.roles": partial(si.ablation_matrix, data="qasrl", roles=["Theme"], controls=0),
    "pythia-70m.crossed.swap": partial(si.patch, target="subspace", layer=3, limit=600),
    "bert-base-uncased.crossed.trial": partial(si.ablate, **QUICK),
}
load = lru_cache(1)(si.load_model)

make({name: partial(lambda name: RUNS[name](load(name.split(".")[0])), name) for name in RUNS})
