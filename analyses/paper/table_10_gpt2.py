"""Table 10: no-retrain ablation in GPT-2."""

from saved import effect, results, table

table(map(effect, results("ablation", "gpt2", retrain=False, score_on=None)))
