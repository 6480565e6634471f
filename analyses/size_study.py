"""The first paper's claims about size, on Pythia at the paper's four widths and on its custom Tiny and Small.

    python analyses/size_study.py [MODEL ...]

Each finished unit is a small file in `analyses/results/sizes/MODEL`, and is not run again, so the study can be
continued on another machine. The weights stay in `runs`, from where a unit that was stopped resumes.

The plan, which was fixed before any result was seen:

- Everything follows the `paper` protocol on all of QA-SRL, except that the best epoch is chosen on a held-out tenth of
  the training sentences. The dev split is scored.
- There are three seeds of three epochs, and for Pythia-160M three seeds of one epoch.
- `frozen` and `random` have the paper's rate. That of `full` is 1, 3, 10, 30 or 100 times the paper's: one epoch is run
  at 3 and at 10, and then further in the direction that scores better on the held-out training sentences.
- The Agent's and the Time's neurons are those that the paper's PCA selects in the pre-trained model. Each seed also has
  one random set, with as many neurons in each block as the Agent has.
- An effect is the change in a role's F1 against `full` with the same seed, with a 95% interval over seeds and
  sentences. The custom models have no run without the Time's neurons.
- The reversal holds if the Agent's interval is below zero at width 128 or 256, and above zero at width 768. It fails if
  the intervals rule out a loss of 1.9 F1, the paper's smallest effect, at both of the former, or such a gain at the
  latter. Otherwise it is undecided.
- Emergence falls with size, as in the paper, if the interval of the score at width 768 is below that at width 128.

One thing was added afterwards. At width 768, the three seeds disagreed so much that the Agent's interval ruled out
nothing of interest. So `full` and `without-agent` have five more seeds there. That number was fixed before any of them
was run, and the effect is reported both for the three seeds and for all eight.

`python analyses/size_claims.py` makes the tables and figures from what is stored.
"""

import shutil
import sys
from collections.abc import Callable
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np
import pandas as pd

import srl_interp as si

STORE = Path(__file__).parent / "results" / "sizes"
RUNS = Path("runs/sizes")
PROTOCOL = si.Protocol.named("paper", select_on="train")
SEEDS = (42, 1042, 2042)
ADDED_SEEDS = (3042, 4042, 5042, 6042, 7042)
RATE_FACTORS = (1, 3, 10, 30, 100)
HEADLINE = ("full", "without-agent")
"""The two conditions that give the Agent's effect."""
CONDITIONS = (*HEADLINE, "frozen", "random", "without-time", "without-random")
MATCHED_ROLES = {"without-agent": "Agent", "without-time": "Time", "without-random": "Agent"}
"""The role whose neurons a condition silences or matches, and on whose questions its effect is measured."""


@dataclass(frozen=True)
class Subject:
    """A model of the study.

    `paper_rate` is the paper's rate of full fine-tuning at its width. `added_seeds` are for the Agent's effect alone.
    """

    name: str
    width: int
    paper_rate: float
    epochs: int = 3
    added_seeds: tuple[int, ...] = ()

    @property
    def is_custom(self) -> bool:
        return not self.name.startswith("pythia")

    @property
    def model(self) -> str:
        return f"runs/{self.name}-cpu/pretrain" if self.is_custom else self.name

    @property
    def conditions(self) -> tuple[str, ...]:
        return tuple(name for name in CONDITIONS if not (self.is_custom and name == "without-time"))

    def seeds(self, condition: str) -> tuple[int, ...]:
        return SEEDS + self.added_seeds if condition in HEADLINE else SEEDS

    def path(self, unit: str) -> Path:
        return STORE / self.name / f"{unit}.json"


SUBJECTS = (
    Subject("pythia-14m", 128, 4e-5),
    Subject("pythia-31m", 256, 2e-5),
    Subject("pythia-70m", 512, 1e-5),
    Subject("pythia-160m", 768, 1e-5, epochs=1, added_seeds=ADDED_SEEDS),
    Subject("tiny", 128, 4e-5),
    Subject("small", 256, 2e-5),
)


def stored(subject: Subject, unit: str, compute: Callable[[], si.Result]) -> si.Result:
    if not subject.path(unit).exists():
        compute().save(subject.path(unit), examples=False)
        print("Stored", subject.name, unit, flush=True)
    return si.load_result(subject.path(unit))


def finetune(subject: Subject, unit: str, regime: str, **options: object) -> si.Training:
    options = {"epochs": subject.epochs, **options}
    out = RUNS / subject.name / unit
    return si.finetune(subject.model, regime, data="qasrl", protocol=PROTOCOL, sample_seed=SEEDS[0], out=out, **options)


def with_scores_alone(run: si.Training) -> si.Training:
    """The run with each question's F1 in place of its text. All runs share one list of the questions."""
    examples, path = run.examples(), STORE / "questions.csv"
    questions = pd.DataFrame({"sentence": pd.factorize(examples["sentence"])[0], "role": examples["role"]})
    if not path.exists():
        questions.to_csv(path, index=False)
    if not questions.astype(str).equals(pd.read_csv(path).astype(str)):
        sys.exit(f"{run.folder} scored other questions than those in {path}, so it cannot be compared with the rest.")
    scores = {"f1": tuple(examples["f1"].round(1))}
    return replace(run, tables={"main": run.tables["main"], "roles": run.tables["roles"], "scores": scores})


