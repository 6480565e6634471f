"""Figures of a model's own answers to prompts.

Figures of surprisal: by region and condition, and word by word.

The result of `surprisal` on prompts or events.

The result of `surprisal`.
"""

import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Any, Self

import pandas as pd
import plotly.graph_objects as go

from srl_interp.results.base import Result
from srl_interp.results.plots import DASHES, GREY, PATTERNS, ROLE_COLOURS, SYMBOLS, error_bars, finish, series_colour
from srl_interp.results.tables import figures_of
from srl_interp.results.wording import bracket, percent, scores_table, signed, with_interval
from srl_interp.stats.verdicts import too_few
from srl_interp.support.text import label

_SCORES = {
    "role": ("role score", ROLE_COLOURS["Agent"]),
    "position": ("position score", ROLE_COLOURS["Theme"]),
    "twin_role": ("untrained role score", GREY),
}


def draw_scores(rows: pd.DataFrame, unit: str, title: str, source: str) -> go.Figure:
    """The role score and the position score in each construction, beside an untrained model's role score."""
    figure, names = go.Figure(), [label(name, 10) for name in rows["construction"]]
    for score in (score for score in _SCORES if f"{score}_score" in rows):
        name, colour = _SCORES[score]
        bars = error_bars(rows, f"{score}_score", f"{score}_low", f"{score}_high", color="#333")
        figure.add_bar(
            x=names, y=rows[f"{score}_score"], error_y=bars, name=name, marker_color=colour, yhoverformat=".2f"
        )
    figure.update_xaxes(title="Construction", type="category")
    figure.update_yaxes(title=f"Score ({unit})")
    return finish(figure, title, source)


def draw_margins(rows: pd.DataFrame, unit: str, title: str, source: str) -> go.Figure:
    """The mean margin in each group of prompts."""
    figure, marker = go.Figure(), {"color": ROLE_COLOURS["Agent"], "size": 10}
    names = [label(name) for name in rows["group"]]
    figure.add_scatter(y=names, x=rows["margin"], error_x=error_bars(rows, "margin"), mode="markers", marker=marker)
    figure.update_xaxes(title=f"Margin for the right answer ({unit})", rangemode="tozero", zerolinecolor=GREY)
    figure.update_yaxes(title="Prompts", type="category", autorange="reversed")
    return finish(figure, title, source, height=260 + 26 * len(rows))


_PARTS = {"before": "before the region", "region": "critical region", "after": "after it", "sentence": "whole sentence"}
_SENTENCES_SHOWN = 4


def draw_parts(rows: pd.DataFrame, axis: str, title: str, source: str) -> go.Figure:
    """Each condition's mean in each part of the sentence."""
    figure = go.Figure()
    for index, (condition, own) in enumerate(rows.groupby("condition", sort=False, dropna=False)):
        figure.add_bar(
            x=own["part"].replace(_PARTS),
            y=own["surprisal"],
            error_y=error_bars(own, "surprisal", color="#333"),
            name=label("all" if pd.isna(condition) else condition),
            marker={"color": series_colour(index), "pattern_shape": PATTERNS[index % len(PATTERNS)]},
            yhoverformat=".2f",
        )
    figure.update_xaxes(title="Part of the sentence, with 95% intervals over items")
    figure.update_yaxes(title=axis)
    return finish(figure, title, source)


def draw_factors(cells: pd.DataFrame, names: Sequence[str], axis: str, title: str, source: str) -> go.Figure:
    """A 2 × 2 design: the first factor along the axis, and a line for each level of the second."""
    figure = go.Figure()
    for index, (level, rows) in enumerate(cells.groupby("second", sort=False)):
        figure.add_scatter(
            x=[0.04 * index, 1 + 0.04 * index],
            y=rows["surprisal"],
            error_y=error_bars(rows, "surprisal"),
            name=label(level),
            mode="lines+markers",
            line={"color": series_colour(index), "dash": DASHES[index]},
            marker={"size": 10},
            yhoverformat=".2f",
        )
    ticks = {"tickvals": [0.02, 1.02], "ticktext": [label(level) for level in cells["first"].unique()]}
    figure.update_xaxes(title=label(names[0]), range=[-0.3, 1.34], zeroline=False, **ticks)
    figure.update_yaxes(title=f"{axis} of the {cells['compares'][0]}")
    return finish(figure, title, source)


