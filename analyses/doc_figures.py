"""Draw the figures of the README and the manual, and store the tour's outputs. Name some to make only those.

The lens and the tour run their models. The other figures come from the stored results.
"""

import sys
from functools import partial
from pathlib import Path

import nbclient
import nbformat
import plotly.graph_objects as go
from common import RESULTS, stored

import srl_interp as si

ROOT = Path(__file__).parents[1]
ACTIVE_AND_PASSIVE = ["The auditor warned the committee.", "The committee was warned by the auditor."]
STATIC_PICTURES = """
import os, plotly.io
os.environ["SRL_INTERP_QUIET"] = "1"
plotly.io.renderers.default = "png"
plotly.io.renderers["png"].width = 1000
"""
"""What runs before the tour's first cell, since a code host shows no interactive figure."""


def save(figure: go.Figure, name: str) -> None:
    figure.write_image(ROOT / "docs" / name, width=1000, height=figure.layout.height)


def store_tour() -> None:
    """Run the tour, and keep its outputs without what went to stderr."""
    path = ROOT / "examples" / "tour.ipynb"
    notebook = nbformat.read(path, 4)
    notebook.cells.insert(0, nbformat.v4.new_code_cell(STATIC_PICTURES))
    nbclient.NotebookClient(notebook, timeout=None, record_timing=False).execute()

    del notebook.cells[0]
    code_cells = [cell for cell in notebook.cells if cell.cell_type == "code"]
    for number, cell in enumerate(code_cells, 1):
        cell.execution_count = number
        cell.outputs = [output for output in cell.outputs if output.get("name") != "stderr"]
        for output in cell.outputs:
            if "execution_count" in output:
                output.execution_count = number
    nbformat.write(notebook, path)


JOBS = {
    "lens": lambda: save(si.lens("pythia-70m", ACTIVE_AND_PASSIVE).plot(), "lens.png"),
    "ablation": lambda: save(si.load_result(RESULTS / "pythia-70m.crossed.agent.json").plot(), "ablation.png"),
    "layers": lambda: save(si.load_result(RESULTS / "pythia-70m.crossed.layers.json").plot(), "layers.png"),
    "mechanism": lambda: save(si.load_result(RESULTS / "gpt2.events.heads.json").plot("passive"), "mechanism.png"),
    "atlas": lambda: save(
        stored("atlas", partial(si.sweep, "analyses/atlas.toml")).plot("surprisal: role score by parameters"),
        "atlas.png",
    ),
    "tour": store_tour,
}

for name in sys.argv[1:] or JOBS:
    JOBS[name]()
