"""Table 13: the best layer's probe, in each model or at the end of each run."""

from saved import about, results, table

table(
    about(result)
    | {
        "of": list(result.settings["models"])[-1],
        "layer": result.best_layer,
        "depth": result.depth,
        "F1": result.best_f1,
    }
    for result in results("layer-probes")
)
