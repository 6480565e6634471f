"""The results of `decompose` and `explain`.

The results of `train_proto_roles`, `contributions` and `faithfulness`.
"""

import html
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np
import pandas as pd
import plotly.graph_objects as go
from rich.text import Text

from srl_interp.protoroles.plots import (
    UNSEEN,
    draw_agreement,
    draw_claims,
    draw_evidence,
    draw_faithfulness,
    draw_parts_by_layer,
    draw_shares,
    draw_words,
    shade_words,
)
from srl_interp.protoroles.ratings import PROPERTIES
from srl_interp.results.base import Result
from srl_interp.results.tables import Array, as_text
from srl_interp.results.wording import bracket, counted, inconclusive_lines, signed, with_range
from srl_interp.stats.bootstrap import Bootstrap
from srl_interp.stats.verdicts import too_few
from srl_interp.support.text import printable
from srl_interp.training.results import Training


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


CEILING = "replacing the word"
TOO_FEW = "too few sentences"
KINDS = ("proto-agent", "proto-patient")
_CLAIMS = dict(zip(KINDS, ("agenthood comes from the argument", "patienthood comes from the verb"), strict=True))
_AXES = {
    "per token": "β per token (logits)",
    "ratio": "β / (n (β + γ)) (ratio)",
    "share": "β / (n (|β| + |γ|)) (share)",
}


@dataclass(frozen=True, kw_only=True, repr=False)
class ProtoRoleTraining(Training):
    """What `train_proto_roles` returns: a finished run, with its accuracy on each property.

    Beside the run's tables: "properties" (the paper's Table 1, on the test split), "humans" and "examples".
    """

    kind = "proto-role-training"

    def summary(self) -> pd.DataFrame:
        columns = ["set", "property", "accuracy", "human", "majority", "by_function", "positive_f1", "kappa"]
        return self.to_frame("properties")[columns]

    def findings(self) -> list[str]:
        rows = self.to_frame("properties")
        means = (
            f"On {row['n']} {row['set']} items, mean accuracy is "
            f"{with_range(row['accuracy'], row['low'], row['high'])}; without a model, the majority answer gets "
            f"{row['majority']:.1f}, and the majority by grammatical function {row['by_function']:.1f}."
            for row in rows[rows["property"] == "mean"].to_dict("records")
        )
        idle = rows[(rows["set"] == "active") & (rows["kappa"].astype(float).abs() < 1e-9)]["property"]
        lines = list(means)
        if len(idle):
            lines.append(f"On actives it does no better than a constant answer (κ = 0) for {', '.join(idle)}.")
        return [
            *lines,
            "The paper calls this measure F1. It is accuracy against each annotator; 'human' is two annotators' "
            "agreement. Generated passives carry their active sentence's ratings: nobody rated them.",
            *super().findings(),
        ]

    def figures(self) -> dict[str, go.Figure]:
        return {"properties": draw_agreement(self.to_frame("properties"), self.title, self.source), **super().figures()}


