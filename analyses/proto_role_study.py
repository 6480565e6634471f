"""The second paper at a size for two CPU cores: Table 1, Figure 2, its two claims by intervention, and faithfulness.

Give names or patterns, such as 'gpt2.*', to make only those.
"""

from functools import partial

from common import make

import srl_interp as si

PROPERTIES = "instigation,volition,change_of_state"
# float32 is twice as fast as the authors' float64, and each result records how well its parts add up.
RATINGS = {"data": "spr2", "dtype": "float32"}
SHORT_DEV = {"split": "dev", "max_words": 13, "limit": None, "property": PROPERTIES, **RATINGS}
LIMIT = 240

RUNS = {}
for model in ("roberta-base", "gpt2"):
    tuned = f"runs/proto-roles/{model}"
    RUNS[f"{model}.proto-roles"] = partial(si.run_recipe, f"training/proto-roles-{model}-cpu.toml")
    for rule in ("anchored", "paper"):
        limit = 150 if (model, rule) == ("roberta-base", "paper") else None  # enough to show that it diverges
        RUNS[f"{model}.contributions.{rule}"] = partial(si.contributions, tuned, rule=rule, limit=limit, **RATINGS)
    # A separation is not biased by the draws' noise, so more items serve it better than more draws.
    RUNS[f"{model}.contributions.shapley"] = partial(
        si.contributions, tuned, rule="shapley", same_animacy=True, draws=1, **RATINGS
    )
    RUNS[f"{model}.faithfulness"] = partial(si.faithfulness, tuned, **SHORT_DEV)
    # Only the words up to its spans reach GPT-2's frozen head, so it takes longer sentences to rank 200 items.
    longer = {"max_words": 15} if model == "gpt2" else {}
    RUNS[f"{model}.faithfulness.bundled"] = partial(si.faithfulness, model, **(SHORT_DEV | longer))

# The paper's own models are fine-tuned for Table 1, and otherwise read by their bundled heads.
SENTENCE = "The police dog tirelessly followed the ruthless criminal using his scent."
FIGURE_1 = [
    {"sentence": SENTENCE, "predicate": "followed", "argument": argument, "property": "instigation"}
    for argument in ("The police dog", "the ruthless criminal")
]
for model in ("gpt2-medium", "roberta-large"):
    RUNS[f"{model}.proto-roles"] = partial(si.run_recipe, f"training/proto-roles-{model}-cpu.toml")
    RUNS[f"{model}.figure-1"] = partial(si.explain, model, FIGURE_1)
    RUNS[f"{model}.contributions.anchored"] = partial(si.contributions, model, rule="anchored", limit=LIMIT, **RATINGS)
    RUNS[f"{model}.contributions.shapley"] = partial(
        si.contributions, model, rule="shapley", same_animacy=True, draws=1, limit=LIMIT, **RATINGS
    )

make(RUNS)
