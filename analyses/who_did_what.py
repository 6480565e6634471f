"""The runs behind "The model's own answer" and "How it is done" in docs/results.md, each with every default.

A run is called MODEL.events.ANALYSIS. Give names or patterns, such as 'gpt2.*', to make only those.
"""

from functools import partial

from common import make

import srl_interp as si

EVENTS = "who-did-what"
ANALYSES = {
    "answers": partial(si.surprisal, stimuli=EVENTS, unit="nats"),
    "heads": partial(si.patch, data=EVENTS, target="heads"),
    "direction": partial(si.patch, data=EVENTS, target="subspace"),
    "steering": partial(si.dose_curve, data=EVENTS, target="subspace"),
    "edges": partial(si.circuit, data=EVENTS, unit="edge"),
}
RUNS = {
    f"{model}.events.{name}": partial(run, model)
    for model in ("gpt2", "smollm2-135m")
    for name, run in ANALYSES.items()
}
RUNS["gpt2.events.ablation"] = partial(si.ablate, "gpt2", data=EVENTS)
make(RUNS)
