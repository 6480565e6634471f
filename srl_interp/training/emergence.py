"""`emergence`: did the model learn roles in pre-training, or only from supervision?

The model is fine-tuned in several regimes, each with several seeds. "frozen" trains only the embeddings and the head,
and "random" does the same on an untrained model, so their difference is what pre-training gave. The emergence score is
that difference as a share of the whole gain, which is "full" less "random". Every interval covers both the seeds and
the sentences.
"""

from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np
import scipy.stats
from jaxtyping import Float

from srl_interp.arguments import DataSource, PlainSource, Preset
from srl_interp.data.corpus import find_split
from srl_interp.errors import OptionError, StorageError, caveats, check_choice, check_count
from srl_interp.models.plain import load_plain
from srl_interp.models.torch_state import plain_torch
from srl_interp.protocol import Precision, Regime, Split, seed_series, with_defaults
from srl_interp.results.provenance import describe_protocol, versions
from srl_interp.results.tables import Table, tabulate
from srl_interp.results.wording import F1
from srl_interp.scoring.questions import resolve_corpus
from srl_interp.stats.bootstrap import Bootstrap, Interval, critical_t, seed_interval
from srl_interp.stats.verdicts import size_warnings, too_few
from srl_interp.support.files import PathLike
from srl_interp.training.finetune import BASELINE_PREFIX, finetune
from srl_interp.training.loop import Schedule, describe_plain
from srl_interp.training.results import Difference, Emergence, Training
from srl_interp.training.runs import Run, main_process_holds, processes, seed_folder
from srl_interp.training.spans import REGIMES

BySeed = Float[np.ndarray, "seed question"]
Runs = Mapping[str, Sequence[Training]]
"""The runs of each condition by its name, in the order of their seeds."""

REQUIRED_REGIMES: tuple[Regime, ...] = ("full", "frozen", "random")
ALSO_RUN_UNTRAINED: tuple[Regime, ...] = ("sep-only", "head")
FEWEST_ADVISED_SEEDS = 3
"""Two seeds give an interval, but it is three times as wide as that of three."""
MOST_ADVISED_SEEDS = 10
DETECTABLE_HALF_WIDTHS = 1.4
"""A difference of this many half-widths of its interval is found four times in five."""
PAPER_EPOCHS = 30


class Condition(NamedTuple):
    """A regime, on the given model or on an untrained one. `name` is that of its folder and of its row."""

    name: str
    regime: Regime
    untrained: bool


