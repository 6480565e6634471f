"""What the proto-role verbs return: first for one sentence or a table of them, and then for a corpus."""

import html
from collections.abc import Mapping, Sequence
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

CEILING = "replacing the word"
"""The method whose agreement with zeroing a word no ranking can be expected to beat."""
TOO_FEW = "too few sentences"
KINDS = ("proto-agent", "proto-patient")
_CLAIMS = {"proto-agent": "agenthood comes from the argument", "proto-patient": "patienthood comes from the verb"}
_SCORE_AXES = {
    "per token": "β per token (logits)",
    "ratio": "β / (n (β + γ)) (ratio)",
    "share": "β / (n (|β| + |γ|)) (share)",
}


def _health_line(rule: str, error: float, growth: float) -> str:
    if rule == "shapley":
        return "Shapley values are measured by running the model with words replaced, and add up to the change."
    return f"Rule {rule}: completeness error {error:.1e}, growth {growth:.3g}."


def _seen(words: pd.DataFrame) -> pd.Series:
    """Whether each word can reach the head. The zero of one that cannot is no measurement, and is not drawn."""
    if "seen" not in words:  # A stored result may lack the column.
        return pd.Series(True, words.index)
    return words["seen"].astype(bool)


def _terminal_style(colour: str | None) -> str:
    if colour is None:
        return ""
    if colour == UNSEEN:
        return "dim strike"
    return f"black on {colour}"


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
        lines = []
        if self.target:
            lines.append(f"The parts split the logit {self.logit:.2f} of the next token {self.target!r}.")
        lines.append(_health_line(self.settings["rule"], self.completeness_error, self.growth))
        return lines

    def figures(self) -> dict[str, go.Figure]:
        rows = self.to_frame()
        has_one_focus = self.beta.ndim == 3
        if has_one_focus:
            shares = np.linalg.norm(self.beta, axis=-1) / np.linalg.norm(self.hidden, axis=-1)
            layers = [str(layer) for layer in range(len(shares))]
            title = f"Focus: {rows['focus'][0]}"
            return {"states": draw_shares(shares, self.tokens, layers, "Layer", title, self.source)}

        figures = {}
        if self.target and len(rows) > 1:
            axis = f"Contribution to the logit of {self.target!r}"
            figures["logit"] = draw_words(rows["focus"], rows["beta"], axis, self.title, self.source)
        # Many focus sets may lie in a file, of which only the last layer is read.
        shares = np.linalg.norm(self.beta[:, -1], axis=-1) / np.linalg.norm(self.hidden[-1], axis=-1)
        title = "Each focus set's part in the final states"
        figures["states"] = draw_shares(shares, self.tokens, rows["focus"], "Focus", title, self.source)
        return figures


