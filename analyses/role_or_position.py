"""The runs behind "Role or position?" in docs/results.md. Give names or patterns, such as 'gpt2.*', to make only those.

A run is called MODEL.crossed.ANALYSIS. Pythia-70M has the defaults; the limits of the others are what two cores bear.
"""

from functools import lru_cache, partial

from common import make

import srl_interp as si

SHORT = {"limit": 500, "protocol": si.Protocol.named("crossed", controls=6, others=60)}
LIMITS = {"pythia-70m": {}, "gpt2": SHORT, "roberta-base": SHORT, "smollm2-135m": SHORT}
QUICK = {"data": "constructions", "limit": 100, "layer": 4, "controls": 2}

RUNS = {}
for model, limits in LIMITS.items():
    RUNS[f"{model}.crossed.agent"] = partial(
        si.ablate, data="qasrl", by="construction", lm_loss=model in ("pythia-70m", "gpt2"), **limits
    )
for model in ("pythia-70m", "gpt2", "roberta-base"):
    RUNS[f"{model}.crossed.transfer"] = partial(
        si.probe_layers, data="constructions", hold_out="construction", limit=600
    )
for model in ("pythia-70m", "gpt2"):
    for target in ("heads", "subspace"):
        RUNS[f"{model}.crossed.{target}"] = partial(
            si.ablate, data="qasrl", target=target, lm_loss=True, **LIMITS[model]
        )
    RUNS[f"{model}.crossed.predictions"] = partial(si.ablate, data="qasrl", score_on="role-reversals", **LIMITS[model])
RUNS |= {
    "pythia-70m.crossed.roles": partial(si.ablation_matrix, data="qasrl", roles=["Theme"], controls=0),
    "pythia-70m.crossed.swap": partial(si.patch, target="subspace", layer=3, limit=600),
    **{f"{model}.crossed.trial": partial(si.ablate, **QUICK) for model in ("bert-base-uncased", "xlm-roberta-base")},
}
load = lru_cache(1)(si.load_model)

make({name: partial(lambda name: RUNS[name](load(name.split(".")[0])), name) for name in RUNS})