def draw_words(words: pd.DataFrame, axis: str, title: str, source: str) -> go.Figure:
    """The first few sentences, word by word. A word that several have in one place is written once."""
    figure, words = go.Figure(), words[words["sentence_number"] < _SENTENCES_SHOWN]
    words = words.assign(word=words["word"].mask(words.duplicated(["position", "word"]), ""))
    for index, (_, own) in enumerate(words.groupby("sentence_number")):
        figure.add_scatter(
            x=own["position"],
            y=own["surprisal"],
            text=[label(word) for word in own["word"]],
            mode="lines+markers+text",
            textposition="top center",
            cliponaxis=False,
            name=label(own["sentence"].iloc[0], 60),
            line={"color": series_colour(index), "dash": DASHES[index]},
            marker={"symbol": SYMBOLS[index], "size": 8},
            yhoverformat=".2f",
        )
    figure.update_xaxes(title="Word (position)", dtick=1)
    figure.update_yaxes(title=axis, rangemode="tozero")
    return finish(figure, title, source, legend={"orientation": "h", "y": -0.25})


_TRACKS = {
    None: "Too few items were scored for a verdict on the model",
    "reversed": "The model has the roles clearly reversed, and answers with the wrong participant",
    "both": "The model tracks both roles and position",
    "roles": "The model tracks roles, and not clearly position",
    "position": "The model tracks position, and not clearly roles",
    "neither": "The model does not clearly track roles or position, so this run shows neither",
}


@dataclass(frozen=True, kw_only=True, repr=False)
class Answers(Result):
    """A model's margin for each prompt's answer: its log-probability less the foil's, in `unit`.

    "main" has the mean margin and the share of prompts that are answered rightly, over everything and then by
    construction and voice, or by condition. `examples()` has each prompt's, with the two whole texts that were
    compared in `scored_text` and `scored_foil`.

    Where role is crossed with function, "roles" has half the sum (`role_score`) and half the difference
    (`position_score`) of the margins with the Agent as subject and elsewhere. `order_score` is half the difference with
    the Agent first and second, and `twin_role_score` an untrained model's. `tracks` is then "roles", "position", "both"
    or "neither", where position is either of the two differences. It is "reversed" if the role score is clearly below
    zero, and None if too few items were scored for a verdict.

    Examples:
        >>> result = si.surprisal("pythia-70m", "who-did-what", limit=32)
        >>> list(result.to_frame("roles")["construction"])[:2]
        ['all', 'simple']
    """

    kind = "answers"

    unit: str
    masked: bool
    tracks: str | None = None

    @property
    def title(self) -> str:
        return f"The model's own answers, in {self.unit}"

    def _by_group(self) -> pd.DataFrame:
        rows = self.to_frame()
        margins = [with_interval(mean, low, high, 2) for mean, low, high in rows[["margin", "low", "high"]].to_numpy()]
        shares = rows.reindex(columns=["accuracy", "accuracy_low", "accuracy_high"]).to_numpy()
        return rows[["group", "n"]].assign(margin=margins, right=[percent(*share) for share in shares])

    def summary(self) -> pd.DataFrame:
        return scores_table(self.to_frame("roles")) if "roles" in self.tables else self._by_group()

    def more_tables(self) -> dict[str, pd.DataFrame]:
        return {"Margins": self._by_group()} if "roles" in self.tables else {}

    def measured(self) -> dict[str, Any]:
        whole = figures_of(self.to_frame().iloc[0], "margin", "accuracy", interval="margin")
        row = self.to_frame("roles").iloc[0].drop(["construction", "n"]).to_dict() if "roles" in self.tables else {}
        return whole | {re.sub("_(low|high)$", r"_score_\1", name): value for name, value in row.items()}

    def findings(self) -> list[str]:
        whole = self._by_group().iloc[0]
        lines = [
            f"The margin for the right answer is {whole['margin']} {self.unit} on average, and is above zero in "
            f"{whole['right']} of {whole['n']} prompts."
        ]
        if "roles" in self.tables:
            row = self.summary().iloc[0]
            order = f" Its score for the Agent coming first is {row['order score']}." if "order score" in row else ""
            twin = [f"An untrained model's role score is {row['twin role score']}."] if "twin role score" in row else []
            lines[:0] = [
                f"{_TRACKS[self.tracks]}: its role score is {row['role score']} {self.unit}, and its position score "
                f"{row['position score']}.{order}",
                *twin,
            ]
        return [*lines, "Intervals are 95%, over items or events. Those of later rows are corrected for their number."]

    def figures(self) -> dict[str, go.Figure]:
        named = self.unit, self.title, self.source
        scores = {"roles": draw_scores(self.to_frame("roles"), *named)} if "roles" in self.tables else {}
        return scores | {"margins": draw_margins(self.to_frame(), *named)}


