"""The main job on one model of each family, and the controls for its confounds."""

import sys
from functools import partial

from common import show, stored

import srl_interp as si

RUNS = {
    "pythia-70m.standard.agent": {"model": "pythia-70m"},
    "pythia-70m.standard.time": {"model": "pythia-70m", "role": "Time"},
    "pythia-70m.on-pairs.agent": {"model": "pythia-70m", "score_on": "minimal-pairs"},
    "gpt2.standard.agent": {"model": "gpt2", "limit": 1000},
    "roberta-base.standard.agent": {"model": "roberta-base", "limit": 600},
}

for name in sys.argv[1:] or RUNS:
    show(name, stored(name, partial(si.ablate, **{"role": "Agent", "data": "qasrl", **RUNS[name]})))