@plain_torch()
def emergence(
    model: PlainSource,
    *,
    data: DataSource = "auto",
    protocol: Preset = "standard",
    out: PathLike | None = None,
    regimes: Sequence[Regime] = (*REQUIRED_REGIMES, "sep-only"),
    seeds: int = 5,
    epochs: int = 30,
    patience: int | None = 8,
    batch_size: int | None = None,
    full_learning_rate: float | None = None,
    accumulation: int = 1,
    precision: Precision | None = None,
    device: str | None = None,
    split: Split = "dev",
    limit: int | None = None,
    seed: int = 42,
    tokenizer: Any = None,
) -> Emergence:
    """Fine-tune in each regime with each seed, and compare them. A finished seed is not run again.

    Args:
        model: A hub id, a folder or a plain `transformers` module, which is copied. Not a wrapped model.
        data: A corpus's name, a file, a folder, or a table in memory. It supplies the training and the scored split.
        protocol: Sets the F1 measure, and what stops training early: held-out training sentences under "standard", the
            scored split under "paper".
        out: The study's folder, with a run for each regime and seed, such as `full/seed-42`.
        regimes: Must hold "full", "frozen" and "random". "sep-only" and "head" also run on an untrained model.
        seeds: How many: `seed + 1000 k`. More seeds or regimes can be added to a folder later.
        epochs: The most epochs. Each ends with an evaluation.
        patience: Stop after this many epochs without a better held-out score.
        batch_size: By default the paper's for the model's width: 64, 48 or 32.
        full_learning_rate: The rate of the "full" regime. By default, the paper's for the model's width.
        accumulation: Parts into which each process cuts its share of a batch, to save memory.
        precision: Mixed precision. By default what `accelerate launch` was given, else bf16 on a GPU that has it.
        device: Such as cpu or cuda:1. By default CUDA, else MPS, else the CPU.
        split: The scored split. Keep the test split for confirming a finding.
        limit: Sample about this many examples for each job, such as fitting or scoring.
        seed: Fixes everything that is drawn at random.
        tokenizer: A tokenizer, or its name or folder, for a model that names none.

    Returns:
        An `Emergence`, with the score and a row for each regime.

    Examples:
        >>> small = {"data": "minimal-pairs", "limit": 40, "seeds": 1, "epochs": 1}
        >>> len(si.emergence("pythia-70m", regimes=["full", "frozen", "random"], **small).to_frame())
        3
    """
    # Every mistake has to surface before the folder is tied to these settings.
    conditions = _conditions(regimes)
    run_seeds = seed_series(check_count("seed", seed, 0), check_count("seeds", seeds))
    if limit is not None:
        limit = check_count("limit", limit)
    Schedule(  # made only for its checks
        epochs=epochs,
        patience=patience,
        batch_size=1 if batch_size is None else batch_size,
        learning_rate=1.0 if full_learning_rate is None else full_learning_rate,
        accumulation=accumulation,
        precision=precision,
        device=device,
    )
    protocol = with_defaults(protocol, name="standard")
    corpus = resolve_corpus(data, protocol)
    corpus.filled_split(split)
    plain = load_plain(model, tokenizer=tokenizer)
    starting_model = describe_plain(plain)

    # The seeds and the regimes are no part of this, so that more can be added to the folder later.
    identity = {
        "model": [starting_model["fingerprint"], starting_model["tokenizer"]],
        "data": corpus.hash,
        "seed": seed,
        "epochs": epochs,
        "patience": patience,
        "batch_size": batch_size,
        "precision": precision,
        "split": find_split(split),
        "limit": limit,
        "full_learning_rate": full_learning_rate,
        "protocol": {"metric": protocol.metric, "select_on": protocol.select_on},
    }
    study = Run.at(out, "emergence", identity)

    runs: dict[str, list[Training]] = {condition.name: [] for condition in conditions}
    with main_process_holds(study, device):
        for run_seed in run_seeds:
            for condition in conditions:
                run = finetune(
                    plain,
                    condition.regime,
                    data=corpus,
                    protocol=protocol,
                    out=seed_folder(study.folder, condition.name, run_seed),
                    untrained=condition.untrained,
                    epochs=epochs,
                    patience=patience,
                    batch_size=batch_size,
                    learning_rate=full_learning_rate if condition.regime == "full" else None,
                    accumulation=accumulation,
                    precision=precision,
                    device=device,
                    split=split,
                    limit=limit,
                    seed=run_seed,
                    sample_seed=seed,
                )
                runs[condition.name].append(run)

    first_run = runs["full"][0].settings
    settings = {
        "model": first_run["model"],
        "data": first_run["data"],
        "skipped": first_run["skipped"],
        **describe_protocol(protocol),
        "epochs": epochs,
        "patience": patience,
        "batch_size": batch_size,
        "precision": first_run["precision"],
        "split": find_split(split),
        "limit": limit,
        "regimes": list(regimes),
        "seeds": seeds,
        "seed": seed,
        "full_learning_rate": first_run["learning_rate"],
        "versions": versions(),
    }
    result = _compare_runs(runs, settings)
    if processes().is_main_process:
        result.save(study.result)
    return result


def _conditions(regimes: Sequence[Regime]) -> list[Condition]:
    for regime in regimes:
        check_choice("regime", regime, REGIMES)
    if not set(REQUIRED_REGIMES) <= set(regimes):
        raise OptionError(f"The emergence score needs the regimes {', '.join(REQUIRED_REGIMES)}. Add them to regimes=.")

    conditions = [Condition(regime, regime, untrained=False) for regime in REGIMES if regime in regimes]
    for regime in ALSO_RUN_UNTRAINED:
        if regime in regimes:
            conditions.append(Condition(f"{regime}-untrained", regime, untrained=True))
    return conditions


