"""Ablate Pythia-70M's Agent neurons, print the verdict, and write the figure.

The data is QA-SRL if it can be reached, and otherwise the bundled minimal-pairs set. The result names it.
"""

import srl_interp as si

result = si.ablate("pythia-70m", role="Agent")
print(result)
result.save("out/quickstart/result.json")
print("\nThe figure is in", result.export("out/quickstart/figure.html"))
