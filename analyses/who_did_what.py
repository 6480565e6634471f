"""The runs behind "The model's own answer" and "How it is done" in docs/results.md.

A run is called MODEL.SET.ANALYSIS, where the set is events (who-did-what), feelings (who-feels-what) or transfers
(who-gave-what). Give names or patterns, such as 'gpt2.*', to make only those.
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
RUNS = {f"gpt2.events.{name}": partial(run, "gpt2") for name, run in ANALYSES.items()}
for name in ("answers", "heads"):
    RUNS[f"smollm2-135m.events.{name}"] = partial(ANALYSES[name], "smollm2-135m")
RUNS["gpt2.events.ablation"] = partial(si.ablate, "gpt2", data=EVENTS)

# Two other pairs of roles. The untrained model is left out, since it doubles the time and has no role score above.
for model in ("gpt2", "smollm2-360m"):
    score = partial(si.surprisal, model, unit="nats", twin=False)
    RUNS[f"{model}.feelings.answers"] = partial(score, "who-feels-what", by="subject")
    RUNS[f"{model}.transfers.answers"] = partial(score, "who-gave-what")
make(RUNS)