def _compare_runs(runs: Runs, settings: Mapping[str, Any]) -> Emergence:
    examples, f1 = _f1_on_shared_questions(runs)
    bootstrap = Bootstrap.of_rows(examples, settings["seed"])
    baselines = _baselines(runs["full"][0])

    if too_few(bootstrap.count, "sentences"):
        score, interval = None, None
    else:
        score, interval = emergence_score(f1["full"], f1["frozen"], f1["random"], bootstrap)

    advice = ""
    if score is None:
        advice = advise(f1["full"] - f1["random"], bootstrap, epochs=settings["epochs"], limit=settings["limit"])

    def difference(high: str, low: str) -> Difference:
        gap = f1[high] - f1[low]
        return Difference(float(gap.mean()), paired_interval(gap, bootstrap), paired_p(gap))

    return Emergence(
        score=score,
        interval=interval,
        pretraining=difference("frozen", "random"),
        finetuning=difference("full", "frozen"),
        total=difference("full", "random"),
        sep_only=difference("sep-only", "sep-only-untrained") if "sep-only" in f1 else None,
        head=difference("head", "head-untrained") if "head" in f1 else None,
        floors=baselines,
        advice=advice,
        settings=settings,
        warnings=caveats(_warnings(runs, f1, baselines, bootstrap, settings["epochs"])),
        tables={"main": _regime_table(f1), "runs": _run_table(runs)},
    )


def _f1_on_shared_questions(runs: Runs) -> tuple[Table, dict[str, BySeed]]:
    """The questions that every run scored, and each condition's F1 on them.

    Runs of one release score the same rows. An earlier release may have kept repeats or drawn another sample, so runs
    that were added to its folder are paired with its own by the questions' ids.
    """
    first = runs["full"][0].tables["examples"]
    if _score_the_same_rows(runs):
        return first, {name: np.array([run.tables["examples"]["f1"] for run in own]) for name, own in runs.items()}

    f1_by_id = {name: [_f1_by_id(run) for run in own] for name, own in runs.items()}
    row_by_id = {question: row for row, question in enumerate(first["id"])}
    every_run = [scores for own in f1_by_id.values() for scores in own]
    shared = [question for question in row_by_id if all(question in scores for scores in every_run)]
    if not shared:
        raise StorageError(
            "An earlier release scored some of this study's runs on other questions than today's, so they cannot be "
            "compared. Choose another out folder."
        )

    examples = {column: tuple(values[row_by_id[question]] for question in shared) for column, values in first.items()}
    f1 = {}
    for name, own in f1_by_id.items():
        f1[name] = np.array([[scores[question] for question in shared] for scores in own])
    return examples, f1


def _score_the_same_rows(runs: Runs) -> bool:
    orders = {run.tables["examples"]["id"] for own in runs.values() for run in own}
    return len(orders) == 1


def _f1_by_id(run: Training) -> dict[str, float]:
    examples = run.tables["examples"]
    return dict(zip(examples["id"], examples["f1"], strict=True))


def _baselines(run: Training) -> dict[str, float]:
    """The F1 of each no-model baseline over all roles, which is the first row of a run's table."""
    baselines = {}
    for column, values in run.tables["roles"].items():
        if column.startswith(BASELINE_PREFIX):
            baselines[column.removeprefix(BASELINE_PREFIX)] = values[0]
    return baselines


def _warnings(
    runs: Runs, f1: Mapping[str, BySeed], baselines: Mapping[str, float], bootstrap: Bootstrap, epochs: int
) -> list[str]:
    warnings = [*runs["full"][0].warnings, *size_warnings(bootstrap.count, "sentences")]

    if not _score_the_same_rows(runs):
        warnings.append(
            "An earlier release scored some of these runs on other rows. The regimes are compared on the "
            f"{f1['full'].shape[1]} questions that all runs share."
        )

    best_baseline = max(baselines.values())
    beaten = [name for name in ("full", "frozen") if f1[name].mean() <= best_baseline]
    if beaten:
        warnings.append(
            f"These regimes do not beat the no-model baseline of {best_baseline:.1f} F1: {', '.join(beaten)}."
        )

    improving = [name for name, own in runs.items() if all(run.best_epoch == epochs for run in own)]
    if improving:
        warnings.append(
            "These regimes were still improving at the last epoch, so more epochs may change the result: "
            f"{', '.join(improving)}."
        )
    return warnings


def _regime_table(f1: Mapping[str, BySeed]) -> Table:
    rows = []
    for name, values in f1.items():
        by_seed = values.mean(1)
        sd = by_seed.std(ddof=1) if len(by_seed) > 1 else None
        low, high = F1.within(seed_interval(by_seed))
        rows.append({"regime": name, "f1": values.mean(), "sd": sd, "low": low, "high": high})
    return tabulate(rows)


