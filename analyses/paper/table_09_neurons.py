"""Table 9: each role's two most selective neurons, with their effect sizes."""

from saved import about, results, table

table(
    about(result) | row
    for result in results("neuron-map")
    for row in result.to_frame().sort_values("selectivity", ascending=False).groupby("role").head(2).to_dict("records")
)
