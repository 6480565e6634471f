"""The first paper's other experiments on the Tiny of `size_study.py`. Run `python analyses/size_study.py tiny` first.

Give names, such as tiny.layers, to make only those. The regimes and the retrain ablation repeat that study's runs, in
the form from which `analyses/paper` makes its tables, and add the regimes `sep-only` and `head`.
"""

from dataclasses import replace

from common import make
from size_study import PROTOCOL, SEEDS, SUBJECTS, choose_rate

import srl_interp as si

TINY = next(subject for subject in SUBJECTS if subject.name == "tiny")
MODEL = TINY.model
REGIMES = "runs/tiny-cpu/regimes"
STANDARD = si.Protocol(name="standard", controls=5)


def emergence() -> si.Result:
    regimes = ["full", "frozen", "random", "sep-only", "head"]
    budget = {"seeds": len(SEEDS), "epochs": TINY.epochs, "full_learning_rate": choose_rate(TINY)}
    return si.emergence(MODEL, data="qasrl", protocol=PROTOCOL, regimes=regimes, out=REGIMES, **budget)


def retrain() -> si.Result:
    neurons = dict(si.load_result(TINY.path("neurons")).neurons["Agent"])
    protocol = replace(PROTOCOL, seeds=len(SEEDS))
    training = {"epochs": TINY.epochs, "learning_rate": choose_rate(TINY), "out": REGIMES}
    options = {"neurons": neurons, "retrain": True, "controls": 0, "training": training}
    return si.ablate(MODEL, "Agent", data="qasrl", protocol=protocol, **options)


STEPS = {
    "emergence": emergence,
    "retrain.agent": retrain,
    "random-paper": lambda: si.run_recipe("training/random-tiny.toml"),
    "paper.circuit": lambda: si.circuit(MODEL, data="qasrl", protocol="paper"),
    "layers": lambda: si.probe_layers(MODEL, data="qasrl", protocol=STANDARD, after=f"{REGIMES}/frozen/seed-42"),
    "neurons": lambda: si.find_neurons(MODEL, data="qasrl", protocol=STANDARD, points=300),
}

make({f"tiny.{step}": compute for step, compute in STEPS.items()})
