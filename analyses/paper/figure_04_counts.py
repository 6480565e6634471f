"""Figure 4: selected neurons by block and role."""

from saved import page, results

page(result.plot("counts") for result in results("neuron-map"))
