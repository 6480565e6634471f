"""README.md, docs/ablation.md and docs/files.md."""
# ruff: noqa: B018

import srl_interp as si

result = si.ablate("pythia-70m", role="Time", data="qasrl", limit=30)
print(result)  # a table, and a verdict in plain words
result.plot()

result.neurons  # block → indices
result.baseline, result.ablated, result.delta, result.interval, result.control_delta  # F1 points
result.log_prob  # the same five for the gold span's log-probability
result.floors, result.verdict.matter, result.verdict.specific
result.examples()  # a row for each question

result.to_frame(table="main"), result.tables, result.figures(), result.settings, result.warnings
result.save("result.json", examples=False)
si.load_result("result.json")
result.export("figure.html")
result.export("examples.csv")
