"""`cka`: how alike two models' layers are, or how far a training run moves them, by linear centred kernel alignment."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np
from jaxtyping import Float, Int

from srl_interp.arguments import DataSource, Preset
from srl_interp.data.corpus import Example, find_split
from srl_interp.data.splits import REPEATED, content_order, drop_repeats, sample, unit_noun, units_of
from srl_interp.engine.inputs import TOO_LONG, encode
from srl_interp.errors import DataError, OptionError, caveats, check_count, skip_warnings
from srl_interp.models.loading import load_model
from srl_interp.models.model import Model, processing_warnings
from srl_interp.models.names import is_folder
from srl_interp.models.torch_state import plain_torch
from srl_interp.probing.results import Similarity
from srl_interp.protocol import Protocol, Split
from srl_interp.results.provenance import describe_protocol, versions
from srl_interp.results.tables import tabulate
from srl_interp.scoring.profiles import pool_layers
from srl_interp.scoring.questions import resolve_corpus
from srl_interp.stats.bootstrap import Interval, critical_t
from srl_interp.stats.verdicts import size_warnings, too_few
from srl_interp.training.runs import list_checkpoints

JACKKNIFE_GROUPS = 20
Matrix = Float[np.ndarray, "example feature"]


def _centred(values: Any, name: str, least: int) -> Matrix:
    values = values.detach().cpu().double() if hasattr(values, "detach") else values
    matrix = np.asarray(values, dtype=np.float64)
    if matrix.ndim != 2 or len(matrix) < least:
        raise OptionError(f"{name} must be examples × features, with at least {least} examples; not {matrix.shape}.")
    if not np.isfinite(matrix).all():
        raise OptionError(f"{name} holds NaN or infinite values.")
    if not np.ptp(matrix, axis=0).any():
        raise OptionError(f"{name} is the same for every example, so its similarity to anything is undefined.")
    centred: Matrix = matrix - matrix.mean(0)
    return centred


def _hsic(x: Matrix, y: Matrix, debiased: bool) -> float:
    """Up to a factor that depends on n alone. The unbiased form is Song et al.'s (2012), for centred columns."""
    n = len(x)
    alignment = np.square(x.T @ y).sum() if n > max(x.shape[1], y.shape[1]) else ((x @ x.T) * (y @ y.T)).sum()
    if not debiased:
        return float(alignment)
    left, right = np.square(x).sum(1), np.square(y).sum(1)
    return float(alignment - n / (n - 2) * left @ right + left.sum() * right.sum() / ((n - 1) * (n - 2)))


def linear_cka(x: Any, y: Any, *, debiased: bool = True) -> float:
    """The similarity of two representations of the same examples (rows), as arrays or tensors.

    It is unchanged by rotation, shifts and uniform scaling. The biased form, ‖YᵀX‖² / (‖XᵀX‖ ‖YᵀY‖), finds similarity
    in noise when there are few examples for the width. The debiased one does not, and can fall a little below 0.

    Args:
        x: An array or tensor with a row for each example.
        y: Another, for the same examples.
        debiased: Whether to use the debiased form.

    Returns:
        The similarity, which is 1 for representations that are the same.

    Examples:
        >>> x = [[0, 1], [1, 3], [2, 2], [4, 0], [5, 7]]
        >>> round(si.linear_cka(x, [[-3 * b, 3 * a] for a, b in x]), 6)
        1.0
    """
    left, right = _centred(x, "x", 4 if debiased else 2), _centred(y, "y", 4 if debiased else 2)
    if len(left) != len(right):
        raise OptionError(f"x and y must hold the same examples, but have {len(left)} and {len(right)} rows.")
    scale = _hsic(left, left, debiased) * _hsic(right, right, debiased)
    if scale <= 0:
        raise OptionError("There are too few distinct examples for the debiased estimate. Add more.")
    return _hsic(left, right, debiased) / float(np.sqrt(scale))


def cka_interval(x: Matrix, y: Matrix, units: Int[np.ndarray, " example"], *, debiased: bool) -> Interval:
    """A 95% interval, from leaving out each of up to 20 groups of units in turn.

    A bootstrap would repeat examples, and repeats make any two representations look alike.
    """
    groups = units % JACKKNIFE_GROUPS
    left_out = [linear_cka(x[groups != group], y[groups != group], debiased=debiased) for group in np.unique(groups)]
    count = len(left_out)
    half = critical_t(0.025, count - 1) * np.sqrt((count - 1) * np.var(left_out))
    estimate = linear_cka(x, y, debiased=debiased)
    return float(estimate - half), float(min(1, estimate + half))


def _readable(model: Model, examples: Sequence[Example], protocol: Protocol) -> list[Example]:
    """The examples that fit the model."""
    questions, _ = encode(model, examples, protocol.question)
    return [question.example for question in questions]


def _mean_states(
    model: Model, examples: Sequence[Example], protocol: Protocol
) -> Float[np.ndarray, "layer example width"]:
    questions, _ = encode(model, examples, protocol.question)
    return pool_layers(model, questions, "all" if protocol.positions == "all" else "after-first")


