"""Table 12: the components that hold 80% of the importance."""

from saved import about, results, table

table(
    about(result) | {"for 80%": result.components_for_80, "of": len(result.to_frame()), "ratio": result.concentration}
    for result in results("circuit", role="Agent", unit="layer")
)
