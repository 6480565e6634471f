"""The second paper at a size for two CPU cores: Table 1, Figure 2 under both rules, and the faithfulness check.

Give names or patterns, such as 'gpt2.*', to make only those.
"""

from functools import partial

from common import make

import srl_interp as si

RUNS = {}
for model in ("roberta-base", "gpt2"):
    tuned = f"runs/proto-roles/{model}"
    RUNS[f"{model}.proto-roles"] = partial(si.run_recipe, f"training/proto-roles-{model}-cpu.toml")
    for rule in ("stable", "paper"):
        # float32 is twice as fast as the authors' float64, and each result records how well its parts add up.
        RUNS[f"{model}.contributions.{rule}"] = partial(
            si.contributions, tuned, data="spr2", rule=rule, dtype="float32"
        )
    RUNS[f"{model}.faithfulness"] = partial(si.faithfulness, tuned, data="spr2", limit=40, dtype="float32")
RUNS["gpt2.faithfulness.bundled"] = partial(si.faithfulness, "gpt2", data="spr2", limit=40, dtype="float32")

make(RUNS)
