"""Plain TransformerLens hook functions, the same for every family.

Each builder takes the model (from `to_hooked` or `load_model`) to look up its sites, and returns a list of
`(name, function)` pairs for `run_with_hooks(fwd_hooks=...)` or `with model.hooks(...)`. Lists add up.

Sites are `"neurons"` (after the MLP's nonlinearity), `"mlp"` and `"attention"` (outputs, before the residual add),
`"heads"` (each head's z), and `"input"` and `"residual"` (the stream before and after a block).
A `block` is numbered from 0. A `layer` is a state, and counts the blocks before it: layer 0 is the embeddings.
"""

from .attribution import track_gradients
from .collection import collect
from .directions import steer
from .overwriting import ablate_heads, ablate_neurons, ablate_site
from .saved_targets import ablate_target
from .splitting import decompose_states, linearise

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
