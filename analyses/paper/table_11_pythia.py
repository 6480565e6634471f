"""Table 11: no-retrain ablation in Pythia."""

from saved import effect, results, table

table(map(effect, results("ablation", "pythia", retrain=False, score_on=None)))