@dataclass(frozen=True, kw_only=True, repr=False)
class Explanation(Result):
    """What `explain` returns: an argument's predicted properties, and each word's part in one.

    `properties` holds the probability that each property is rated 4 or 5, and `predicted` those that pass
    the classifier's threshold. `predicate` is in the form that the classifier was trained on, and `given_predicate` is
    what was asked for, if that differs. `logit` is `property`'s high logit less the mean of its other two, and `bias`
    is its δ.

    "main" has each word's signed `contribution` (β) to that logit, the same `per_token`, and its `removal`: how far
    the logit falls when the word's embeddings are zeroed. `seen` is false for a word that cannot reach the head.
    `agreement` is the rank correlation of contribution and removal, and `reliability` is how the classifier did on test
    items of this property and voice.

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
        table.loc[~_seen(rows), table.columns.drop(["word", "part"])] = "unseen"
        return table

    def more_tables(self) -> dict[str, pd.DataFrame]:
        if "groups" not in self.tables:
            return {}
        return {"By group, exactly": self.to_frame("groups")}

    def findings(self) -> list[str]:
        not_predicted = [name for name in self.properties if name not in self.predicted]
        return [
            f"Predicted, with probability: {self._with_probabilities(self.predicted)}.",
            f"Not predicted: {self._with_probabilities(not_predicted)}.",
            "Each property has a threshold of its own, so their probabilities and logits do not rank them.",
            self._logit_line(),
            *self._check_lines(),
            _health_line(self.settings["rule"], self.completeness_error, self.growth),
        ]

    def _with_probabilities(self, names: Sequence[str]) -> str:
        if not names:
            return "none"
        return ", ".join(f"{name} {self.properties[name]:.2f}" for name in names)

    def _logit_line(self) -> str:
        rule = self.settings["rule"]
        if rule == "shapley":
            source_of_bias = "a sentence with none of these words gives"
        elif rule == "anchored":
            source_of_bias = "the biases, positions and special tokens give"
        else:
            source_of_bias = "the biases give"

        line = f"The logit is {signed(self.logit, 2)}, of which {source_of_bias} {signed(self.bias, 2)}."
        if rule not in ("secant", "shapley"):
            line += " Under this rule, words' contributions do not add up to a phrase's."
        return line

    def _check_lines(self) -> list[str]:
        """What was read, and how far the explanation and its classifier can be trusted."""
        lines = []
        if self.given_predicate:
            lines.append(
                f"The predicate {self.given_predicate!r} was read as {self.predicate!r}, the form that the classifier "
                "was trained on."
            )
        if not _seen(self.to_frame()).all():
            lines.append(
                "A decoder's head cannot see the words after both the argument and the predicate: they are unseen."
            )
        if self.agreement is not None:
            lines.append(f"The contributions' rank correlation with really removing each word is {self.agreement:.2f}.")
        if self.reliability:
            record = self.reliability
            lines.append(
                f"On {record['n']} {record['set']} test items the classifier gets {self.settings['property']} right in "
                f"{record['accuracy']:.0f}%, where a constant answer gets {record['majority']:.0f}% (κ "
                f"{record['kappa'] or 0:.2f})."
            )
        return lines

    def _coloured_pieces(self) -> list[tuple[str, str | None]]:
        """The sentence in order, with a colour for each word: blue for, red against, grey if unseen."""
        rows = self.to_frame()
        colours = shade_words(rows["contribution"].where(_seen(rows)))
        pieces: list[tuple[str, str | None]] = []
        done = 0
        for start, end, colour in zip(rows["start"], rows["end"], colours, strict=True):
            pieces.append((printable(self.sentence[done:start]), None))
            pieces.append((printable(self.sentence[start:end]), colour))
            done = end
        return pieces

    def coloured(self) -> Text:
        """The sentence for a terminal, to print with `rich`."""
        return Text.assemble(*((text, _terminal_style(colour)) for text, colour in self._coloured_pieces()))

    def _repr_html_(self) -> str:
        sentence = "".join(_as_html(text, colour) for text, colour in self._coloured_pieces())
        return f'<p style="font-size:1.3em">{sentence}</p>{super()._repr_html_()}'

    def figures(self) -> dict[str, go.Figure]:
        rows = self.to_frame()
        seen = _seen(rows)
        figure = draw_words(
            words=rows["word"],
            values=rows["contribution"].where(seen),
            axis=f"Contribution to {self.settings['property']} (logits)",
            title=self.title,
            source=self.source,
            parts=rows["part"].where(seen, "unseen"),
            removal=rows["removal"].where(seen) if "removal" in rows else None,
        )
        return {"words": figure}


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
        sentences = len(self.tables["probabilities"]["logit"])
        return f"{', '.join(self._explained_properties())} in {counted(sentences, 'sentence')}"

    def _explained_properties(self) -> list[str]:
        by_sentence = self.tables["probabilities"].get("property", [self.settings["property"]])
        return list(dict.fromkeys(by_sentence))

    def _without_text(self) -> Self:
        kept = ["sentence_number", "property", "part", "contribution", "removal", "seen", "logit", "agreement"]
        kept += PROPERTIES
        tables = {name: {key: table[key] for key in kept if key in table} for name, table in self.tables.items()}

        # The reason why a row was skipped may quote it.
        warnings = []
        for warning in self.warnings:
            row, was_skipped, _reason = warning.partition(" was skipped.")
            warnings.append(row + was_skipped)
        return replace(self, tables=tables, warnings=tuple(warnings), settings={**self.settings, "sentence": None})

    def examples(self) -> pd.DataFrame:
        """A row for each word, with the user's own columns."""
        return self.to_frame()

    def summary(self) -> pd.DataFrame:
        columns = ["sentence", "argument", *self._explained_properties(), "agreement"]
        return self.to_frame("probabilities").filter(columns)

    def findings(self) -> list[str]:
        rows = self.to_frame("probabilities").astype({"agreement": float}).dropna(subset="agreement")
        sentences = list(rows.get("sentence", rows["sentence_number"]))
        count = len(set(sentences))
        if too_few(count, "sentences"):
            interval = f", over {counted(count, 'sentence')}, too few for an interval"
        else:
            bounds = Bootstrap(sentences, self.settings["seed"]).interval(rows["agreement"].to_numpy())
            interval = f" {bracket(bounds, 2)} (95%, over sentences)"
        mean = signed(rows["agreement"].mean(), 2)
        return [f"The contributions' mean rank correlation with really removing each word is {mean}{interval}."]

    def figures(self) -> dict[str, go.Figure]:
        words = self.to_frame().replace({"part": {"": "rest"}})
        sums = words[_seen(words)].groupby(["sentence_number", "part"])[["contribution", "removal"]].sum()
        means = sums.groupby("part").mean().reset_index()
        figure = draw_words(
            words=means["part"],
            values=means["contribution"],
            axis=f"Mean sum of words' parts in {self.settings['property']} (logits)",
            title=self.title,
            source=self.source,
            removal=means["removal"],
        )
        figure.update_xaxes(title="Part of the sentence")
        return {"parts": figure}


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
        lines = []
        for row in rows[rows["property"] == "mean"].to_dict("records"):
            lines.append(
                f"On {row['n']} {row['set']} items, mean accuracy is "
                f"{with_range(row['accuracy'], row['low'], row['high'])}; without a model, the majority answer gets "
                f"{row['majority']:.1f}, and the majority by grammatical function {row['by_function']:.1f}."
            )

        actives = rows[rows["set"] == "active"]
        at_chance = actives.loc[actives["kappa"].astype(float).abs() < 1e-9, "property"]
        if not at_chance.empty:
            lines.append(f"On actives it does no better than a constant answer (κ = 0) for {', '.join(at_chance)}.")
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

    It is the paper's Figure 2.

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

    def measured(self) -> dict[str, Any]:
        if "claims" not in self.tables:
            return {}
        claims = self.to_frame("claims").to_dict("records")
        return {f"{row['properties']}, animacy {row['animacy']}": row["difference"] for row in claims}

    def findings(self) -> list[str]:
        rule = self.settings["rule"]
        lines = [*inconclusive_lines(self.inconclusive), *self._claim_lines()]
        # Shapley values against like items average zero, so their positive evidence says little.
        if rule != "shapley":
            lines += self._origin_lines()
            lines.append("A decomposition can disagree with an intervention. To judge the claims, use rule='shapley'.")
        lines.append("Intervals are 95%, over sentences; those above and in the table are corrected for their number.")
        lines.append(_health_line(rule, self.completeness_error, self.growth))
        return lines

    def _claim_lines(self) -> list[str]:
        if "claims" not in self.tables:
            return []
        lines = []
        for row in self.to_frame("claims").query("animacy == 'fixed'").to_dict("records"):
            outcome = "is undecided" if row["claim"] == "undecided" else row["claim"]
            lines.append(
                f"With animacy held fixed, the claim that {_CLAIMS[row['properties']]} {outcome}: the argument "
                f"separates the raters' yes from their no by {row['argument']:.2f} logits and the verb by "
                f"{row['predicate']:.2f}, a difference of {signed(row['difference'], 2)} "
                f"{bracket((row['low'], row['high']), 2)}."
            )
        return lines

    def _origin_lines(self) -> list[str]:
        lines = []
        for row in self.to_frame("origin").to_dict("records"):
            if row["measure"] != "positive evidence" or row["answer"] == TOO_FEW:
                continue
            items = "all items" if row["items"] == "all" else row["items"]
            lines.append(
                f"Over {items}, positive evidence for {row['properties']} properties comes {row['answer']}: per token, "
                f"argument − predicate is {signed(row['difference'], 3)} logits "
                f"{bracket((row['low'], row['high']), 3)}."
            )
        return lines

    def figures(self) -> dict[str, go.Figure]:
        rows = self.to_frame().astype({"mean": float, "low": float, "high": float})
        rows = rows[rows["properties"].isin(KINDS) & (rows["evidence"] != "net")]
        figures = {}
        for score, axis in _SCORE_AXES.items():
            source = self.source
            if score == "ratio":
                source += " · the ratio loses the sign of β, so read only its size"
            figures[score.replace(" ", "_")] = draw_evidence(rows[rows["score"] == score], axis, self.title, source)

        if "claims" in self.tables:
            claims = draw_claims(self.to_frame("claims"), self.title, self.source)
            if self.settings["rule"] == "shapley":  # There the claims are the main figure, which comes first.
                figures = {"claims": claims, **figures}
            else:
                figures["claims"] = claims
        if "layers" in self.tables:
            figures["layers"] = draw_parts_by_layer(self.to_frame("layers"), self.title, self.source)
        return figures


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

    def findings(self) -> list[str]:
        rows = self.to_frame()
        is_ceiling = rows["method"] == CEILING
        best = rows.loc[rows.loc[~is_ceiling, "spearman"].idxmax()]
        lines = [
            *inconclusive_lines(self.inconclusive),
            f"{best['method']} has the highest mean Spearman ρ with the effect of removing words: "
            f"{best['spearman']:.2f} {bracket((best['low'], best['high']), 2)} (95%, over sentences).",
            *self._gap_lines(),
        ]
        for ceiling in rows.loc[is_ceiling, "spearman"]:
            lines.append(f"Two ways of removing a word agree with each other at {ceiling:.2f}.")
        return lines

    def _gap_lines(self) -> list[str]:
        if self.inconclusive or not self.tables.get("gaps"):
            return []
        gaps = self.to_frame("gaps")
        is_clearly_behind = gaps["low"].astype(float) > 0
        if is_clearly_behind.all():
            return ["It is clearly ahead of every other ranking."]
        close = gaps.loc[~is_clearly_behind, "method"]
        return [f"It is not clearly ahead of: {', '.join(close)}. More items, by limit=, may tell them apart."]

    def figures(self) -> dict[str, go.Figure]:
        return {"faithfulness": draw_faithfulness(self.to_frame(), self.title, self.source)}
