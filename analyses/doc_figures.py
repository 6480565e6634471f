"""Draw the figures of docs/results.md from the stored results."""

from pathlib import Path

import plotly.graph_objects as go
from common import RESULTS
from plotly.subplots import make_subplots

import srl_interp as si
from srl_interp.figures.style import GREY, SYMBOLS, finish, series_colour

DOCS = Path(__file__).parents[1] / "docs"
MODELS = {"pythia-70m": "Pythia-70M", "gpt2": "GPT-2"}
TARGETS = {"agent": "neurons", "heads": "heads", "subspace": "subspace"}


def targets_side_by_side() -> go.Figure:
    """Each target's cost to the Agent against its cost to language modelling, with its role-or-position verdict."""
    figure = make_subplots(1, len(MODELS), subplot_titles=list(MODELS.values()), horizontal_spacing=0.1)
    for column, model in enumerate(MODELS, 1):
        for index, (run, name) in enumerate(TARGETS.items()):
            if not (path := RESULTS / f"{model}.crossed.{run}.json").exists():
                continue
            result = si.load_result(path)
            role, language = result.log_prob, result.lm_loss
            figure.add_scatter(
                x=[language.delta],
                y=[-role.delta],
                error_x={"array": [language.interval[1] - language.delta]},
                error_y={"array": [role.interval[1] - role.delta]},
                text=[f"  reads: {result.verdict.reads}"],
                textposition="top right",
                mode="markers+text",
                marker={"color": series_colour(index), "symbol": SYMBOLS[index], "size": 12},
                cliponaxis=False,
                name=name,
                showlegend=column == 1,
                row=1,
                col=column,
            )
    figure.update_xaxes(title="Rise in language-model loss (nats a token)", rangemode="tozero", zerolinecolor=GREY)
    figure.update_yaxes(title="Loss for Agent (nats)", rangemode="tozero", zerolinecolor=GREY)
    finish(figure, "Three ways to remove the Agent", "QA-SRL dev, crossed protocol, 95% intervals")
    return figure.update_layout(legend={"orientation": "h", "y": -0.25}, margin={"r": 110})


def save(figure: go.Figure, name: str) -> None:
    figure.write_image(DOCS / name, width=1000, height=figure.layout.height)


save(si.load_result(RESULTS / "pythia-70m.crossed.agent.json").plot(), "ablation.png")
save(targets_side_by_side(), "targets.png")
