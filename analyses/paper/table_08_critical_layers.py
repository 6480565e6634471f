"""Table 8: the block whose MLP each role depends on most."""

from saved import about, results, table

table(about(result) | row for result in results("circuit") for row in result.to_frame("critical").to_dict("records"))
