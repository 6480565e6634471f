"""Ablate Pythia-70M's Agent neurons on the bundled corpus, print the verdict, and write the figure."""

import srl_interp as si

result = si.ablate("pythia-70m", role="Agent")
print(result)
result.save("out/quickstart/result.json")
print("\nThe figure is in", result.export("out/quickstart/figure.html"))
