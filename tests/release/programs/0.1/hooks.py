"""docs/models.md."""

import srl_interp as si

model = si.to_hooked("pythia-70m")
store = {}
hooks = si.hooks.ablate_neurons(model, {2: [17, 24]}) + si.hooks.collect(model, "residual", [2], store)
model.run_with_hooks(model.to_tokens("The doctor praised the nurse."), fwd_hooks=hooks)
