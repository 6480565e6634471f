"""Figure 3: the effect of removing Agent neurons, against model size."""

from saved import page, results

from srl_interp.sweeps.report import draw_sizes

page(draw_sizes(results("ablation", role="Agent", score_on=None)))