@plain_torch()
def cka(
    a: Any,
    b: Any = None,
    *,
    data: DataSource = "auto",
    protocol: Preset = "crossed",
    debiased: bool | None = None,
    split: Split = "dev",
    limit: int | None = 500,
    seed: int = 42,
) -> Similarity:
    """Measure how alike two models' layers are, or how far a training run moves them.

    The measure is linear CKA of states that are averaged over each question's tokens. Only `paper` includes position 0,
    whose state can be so large that the average mostly tells a question's length.

    Args:
        a: A model. Without `b`, a training run that kept checkpoints, each of which meets the run's start.
        b: A second model, every layer of which meets every layer of `a`. Or a run, each checkpoint of which meets `a`.
        data: The corpus whose questions are read.
        protocol: How roles are read, ablated and judged: a preset's name, or a `Protocol`.
        debiased: Whether to use the debiased estimator. By default, yes except under `paper`.
        split: The split that is read.
        limit: Sample about this many examples for each job, such as fitting or scoring.
        seed: Fixes everything that is drawn at random.

    Returns:
        A `Similarity`, with a row for each pair of layers, or each checkpoint and layer.

    Examples:
        >>> rows = si.cka("pythia-70m", "pythia-70m", data="minimal-pairs", limit=40).to_frame()
        >>> round(float(rows["cka"].iloc[-1]), 3)
        1.0
    """
    protocol = Protocol.named(protocol)
    if debiased is None:
        debiased = protocol.conventions.debiased_cka
    limit = None if limit is None else check_count("limit", limit)
    run = a if b is None else b
    along_run = b is None or (is_folder(run) and Path(run, "checkpoints").expanduser().is_dir())
    checkpoints = list_checkpoints(run) if along_run else {}

    corpus = resolve_corpus(data, protocol)
    given = corpus.filled_split(split)
    distinct = drop_repeats(given)
    sampled = sample(sorted(distinct, key=content_order), limit, "cka", seed)
    first = load_model(checkpoints[min(checkpoints)] if b is None else a)
    second = load_model(checkpoints[max(checkpoints)] if along_run else b)
    if along_run and first.n_layers != second.n_layers:
        raise OptionError(f"{first.name} and the run differ in depth. Pass the run's `model` folder as b for a matrix.")

    examples = _readable(second, _readable(first, sampled, protocol), protocol)
    too_long = len(sampled) - len(examples)
    if not protocol.question:  # a sentence's questions are then one input, and repeats would inflate the estimate
        examples = list({example.sentence: example for example in examples}.values())
    if len(examples) < 4:
        raise DataError(
            f"CKA needs at least 4 different inputs that fit both models; {corpus.name} gives {len(examples)}."
        )

    # Along a run, each layer meets itself in each checkpoint. Otherwise each layer meets all the other model's.
    reference, rows = _mean_states(first, examples, protocol), list[dict[str, Any]]()
    if along_run:
        for step in sorted(checkpoints):
            other = _mean_states(load_model(checkpoints[step]), examples, protocol)
            for layer, states in enumerate(other):
                value = linear_cka(reference[layer], states, debiased=debiased)
                rows.append({"checkpoint": step, "layer": layer, "cka": value})
    else:
        other = _mean_states(second, examples, protocol)
        for layer, other_layer in np.ndindex(len(reference), len(other)):
            value = linear_cka(reference[layer], other[other_layer], debiased=debiased)
            rows.append({"layer": layer, "other_layer": other_layer, "cka": value})

    unit_names, units = np.unique(units_of(examples), return_inverse=True)
    inconclusive = too_few(len(unit_names), unit_noun(examples))
    ranked = sorted(rows[-len(other) :] if along_run else rows, key=lambda row: row["cka"])
    extremes = [dict(ranked[0]), dict(ranked[-1])]
    if not inconclusive:
        for row in extremes:
            x, y = reference[row["layer"]], other[row.get("other_layer", row["layer"])]
            row["low"], row["high"] = cka_interval(x, y, units, debiased=debiased)

    warnings = [
        *size_warnings(len(unit_names), unit_noun(examples)),
        *skip_warnings(too_long, "questions", TOO_LONG),
        *corpus.notes,
        *skip_warnings(len(given) - len(distinct), "questions", REPEATED),
        *processing_warnings(first),
        *processing_warnings(second),
    ]
    if not debiased and len(examples) < 2 * max(first.d_model, second.d_model):
        warnings.append("Biased CKA is inflated when the examples are as few as this for the width.")
    settings = {
        "model": first.describe(),
        "other_model": second.describe(),
        "data": corpus.describe(),
        "split": find_split(split),
        "limit": limit,
        "seed": seed,
        "debiased": debiased,
        "along_run": along_run,
        **describe_protocol(protocol),
        "versions": versions(),
    }
    return Similarity(
        debiased=debiased,
        along_run=along_run,
        inconclusive=inconclusive,
        settings=settings,
        warnings=caveats(warnings),
        tables={"main": tabulate(rows), "extremes": tabulate(extremes)},
    )
