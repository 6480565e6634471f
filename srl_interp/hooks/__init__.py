"""Plain TransformerLens hook functions, the same for every family.

Each builder takes the model (from `to_hooked` or `load_model`) to look up its sites, and returns a list of
`(name, function)` pairs for `run_with_hooks(fwd_hooks=...)` or `with model.hooks(...)`. Lists add up.

Sites are `"neurons"` (after the MLP's nonlinearity), `"mlp"` and `"attention"` (outputs, before the residual add),
`"heads"` (each head's z), and `"input"` and `"residual"` (the stream before and after a block).
A `block` is numbered from 0. A `layer` is a state, and counts the blocks before it: layer 0 is the embeddings.

`where=` and `positions=` take "all", "after-first", a token's number, a list of them, a slice, or a mask of the prompt.
Numbers count each row's own tokens from 0, with any BOS and without padding, and negative ones count back from the end
of its prompt. -1, and a slice that is open at the end, go on through generated tokens. So a row gets the same edit
alone and in a batch, whichever side is padded, with or without the KV cache.
"""

from srl_interp.hooks.activations import ablate_heads, ablate_neurons, ablate_site, collect, steer, track_gradients
from srl_interp.hooks.decomposition import decompose_states, linearise
from srl_interp.hooks.targets import ablate_target

__all__ = [
    "ablate_heads",
    "ablate_neurons",
    "ablate_site",
    "ablate_target",
    "collect",
    "decompose_states",
    "linearise",
    "steer",
    "track_gradients",
]
