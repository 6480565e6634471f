"""Figure 1: the regimes, in each model and by size."""

from saved import page, results

from srl_interp.sweeps.report import draw_sizes

page([*(result.plot() for result in results("emergence")), *draw_sizes(results("emergence"))])
