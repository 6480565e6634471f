"""Show that the larger pre-training recipes run: three real steps each, at a batch of one, on a small text."""

from functools import partial

from common import stored

import srl_interp as si

SMALL = {"max_steps": 3, "batch_size": 1, "checkpoints": 0, "validation": "LICENSE"}

for size in ("small", "base", "medium"):
    text, out = "$SRL_INTERP_DATA/wikitext-2/valid.txt", f"runs/steps/{size}"
    run = stored(f"{size}.steps", partial(si.run_recipe, f"training/pretrain-{size}.toml", text=text, out=out, **SMALL))
    print(size, run.settings["model"]["parameters"], run.tables["curve"]["loss"])
