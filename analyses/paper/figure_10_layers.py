"""Figure 10: probes by layer in GPT-2, and likewise in Pythia."""

from saved import page, results

page(result.plot() for family in ("gpt2", "pythia") for result in results("layer-probes", family))
