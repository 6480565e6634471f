"""Train the frozen heads that ship with the package, and put them in place with their test figures."""

import json
import shutil
from functools import partial
from pathlib import Path

from common import show, stored

import srl_interp as si

BUNDLED = Path(__file__).parents[1] / "srl_interp" / "readouts" / "bundled"
ON_RECORD = ["set", "property", "n", "accuracy", "majority", "kappa", "human_kappa"]

reliability = {}
for name in ("gpt2", "roberta-base"):
    run = stored(f"{name}.proto-head", partial(si.run_recipe, f"training/proto-head-{name}.toml"))
    show(f"{name}.proto-head", run)
    reliability[name] = run.to_frame("properties")[ON_RECORD].round(3).to_dict("records")
    if run.model.exists():
        BUNDLED.mkdir(exist_ok=True)
        shutil.copy(run.model / "proto-role-head.safetensors", BUNDLED / f"{name}.safetensors")
(BUNDLED / "reliability.json").write_text(json.dumps(reliability), "utf-8")
