"""Table 1: the custom GPTs' sizes."""

from saved import table

import srl_interp as si

models = {size: si.custom_gpt(size) for size in ("tiny", "small", "base", "medium")}
table(
    {"size": size, "layers": model.config.n_layer, "width": model.config.n_embd, "heads": model.config.n_head}
    | {"without embeddings": model.num_parameters(exclude_embeddings=True), "all": model.num_parameters()}
    for size, model in models.items()
)
