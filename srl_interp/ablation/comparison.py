"""`compare`: any number of ablations or patching studies side by side, and the difference of each pair."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from itertools import combinations
from pathlib import Path
from string import ascii_lowercase
from typing import Any

import numpy as np
import pandas as pd
import plotly.graph_objects as go
import scipy.stats

from srl_interp.ablation.plots import draw_differences
from srl_interp.ablation.results import Ablation
from srl_interp.data.corpus import canonical_role
from srl_interp.data.splits import text_key
from srl_interp.errors import OptionError, caveats, check_count, skip_warnings
from srl_interp.patching.results import Mechanism
from srl_interp.results.base import Removal, Result, load_result
from srl_interp.results.plots import GREY, error_bars, finish, series_colour
from srl_interp.results.provenance import same_model, target_was_given
from srl_interp.results.tables import tabulate
from srl_interp.results.wording import bracket, interval_column, signed
from srl_interp.stats.bootstrap import Bootstrap
from srl_interp.stats.verdicts import Units, chance_overlap, overlap, size_warnings
from srl_interp.support.files import PathLike
from srl_interp.support.text import label

Compared = Ablation | Mechanism
Rows = list[dict[str, Any]]
_PAIRED_COLUMNS = ("first", "second", "measure", "a", "b", "difference", "low", "high")


@dataclass(frozen=True, kw_only=True, repr=False)
class Comparison(Result):
    """Some ablations or patching studies side by side. They are called a, b, c and so on.

    Tables:

    - "studies" has each one's effect beyond its controls, in `beyond`, `low` and `high`. `unit` says of what it is.
    - "pairs" has the `difference` of those for each pair, if they have the same unit. For two sets of neurons or of
      heads in one model it has the number that are `shared`, Jaccard's index in `overlap`, and that index by `chance`.
    - "main" has the pairs that scored the same items, with the paired difference in each measure.
    - "examples" has the first such pair's differences by item.

    The fields are about a and b.

    Attributes:
        questions: How many items both scored.
        difference: On those, a's change in F1 less b's. It is None if they share none.
        shared_neurons: With `jaccard`, it is None unless both ran on one model, since indices mean nothing in another.
        targets: Each study's target, if it was given, so that `rerun` can give it again.
    """

    kind = "comparison"

    questions: int
    difference: float | None
    interval: tuple[float | None, float | None]
    shared_neurons: int | None
    jaccard: float | None
    targets: tuple[Removal | None, ...] = (None, None)

    @property
    def names(self) -> Sequence[str]:
        """What the studies are called. Their settings stand under these keys."""
        return _names(len(self.targets))

    @property
    def title(self) -> str:
        return f"Comparison of {len(self.names)} studies"

    @property
    def source(self) -> str:
        return "; ".join(f"{name}: {self.settings[name]['source']}" for name in self.names)

    def summary(self) -> pd.DataFrame:
        if "studies" not in self.tables:  # a file from before version 4
            return self.to_frame()
        rows = self.to_frame("studies")
        table = rows[["study", "role", "target"]].copy()
        table["beyond random [95% interval]"] = interval_column(rows, "beyond", "", 2)
        return table.assign(unit=rows["unit"], answer=rows["answer"])

    def more_tables(self) -> dict[str, pd.DataFrame]:
        if "pairs" not in self.tables:
            return {}
        rows = self.to_frame("pairs")
        pairs = rows[["first", "second"]].assign(difference=interval_column(rows, "difference", "", 2))
        if rows["shared"].notna().any():
            pairs["shared"] = ["" if pd.isna(count) else f"{count:.0f}" for count in rows["shared"]]
            for column in ("overlap", "chance"):
                pairs[column] = ["" if pd.isna(share) else f"{share:.1%}" for share in rows[column]]

        tables = {"Each pair: the difference of their effects, and the overlap of their units": pairs}
        if len(paired := self.to_frame()):
            tables["On the items that both of a pair scored"] = paired
        return tables

    def findings(self) -> list[str]:
        lines = list(self._difference_lines()) if "pairs" in self.tables else []
        if self.difference is not None:
            measure = self.tables["main"]["measure"][0]
            lines.append(
                f"{measure} on their {self.questions} shared questions, a less b: {signed(self.difference, 2)} "
                f"{bracket(self.interval, 2)} (95%, over sentences, with the seeds held fixed)."
            )
        if self.jaccard is None:
            lines.append("The units of a and b are not compared: that needs one model, and neurons or heads in both.")
        else:
            lines.append(f"a and b share {self.shared_neurons} of their units (Jaccard index {self.jaccard:.2f}).")
        return lines

    def _difference_lines(self) -> Iterator[str]:
        pairs = self.to_frame("pairs").dropna(subset="low")
        if pairs.empty:
            yield "No two effects beyond the controls can be compared: that needs two verdicts in the same unit."
            return
        clear = [
            f"{row.first} costs more than {row.second}" if row.high < 0 else f"{row.second} costs more than {row.first}"
            for row in pairs[(pairs["high"] < 0) | (pairs["low"] > 0)].astype({"high": float}).itertuples()
        ]
        corrected = f", corrected for {len(pairs)} pairs" if len(pairs) > 1 else ""
        found = "; ".join(clear) or "no two effects clearly differ"
        yield f"Beyond their controls, {found} (95% intervals{corrected})."

    def figures(self) -> dict[str, go.Figure]:
        figures = {}
        if "studies" in self.tables:
            figures["comparison"] = _draw_studies(self.to_frame("studies"), self.title, self.source)
        if len(paired := self.to_frame()):
            if "first" in paired:
                paired = paired[(paired["first"] == paired["first"][0]) & (paired["second"] == paired["second"][0])]
            figures["paired" if figures else "comparison"] = draw_differences(paired, self.title, self.source)
        return figures


def _draw_studies(rows: pd.DataFrame, title: str, source: str) -> go.Figure:
    """Each study's effect beyond its controls, with its interval."""
    units = list(rows["unit"].unique())
    names = rows["study"] + ": " + rows["target"] + ("" if len(units) == 1 else ", in " + rows["unit"])
    rows = rows.astype({"beyond": float, "low": float, "high": float})
    figure = go.Figure()
    figure.add_scatter(
        x=rows["beyond"],
        y=[label(name, 40) for name in names],
        error_x=error_bars(rows, "beyond"),
        mode="markers",
        marker={"size": 11, "color": series_colour(0)},
    )
    unit = units[0] if len(units) == 1 else "each in its own unit"
    figure.update_xaxes(title=f"Beyond random ({unit})", rangemode="tozero", zerolinecolor=GREY)
    figure.update_yaxes(title="Study", autorange="reversed")
    return finish(figure, title, source, showlegend=False)


