"""The first paper's tables and figures, from saved results: paper_figures.py [NAME ...] [--results FOLDER].

FOLDER is `analyses/results`, or the `cells` folder of the sweep `analyses/emergent-roles.toml`.
"""

import argparse
from pathlib import Path

from common import OUT, RESULTS

import srl_interp as si


def ablations(retrain: bool, family: str | None = None):
    return lambda r: (
        r.kind == "ablation"
        and bool(r.settings.get("retrain")) == retrain
        and family in (None, r.settings["model"]["family"])
    )


def of_kind(kind: str):
    return lambda result: result.kind == kind


FIGURES = {
    "table-2-14-figure-1": ("Emergence and the separator-only test", of_kind("emergence")),
    "figure-2a": ("CKA along fine-tuning", of_kind("similarity")),
    "table-13-figure-2b-10-11": ("Probes by layer and along pre-training", of_kind("layer-probes")),
    "table-3-4": ("Retrain ablation", ablations(retrain=True)),
    "figure-3": ("Ablation by size", of_kind("ablation")),
    "table-9-figure-4-to-9": ("Neurons, co-activation and geometry", of_kind("neuron-map")),
    "table-10": ("GPT-2", ablations(retrain=False, family="gpt2")),
    "table-11": ("Pythia", ablations(retrain=False, family="pythia")),
    "table-8-12": ("Critical layers and components", of_kind("circuit")),
}

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("names", nargs="*", help=", ".join(FIGURES))
parser.add_argument("--results", type=Path, default=RESULTS)
args = parser.parse_args()
results = [si.load_result(path) for path in sorted([*args.results.glob("*.json"), *args.results.glob("*/result.json")])]
for name in args.names or FIGURES:
    title, wanted = FIGURES[name]
    chosen = list(filter(wanted, results))
    print(name, si.report(chosen, OUT / f"{name}.html", title=title) if chosen else "has no results yet")
