"""Differences between regimes and their ratio, with intervals over both seeds and sentences.

`emergence`: did the model learn roles in pre-training, or only from supervision?
"""

from collections.abc import Sequence
from typing import Any

import numpy as np
import scipy.stats
from jaxtyping import Float

from srl_interp.arguments import DataSource, PlainSource, Preset
from srl_interp.data.corpus import find_split
from srl_interp.errors import OptionError, caveats, check_choice, check_count
from srl_interp.models.plain import load_plain
from srl_interp.models.torch_state import plain_torch
from srl_interp.protocol import Precision, Regime, Split, seed_series, with_defaults
from srl_interp.results.provenance import describe_protocol, versions
from srl_interp.results.tables import tabulate
from srl_interp.results.wording import F1
from srl_interp.scoring.answers import resolve_data
from srl_interp.stats.bootstrap import Bootstrap, Interval, seed_interval
from srl_interp.stats.verdicts import size_warnings, too_few
from srl_interp.support.files import PathLike
from srl_interp.training.finetune import finetune
from srl_interp.training.loop import Schedule, describe_plain, main_process_holds
from srl_interp.training.results import Difference, Emergence, Training
from srl_interp.training.runs import Run, processes, seed_folder
from srl_interp.training.spans import REGIMES

BySeed = Float[np.ndarray, "seed question"]
MOST_SEEDS = 10
ROOM = 1.4
"""A difference of this many half-widths is found four times in five."""


def paired_interval(difference: BySeed, bootstrap: Bootstrap) -> Interval | None:
    """One seed gives no interval."""
    interval = bootstrap.interval_with_seeds(difference)
    return interval if len(difference) > 1 and np.isfinite(interval).all() else None


def paired_p(difference: BySeed) -> float | None:
    by_seed = difference.mean(1)
    return float(scipy.stats.ttest_1samp(by_seed, 0).pvalue) if len(by_seed) > 1 and by_seed.std() > 1e-12 else None


def seeds_to_show(difference: BySeed, bootstrap: Bootstrap) -> int | None:
    """How many seeds would likely put this difference's interval above zero, if it kept its size and its spread.

    It is None if `MOST_SEEDS` would not. An interval that only just cleared zero would do so half of the time, so some
    room is asked for.
    """
    by_seed = difference.mean(1)
    low, high = bootstrap.interval(difference.mean(0))
    for count in range(len(by_seed) + 1, MOST_SEEDS + 1):
        over_seeds = scipy.stats.t.isf(0.025, count - 1) * by_seed.std(ddof=1) / np.sqrt(count)
        if ROOM * np.hypot((high - low) / 2, over_seeds) < by_seed.mean():
            return count
    return None


def emergence_score(
    full: BySeed, frozen: BySeed, random: BySeed, bootstrap: Bootstrap
) -> tuple[float | None, Interval | None]:
    """(frozen − random) / (full − random), with Fieller's interval: the ratios that the data do not reject."""
    gain, total = frozen - random, full - random
    span = paired_interval(total, bootstrap)
    if span is None or span[0] <= 0:
        return None, None

    def squared_half(values: BySeed) -> float:
        low, high = paired_interval(values, bootstrap) or (0, 0)
        return ((high - low) / 2) ** 2

    cross = (squared_half(gain + total) - squared_half(gain - total)) / 4
    top, bottom = float(gain.mean()), float(total.mean())
    roots = np.roots([bottom**2 - squared_half(total), -2 * (top * bottom - cross), top**2 - squared_half(gain)]).real
    return top / bottom, (float(roots.min()), float(roots.max()))


_CORE: tuple[Regime, ...] = ("full", "frozen", "random")
_TWINNED: tuple[Regime, ...] = ("sep-only", "head")
_FEWEST_SEEDS = 3
"""Two seeds give an interval, but it is three times as wide as that of three."""
_PAPER_EPOCHS = 30
_FIRST_FIELDS = (
    "name readout layer fit metric pooling select_on method positions controls match seeds uncertainty others margin"
).split()


