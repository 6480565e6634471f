"""The results of `surprisal`, each followed by its figures: `Surprisal` for sentences, and `Answers` for prompts."""

import re
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any, Self

import pandas as pd
import plotly.graph_objects as go

from srl_interp.results.base import Result
from srl_interp.results.plots import DASHES, GREY, PATTERNS, ROLE_COLOURS, SYMBOLS, error_bars, finish, series_colour
from srl_interp.results.tables import figures_of
from srl_interp.results.wording import bracket, interval_column, percent, scores_table, signed, with_interval
from srl_interp.stats.verdicts import too_few
from srl_interp.support.text import label

_ROUNDING = 1e-4
"""A score within this of zero is not taken for more, however narrow its interval."""
_SENTENCES_DRAWN = 4
_PARTS = {"before": "before the region", "region": "critical region", "after": "after it", "sentence": "whole sentence"}
_TRACKS = {
    None: "Too few items were scored for a verdict on the model",
    "reversed": "The model has the roles clearly reversed, and answers with the wrong participant",
    "both": "The model tracks roles, and also {position}",
    "roles": "The model tracks roles, and not clearly position",
    "position": "The model tracks {position}, and not clearly roles",
    "neither": "The model does not clearly track roles or position, so this run shows neither",
}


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

    With `by=`, "groups" has the contrast at each level of those columns, and "cells" and "factors" have a column
    `group`. It is empty in the rows that are about all levels together.

    `interval` is that of a sentence's mean surprisal, over all conditions.
    """

    kind = "surprisal"

    unit: str
    masked: bool
    interval: tuple[float, float] | None = None

    @property
    def title(self) -> str:
        measure = "Pseudo-surprisal" if self.masked else "Surprisal"
        return f"{measure} in {self.unit}"

    def examples(self) -> pd.DataFrame:
        """A row for each sentence, with the user's own columns: ready for a mixed model."""
        if "sentences" in self.tables:
            return self.to_frame("sentences")
        return super().examples()

    def _without_text(self) -> Self:
        return replace(super()._without_text(), settings={**self.settings, "sentences": None})

    def _has_plain_sentences(self) -> bool:
        """Whether it holds sentences that came without conditions, and so are shown word by word."""
        return bool(self.settings["sentences"]) and "words" in self.tables

    def _rows(self, table: str, having: str = "difference") -> list[Any]:
        """A table's rows that have a value in the column `having`. There are none if there is no such table."""
        if not self.tables.get(table):
            return []
        return list(self.to_frame(table).dropna(subset=having).itertuples())

    def _compared_rows(self, table: str, having: str = "difference") -> list[Any]:
        """Those of `_rows` that are about the part of the sentence on which the stimuli are compared."""
        return [row for row in self._rows(table, having) if row.compares == self.settings["data"]["compares"]]

    def _whole_predictions(self) -> list[Any]:
        return [row for row in self._rows("predictions", having="accuracy") if row.whole]

    def _mean_surprisal(self) -> float | None:
        """The mean of a whole sentence over all conditions, if any has a value."""
        rows = [row for row in self._rows("main", having="surprisal") if row.part == "sentence"]
        if not rows:
            return None
        return float(sum(row.surprisal * row.n for row in rows) / sum(row.n for row in rows))

    def summary(self) -> pd.DataFrame:
        heading = f"surprisal ({self.unit})"
        if self._has_plain_sentences():
            words = self.to_frame("words")[["sentence_number", "word", "surprisal"]]
            return words.rename(columns={"surprisal": heading})

        # The differences come first, and then the means that they are differences of.
        lines = []
        for row in self._rows("contrasts"):
            lines.append((f"{row.other} − {row.expected}", row.compares, _difference_text(row), _accuracy_text(row)))
        for row in self._rows("groups"):
            name = f"{row.other} − {row.expected}" if self.settings.get("by") else "difference"
            lines.append((f"{name}, {row.group}", row.compares, _difference_text(row), _accuracy_text(row)))
        for row in self._compared_rows("factors"):
            lines.append((row.contrast + _at_level(row), row.compares, _difference_text(row), ""))
        for row in self._rows("predictions"):
            lines.append((row.formula, "", _difference_text(row), _accuracy_text(row)))
        for row in self._rows("main", having="surprisal"):
            condition = row.condition if pd.notna(row.condition) else "all"
            mean = with_interval(row.surprisal, row.low, row.high, 2).replace("+", "")
            lines.append((condition, row.part, mean, ""))

        table = pd.DataFrame(lines, columns=["condition", "part", heading, "accuracy"])
        return table if table["accuracy"].any() else table.drop(columns="accuracy")

    def measured(self) -> dict[str, Any]:
        figures: dict[str, Any] = {}
        mean = self._mean_surprisal()
        if mean is not None:
            figures["surprisal"] = mean

        if contrasts := self._compared_rows("contrasts"):
            figures |= figures_of(contrasts[0]._asdict(), "difference", "accuracy", interval="difference")
        for row in self._compared_rows("factors"):
            figures[row.effect + _at_level(row)] = row.difference
        for row in self._whole_predictions():
            figures[f"prediction_{row.prediction}"] = row.accuracy
        return figures

    def findings(self) -> list[str]:
        lines = list(self._comparison_lines())
        if not lines:
            lines.append(self._mean_line())
        return [*lines, "Intervals are 95%, over items."]

    def _mean_line(self) -> str:
        mean = self._mean_surprisal()
        if mean is None:
            return "No word has a value."
        interval = "" if self.interval is None else " [{:.1f}, {:.1f}]".format(*self.interval)
        return f"A sentence has {mean:.1f} {self.unit}{interval} on average."

    def _comparison_lines(self) -> Iterator[str]:
        contrasts = self._compared_rows("contrasts")
        for row in contrasts:
            yield self._contrast_line(row)
        if self.tables.get("contrasts") and not contrasts:
            yield f"The {self.settings['data']['compares']} cannot differ between the conditions, or has no value."
        for row in self._rows("groups") if self.settings.get("by") else ():
            yield f"Where {', '.join(self.settings['by'])} is {row.group}: {self._contrast_line(row)}"

        for row in self._compared_rows("factors"):
            name = "The interaction" if row.effect == "interaction" else "The main effect"
            yield f"{name}, {row.contrast}{_at_level(row)}, over the {row.compares}: {self._amount(row)}."
        for row in self._whole_predictions():
            yield f"Prediction {row.prediction} of the suite holds in {_accuracy_text(row)} of {row.items} items."

    def _contrast_line(self, row: Any) -> str:
        """The finding of a contrast. It says which condition is the less surprising only if the interval shows it."""
        expected = f"{row.expected[0].upper()}{row.expected[1:]}"
        reason = too_few(row.items, "items")
        if reason is None and row.low <= 0 <= row.high:
            reason = "the gap cannot be told from no difference, and more items would narrow its interval"

        compared = f"{row.other} over the {row.compares}"
        if reason:
            line = f"The contrast is inconclusive: {reason}. {expected} less {compared} is {self._amount(row, sign=-1)}"
        elif row.difference > 0:
            line = f"{expected} is less surprising than {compared}, by {self._amount(row)}"
        else:
            line = f"{expected} is more surprising than {compared}, by {self._amount(row, sign=-1)}"
        line += " on average."

        if accuracy := _accuracy_text(row):
            line += f" {expected} is the less surprising in {accuracy} of {row.pairs} pairs."
        return line

    def _amount(self, row: Any, *, sign: int = 1) -> str:
        """A row's difference with its unit and its interval. With a `sign` of -1 it is taken the other way round."""
        interval = sorted([sign * row.low, sign * row.high]) if pd.notna(row.low) else None
        return f"{signed(sign * row.difference, 2)} {self.unit} {bracket(interval, 2)}"

    def figures(self) -> dict[str, go.Figure]:
        axis = f"Surprisal ({self.unit})"
        figures = {}
        cells = self._compared_rows("cells", having="surprisal")
        for number, level in enumerate(dict.fromkeys(map(_at_level, cells)), 1):
            own_cells = pd.DataFrame([row for row in cells if _at_level(row) == level])
            names = [row.effect for row in self._compared_rows("factors") if _at_level(row) == level]
            name = "factors" if number == 1 else f"factors {number}"
            figures[name] = draw_factors(own_cells, names, axis, self.title + level, self.source)
        if not self._has_plain_sentences():
            figures["regions"] = draw_parts(self.to_frame(), axis, self.title, self.source)
        if "words" in self.tables:
            figures["words"] = draw_words(self.to_frame("words"), axis, self.title, self.source)
        return figures


