"""The second paper at a size for two CPU cores: Table 1, both figures, its two claims, and faithfulness.

Give names or patterns, such as 'gpt2.*', to make only those. A model's other runs need its 'proto-roles' run.
"""

from functools import partial

from common import make

import srl_interp as si

TUNED = {
    "roberta-base": "runs/proto-roles/roberta-base",
    "gpt2": "runs/proto-roles/gpt2",
    "roberta-large": "runs/proto-roles/roberta-large-top",
    "gpt2-medium": "runs/proto-roles/gpt2-medium-top",
}
PROPERTIES = "instigation,volition,change_of_state"
# float32 is twice as fast as the authors' float64, and each result records how well its parts add up.
RATINGS = {"data": "spr2", "dtype": "float32"}
SHORT_DEV = {"split": "dev", "max_words": 13, "limit": None, "property": PROPERTIES, **RATINGS}
SENTENCE = "The police dog tirelessly followed the ruthless criminal using his scent."
FIGURE_1 = [
    {"sentence": SENTENCE, "predicate": "followed", "argument": argument, "property": "instigation"}
    for argument in ("The police dog", "the ruthless criminal")
]

RUNS = {}
for model, tuned in TUNED.items():
    RUNS[f"{model}.proto-roles"] = partial(si.run_recipe, f"training/proto-roles-{model}-cpu.toml")
    RUNS[f"{model}.contributions.anchored"] = partial(si.contributions, tuned, rule="anchored", **RATINGS)
    # A separation is not biased by the draws' noise, so more items serve it better than more draws.
    RUNS[f"{model}.contributions.shapley"] = partial(
        si.contributions, tuned, rule="shapley", same_animacy=True, draws=1, **RATINGS
    )

# 150 items show that the authors' rule diverges. On roberta-large no item's parts add up, so it gives no result.
for model, limit in {"roberta-base": 150, "gpt2": None, "gpt2-medium": None}.items():
    RUNS[f"{model}.contributions.paper"] = partial(si.contributions, TUNED[model], rule="paper", limit=limit, **RATINGS)

for model in ("roberta-base", "gpt2"):
    RUNS[f"{model}.faithfulness"] = partial(si.faithfulness, TUNED[model], **SHORT_DEV)
    # Only the words up to its spans reach GPT-2's frozen head, so it takes longer sentences to rank 200 items.
    longer = {"max_words": 15} if model == "gpt2" else {}
    RUNS[f"{model}.faithfulness.bundled"] = partial(si.faithfulness, model, **(SHORT_DEV | longer))

for model in ("roberta-large", "gpt2-medium"):
    RUNS[f"{model}.figure-1"] = partial(si.explain, TUNED[model], FIGURE_1)
    RUNS[f"{model}.bundled.figure-1"] = partial(si.explain, model, FIGURE_1)

make(RUNS)
