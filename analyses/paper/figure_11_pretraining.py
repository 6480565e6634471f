"""Figure 11: probes along pre-training."""

from saved import page, results

page(result.plot("checkpoints") for result in results("layer-probes", checkpoints=True))