@dataclass(frozen=True, kw_only=True, repr=False)
class Contributions(Result):
    """What `contributions` returns: the argument's and the verb's part in each property.

    The paper's Figure 2.

    "main" has a row for each kind of property and each property, voice, function, part, score and kind of evidence,
    with its mean, interval, median and the number `dropped` at the ratio's pole. "origin" compares the argument with
    the predicate, and "examples" has each item's net scores per token. Agents are the subjects of actives and the "by"
    phrases of generated passives; patients are direct objects and the subjects of passives.

    "parts" adds the other arguments and the modifiers (under `shapley`, the rest), and "layers" has each part's
    ‖β‖ / ‖z‖ at each layer. "claims" judges the paper's two claims by each part's separation: how many more logits it
    gives a property where the raters found it than where they did not, with the argument's animacy free or fixed.
    `inconclusive` says why, if too few sentences were scored to judge by.
    """

    kind = "contributions"

    completeness_error: float
    growth: float
    inconclusive: str | None = None

    @property
    def title(self) -> str:
        return f"Predicate and argument contributions, rule {self.settings['rule']}"

    def summary(self) -> pd.DataFrame:
        return self.to_frame("origin")

    def more_tables(self) -> dict[str, pd.DataFrame]:
        titles = {"claims": "Each part's separation (logits)", "parts": "Each part's whole contribution (logits)"}
        return {title: self.to_frame(name) for name, title in titles.items() if name in self.tables}

    def _claims(self) -> list[str]:
        if "claims" not in self.tables:
            return []
        return [
            f"With animacy held fixed, the claim that {_CLAIMS[row.properties]} "
            f"{row.claim.replace('undecided', 'is undecided')}: the argument separates the raters' yes from their no "
            f"by {row.argument:.2f} logits and the verb by {row.predicate:.2f}, a difference of "
            f"{signed(row.difference, 2)} {bracket((row.low, row.high), 2)}."
            for row in self.to_frame("claims").query("animacy == 'fixed'").itertuples()
        ]

    def measured(self) -> dict[str, Any]:
        claims = self.to_frame("claims") if "claims" in self.tables else pd.DataFrame()
        return {
            f"{row['properties']}, animacy {row['animacy']}": row["difference"] for row in claims.to_dict("records")
        }

    def findings(self) -> list[str]:
        rows = self.to_frame("origin")
        lines = [
            f"Over {row.items.replace('all', 'all items')}, positive evidence for {row.properties} properties comes "
            f"{row.answer}: per token, argument − predicate is {signed(row.difference, 3)} logits "
            f"{bracket((row.low, row.high), 3)}."
            for row in rows[(rows["measure"] == "positive evidence") & (rows["answer"] != TOO_FEW)].itertuples()
        ]
        if self.settings["rule"] == "shapley":  # values against like items average zero, so this measure says little
            lines = []
        else:
            lines.append("A decomposition can disagree with an intervention. To judge the claims, use rule='shapley'.")
        note = "Intervals are 95%, over sentences; those above and in the table are corrected for their number."
        health = health_line(self.settings["rule"], self.completeness_error, self.growth)
        return [*inconclusive_lines(self.inconclusive), *self._claims(), *lines, note, health]

    def figures(self) -> dict[str, go.Figure]:
        rows = self.to_frame().astype({"mean": float, "low": float, "high": float})
        rows = rows[rows["properties"].isin(KINDS) & (rows["evidence"] != "net")]
        sources = {"ratio": f"{self.source} · the ratio loses the sign of β, so read only its size"}
        figures = {
            score.replace(" ", "_"): draw_evidence(
                rows[rows["score"] == score], axis, self.title, sources.get(score, self.source)
            )
            for score, axis in _AXES.items()
        }
        for name, draw in (("claims", draw_claims), ("layers", draw_parts_by_layer)):
            if name in self.tables:
                figures[name] = draw(self.to_frame(name), self.title, self.source)
        return dict(sorted(figures.items(), key=lambda own: own[0] != "claims" or self.settings["rule"] != "shapley"))


@dataclass(frozen=True, kw_only=True, repr=False)
class Faithfulness(Result):
    """What `faithfulness` returns: how well each ranking of words predicts their removal.

    "main" has a row for each way of ranking words. `spearman` is its mean rank correlation with what removing
    each word does to the logit, and `top_word` the percentage of items in which both put the same word first.
    `comprehensiveness` is how far the logit falls without the method's top fifth of the words, and `sufficiency` how
    far it falls with only those: high and low are good. The row "replacing the word" is the ceiling: how well another
    way of removing a word agrees with zeroing it. With several properties, "properties" has each one's rows.

    "gaps" has how far each method is behind the best, on the same items. `inconclusive` says why, if too few sentences
    were scored to judge by.
    """

    kind = "faithfulness"

    inconclusive: str | None = None

    @property
    def title(self) -> str:
        return f"Faithfulness of word rankings for {self.settings['property']}"

    def measured(self) -> dict[str, Any]:
        return {f"spearman_{row.method}": row.spearman for row in self.to_frame().itertuples()}

    def _lead_lines(self) -> list[str]:
        if self.inconclusive or not self.tables.get("gaps"):
            return []
        gaps = self.to_frame("gaps")
        close = gaps[~(gaps["low"].astype(float) > 0)]["method"]
        if close.empty:
            return ["It is clearly ahead of every other ranking."]
        return [f"It is not clearly ahead of: {', '.join(close)}. More items, by limit=, may tell them apart."]

    def findings(self) -> list[str]:
        rows = self.to_frame()
        ceiling = rows[rows["method"] == CEILING]
        best = rows.loc[rows.drop(ceiling.index)["spearman"].idxmax()]
        return [
            *inconclusive_lines(self.inconclusive),
            f"{best['method']} has the highest mean Spearman ρ with the effect of removing words: "
            f"{best['spearman']:.2f} {bracket((best['low'], best['high']), 2)} (95%, over sentences).",
            *self._lead_lines(),
            *(f"Two ways of removing a word agree with each other at {value:.2f}." for value in ceiling["spearman"]),
        ]

    def figures(self) -> dict[str, go.Figure]:
        return {"faithfulness": draw_faithfulness(self.to_frame(), self.title, self.source)}
