"""The results of `train_proto_roles`, `contributions` and `faithfulness`."""

from dataclasses import dataclass
from typing import Any

import pandas as pd
import plotly.graph_objects as go

from srl_interp.figures.contributions import (
    draw_agreement,
    draw_claims,
    draw_evidence,
    draw_faithfulness,
    draw_parts_by_layer,
)

from .base import Result
from .decomposition import health_line
from .training import Training
from .wording import bracket, inconclusive_lines, signed, with_range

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
