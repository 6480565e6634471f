"""The table of calls in docs/analyses.md.

Upgraded as CHANGELOG.md says: the default corpus was QA-SRL, so `data` names it.
"""

import numpy as np

import srl_interp as si

model = si.load_model("pythia-70m")
options = {"data": "qasrl", "protocol": "standard", "limit": 30}

a = si.ablate(model, "Agent", neurons={0: [1, 2]}, controls=2, **options)
b = si.ablate(model, "Agent", neurons={0: [2, 3]}, controls=2, method="zero", **options)
results = [
    si.probe_layers(model, **options),
    si.find_neurons(model, points=10, **options),
    si.ablation_matrix(model, roles=["Agent"], select="attribution", controls=2, **options),
    si.dose_curve(model, "Agent", fractions=[0.02], select="attribution", controls=2, **options),
    si.circuit(model, "Agent", unit="head", **options),
    si.patch(model, limit=30),
    si.compare(a, b),
    si.cka(model, "pythia-160m", **options),
]
si.report(results, "report.html")

x, y = np.random.default_rng(0).normal(size=(2, 20, 4))
si.linear_cka(x, y)
