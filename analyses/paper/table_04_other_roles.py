"""Table 4: retrain ablation beyond the role. Overall F1 needs a protocol whose `others` takes in every question."""

import numpy as np
from saved import about, results, table


def row(result):
    groups = result.to_frame().query("group in (@result.role, 'other roles')")
    whole = (
        len(groups) == 2
        and not result.settings["limit"]
        and groups["n"].iloc[1] < result.settings["protocol"]["others"]
    )
    overall = np.average(groups["delta"], weights=groups["n"]) if whole else None
    return {
        **about(result),
        "role": result.role,
        "Δ other roles": groups["delta"].iloc[1:].mean(),
        "Δ overall": overall,
    }


table(map(row, results("ablation", retrain=True)))
