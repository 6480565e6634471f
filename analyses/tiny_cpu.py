"""The custom-GPT experiment at a size for two CPU cores. Give names, such as tiny.cka, to make only those."""

from common import make

import srl_interp as si

MODEL, REGIMES = "runs/tiny-cpu/pretrain", "runs/tiny-cpu/regimes"
STANDARD = si.Protocol(name="standard", controls=5)
TUNING = {"epochs": 3, "learning_rate": 4e-4}
RETRAIN = {
    "protocol": si.Protocol(name="standard", seeds=3),
    "retrain": True,
    "controls": 0,
    "training": {**TUNING, "out": REGIMES},
}


def temporal_cka() -> si.Result:
    return si.cka(
        MODEL,
        si.finetune(MODEL, data="qasrl", out="runs/tiny-cpu/cka", checkpoints=1, **TUNING),
        data="qasrl",
        protocol="standard",
    )


STEPS = {
    "pretrain": lambda: si.run_recipe("training/pretrain-tiny-cpu.toml"),
    "emergence": lambda: si.run_recipe("training/emergence-tiny-cpu.toml"),
    "retrain.agent": lambda: si.ablate(MODEL, "Agent", data="qasrl", **RETRAIN),
    "cka": temporal_cka,
    "random-paper": lambda: si.run_recipe("training/random-tiny.toml"),
    "paper.circuit": lambda: si.circuit(MODEL, data="qasrl", protocol="paper"),
    "layers": lambda: si.probe_layers(MODEL, data="qasrl", protocol=STANDARD, after=f"{REGIMES}/frozen/seed-42"),
    "paper.layers": lambda: si.probe_layers(MODEL, data="qasrl", protocol="paper", limit=500),
    "neurons": lambda: si.find_neurons(MODEL, data="qasrl", protocol=STANDARD, points=300),
    "paper.neurons": lambda: si.find_neurons(MODEL, data="qasrl", protocol="paper", points=300),
    "checkpoints": lambda: si.probe_layers(MODEL, data="qasrl", protocol=STANDARD, checkpoints=True, limit=1000),
}

make({f"tiny.{step}": compute for step, compute in STEPS.items()})
