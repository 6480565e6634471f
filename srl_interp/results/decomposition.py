"""The results of `decompose` and `explain`."""

import html
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np
import pandas as pd
import plotly.graph_objects as go
from rich.text import Text

from srl_interp.data.ratings.items import PROPERTIES
from srl_interp.figures.contributions import UNSEEN, draw_shares, draw_words, shade_words
from srl_interp.stats.bootstrap import Bootstrap
from srl_interp.stats.sample_size import too_few
from srl_interp.support.text import printable

from .arrays import Array
from .base import Result
from .exports import as_text
from .wording import bracket, counted, signed


def health_line(rule: str, error: float | None, growth: float | None) -> str:
    if rule == "shapley":
        return "Shapley values are measured by running the model with words replaced, and add up to the change."
    return f"Rule {rule}: completeness error {error:.1e}, growth {growth:.3g}."


def _seen(words: pd.DataFrame) -> pd.Series:
    """Whether each word can reach the head. The zero of one that cannot is no measurement, and is not drawn."""
    return words["seen"].astype(bool) if "seen" in words else pd.Series(True, words.index)


def _as_html(text: str, colour: str | None) -> str:
    if colour is None:
        return html.escape(text)
    if colour == UNSEEN:
        return f'<s style="color:{colour}" title="unseen">{html.escape(text)}</s>'
    return f'<span style="background:{colour};color:#000">{html.escape(text)}</span>'


@dataclass(frozen=True, kw_only=True, repr=False, eq=False)
class Decomposition(Result):
    """What `decompose` returns: the three parts of every hidden state.

    `beta`, `gamma`, `delta` and `hidden` are read-only arrays [layer, position, width], with layers as in
    `transformers`' `hidden_states`. With several focus sets, `beta` and `gamma` have a first axis for them.

    `completeness_error` is the largest |β + γ + δ − z| relative to its layer's largest |z|, and `growth` the largest
    ‖β‖ / ‖z‖. For a decoder, "main" has each focus set's parts of the `logit` of `target`.
    """

    kind = "decomposition"

    tokens: tuple[str, ...]
    token_ids: tuple[int, ...]
    beta: Array
    gamma: Array
    delta: Array
    hidden: Array
    completeness_error: float
    growth: float
    target: str | None
    logit: float | None

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Decomposition) and self.to_dict() == other.to_dict()

    @property
    def title(self) -> str:
        return "Contextual decomposition"

    def findings(self) -> list[str]:
        lines = (
            [f"The parts split the logit {self.logit:.2f} of the next token {self.target!r}."] if self.target else []
        )
        return [*lines, health_line(self.settings["rule"], self.completeness_error, self.growth)]

    def figures(self) -> dict[str, go.Figure]:
        rows, figures = self.to_frame(), {}
        shown = slice(None) if self.beta.ndim == 3 else -1  # of many focus sets, only the last layer is read
        shares = np.linalg.norm(self.beta[..., shown, :, :], axis=-1) / np.linalg.norm(self.hidden[shown], axis=-1)
        if self.target and len(rows) > 1:
            axis = f"Contribution to the logit of {self.target!r}"
            figures["logit"] = draw_words(rows["focus"], rows["beta"], axis, self.title, self.source)
        if self.beta.ndim == 3:
            return {"states": draw_shares(shares, self.tokens, "Layer", f"Focus: {rows['focus'][0]}", self.source)}
        title = "Each focus set's part in the final states"
        return {
            **figures,
            "states": draw_shares(shares, self.tokens, "Focus", title, self.source, rows["focus"]),
        }