def run_pilot(subject: Subject, factor: int) -> si.Training:
    """One epoch of `full` with the first seed, at so many times the paper's rate."""
    return finetune(subject, f"pilot-{factor}", "full", epochs=1, learning_rate=factor * subject.paper_rate)


def choose_rate(subject: Subject) -> float:
    """The rate of full fine-tuning, from training sentences alone."""

    def pilot(factor: int) -> si.Training:
        run = run_pilot(subject, factor)
        return replace(run, metrics={"held_out_f1": run.tables["main"]["f1"][0]}, tables={"main": run.tables["main"]})

    def held_out_f1(place: int) -> float:
        factor = RATE_FACTORS[place]
        return stored(subject, f"pilot-{factor}", lambda: pilot(factor)).metrics["held_out_f1"]

    best, direction = (2, 1) if held_out_f1(2) > held_out_f1(1) else (1, -1)
    while 0 <= best + direction < len(RATE_FACTORS) and held_out_f1(best + direction) > held_out_f1(best):
        best += direction
    return RATE_FACTORS[best] * subject.paper_rate


def find_neurons(model: object) -> si.NeuronMap:
    return si.find_neurons(model, data="qasrl", protocol="paper", top=0, points=300, cache=False)


def probe_checkpoints(run: str) -> si.LayerProbes:
    return si.probe_layers(run, data="qasrl", protocol="standard", checkpoints=True, limit=1000)


def draw_like(neurons: dict[int, tuple[int, ...]], width: int, seed: int) -> dict[int, list[int]]:
    """As many other neurons in each block."""
    random, drawn = np.random.default_rng(seed), {}
    for block, chosen in sorted(neurons.items()):
        others = np.setdiff1d(np.arange(4 * width), chosen)
        drawn[block] = sorted(random.choice(others, len(chosen), replace=False).tolist())
    return drawn


def run_condition(subject: Subject, condition: str, seed: int, rate: float, found: si.NeuronMap) -> None:
    unit = f"{condition}.{seed}"
    if condition in ("frozen", "random"):
        stored(subject, unit, lambda: with_scores_alone(finetune(subject, unit, condition, seed=seed)))
        return

    silenced = {
        "full": None,
        "without-agent": found.neurons["Agent"],
        "without-time": found.neurons["Time"],
        "without-random": draw_like(found.neurons["Agent"], subject.width, seed),
    }[condition]
    is_followed = condition == "full" and seed == SEEDS[0]

    def train() -> si.Training:
        if is_followed and subject.epochs == 1:  # the pilot at the chosen rate was this very run
            return run_pilot(subject, round(rate / subject.paper_rate))
        options = {"seed": seed, "learning_rate": rate, "silence": silenced, "checkpoints": int(is_followed)}
        return finetune(subject, unit, "full", **options)

    # These two need the run's weights, so they are stored before the run itself is.
    if is_followed:
        stored(subject, "cka", lambda: si.cka(subject.model, train(), data="qasrl", protocol="paper"))
        stored(subject, "neurons-after", lambda: find_neurons(train()))
    stored(subject, unit, lambda: with_scores_alone(train()))


def pretrain(subject: Subject) -> None:
    """Pre-train a custom model. Another machine rounds differently, so its units cannot join those of the last."""
    if not Path(subject.model, "result.json").exists():
        shutil.rmtree(STORE / subject.name, ignore_errors=True)
    stored(subject, "pretrain", lambda: si.run_recipe(f"training/pretrain-{subject.name}-cpu.toml"))


def missing_runs(subject: Subject) -> list[tuple[str, int]]:
    """The conditions and seeds that are not stored yet. A role that has no neurons has no runs."""
    conditions = subject.conditions
    if subject.path("neurons").exists():
        neurons = si.load_result(subject.path("neurons")).neurons
        empty = {condition for condition, role in MATCHED_ROLES.items() if not neurons[role]}
        conditions = tuple(condition for condition in conditions if condition not in empty)
    runs = [(condition, seed) for condition in conditions for seed in subject.seeds(condition)]
    return [(condition, seed) for condition, seed in runs if not subject.path(f"{condition}.{seed}").exists()]


def run(subject: Subject) -> None:
    if subject.path("layers").exists() and not missing_runs(subject):
        return
    if subject.is_custom:
        pretrain(subject)
        if Path(subject.model, "checkpoints").exists():
            stored(subject, "checkpoints", lambda: probe_checkpoints(subject.model))
    found = stored(subject, "neurons", lambda: find_neurons(subject.model))
    stored(subject, "layers", lambda: si.probe_layers(subject.model, data="qasrl", protocol="paper", limit=500))
    rate = choose_rate(subject)
    for condition, seed in missing_runs(subject):
        run_condition(subject, condition, seed, rate, found)


if __name__ == "__main__":
    by_name = {subject.name: subject for subject in SUBJECTS}
    if unknown := set(sys.argv[1:]) - set(by_name):
        sys.exit(f"The study has no model {unknown.pop()!r}. It has: {', '.join(by_name)}.")
    for name in sys.argv[1:] or by_name:
        run(by_name[name])