@plain_torch()
def emergence(
    model: PlainSource,
    *,
    data: DataSource = "auto",
    protocol: Preset = "standard",
    out: PathLike | None = None,
    regimes: Sequence[Regime] = (*_CORE, "sep-only"),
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
        protocol: How roles are read, removed and judged: a preset's name, or a `Protocol`.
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
    for regime in regimes:
        check_choice("regime", regime, REGIMES)
    if not set(_CORE) <= set(regimes):
        raise OptionError(f"The emergence score needs the regimes {', '.join(_CORE)}.")
    series, protocol = (
        seed_series(check_count("seed", seed, 0), check_count("seeds", seeds)),
        with_defaults(protocol, name="standard"),
    )
    corpus = resolve_data(data, protocol)
    # A mistake must surface before the folder is tied to these settings.
    corpus.filled_split(split)
    Schedule(
        epochs=epochs,
        patience=patience,
        batch_size=1 if batch_size is None else batch_size,
        learning_rate=1.0 if full_learning_rate is None else full_learning_rate,
        accumulation=accumulation,
        precision=precision,
        device=device,
    )
    limit = None if limit is None else check_count("limit", limit)
    about = describe_plain(plain := load_plain(model, tokenizer=tokenizer))
    shared: dict[str, Any] = {"epochs": epochs, "patience": patience, "batch_size": batch_size, "precision": precision}
    shared |= {"split": find_split(split), "limit": limit}
    identity = {"model": [about["fingerprint"], about["tokenizer"]], "data": corpus.hash, "seed": seed, **shared}
    identity["full_learning_rate"] = full_learning_rate
    # Only two fields of the protocol bear on training. The first release knew a study by all that it had then.
    used = {"metric": protocol.metric, "select_on": protocol.select_on}
    whole = {name: getattr(protocol, name) for name in _FIRST_FIELDS}
    former = [identity | {"protocol": fields} for fields in (whole, whole | {"controls": 5})]
    study = Run.at(out, "emergence", identity | {"protocol": used}, former)
    conditions = [(regime, False) for regime in REGIMES if regime in regimes]
    conditions += [(regime, True) for regime in _TWINNED if regime in regimes]
    runs: dict[str, list[Training]] = {}
    with main_process_holds(study, device):
        for number in series:
            for regime, untrained in conditions:
                name = f"{regime}-untrained" if untrained else regime
                result = finetune(
                    plain,
                    regime,
                    data=corpus,
                    protocol=protocol,
                    out=seed_folder(study.folder, name, number),
                    untrained=untrained,
                    learning_rate=full_learning_rate if regime == "full" else None,
                    accumulation=accumulation,
                    seed=number,
                    sample_seed=seed,
                    device=device,
                    **shared,
                )
                runs.setdefault(name, []).append(result)
    settings = {
        **{key: runs["full"][0].settings[key] for key in ("model", "data", "skipped")},
        **describe_protocol(protocol),
        **shared,
        "precision": runs["full"][0].settings["precision"],
        "regimes": list(regimes),
        "seeds": seeds,
        "seed": seed,
        "full_learning_rate": runs["full"][0].settings["learning_rate"],
        "versions": versions(),
    }
    summary = _summarise(runs, settings)
    if processes().is_main_process:
        summary.save(study.result)
    return summary


def _advise(total: BySeed, bootstrap: Bootstrap, settings: dict[str, Any]) -> str:
    """The budget that is likely to give a score, from full − random in a study that gave none."""
    if shortage := too_few(bootstrap.count, "sentences"):
        return f"Score more sentences: {shortage}."
    if len(total) == 1 and total.mean() > 0 and bootstrap.interval(total[0])[0] > 0:
        return f"One seed gives no interval. seeds={_FEWEST_SEEDS} is likely to give a score."
    if len(total) > 1 and (seeds := seeds_to_show(total, bootstrap)):
        return f"seeds={seeds} is likely to give a score. With the same out=, the finished runs are used again."

    changes = [] if settings["limit"] is None else ["limit=None"]
    if len(total) < _FEWEST_SEEDS:
        changes.append(f"seeds={_FEWEST_SEEDS}")
    if settings["epochs"] < _PAPER_EPOCHS:
        changes.append(f"epochs={min(3 * settings['epochs'], _PAPER_EPOCHS)}")
    if not changes:
        return (
            "Neither more seeds nor more epochs are likely to give one. Try another full_learning_rate, or more data."
        )
    return (
        f"More seeds alone are unlikely to give one, since full has gained too little on random. "
        f"Try {', '.join(changes)}. The paper's rates are for 30 epochs, so fewer may need a higher full_learning_rate."
    )


def _summarise(runs: dict[str, list[Training]], settings: dict[str, Any]) -> Emergence:
    first = runs["full"][0]
    bootstrap = Bootstrap.of_rows(first.tables["examples"], settings["seed"])
    f1 = {name: np.array([run.tables["examples"]["f1"] for run in group]) for name, group in runs.items()}

    def difference(high: str, low: str) -> Difference:
        gap = f1[high] - f1[low]
        return Difference(float(gap.mean()), paired_interval(gap, bootstrap), paired_p(gap))

    floors = {key.removeprefix("floor: "): v[0] for key, v in first.tables["roles"].items() if key.startswith("floor")}
    warnings = [*first.warnings, *size_warnings(bootstrap.count, "sentences")]
    if below := [name for name in _CORE[:2] if f1[name].mean() <= max(floors.values())]:
        warnings.append(f"The no-model floor of {max(floors.values()):.1f} F1 is not beaten by: {', '.join(below)}.")
    if rising := [name for name, group in runs.items() if all(r.best_epoch == settings["epochs"] for r in group)]:
        warnings.append(
            f"Still improving at the last epoch, so more epochs may change the result: {', '.join(rising)}."
        )
    score, interval = emergence_score(f1["full"], f1["frozen"], f1["random"], bootstrap)
    if too_few(bootstrap.count, "sentences"):
        score, interval = None, None
    regimes = (
        {"regime": name, "f1": values.mean(), "sd": values.mean(1).std(ddof=1) if len(values) > 1 else None}
        | dict(zip(("low", "high"), F1.within(seed_interval(values.mean(1))), strict=True))
        for name, values in f1.items()
    )
    by_seed = (
        {"regime": name, "seed": run.settings["seed"], **run.metrics, "best_epoch": run.best_epoch}
        for name, group in runs.items()
        for run in group
    )
    sep_only, head = (difference(name, f"{name}-untrained") if name in f1 else None for name in _TWINNED)
    return Emergence(
        score=score,
        interval=interval,
        pretraining=difference("frozen", "random"),
        finetuning=difference("full", "frozen"),
        total=difference("full", "random"),
        sep_only=sep_only,
        head=head,
        floors=floors,
        advice=_advise(f1["full"] - f1["random"], bootstrap, settings) if score is None else "",
        settings=settings,
        warnings=caveats(warnings),
        tables={"main": tabulate(regimes), "runs": tabulate(by_seed)},
    )