@dataclass(frozen=True, kw_only=True, repr=False)
class Explanation(Result):
    """What `explain` returns: an argument's predicted properties, and each word's part in one.

    `properties` holds the probability that each property is rated 4 or 5, and `predicted` those that pass
    the classifier's threshold. `predicate` is in the form that the classifier was trained on, and `given_predicate` is
    what was asked for, if that differs. `logit` is `property`'s high logit less the mean of its other two, and `bias`
    is its δ.

    "main" has each word's signed `contribution` (β) to that logit, the same `per_token`, and its `removal`: how far
    the logit falls when the word's embeddings are zeroed. `seen` is false for a word that cannot reach the head.
    `agreement` is the rank correlation of the two, and
    `reliability` is how the classifier did on test items of this property and voice.

    Under `shapley`, `bias` is the logit with every word replaced, "main" has each value's standard `error`, and
    "groups" has the exact values of the argument, the predicate, the other arguments and the rest.
    """

    kind = "explanation"

    sentence: str
    predicate: str
    argument: str
    properties: Mapping[str, float]
    predicted: tuple[str, ...]
    logit: float
    bias: float
    completeness_error: float
    growth: float
    agreement: float | None = None
    reliability: Mapping[str, Any] | None = None
    given_predicate: str | None = None

    @property
    def title(self) -> str:
        return f"{self.settings['property']} of {self.argument!r} in {self.predicate!r}"

    def summary(self) -> pd.DataFrame:
        rows = self.to_frame()
        table = as_text(rows.filter(["word", "part", "contribution", "error", "removal"]))
        if "seen" in rows:
            table.loc[~rows["seen"], table.columns[2:]] = "unseen"
        return table

    def more_tables(self) -> dict[str, pd.DataFrame]:
        return {"By group, exactly": self.to_frame("groups")} if "groups" in self.tables else {}

    def _checks(self) -> Iterator[str]:
        if self.given_predicate:
            yield (
                f"The predicate {self.given_predicate!r} was read as {self.predicate!r}, the form that the classifier "
                "was trained on."
            )
        if not all(self.tables["main"].get("seen", ())):
            yield "A decoder's head cannot see the words after both the argument and the predicate: they are unseen."
        if self.agreement is not None:
            yield f"The contributions' rank correlation with really removing each word is {self.agreement:.2f}."
        if record := self.reliability:
            yield (
                f"On {record['n']} {record['set']} test items the classifier gets {self.settings['property']} right in "
                f"{record['accuracy']:.0f}%, where a constant answer gets {record['majority']:.0f}% (κ "
                f"{record['kappa'] or 0:.2f})."
            )

    def findings(self) -> list[str]:
        def listed(held: bool) -> str:
            names = (name for name in self.properties if (name in self.predicted) == held)
            return ", ".join(f"{name} {self.properties[name]:.2f}" for name in names) or "none"

        rule = self.settings["rule"]
        rest = {
            "shapley": "a sentence with none of these words gives",
            "anchored": "the biases, positions and special tokens give",
        }.get(rule, "the biases give")
        return [
            f"Predicted, with probability: {listed(True)}.",
            f"Not predicted: {listed(False)}.",
            "Each property has a threshold of its own, so their probabilities and logits do not rank them.",
            f"The logit is {signed(self.logit, 2)}, of which {rest} {signed(self.bias, 2)}."
            + (
                " Under this rule, words' contributions do not add up to a phrase's."
                if rule not in ("secant", "shapley")
                else ""
            ),
            *self._checks(),
            health_line(rule, self.completeness_error, self.growth),
        ]

    def _pieces(self) -> list[tuple[str, str | None]]:
        """The sentence in order, with a colour for each word: blue for, red against, grey if unseen."""
        rows, pieces, done = self.to_frame(), list[tuple[str, str | None]](), 0
        colours = shade_words(rows["contribution"].where(_seen(rows)))
        for start, end, colour in zip(rows["start"], rows["end"], colours, strict=True):
            pieces += [(printable(self.sentence[done:start]), None), (printable(self.sentence[start:end]), colour)]
            done = end
        return pieces

    def coloured(self) -> Text:
        """The sentence for a terminal, to print with `rich`."""
        styles = {None: "", UNSEEN: "dim strike"}
        return Text.assemble(*((text, styles.get(colour, f"black on {colour}")) for text, colour in self._pieces()))

    def _repr_html_(self) -> str:
        spans = (_as_html(text, colour) for text, colour in self._pieces())
        return f'<p style="font-size:1.3em">{"".join(spans)}</p>{super()._repr_html_()}'

    def figures(self) -> dict[str, go.Figure]:
        rows, axis = self.to_frame(), f"Contribution to {self.settings['property']} (logits)"
        measured = rows.filter(["contribution", "removal"])[_seen(rows)].reindex(rows.index)
        parts = rows["part"].where(_seen(rows), "unseen")
        return {
            "words": draw_words(
                rows["word"], measured["contribution"], axis, self.title, self.source, parts, measured.get("removal")
            )
        }


@dataclass(frozen=True, kw_only=True, repr=False)
class Explanations(Result):
    """What `explain` returns for a table. "main" has a row for each word, and "probabilities" one for each sentence.

    Examples:
        >>> rows = [{"sentence": "The cook burned the rice.", "predicate": "burned", "argument": "the rice"}]
        >>> len(si.explain("gpt2", rows).to_frame("probabilities"))
        1
    """

    kind = "explanations"

    @property
    def title(self) -> str:
        rows = self.tables["probabilities"]
        names = ", ".join(dict.fromkeys(rows.get("property", [self.settings["property"]])))
        return f"{names} in {counted(len(rows['logit']), 'sentence')}"

    def _without_text(self) -> Self:
        kept = ["sentence_number", "property", "part", "contribution", "removal", "seen", "logit", "agreement"]
        kept += PROPERTIES
        tables = {name: {key: table[key] for key in kept if key in table} for name, table in self.tables.items()}
        warnings = tuple(
            warning.partition(" was skipped.")[0] + " was skipped." if " was skipped." in warning else warning
            for warning in self.warnings
        )
        return replace(self, tables=tables, warnings=warnings, settings={**self.settings, "sentence": None})

    def examples(self) -> pd.DataFrame:
        """A row for each word, with the user's own columns."""
        return self.to_frame()

    def summary(self) -> pd.DataFrame:
        rows = self.to_frame("probabilities")
        names = dict.fromkeys(rows.get("property", [self.settings["property"]]))
        return rows.filter(["sentence", "argument", *names, "agreement"])

    def findings(self) -> list[str]:
        rows = self.to_frame("probabilities").astype({"agreement": float}).dropna(subset="agreement")
        mean = signed(rows["agreement"].mean(), 2)
        sentences = list(rows.get("sentence", rows["sentence_number"]))
        if too_few(len(set(sentences)), "sentences"):
            interval = f", over {counted(len(set(sentences)), 'sentence')}, too few for an interval"
        else:
            bounds = Bootstrap(sentences, self.settings["seed"]).interval(rows["agreement"].to_numpy())
            interval = f" {bracket(bounds, 2)} (95%, over sentences)"
        return [f"The contributions' mean rank correlation with really removing each word is {mean}{interval}."]

    def figures(self) -> dict[str, go.Figure]:
        rows = self.to_frame().replace({"part": {"": "rest"}})
        means = (
            rows[_seen(rows)]
            .groupby(["sentence_number", "part"])[["contribution", "removal"]]
            .sum()
            .groupby("part")
            .mean()
            .reset_index()
        )
        axis = f"Mean sum of words' parts in {self.settings['property']} (logits)"
        return {
            "parts": draw_words(
                means["part"], means["contribution"], axis, self.title, self.source, None, means["removal"]
            ).update_xaxes(title="Part of the sentence")
        }
