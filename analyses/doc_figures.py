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
            result = si.load_result(RESULTS / f"{model}.crossed.{run}.json")
            role, language = result.log_prob, result.lm_loss
            figure.add_scatter(
                x=[language.delta],
                y=[-role.delta],
                error_x={"array": [language.interval[1] - language.delta]},
                error_y={"array": [role.interval[1] - role.delta]},
                mode="markers",
                marker={"color": series_colour(index), "symbol": SYMBOLS[index], "size": 12},
                cliponaxis=False,
                name=f"{name}: {result.verdict.matter.answer}; role or position: {result.verdict.reads}",
                legend=f"legend{column}",
                row=1,
                col=column,
            )
    figure.update_xaxes(title="Rise in language-model loss (nats a token)", rangemode="tozero", zerolinecolor=GREY)
    figure.update_yaxes(title="Loss for Agent (nats)", rangemode="tozero", zerolinecolor=GREY)
    finish(figure, "Three ways to remove the Agent", "QA-SRL dev, crossed protocol, 95% intervals")
    below = {"y": -0.28, "yanchor": "top", "xanchor": "left"}
    return figure.update_layout(legend=below | {"x": 0}, legend2=below | {"x": 0.55}, height=520)


def save(figure: go.Figure, name: str) -> None:
    figure.write_image(DOCS / name, width=1000, height=figure.layout.height)


save(si.load_result(RESULTS / "pythia-70m.crossed.agent.json").plot(), "ablation.png")
save(targets_side_by_side(), "targets.png")
