"""An ablation in words: what is printed, and the further sentences of `details()`."""

import textwrap
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any

import pandas as pd

from .measures import LOG_PROB
from .wording import bracket, signed, with_interval

if TYPE_CHECKING:
    from .ablation import Ablation

WIDTH = 100
MOST_NAMED = 24
_UNBROKEN = "\u00a0"
_MARGIN = "The margin is the probe's log-odds for the right phrase over its rival, or else the next best."
_REPLACED = {
    "word-mean": "each set to its mean on that word",
    "mean": "each set to its mean",
    "zero": "each set to zero",
    "resample": "each given a random token's value",
}


def _wrap(text: str, indent: str = "", first: str = "") -> list[str]:
    lines = textwrap.wrap(text, WIDTH, initial_indent=first, subsequent_indent=indent, break_on_hyphens=False)
    return [line.replace(_UNBROKEN, " ") for line in lines]


def _removed(result: "Ablation") -> list[str]:
    """What was ablated, in which model and how, and each unit as block.number."""
    settings, noun = result.settings, result.verdict.noun
    given = any(settings.get(key) for key in ("target_given", "neurons", "heads"))
    whose = "as given" if given else f"for {result.verdict.role}"
    opening = f"Ablated {result.amount} of {result.overview()['Model']} {whose}"
    if noun == "directions":
        return _wrap(f"{opening}, at layer {', '.join(map(str, sorted(result.places)))}.")

    names = [f"{block}.{unit}" for block, units in sorted(result.places.items()) for unit in units]
    more = f" and {len(names) - MOST_NAMED} more" if len(names) > MOST_NAMED else ""
    how = "zeroed before fine-tuning" if settings.get("retrain") else _REPLACED[settings["protocol"]["method"]]
    which = f"block.{noun.removesuffix('s')}"
    if result.stability is not None:
        which = f"most folds chose, as {which}"
    listed = _wrap(" ".join(names[:MOST_NAMED]) + more, "  ", "  ")
    return [*_wrap(f"{opening}, {how} ({which}):"), *listed]


def _change(row: Mapping[str, Any], column: str, whole: float | None) -> str:
    """A change in nats, or as a share of a `whole`."""
    value = row.get(column)
    if whole is None:
        return signed(value, 2)
    return "n/a" if pd.isna(value) or not whole > 0 else f"{signed(100 * row[column] / whole, 0)}%"


def _cells(row: Mapping[str, Any], prefix: str, *, as_share: bool) -> dict[str, str]:
    """A row's change with its interval, the random sets' change, and the plain mean's if that was measured."""
    whole = (row.get(f"{prefix}baseline") or 0.0) if as_share else None
    delta, low, high = (_change(row, prefix + name, whole) for name in ("delta", "low", "high"))
    cells = {"ablated": delta if low == "n/a" else f"{delta} [{low}, {high}]"}
    cells["random"] = _change(row, f"{prefix}control_delta", whole)
    if f"{prefix}plain_mean_delta" in row:
        cells["plain mean"] = _change(row, f"{prefix}plain_mean_delta", whole)
    return cells


def _table(result: "Ablation") -> list[str]:
    """The loss for the role, its rival and the other roles, and that of the margin in each function."""
    verdict, (shown, judged) = result.verdict, result.measures
    groups = {row["group"]: row for row in result.to_frame().to_dict("records")}
    by_margin = "margin_delta" in result.tables["main"]
    prefix = "margin_" if by_margin else "log_prob_"

    def group_cells(name: str) -> dict[str, str]:
        row = groups[name]
        cells = _cells(row, prefix, as_share=by_margin)
        if by_margin:
            cells["log-prob"] = signed(row["log_prob_delta"], 2)
        return cells | {shown.label: f"{row['baseline']:.1f} to {row['ablated']:.1f}"}

    lines: list[tuple[str, dict[str, str]] | str] = [(verdict.role, group_cells(verdict.role))]
    if "margins" in result.tables:
        companion = (result.settings.get("companion") or {}).get("name")
        what = "" if by_margin else f"margin on {companion}, " if companion else "margin "
        rows = result.to_frame("margins").to_dict("records")
        for place, row in zip(("as subject", "elsewhere"), rows, strict=False):
            lines.append((f"  {what}{place}", _cells(row, "", as_share=True)))
    if verdict.rival and verdict.rival in groups:
        lines.append((f"{verdict.rival}, its rival", group_cells(verdict.rival)))
    if verdict.others in groups:
        lines.append((verdict.others, group_cells(verdict.others)))
    if "other_roles" in result.tables:
        losses = {role: group_cells(role)["ablated"].split()[0] for role in result.tables["other_roles"]["role"]}
        lines += _wrap(", ".join(f"{role}{_UNBROKEN}{loss}" for role, loss in losses.items()), "  ", "  ")

    measure = "log-probability" if judged == LOG_PROB else judged.name
    title = "Change in margin" if by_margin else f"Change in {measure} ({judged.unit})"
    spread = "± sd" if result.settings["protocol"]["uncertainty"] == "seeds" else "95% interval"
    headings = {name: name for name in group_cells(verdict.role)} | {"ablated": f"ablated [{spread}]"}
    return _aligned([(title, headings), *lines])


