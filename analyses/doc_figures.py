"""Draw the figures of the README and docs/results.md from the stored results, and the lens from Pythia-70M."""

from functools import partial
from pathlib import Path

import plotly.graph_objects as go
from common import RESULTS, stored

import srl_interp as si

ROOT = Path(__file__).parents[1]
ACTIVE_AND_PASSIVE = ["The auditor warned the committee.", "The committee was warned by the auditor."]


def save(figure: go.Figure, name: str) -> None:
    figure.write_image(ROOT / "docs" / name, width=1000, height=figure.layout.height)


save(si.lens("pythia-70m", ACTIVE_AND_PASSIVE).plot(), "lens.png")
save(si.load_result(RESULTS / "pythia-70m.crossed.agent.json").plot(), "ablation.png")
save(si.load_result(RESULTS / "gpt2.events.heads.json").plot("passive"), "mechanism.png")
save(stored("atlas", partial(si.sweep, "analyses/atlas.toml")).plot("decoded and used"), "atlas.png")
