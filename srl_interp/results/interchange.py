"""The result of `patch(target="subspace")`."""

from dataclasses import dataclass
from typing import Any

import plotly.graph_objects as go

from srl_interp.figures.interchange import draw_interchange

from .base import Result
from .removal import Removal


@dataclass(frozen=True, kw_only=True, repr=False)
class Interchange(Result):
    """How often exchanging a learned subspace between a sentence and its reversal swaps who is read as the role.

    "main" has a row for each layer, rank and kind of held-out pair. `accuracy` is the share of pairs that then give
    the other sentence's answer. `random` is that share for a random subspace and `intact` for no exchange. `twin` and
    `twin_intact` are those of the same search in an untrained model, whose readout is near one half by itself.
    `target` holds the basis that swapped the most training pairs.

    Examples:
        >>> result = si.patch("pythia-70m", target="subspace", rank=2, layer=1, limit=40)
        >>> list(result.to_frame()["held_out"])
        ['words', 'constructions']
    """

    kind = "interchange"

    role: str
    layer: int
    target: Removal | None = None

    @property
    def title(self) -> str:
        return f"Swapping the {self.role} through a learned subspace, read at layer {self.layer}"

    def measured(self) -> dict[str, Any]:
        return super().measured() | {
            f"mean_{name}": self.to_frame()[name].mean() for name in ("accuracy", "twin", "random")
        }

    def findings(self) -> list[str]:
        lines = []
        for name, rows in self.to_frame().groupby("held_out", sort=False):
            best = rows.loc[rows["accuracy"].idxmax()]
            lines.append(
                f"On held-out {name}, the highest of {len(rows)} exchanges, at layer {best['layer']} with rank "
                f"{best['rank']}, swaps the {self.role} in {best['accuracy']:.0%} of {best['n']} pairs "
                f"[{best['low']:.0%}, {best['high']:.0%}]. A random subspace: {best['random']:.0%}; no exchange: "
                f"{best['intact']:.0%}; an untrained model: {best['twin']:.0%}, from {best['twin_intact']:.0%}."
            )
            if best["twin"] >= best["low"]:
                lines[-1] += (
                    " That is not clearly above the untrained model's, so it shows no subspace that was learned."
                )
        return [*lines, *self.readout_lines(), "Intervals are 95%, over items, with no correction for their number."]

    def figures(self) -> dict[str, go.Figure]:
        return {"interchange": draw_interchange(self.to_frame(), self.title, self.source)}