def _at_level(row: Any) -> str:
    """The words that say which level of `by=` a row of cells or factors is about, if it is about one."""
    level = getattr(row, "group", None)
    return "" if pd.isna(level) else f", at {level}"


def _difference_text(row: Any) -> str:
    return with_interval(row.difference, row.low, row.high, 2)


def _accuracy_text(row: Any) -> str:
    """A row's accuracy with its interval. It is empty where the stimuli do not say which condition is expected."""
    if pd.isna(row.accuracy):
        return ""
    return f"{row.accuracy:.1%} [{row.accuracy_low:.1%}, {row.accuracy_high:.1%}]"


def draw_parts(rows: pd.DataFrame, axis: str, title: str, source: str) -> go.Figure:
    """Each condition's mean in each part of the sentence."""
    figure = go.Figure()
    for index, (condition, parts) in enumerate(rows.groupby("condition", sort=False, dropna=False)):
        figure.add_bar(
            x=parts["part"].replace(_PARTS),
            y=parts["surprisal"],
            error_y=error_bars(parts, "surprisal", color="#333"),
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
        nudge = 0.04 * index  # so that the two lines' intervals do not hide each other
        figure.add_scatter(
            x=[nudge, 1 + nudge],
            y=rows["surprisal"],
            error_y=error_bars(rows, "surprisal"),
            name=label(level),
            mode="lines+markers",
            line={"color": series_colour(index), "dash": DASHES[index]},
            marker={"size": 10},
            yhoverformat=".2f",
        )

    levels = [label(level) for level in cells["first"].unique()]
    figure.update_xaxes(
        title=label(names[0]), range=[-0.3, 1.34], zeroline=False, tickvals=[0.02, 1.02], ticktext=levels
    )
    figure.update_yaxes(title=f"{axis} of the {cells['compares'][0]}")
    return finish(figure, title, source)


def draw_words(words: pd.DataFrame, axis: str, title: str, source: str) -> go.Figure:
    """The first few sentences, word by word. A word that several have in one place is written once."""
    words = words[words["sentence_number"] < _SENTENCES_DRAWN]
    words = words.assign(word=words["word"].mask(words.duplicated(["position", "word"]), ""))

    figure = go.Figure()
    for index, (_, sentence) in enumerate(words.groupby("sentence_number")):
        figure.add_scatter(
            x=sentence["position"],
            y=sentence["surprisal"],
            text=[label(word) for word in sentence["word"]],
            mode="lines+markers+text",
            textposition="top center",
            cliponaxis=False,
            name=label(sentence["sentence"].iloc[0], 60),
            line={"color": series_colour(index), "dash": DASHES[index]},
            marker={"symbol": SYMBOLS[index], "size": 8},
            yhoverformat=".2f",
        )
    figure.update_xaxes(title="Word (position)", dtick=1)
    figure.update_yaxes(title=axis, rangemode="tozero")
    return finish(figure, title, source, legend={"orientation": "h", "y": -0.25})


@dataclass(frozen=True, kw_only=True, repr=False)
class Answers(Result):
    """A model's margin for each prompt's answer: its log-probability less the foil's, in `unit`.

    "main" has the mean margin and the share of prompts that are answered rightly, over everything and then by
    construction and voice, or by condition. `examples()` has each prompt's, with the two whole texts that were
    compared in `scored_text` and `scored_foil`. With `by=`, "groups" has the same figures for each level of those
    columns, and the role score and the position score of each level that has both functions.

    Where role is crossed with function, "roles" has half the sum (`role_score`) and half the difference
    (`position_score`) of the margins with the first of the two roles, such as the Agent, as subject and elsewhere.
    `order_score` is half the difference with that role named first and second, and `twin_role_score` is an untrained
    model's role score. `tracks` is then "roles", "position", "both" or "neither", where position is either of the two
    differences. It is "reversed" if the role score is clearly below zero, and None if too few items were scored for a
    verdict.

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
    def roles(self) -> tuple[str, ...]:
        """The two roles that were set against each other. Only events name them."""
        return tuple(self.settings["data"].get("roles", ("Agent", "Theme")))

    @property
    def title(self) -> str:
        if "roles" in self.settings["data"]:
            return f"The model's own answers, {self.roles[0]} against {self.roles[1]}, in {self.unit}"
        return f"The model's own answers, in {self.unit}"

    def _margins_table(self, name: str = "main") -> pd.DataFrame:
        rows = self.to_frame(name)
        # Files of earlier versions have no interval for the accuracy.
        accuracies = rows.reindex(columns=["accuracy", "accuracy_low", "accuracy_high"]).to_numpy()

        table = rows[["group", "n"]].copy()
        table["margin"] = interval_column(rows, "margin", "", 2)
        table["right"] = [percent(share, low, high) for share, low, high in accuracies]
        for score in ("role", "position"):
            if f"{score}_score" in rows:
                table[f"{score} score"] = interval_column(rows, f"{score}_score", f"{score}_", 2)
        return table

    def summary(self) -> pd.DataFrame:
        if "roles" in self.tables:
            return scores_table(self.to_frame("roles"))
        return self._margins_table()

    def more_tables(self) -> dict[str, pd.DataFrame]:
        tables = {}
        if "groups" in self.tables:
            tables[f"By {', '.join(self.settings['by'])}"] = self._margins_table("groups")
        if "roles" in self.tables:
            tables["Margins"] = self._margins_table()
        return tables

    def measured(self) -> dict[str, Any]:
        figures = figures_of(self.to_frame().iloc[0], "margin", "accuracy", interval="margin")
        if "roles" in self.tables:
            scores = self.to_frame("roles").iloc[0].drop(["construction", "n"])
            for column, value in scores.to_dict().items():
                # A sweep looks for the interval of `role_score` under `role_score_low`, and not `role_low`.
                figures[re.sub("_(low|high)$", r"_score_\1", str(column))] = value
        return figures

    def findings(self) -> list[str]:
        overall = self._margins_table().iloc[0]
        return [
            *self._score_lines(),
            f"The margin for the right answer is {overall['margin']} {self.unit} on average, and is above zero in "
            f"{overall['right']} of {overall['n']} prompts.",
            "Intervals are 95%, over items or events. Those of later rows are corrected for their number.",
        ]

    def _score_lines(self) -> Iterator[str]:
        if "roles" not in self.tables:
            return
        scores = self.summary().iloc[0]

        # A model also counts as tracking position if only its order score is clear of zero.
        follows_subject = clear_sign(self.to_frame("roles").iloc[0].to_dict(), "position")
        verdict = _TRACKS[self.tracks].format(position="position" if follows_subject else "the order of the names")

        line = (
            f"{verdict}: its role score is {scores['role score']} {self.unit}, and its position score "
            f"{scores['position score']}."
        )
        if "order score" in scores:
            line += f" Its score for the {self.roles[0]} coming first is {scores['order score']}."
        yield line

        if "untrained role score" in scores:
            yield f"An untrained model's role score is {scores['untrained role score']}."

    def figures(self) -> dict[str, go.Figure]:
        figures = {}
        if "roles" in self.tables:
            figures["roles"] = draw_scores(self.to_frame("roles"), self.unit, self.title, self.source)
        figures["margins"] = draw_margins(self.to_frame(), self.unit, self.title, self.source)
        if "groups" in self.tables:
            figures["groups"] = draw_margins(self.to_frame("groups"), self.unit, self.title, self.source)
        return figures


def clear_sign(row: Mapping[Any, Any], score: str) -> int:
    """1 or -1 if the interval of a score in the table "roles" lies above or below zero, and otherwise 0."""
    if (row.get(f"{score}_low") or 0) > _ROUNDING:
        return 1
    if (row.get(f"{score}_high") or 0) < -_ROUNDING:
        return -1
    return 0


def draw_scores(rows: pd.DataFrame, unit: str, title: str, source: str) -> go.Figure:
    """The role score and the position score in each construction, beside an untrained model's role score."""
    names = [label(name, 10) for name in rows["construction"]]
    series = [
        ("role", "role score", ROLE_COLOURS["Agent"]),
        ("position", "position score", ROLE_COLOURS["Theme"]),
        ("twin_role", "untrained role score", GREY),
    ]

    figure = go.Figure()
    for prefix, name, colour in series:
        score = f"{prefix}_score"
        if score in rows:
            bars = error_bars(rows, score, f"{prefix}_low", f"{prefix}_high", color="#333")
            figure.add_bar(x=names, y=rows[score], error_y=bars, name=name, marker_color=colour, yhoverformat=".2f")
    figure.update_xaxes(title="Construction", type="category")
    figure.update_yaxes(title=f"Score ({unit})")
    return finish(figure, title, source)


def draw_margins(rows: pd.DataFrame, unit: str, title: str, source: str) -> go.Figure:
    """The mean margin in each group of prompts."""
    names = [label(name) for name in rows["group"]]
    marker = {"color": ROLE_COLOURS["Agent"], "size": 10}

    figure = go.Figure()
    figure.add_scatter(y=names, x=rows["margin"], error_x=error_bars(rows, "margin"), mode="markers", marker=marker)
    figure.update_xaxes(title=f"Margin for the right answer ({unit})", rangemode="tozero", zerolinecolor=GREY)
    figure.update_yaxes(title="Prompts", type="category", autorange="reversed")
    return finish(figure, title, source, height=260 + 26 * len(rows))
