"""Train the frozen heads that ship with the package, and put them in place with their test figures.

Give models' names to make only those.
"""

import json
import shutil
import sys
from functools import partial
from pathlib import Path

from common import show, stored

import srl_interp as si

BUNDLED = Path(__file__).parents[1] / "srl_interp" / "protoroles" / "bundled"
ON_RECORD = ["set", "property", "n", "accuracy", "majority", "kappa", "human_kappa"]

for name in sys.argv[1:] or ("gpt2", "roberta-base", "gpt2-medium", "roberta-large"):
    run = stored(f"{name}.proto-head", partial(si.run_recipe, f"training/proto-head-{name}.toml"))
    show(f"{name}.proto-head", run)
    if run.model.exists():
        shutil.copy(run.model / "proto-role-head.safetensors", BUNDLED / f"{name}.safetensors")
    reliability = json.loads((BUNDLED / "reliability.json").read_text("utf-8"))
    reliability[name] = run.to_frame("properties")[ON_RECORD].round(3).to_dict("records")
    (BUNDLED / "reliability.json").write_text(json.dumps(reliability), "utf-8")
