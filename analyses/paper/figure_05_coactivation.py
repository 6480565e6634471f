"""Figure 5: co-activation within and across roles, with its power law."""

from saved import page, results

page(filter(None, (result.figures().get("coactivation") for result in results("neuron-map"))))