def compare(
    a: Result | PathLike,
    b: Result | PathLike | None = None,
    *others: Result | PathLike,
    role: str | None = None,
    seed: int = 42,
) -> Comparison:
    """Compare ablations or patching studies: their effects beyond the controls, and the overlap of their units.

    Two that scored the same items are also compared item by item.

    Args:
        a: A result of `ablate`, or of `patch` with a target, or its file.
        b: Another.
        *others: Any more.
        role: The role whose questions are compared item by item; a's by default. So Agent neurons and Time neurons are
            compared on Agent questions.
        seed: Fixes everything that is drawn at random.

    Returns:
        A `Comparison`, with a row for each study and for each pair.

    Examples:
        >>> options = {"data": "minimal-pairs", "limit": 40, "layer": 2}
        >>> a, b = (si.ablate("pythia-70m", neurons={0: [1, n]}, **options) for n in (2, 3))
        >>> si.compare(a, b).shared_neurons
        1
    """
    check_count("seed", seed, 0)
    sources: Sequence[Any] = a if isinstance(a, list | tuple) else [a]
    sources = [*sources, *([] if b is None else [b]), *others]
    if len(sources) < 2:
        raise OptionError("compare needs at least two results.")
    studies = dict(zip(_names(len(sources)), map(_open, sources), strict=True))
    first_name, second_name, *_ = studies
    was_named, role = role is not None, role or studies[first_name].role

    warnings = [f"{name}: {warning}" for name, study in studies.items() for warning in study.warnings]
    paired: dict[tuple[str, str], _Paired] = {}
    for one, other in combinations(studies, 2):
        if found := _pair_by_item(studies[one], studies[other], role, seed):
            paired[one, other] = found
            warnings += found.warnings
    if was_named and not paired:
        raise OptionError(
            f"No two of the results share {role} questions, so role= has nothing to compare. Leave it out, or run "
            "them with the same data, split, limit and seed."
        )

    effects = {name: _effect_row(study) for name, study in studies.items()}
    pairs = _pair_rows(studies, effects)
    main = [{"first": one, "second": other, **row} for (one, other), found in paired.items() for row in found.rows]
    tables = {
        "main": tabulate(main) or dict.fromkeys(_PAIRED_COLUMNS, ()),
        "studies": tabulate({"study": name, **row} for name, row in effects.items()),
        "pairs": tabulate(pairs),
    }
    if paired:
        tables["examples"] = tabulate(next(iter(paired.values())).examples)

    a_and_b = paired.get((first_name, second_name))
    headline = a_and_b.rows[0] if a_and_b else dict.fromkeys(("difference", "low", "high"))
    about = {
        name: {"source": f"{study.role}, {study.source}", "kind": study.kind, **study.settings}
        for name, study in studies.items()
    }
    return Comparison(
        questions=len(a_and_b.examples) if a_and_b else 0,
        difference=headline["difference"],
        interval=(headline["low"], headline["high"]),
        shared_neurons=pairs[0]["shared"],
        jaccard=pairs[0]["overlap"],
        targets=tuple(study.target if target_was_given(study.settings) else None for study in studies.values()),
        settings={
            **about,
            "readout": studies[first_name].settings.get("readout"),
            "role": role if paired else None,
            "seed": seed,
        },
        warnings=caveats(dict.fromkeys(warnings)),
        tables=tables,
    )


