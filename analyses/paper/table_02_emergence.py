"""Table 2: F1 in each regime, and the emergence score."""

from saved import about, results, table

table(
    about(result)
    | {row.regime: f"{row.f1:.1f} ± {row.sd:.1f}" for row in result.to_frame().itertuples()}
    | {"emergence": result.score}
    for result in results("emergence")
)
