"""Figure 2: CKA along fine-tuning, and probes before and after `frozen` training."""

from saved import page, results

probes = [result for result in results("layer-probes") if "after" in result.settings["models"]]
page(result.plot() for result in (*results("similarity"), *probes))
