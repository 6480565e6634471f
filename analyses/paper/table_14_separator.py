"""Table 14: with only the separator's embedding trained, pre-trained less untrained F1."""

from saved import about, results, table

table(about(result) | vars(result.sep_only) for result in results("emergence") if result.sep_only)
