"""Combine a hook of your own with ours."""

import srl_interp as si

model = si.to_hooked("pythia-70m")
options = {"role": "Agent", "data": "minimal-pairs", "layer": 4, "limit": 300}
found = si.ablate(model, **options)


def halve(attention_output, hook):
    return attention_output / 2


# Ours are lists of (name, function), so they add to yours in any TransformerLens call.
mine = [("blocks.2.hook_attn_out", halve)]
tokens = model.to_tokens("The doctor praised the nurse.")
for name, hooks in {"mine": mine, "mine and ours": mine + si.hooks.ablate_target(model, found)}.items():
    print(name, "-> loss", model.run_with_hooks(tokens, fwd_hooks=hooks, return_type="loss").item())

# A verb applies the hooks that the model carries, and bypasses its cache meanwhile.
with model.hooks(fwd_hooks=mine):
    halved = si.ablate(model, neurons=found, **options)
print(si.compare(found, halved))