def _aligned(lines: Sequence[tuple[str, dict[str, str]] | str]) -> list[str]:
    """Rows of a name and its cells, in columns. A line that is only text stays as it is."""
    rows = [line for line in lines if not isinstance(line, str)]
    widths = {column: 2 + max(len(cells.get(column, "")) for _, cells in rows) for column in rows[0][1]}
    room = min(max(len(name) for name, _ in rows), WIDTH - sum(widths.values()))

    def align(name: str, cells: dict[str, str]) -> str:
        name = name if len(name) <= room else f"{name[: room - 1]}…"
        return (name.ljust(room) + "".join(cells.get(column, "").rjust(n) for column, n in widths.items())).rstrip()

    return [line if isinstance(line, str) else align(*line) for line in lines]


def _strength(result: "Ablation") -> str:
    """How well the probe or the model does with nothing ablated, and on what."""
    settings, label = result.settings, result.measures[0].label
    data = Path((settings.get("score_on") or settings["data"])["name"]).name
    scored = f"{data} ({settings['split']})"
    if result.verdict.about == "model":
        return f"On {scored} the intact model's {label} is {result.baseline:.1f}%, where chance is 50%."
    baselines = [] if result.twin is None else [f"an untrained model {result.twin:.1f}"]
    if result.floors:
        baselines.append(f"the best rule {max(result.floors.values()):.1f}")
    against = f"; {', '.join(baselines)}" if baselines else ""
    return f"The probe on layer {result.layer} scores {result.baseline:.1f} {label} on {scored}{against}."


def _wider(result: "Ablation") -> str:
    if "wider" not in result.tables:
        return ""
    row = result.to_frame("wider").to_dict("records")[0]
    if pd.isna(row["beyond"]):
        return f" Ablating the best {row['count']} costs {signed(row['log_prob_delta'], 2)} {result.verdict.unit}."
    change = with_interval(row["beyond"], row["beyond_low"], row["beyond_high"], 2)
    return f" Ablating the best {row['count']} changes it by {change} {result.verdict.unit}."


def brief(result: "Ablation") -> list[str]:
    """What was ablated, a table of what that cost, how good the probe is, and the three answers."""
    matter, specific, reads = result.verdict.lines(figures=False)
    lines = [*_removed(result), "", *_table(result)]
    if "margins" in result.tables and result.verdict.about == "probe":
        lines.append(_MARGIN)
    lines += [*_wrap(_strength(result)), ""]
    for answer in (matter + _wider(result), specific, reads):
        lines += _wrap(answer, "  ")
    return lines


def notes(result: "Ablation") -> list[str]:
    """The lines that follow the answers, if there are any: further measurements, and warnings."""
    sentences = [*requested(result), *(f"Warning: {warning}" for warning in result.warnings)]
    return [line for sentence in sentences for line in _wrap(sentence, "  ")]


def requested(result: "Ablation") -> Iterator[str]:
    """A sentence for each further measurement that the call asked for."""
    if result.settings.get("control_sets") == "redirected":
        yield f"No other {result.verdict.noun} push as hard, so the random sets make their change in other directions."
    if fit := result.tables.get("dictionary"):
        yield f"The dictionary explains {fit['variance_explained'][0]:.0%} of its site's variance."
    if folds := result.settings.get("folds"):
        yield f"Each item was scored once, in one of {folds} folds."
    if result.stability is not None:
        yield f"Two folds' selections overlap by {result.stability:.0%} on average (Jaccard's index)."
    if refit := result.refit:
        yield (
            f"A probe fitted again after the ablation scores {refit.ablated:.1f} {result.measures[0].label}: "
            f"{signed(refit.delta)} {bracket(refit.interval)} from the intact model's."
        )
    if loss := result.lm_loss:
        yield (
            f"Language-model loss goes from {loss.baseline:.3f} to {loss.ablated:.3f} nats a token: "
            f"{signed(loss.delta, 3)} {bracket(loss.interval, 3)}; random sets {signed(loss.control_delta, 3)}."
        )


def evidence(result: "Ablation") -> Iterator[str]:
    """The verdict with its figures, and what it should be read beside."""
    matter, specific, reads = result.verdict.lines()
    if (
        (rows := result.to_frame()).shape[0] > 1
        and "chance" in result.floors
        and (rows["log_prob_baseline"][:2] > 0).all()
    ):
        shares = ((row.log_prob_delta / row.log_prob_baseline, row.group) for row in rows[:2].itertuples())
        specific += " As shares of what they were: " + ", ".join(f"{name} {share:+.0%}" for share, name in shares) + "."
    yield from (matter + _wider(result), specific, reads)
    twin = "" if result.twin is None else f" The same probe on an untrained model: {result.twin:.1f}."
    yield result.floors_line(result.floors, result.measures[0].label) + twin
    if result.tables.get("too_small"):
        small = ", ".join(f"{row.group} ({row.n})" for row in result.to_frame("too_small").itertuples())
        yield f"Too few questions to show apart: {small}."
