"""Fit on the bundled set, and score a file of your own questions, whose columns come back with the scores."""

from pathlib import Path

import srl_interp as si

stimuli = si.load_data(Path(__file__).with_name("stimuli.csv"))
result = si.ablate("pythia-70m", role="Agent", data="minimal-pairs", score_on=stimuli, limit=600)
print(result)
print(result.examples().groupby(["role", "condition"])[["baseline_f1", "delta_log_prob"]].mean())
result.export("out/own-data/rows.csv")
