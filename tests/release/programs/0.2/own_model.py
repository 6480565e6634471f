"""docs/tutorials/own-model.md."""

import torch

import srl_interp as si

module = si.custom_gpt(layers=2, width=64, heads=4)  # any GPT-2, Pythia, Llama, BERT, ... module
model = si.to_hooked(module)  # the TransformerLens model
options = {"data": "minimal-pairs", "layer": 2, "limit": 30}
result = si.ablate(model, role="Agent", heads={0: [1]}, **options)

tokens = model.to_tokens("The doctor praised the nurse.")
ours = si.hooks.ablate_target(model, result.target)
with torch.no_grad():
    print(model(tokens, return_type="loss"), model.run_with_hooks(tokens, fwd_hooks=ours, return_type="loss"))


def halve(value, hook):
    return value / 2


with model.hooks(fwd_hooks=[("blocks.1.hook_mlp_out", halve)]):
    halved = si.ablate(model, role="Agent", target=result.target, **options)
print(si.compare(result, halved))

arrays, rows = si.activations(model, "minimal-pairs", layers=[2], pooling="answer", limit=30)
print(arrays[2].shape, rows["role"].value_counts())