def _run_table(runs: Runs) -> Table:
    rows = []
    for name, own in runs.items():
        for run in own:
            rows.append({"regime": name, "seed": run.settings["seed"], **run.metrics, "best_epoch": run.best_epoch})
    return tabulate(rows)


def paired_interval(difference: BySeed, bootstrap: Bootstrap) -> Interval | None:
    """The 95% interval of a difference between two conditions, over seeds and sentences. One seed gives none."""
    interval = bootstrap.interval_with_seeds(difference)
    if len(difference) < 2 or not np.isfinite(interval).all():
        return None
    return interval


def paired_p(difference: BySeed) -> float | None:
    """The p-value of a paired t-test over seeds. There is none unless the seeds differ."""
    by_seed = difference.mean(1)
    if len(by_seed) < 2 or by_seed.std() <= 1e-12:
        return None
    return float(scipy.stats.ttest_1samp(by_seed, 0).pvalue)


def emergence_score(
    full: BySeed, frozen: BySeed, random: BySeed, bootstrap: Bootstrap
) -> tuple[float | None, Interval | None]:
    """(frozen − random) / (full − random), with Fieller's interval. There is none unless the divisor is above zero."""
    gain = frozen - random
    total = full - random
    total_interval = paired_interval(total, bootstrap)
    if total_interval is None or total_interval[0] <= 0:
        return None, None

    def squared_half_width(difference: BySeed) -> float:
        low, high = paired_interval(difference, bootstrap) or (0, 0)
        return ((high - low) / 2) ** 2

    # Fieller's interval holds each ratio r for which the interval of gain − r × total holds zero. A squared half-width
    # behaves as a variance, so its ends are the roots of a quadratic in r.
    mean_gain = float(gain.mean())
    mean_total = float(total.mean())
    covariance = (squared_half_width(gain + total) - squared_half_width(gain - total)) / 4
    coefficients = [
        mean_total**2 - squared_half_width(total),
        -2 * (mean_gain * mean_total - covariance),
        mean_gain**2 - squared_half_width(gain),
    ]
    roots = np.roots(coefficients).real
    return mean_gain / mean_total, (float(roots.min()), float(roots.max()))


def advise(total: BySeed, bootstrap: Bootstrap, *, epochs: int, limit: int | None) -> str:
    """The budget that is likely to give a score, judged by full − random in a study that gave none."""
    shortage = too_few(bootstrap.count, "sentences")
    if shortage:
        return f"Score more sentences: {shortage}."

    seeds = len(total)
    if seeds == 1:
        if total.mean() > 0 and bootstrap.interval(total[0])[0] > 0:
            return f"One seed gives no interval. seeds={FEWEST_ADVISED_SEEDS} is likely to give a score."
    else:
        needed = seeds_to_show(total, bootstrap)
        if needed is not None:
            return f"seeds={needed} is likely to give a score. With the same out=, the finished runs are used again."

    changes = []
    if limit is not None:
        changes.append("limit=None")
    if seeds < FEWEST_ADVISED_SEEDS:
        changes.append(f"seeds={FEWEST_ADVISED_SEEDS}")
    if epochs < PAPER_EPOCHS:
        changes.append(f"epochs={min(3 * epochs, PAPER_EPOCHS)}")

    if not changes:
        return (
            "Neither more seeds nor more epochs are likely to give one. Try another full_learning_rate, or more data."
        )
    return (
        "More seeds alone are unlikely to give one, since full has gained too little on random. "
        f"Try {', '.join(changes)}. The paper's rates are for 30 epochs, so fewer may need a higher full_learning_rate."
    )


def seeds_to_show(difference: BySeed, bootstrap: Bootstrap) -> int | None:
    """How many seeds would likely put this difference's interval above zero, if it kept its size and its spread.

    It is None if `MOST_ADVISED_SEEDS` would not. An interval that only just cleared zero would do so half of the time,
    so some room is asked for.
    """
    by_seed = difference.mean(1)
    low, high = bootstrap.interval(difference.mean(0))
    over_sentences = (high - low) / 2

    for count in range(len(by_seed) + 1, MOST_ADVISED_SEEDS + 1):
        over_seeds = critical_t(0.025, count - 1) * by_seed.std(ddof=1) / np.sqrt(count)
        half_width = np.hypot(over_sentences, over_seeds)
        if DETECTABLE_HALF_WIDTHS * half_width < by_seed.mean():
            return count
    return None