def _names(count: int) -> list[str]:
    """a to z, and then a2 to z2, and so on."""
    return [ascii_lowercase[number % 26] + ("" if number < 26 else str(number // 26 + 1)) for number in range(count)]


def _open(source: Result | PathLike) -> Compared:
    result = source if isinstance(source, Result) else load_result(source)
    if not isinstance(result, Ablation | Mechanism):
        raise OptionError(
            "compare takes results of ablate, and of patch with heads, neurons or a direction as its target; not a "
            f"{result.kind} result."
        )
    return result


# Each study's own effect, and their differences.


def _effect_row(study: Compared) -> dict[str, Any]:
    """The effect beyond the controls on which a study's verdict rests. Where it can be, it is a share."""
    whole: float | None
    if isinstance(study, Mechanism):
        finding, whole, unit = study.finding, study.full_shift, "share of the full shift"
    else:
        finding, whole = study.verdict.matter, study.verdict.matter.intact
        unit = f"share of the {study.verdict.about}'s {finding.measure}"
    if not whole or whole < 0:
        whole, unit = 1.0, "nats"

    estimate, (low, high) = finding.estimate, finding.interval or (None, None)
    figures = {"beyond": estimate, "low": low, "high": high}
    data = study.settings.get("score_on") or study.settings["data"]
    return {
        "role": study.role,
        "target": study.amount,
        "model": study.settings["model"]["name"],
        "data": Path(data["name"]).name,
        **{name: None if value is None else value / whole for name, value in figures.items()},
        "unit": unit,
        "answer": finding.answer,
    }


def _pair_rows(studies: Mapping[str, Compared], effects: Mapping[str, Mapping[str, Any]]) -> Rows:
    """The two intervals of a pair add in quadrature. That is cautious where the studies share their items."""

    def are_comparable(one: str, other: str) -> bool:
        have_verdicts = effects[one]["low"] is not None and effects[other]["low"] is not None
        return have_verdicts and effects[one]["unit"] == effects[other]["unit"]

    comparable = [pair for pair in combinations(studies, 2) if are_comparable(*pair)]
    correction = scipy.stats.norm.isf(0.025 / max(1, len(comparable))) / scipy.stats.norm.isf(0.025)

    rows = []
    for one, other in combinations(studies, 2):
        row: dict[str, Any] = {"first": one, "second": other, "difference": None, "low": None, "high": None}
        if (one, other) in comparable:
            difference = effects[one]["beyond"] - effects[other]["beyond"]
            half = correction * np.hypot(*((effects[name]["high"] - effects[name]["low"]) / 2 for name in (one, other)))
            row |= {"difference": difference, "low": difference - half, "high": difference + half}
        rows.append(row | _overlap_row(studies[one], studies[other]))
    return rows


def _units_of(study: Compared) -> tuple[str, Units]:
    """What kind of units a study edited, and which."""
    if isinstance(study, Ablation):
        noun, places = study.verdict.noun, study.places
    else:
        noun, places = study.noun, study.target.places if study.target else {}
    return noun, {(block, number) for block, numbers in places.items() for number in numbers}


def _overlap_row(first: Compared, second: Compared) -> dict[str, Any]:
    (noun, ours), (other_noun, theirs) = _units_of(first), _units_of(second)
    models = first.settings["model"], second.settings["model"]
    if noun != other_noun or noun not in ("neurons", "heads") or not (ours and theirs and same_model(*models)):
        return {"shared": None, "overlap": None, "chance": None}

    width = models[0].get(noun) or models[1].get(noun)  # files from before version 4 do not record it
    chance = chance_overlap(ours, theirs, width) if width else None
    return {"shared": len(ours & theirs), "overlap": overlap(ours, theirs), "chance": chance}


# Item by item.


@dataclass(frozen=True)
class _Paired:
    """Two studies on their shared items: a row for each measure, and one for each item."""

    rows: Rows
    examples: pd.DataFrame
    warnings: Sequence[str]


def _examples_by_text(study: Compared) -> pd.DataFrame:
    """The rows by example, under an index that is the same for a question however its text is spelled."""
    rows = study.examples().drop_duplicates(["id", "role"]).sort_values(["id", "role"])
    texts = rows.filter(["sentence", "question", "answer", "other_sentence"]).map(text_key).agg("\n".join, axis=1)
    return rows.set_index((texts + "\n" + texts.groupby(texts).cumcount().astype(str)).to_numpy())


def _measures_by_item(study: Compared, rows: pd.DataFrame) -> dict[str, tuple[str, pd.Series]]:
    """Column → the title of a measure, and each item's value."""
    if isinstance(study, Mechanism):
        return {"delta_margin": ("Change in margin (nats)", rows["exchanged_margin"] - rows["margin"])}

    shown, judged = study.measures
    measures = {
        f"delta_{shown.name}": (shown.change_axis, rows[f"delta_{shown.name}"]),
        f"delta_{judged.name}": (judged.change_axis, rows[f"delta_{judged.name}"]),
        f"baseline_{shown.name}": (f"Intact {shown.label} ({shown.unit})", rows[f"baseline_{shown.name}"]),
    }
    controls = rows.get(f"control_delta_{judged.name}")
    if controls is not None and controls.notna().all():
        beyond = rows[f"delta_{judged.name}"] - controls
        measures[f"beyond_{judged.name}"] = f"{judged.change_axis}, beyond random", beyond
    return measures


def _pair_by_item(first: Compared, second: Compared, role: str, seed: int) -> _Paired | None:
    """Two studies on the role's items that both scored, unless they share fewer than two or measure differently."""
    have_examples = "examples" in first.tables and "examples" in second.tables
    if not have_examples or first.kind != second.kind or first.measures != second.measures:
        return None

    left, right = _examples_by_text(first), _examples_by_text(second)
    both = left.index.intersection(right.index).sort_values()
    names = role.casefold(), canonical_role(role).casefold()
    in_left = left.loc[both, "role"].str.casefold().isin(names).to_numpy()
    in_right = right.loc[both, "role"].str.casefold().isin(names).to_numpy()
    shared = both[in_left & in_right]
    if len(shared) < 2:
        return None
    left, right = left.loc[shared], right.loc[shared]

    ours, theirs = _measures_by_item(first, left), _measures_by_item(second, right)
    bootstrap, rows, differences = Bootstrap.of_rows(left, seed), [], {}
    for column in (column for column in ours if column in theirs):
        (title, values), (_, other_values) = ours[column], theirs[column]
        differences[f"{column}_difference"] = difference = (values - other_values).to_numpy(float)
        low, high = bootstrap.interval(difference)
        means = {"a": values.mean(), "b": other_values.mean(), "difference": difference.mean()}
        rows.append({"measure": title, **means, "low": low, "high": high})

    warnings = [
        *skip_warnings(int((in_left != in_right).sum()), "questions", f"only one of the results labels them {role}"),
        *size_warnings(bootstrap.count, "sentences or items that both results share"),
    ]
    protocols = first.settings["protocol"], second.settings["protocol"]
    if protocols[0]["metric"] != protocols[1]["metric"]:
        warnings.append("One result measures F1 in words and the other in subwords, which adds to their difference.")
    if any(study.settings["protocol"]["seeds"] > 1 or study.settings.get("seeds") for study in (first, second)):
        warnings.append("Item by item, scores are means over seeds, and the intervals leave out their variation.")

    prefixes = "baseline_", "ablated_", "delta_", "control_", "margin", "exchanged_", "twin_"
    measured = [name for name in left if str(name).startswith(prefixes)]
    return _Paired(rows, left.drop(columns=measured).assign(**differences), warnings)