def _accuracy(row: Any) -> str:
    known = pd.notna(getattr(row, "accuracy", None))
    return f"{row.accuracy:.1%} [{row.accuracy_low:.1%}, {row.accuracy_high:.1%}]" if known else ""


@dataclass(frozen=True, kw_only=True, repr=False)
class Surprisal(Result):
    """What `surprisal` returns. Every value is in `unit`, and one that cannot be known is missing, never zero.

    Tables: "words"; "sentences", which `examples()` gives, with `surprisal` and `region_surprisal`; "main", each
    condition's mean before, in and after the region; "contrasts"; and "groups", the contrast within each level of a
    second factor. A contrast's `accuracy` is the share of pairs in which the expected condition is the less
    surprising, and its `difference` is the other's surprisal less the expected one's. Where the stimuli do not say
    which is expected, there is no accuracy.

    A 2 × 2 design adds "cells", the four means, and "factors", both main effects and the interaction. A SyntaxGym suite
    adds "predictions": each whole formula's accuracy, then each of its comparisons.

    `interval` is that of a sentence's mean surprisal, over all conditions.
    """

    kind = "surprisal"

    unit: str
    masked: bool
    interval: tuple[float, float] | None = None

    @property
    def title(self) -> str:
        return f"{'Pseudo-surprisal' if self.masked else 'Surprisal'} in {self.unit}"

    def examples(self) -> pd.DataFrame:
        """A row for each sentence, with the user's own columns: ready for a mixed model."""
        return self.to_frame("sentences") if "sentences" in self.tables else super().examples()

    def _without_text(self) -> Self:
        return replace(super()._without_text(), settings={**self.settings, "sentences": None})

    def _rows(self, table: str, known: str = "difference") -> list[Any]:
        """A table's rows that have a value in the column `known`. It is empty if there is no such table."""
        return list(self.to_frame(table).dropna(subset=known).itertuples()) if self.tables.get(table) else []

    def _compared(self, table: str, known: str = "difference") -> list[Any]:
        """The same, for the part that the stimuli are compared on."""
        return [row for row in self._rows(table, known) if row.compares == self.settings["data"]["compares"]]

    def summary(self) -> pd.DataFrame:
        if self.settings["sentences"] and "words" in self.tables:
            words = self.to_frame("words")[["sentence_number", "word", "surprisal"]]
            return words.rename(columns={"surprisal": f"surprisal ({self.unit})"})
        lines: list[tuple[str, str, float, Any]] = [
            *((f"{row.other} − {row.expected}", row.compares, row.difference, row) for row in self._rows("contrasts")),
            *((f"difference, {row.group}", row.compares, row.difference, row) for row in self._rows("groups")),
            *((row.contrast, row.compares, row.difference, row) for row in self._compared("factors")),
            *((row.formula, "", row.difference, row) for row in self._rows("predictions")),
        ]
        rows = [
            (name, part, with_interval(mean, row.low, row.high, 2), _accuracy(row)) for name, part, mean, row in lines
        ]
        for row in self._rows("main", "surprisal"):
            level = with_interval(row.surprisal, row.low, row.high, 2).replace("+", "")
            rows.append((row.condition if pd.notna(row.condition) else "all", row.part, level, ""))
        table = pd.DataFrame(rows, columns=["condition", "part", f"surprisal ({self.unit})", "accuracy"])
        return table if table["accuracy"].any() else table.drop(columns="accuracy")

    def _amount(self, row: Any, sign: int = 1) -> str:
        interval = sorted(sign * bound for bound in (row.low, row.high)) if pd.notna(row.low) else None
        return f"{signed(sign * row.difference, 2)} {self.unit} {bracket(interval, 2)}"

    def _contrast_line(self, row: Any) -> str:
        """The finding of a contrast. It says which condition is the less surprising only if the interval shows it."""
        expected = f"{row.expected[0].upper()}{row.expected[1:]}"
        accuracy = _accuracy(row)
        share = f" {expected} is the less surprising in {accuracy} of {row.pairs} pairs." if accuracy else ""
        reason = too_few(row.items, "items")
        if reason is None and row.low <= 0 <= row.high:
            reason = "the gap cannot be told from no difference, and more items would narrow its interval"
        if reason:
            return (
                f"The contrast is inconclusive: {reason}. {expected} less {row.other} over the {row.compares} is "
                f"{self._amount(row, -1)} on average.{share}"
            )
        lower = row.difference > 0
        relation = "less surprising than" if lower else "more surprising than"
        amount = self._amount(row, 1 if lower else -1)
        return f"{expected} is {relation} {row.other} over the {row.compares}, by {amount} on average.{share}"

    def _contrast_lines(self) -> Iterator[str]:
        yield from map(self._contrast_line, self._compared("contrasts"))
        if self.tables.get("contrasts") and not self._compared("contrasts"):
            yield f"The {self.settings['data']['compares']} cannot differ between the conditions, or has no value."
        for row in self._compared("factors"):
            name = "The interaction" if row.effect == "interaction" else "The main effect"
            yield f"{name}, {row.contrast}, over the {row.compares}: {self._amount(row)}."
        for row in self._rows("predictions", "accuracy"):
            if row.whole:
                yield f"Prediction {row.prediction} of the suite holds in {_accuracy(row)} of {row.items} items."

    def measured(self) -> dict[str, Any]:
        whole = [row for row in self._rows("main", "surprisal") if row.part == "sentence"]
        found = (
            {"surprisal": sum(row.surprisal * row.n for row in whole) / sum(row.n for row in whole)} if whole else {}
        )
        for row in self._compared("contrasts")[:1]:
            found |= figures_of(row._asdict(), "difference", "accuracy", interval="difference")
        found |= {row.effect: row.difference for row in self._compared("factors")}
        return found | {
            f"prediction_{row.prediction}": row.accuracy for row in self._rows("predictions", "accuracy") if row.whole
        }

    def findings(self) -> list[str]:
        mean = self.measured().get("surprisal")
        interval = "" if self.interval is None else " [{:.1f}, {:.1f}]".format(*self.interval)
        level = (
            "No word has a value." if mean is None else f"A sentence has {mean:.1f} {self.unit}{interval} on average."
        )
        return [*(list(self._contrast_lines()) or [level]), "Intervals are 95%, over items."]

    def figures(self) -> dict[str, go.Figure]:
        axis, figures = f"Surprisal ({self.unit})", {}
        if cells := self._compared("cells", "surprisal"):
            names = [row.effect for row in self._compared("factors")]
            figures["factors"] = draw_factors(pd.DataFrame(cells), names, axis, self.title, self.source)
        if not self.settings["sentences"] or "words" not in self.tables:
            figures["regions"] = draw_parts(self.to_frame(), axis, self.title, self.source)
        if "words" in self.tables:
            figures["words"] = draw_words(self.to_frame("words"), axis, self.title, self.source)
        return figures
