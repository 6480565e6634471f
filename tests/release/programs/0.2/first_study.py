"""docs/tutorials/first-study.md, with the names that docs/ablation.md adds."""
# ruff: noqa: B018

import srl_interp as si

model = si.load_model("pythia-70m")
options = {"data": "constructions", "layer": 3, "limit": 60}
result = si.ablate(model, role="Agent", **options)
print(result)

print(result.baseline, result.twin, result.floors)
print(result.to_frame("cells")[["role", "function", "baseline", "beyond", "answer"]])
print(result.most_changed(3))

erased = si.ablate(model, role="Agent", target="subspace", **options)
si.report([result, erased], "out/first-study.html")
erased.export("out/table.tex")
print(erased.methods())

result.verdict.matter, result.verdict.specific, result.verdict.reads
