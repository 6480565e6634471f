"""Train the frozen heads that ship with the package, and put them in place."""

import shutil
from functools import partial
from pathlib import Path

from common import show, stored

import srl_interp as si

BUNDLED = Path(__file__).parents[1] / "srl_interp" / "readouts" / "bundled"

for name in ("gpt2", "roberta-base"):
    run = stored(f"{name}.proto-head", partial(si.run_recipe, f"training/proto-head-{name}.toml"))
    show(f"{name}.proto-head", run)
    if run.model.exists():
        BUNDLED.mkdir(exist_ok=True)
        shutil.copy(run.model / "proto-role-head.safetensors", BUNDLED / f"{name}.safetensors")
