"""The tables and the two figures of `size_study.py`, from its stored units.

A condition is shown only if all its seeds are there. The figures are written to `docs`.
"""

from pathlib import Path

import numpy as np
import pandas as pd
import plotly.graph_objects as go
from size_study import MATCHED_ROLES, SEEDS, STORE, SUBJECTS, Subject, missing_runs

import srl_interp as si
from srl_interp.results.plots import DELTA_F1, F1
from srl_interp.results.wording import with_range
from srl_interp.stats.bootstrap import Bootstrap
from srl_interp.sweeps.report import draw_by_size
from srl_interp.training.emergence import emergence_score

DOCS = Path(__file__).parents[1] / "docs"
REGIMES = ("random", "frozen", "full")
PAPER_SIZES = {"Tiny": 396_800, "Small": 3_159_552, "Base": 18_915_328, "Medium": 56_704_512}
PAPER = {
    "random": (24.2, 25.3, 25.5, 26.1),
    "frozen": (36.4, 39.6, 43.6, 44.7),
    "full": (44.6, 53.3, 63.8, 65.8),
    "Agent": (-2.9, -1.9, 1.9, 14.4),
    "Time": (-2.4, -4.9, -2.4, -4.9),
}
SERIES = {"without-agent": "Agent", "without-time": "Time", "without-random": "Agent, random neurons"}

QUESTIONS = pd.read_csv(STORE / "questions.csv")
BOOTSTRAP = Bootstrap(QUESTIONS["sentence"].tolist(), SEEDS[0])


def load(subject: Subject, unit: str) -> si.Result | None:
    return si.load_result(subject.path(unit)) if subject.path(unit).exists() else None


def f1_by_seed(subject: Subject, condition: str, seeds: tuple[int, ...] = SEEDS) -> np.ndarray | None:
    """[seed, question], or None while a seed is missing."""
    runs = [load(subject, f"{condition}.{seed}") for seed in seeds]
    return None if None in runs else np.array([run.tables["scores"]["f1"] for run in runs])


def change_from_full(subject: Subject, condition: str, seeds: tuple[int, ...]) -> np.ndarray | None:
    """[seed, question]: a condition's F1 less that of `full` with the same seed, or None while a seed is missing."""
    changed, full = f1_by_seed(subject, condition, seeds), f1_by_seed(subject, "full", seeds)
    return None if changed is None or full is None else changed - full


def estimate(values: np.ndarray, role: str | None = None) -> dict[str, float]:
    """The mean over a role's questions, or over all, with its 95% interval over seeds and sentences."""
    among = np.full(len(QUESTIONS), True) if role is None else (QUESTIONS["role"] == role).to_numpy()
    low, high = BOOTSTRAP.interval_with_seeds(values, among)
    return {"value": values[:, among].mean(), "low": low, "high": high}


def measures(subject: Subject) -> dict[str, dict[str, float]]:
    f1 = {condition: f1_by_seed(subject, condition) for condition in subject.conditions}
    f1 = {condition: values for condition, values in f1.items() if values is not None}
    found = {regime: estimate(f1[regime]) for regime in REGIMES if regime in f1}
    if len(found) == len(REGIMES):
        found["frozen − random"] = estimate(f1["frozen"] - f1["random"])
        found["full − frozen"] = estimate(f1["full"] - f1["frozen"])
        score, interval = emergence_score(f1["full"], f1["frozen"], f1["random"], BOOTSTRAP)
        if score is not None:
            found["emergence"] = {"value": score, "low": interval[0], "high": interval[1]}
    for condition, role in MATCHED_ROLES.items():
        if (change := change_from_full(subject, condition, subject.seeds(condition))) is not None:
            found[SERIES[condition]] = estimate(change, role)
            found[f"{SERIES[condition]}: all questions"] = estimate(change)
    if subject.added_seeds:
        for name, seeds in (("planned", SEEDS), ("added", subject.added_seeds)):
            if (change := change_from_full(subject, "without-agent", seeds)) is not None:
                found[f"Agent, with the {name} seeds alone"] = estimate(change, "Agent")
    if "without-agent" in f1 and "without-random" in f1:
        found["Agent, against random neurons"] = estimate(f1["without-agent"] - f1["without-random"], "Agent")
    return found


def emergence_by_epoch(subject: Subject) -> np.ndarray:
    """The score after each epoch, on the held-out training sentences. It shows how much the length of a run matters."""
    random, frozen, full = (
        np.mean([load(subject, f"{regime}.{seed}").tables["main"]["f1"] for seed in SEEDS], axis=0)
        for regime in REGIMES
    )
    return (frozen - random) / (full - random)


