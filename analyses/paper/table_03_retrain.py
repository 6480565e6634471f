"""Table 3: retrain ablation, scored on the role itself."""

from saved import effect, results, table

table(map(effect, results("ablation", retrain=True)))
