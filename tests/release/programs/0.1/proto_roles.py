"""docs/proto-roles.md. A tiny model has no bundled head, so one is trained first."""
# ruff: noqa: B018

import srl_interp as si

run = si.train_proto_roles("gpt2", mode="frozen", data=si.load_ratings("spr"), epochs=1, limit=12)

sentence = "The police dog tirelessly followed the ruthless criminal using his scent."
result = si.explain(run, sentence, predicate="followed", argument="The police dog", property="instigation")
print(result)  # the predicted properties, and each word's signed contribution

parts = si.decompose("gpt2", "The doctor was praised by the", focus="doctor")
parts.beta, parts.gamma, parts.delta, parts.hidden  # [layer, position, width]
parts.to_frame()  # the next token's logit, split the same way

si.contributions(run, rule="paper", data="spr", limit=6)
si.faithfulness(run, data="spr", limit=4)
