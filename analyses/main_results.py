"""The runs on published models that the docs quote. Give names or patterns, such as 'gpt2.*', to make only those.

A run is called MODEL.PROTOCOL.ANALYSIS. The limits are what two CPU cores can bear.
"""

from functools import lru_cache, partial

from common import make

import srl_interp as si

# The paper does not score the other roles, and leaving them out saves a third of the time.
PAPER, STANDARD = si.Protocol.named("paper", others=0), si.Protocol(name="standard", controls=5)
LIMITS = {"pythia-70m": None, "gpt2": None, "pythia-160m": 600, "pythia-410m": 300, "gpt2-medium": 300}
EMBEDDINGS = {
    "protocol": si.Protocol.named(PAPER, seeds=2, controls=2),
    "training": {"epochs": 2, "out": "runs/pythia-70m"},
}

RUNS = {}
for model, limit in LIMITS.items():
    for name, protocol in {"paper": PAPER, "standard": STANDARD}.items():
        twin = (model, name) == ("pythia-70m", "standard")
        RUNS[f"{model}.{name}.layers"] = partial(si.probe_layers, protocol=protocol, twin=twin, limit=limit or 1000)
    fewer = {"controls": 3} if model in ("pythia-160m", "pythia-410m") else {}
    for role in ("Agent", "Time"):
        RUNS[f"{model}.paper.{role.lower()}"] = partial(si.ablate, role=role, protocol=PAPER, limit=limit, **fewer)
del RUNS["gpt2-medium.standard.layers"]
RUNS |= {
    "pythia-70m.embeddings.agent": partial(si.ablate, role="Agent", train_embeddings=True, **EMBEDDINGS),
    "pythia-70m.embeddings.time": partial(si.ablate, role="Time", train_embeddings=True, **EMBEDDINGS),
    "pythia-70m.paper.circuit": partial(si.circuit, protocol=PAPER),
    "gpt2.paper.circuit": partial(si.circuit, protocol=PAPER),
    "gpt2-medium.paper.circuit": partial(si.circuit, protocol=PAPER, limit=100),
    "pythia-70m.standard.neurons": partial(si.find_neurons, protocol=STANDARD, limit=2000, points=300),
    "pythia-70m.on-pairs.agent": partial(si.ablate, protocol=STANDARD, score_on="minimal-pairs"),
}
load = lru_cache(1)(si.load_model)


def compute(name: str) -> si.Result:
    model, protocol, _ = name.split(".")
    return RUNS[name](model if protocol == "embeddings" else load(model), data="qasrl")


make({name: partial(compute, name) for name in RUNS})