def difference(one: dict[str, float], other: dict[str, float]) -> dict[str, float]:
    """One estimate less another, with Zou and Donner's (2008) interval, which takes the two as independent."""
    value = one["value"] - other["value"]
    below = np.hypot(one["value"] - one["low"], other["high"] - other["value"])
    above = np.hypot(one["high"] - one["value"], other["value"] - other["low"])
    return {"value": value, "low": value - below, "high": value + above}


def our_rows(subject: Subject) -> list[dict[str, object]]:
    if (neurons := load(subject, "neurons")) is None:
        return []
    # A block has 12 d² weights and 13 d biases and gains, and the last norm has 2 d.
    blocks, width = neurons.settings["model"]["layers"], subject.width
    about = {"model": subject.name, "parameters": blocks * (12 * width**2 + 13 * width) + 2 * width, "data": "QA-SRL"}
    about["group"] = "our custom GPTs" if subject.is_custom else "Pythia"
    return [{**about, "series": name, **figures} for name, figures in measures(subject).items()]


def paper_rows() -> list[dict[str, object]]:
    return [
        {"model": model, "parameters": size, "data": "QA-SRL", "group": "the paper", "series": series, "value": value}
        for series, values in PAPER.items()
        for (model, size), value in zip(PAPER_SIZES.items(), values, strict=True)
    ]


def describe(subject: Subject) -> dict[str, object]:
    """The selection, the rate, the probes, the CKA and the co-activation of one model."""
    missing = missing_runs(subject)
    row: dict[str, object] = {"runs to do": len(missing)}
    if full := load(subject, f"full.{SEEDS[0]}"):
        row["rate of full"] = f"{full.settings['learning_rate']:.1e}"
        row["best no-model baseline"] = f"{full.to_frame('roles').filter(like='floor').iloc[0].max():.1f}"
    if not any(condition in REGIMES for condition, _ in missing):
        row["held-out emergence by epoch"] = " ".join(f"{score:.2f}" for score in emergence_by_epoch(subject))
    if layers := load(subject, "layers"):
        row["probes"] = layers.findings()[0]
    if cka := load(subject, "cka"):
        # A run of one epoch has no checkpoints, so each of its layers met every layer of the pre-trained model.
        last = cka.to_frame().query("layer == other_layer" if subject.epochs == 1 else "checkpoint == checkpoint.max()")
        row["CKA by layer, after full"] = " ".join(f"{value:.2f}" for value in last["cka"])
    for unit, when in (("neurons", "before"), ("neurons-after", "after")):
        if found := load(subject, unit):
            row[f"neurons {when} full"] = " ".join(found.findings()[:-1])
            row[f"Δρ by block, {when}"] = " ".join(
                f"{x:.2f}" for x in found.to_frame("coactivation")["delta"].astype(float)
            )
    return row


def draw(rows: pd.DataFrame, series: list[str], axis: str, title: str) -> go.Figure:
    shown = pd.concat([rows[rows["series"] == name] for name in series])
    figure = draw_by_size(shown, axis, title)
    figure.update_xaxes(title="Parameters without embeddings")
    return figure


def figures(rows: pd.DataFrame) -> dict[str, go.Figure]:
    return {
        "sizes-regimes.png": draw(rows, list(REGIMES), F1, "The three regimes by model size"),
        "sizes-retrain.png": draw(rows, list(SERIES.values()), DELTA_F1, "Fine-tuning without a role's neurons"),
    }


if __name__ == "__main__":
    ours = [row for subject in SUBJECTS for row in our_rows(subject)]
    for subject in SUBJECTS:
        print(f"\n{subject.name}")
        for row in ours:
            if row["model"] == subject.name:
                print(f"  {row['series']}: {with_range(row['value'], row['low'], row['high'], digits=2)}")
        for name, value in describe(subject).items():
            print(f"  {name}: {value}")
    emergence = {row["model"]: row for row in ours if row["series"] == "emergence"}
    if {"pythia-14m", "pythia-160m"} <= emergence.keys():
        change = difference(emergence["pythia-160m"], emergence["pythia-14m"])
        print(f"\nThe change in emergence from width 128 to 768: {with_range(**change, digits=2)}")
    for name, figure in figures(pd.DataFrame([*ours, *paper_rows()])).items():
        figure.write_image(DOCS / name, width=1000, height=figure.layout.height)
