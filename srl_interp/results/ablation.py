"""The result of `ablate`."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Literal

import pandas as pd
import plotly.graph_objects as go

from srl_interp.data.identity import sentence_marks
from srl_interp.figures.ablation import Captions, draw_ablation, draw_groups
from srl_interp.stats.verdicts import Finding

from .base import Result
from .provenance import resampled
from .removal import Removal
from .wording import bracket, signed, with_interval

_MATTER = {
    "harms": "Yes. Removing them harms {role} more than removing matched random {noun} does",
    "helps": "In reverse. Removing them helps {role}, compared with removing matched random {noun}",
    "negligible": "No. Their effect on {role} is negligible: within {margin:g} {unit} of that of matched random {noun}",
    "inconclusive": "Inconclusive. Their effect on {role} cannot be told from that of matched random {noun}",
}
_SPECIFIC = {
    "harms": "Yes. Removing them harms {role} more than it harms {others}",
    "helps": "No. Removing them costs {role} less than it costs {others}",
    "negligible": "No. The difference between {role} and {others} is negligible: within {margin:g} {unit}",
    "inconclusive": "Inconclusive. The loss on {role} cannot be told from the loss on {others}",
}
_READS = {
    "role": "The role. The harm follows {role} in both grammatical functions",
    "position": "Position. The harm follows the grammatical function, whichever role has it",
    "inconclusive": "Inconclusive",
}


@dataclass(frozen=True)
class Effect:
    """A measure before and after an ablation. `interval` is for `delta`; `control_delta` is the random sets' mean.

    Under `paper`, with a set for each seed, it takes each set with its own seed. The table "controls" and the verdict
    take each set with every seed.
    """

    baseline: float
    ablated: float
    delta: float
    interval: tuple[float, float] | None
    control_delta: float | None


@dataclass(frozen=True)
class Verdict:
    """The answers to an ablation's three questions. `str()` gives them in plain words.

    Attributes:
        matter: Whether removing the `noun` costs the role more than removing matched random ones does.
        specific: Whether it costs the role more than it costs the `others`.
        reads: Whether the harm follows the role or the grammatical position, and `evidence` says why.
    """

    role: str
    matter: Finding
    specific: Finding
    noun: str = "neurons"
    unit: str = "nats"
    reads: Literal["role", "position", "inconclusive"] = "inconclusive"
    evidence: str = "this run did not cross role with function"
    others: str = "other roles"

    def _answer(self, finding: Finding, wording: Mapping[str, str]) -> str:
        if finding.estimate is None:
            return f"Inconclusive: {finding.reason}."
        others = f"the {self.others}" if self.others.endswith("s") else self.others
        rank = "" if finding.rank_p is None else f", rank p = {finding.rank_p:.3g}"
        names = {"role": self.role, "noun": self.noun, "unit": self.unit, "others": others}
        return (
            f"{wording[finding.answer].format(margin=finding.margin, **names)} "
            f"({signed(finding.estimate, 3)} {self.unit}, 95% interval {bracket(finding.interval, 3)}{rank}). "
            f"This run could detect about {finding.detectable:.2g} {self.unit}."
        )

    def __str__(self) -> str:
        return (
            f"Do the {self.noun} matter? {self._answer(self.matter, _MATTER)}\n"
            f"Are they specific to {self.role}? {self._answer(self.specific, _SPECIFIC)}\n"
            f"Role or position? {_READS[self.reads].format(role=self.role)}: {self.evidence}."
        )


@dataclass(frozen=True, kw_only=True, repr=False)
class Ablation(Result):
    """What removing a role's neurons costs.

    `baseline`, `ablated`, `delta`, `interval` and `control_delta` are F1 points on the role's questions, and
    `log_prob` has the same five for the gold span's log-probability. `floors` holds the F1 of rules that use no model.
    `refit` is F1 with the probe fitted again after the ablation, and `lm_loss` is the language-model loss in nats a
    token; each is None unless it was asked for.

    `target` is what was removed, as a value to use again. For heads, directions and features, `neurons` is empty and
    `places` has their numbers. On stimuli, accuracy stands for F1, and the model's preference for the log-probability.

    `twin` is the readout's F1 on an untrained model, if the readout needs that check.

    With folds, `neurons` are those that most folds selected, `stability` is the mean overlap of two folds' selections
    (Jaccard's index), and `layer`, `controls` and `lm_loss` are those of the most typical fold.

    Tables: "main" (a row for each group of questions), "controls", "seeds", "readout" and "examples"; "cells" where
    role is crossed with function; "groups" with `by`; "folds" with `folds`; "contexts", the answers that excite each
    neuron or feature most; and "recovery" for a subspace. Their columns `beyond`, `beyond_low` and `beyond_high` are
    the change in log-probability beyond the controls', which
    `answer` judges.
    """

    kind = "ablation"

    role: str
    neurons: Mapping[int, tuple[int, ...]]
    layer: int
    baseline: float
    ablated: float
    delta: float
    interval: tuple[float, float] | None
    control_delta: float | None
    log_prob: Effect
    floors: Mapping[str, float]
    verdict: Verdict
    controls: tuple[Mapping[int, tuple[int, ...]], ...] = ()
    refit: Effect | None = None
    lm_loss: Effect | None = None
    removed: Mapping[int, tuple[int, ...]] | None = None
    target: Removal | None = None
    twin: float | None = None
    stability: float | None = None

    def __post_init__(self) -> None:
        super().__post_init__()
        selected = self.settings.get("folds") and self.settings.get("select") and "examples" in self.tables
        if selected and self.target and not self.target.chosen_on:
            marks = sentence_marks(self.tables["examples"]["sentence"])  # version 2 did not record them
            object.__setattr__(self, "target", replace(self.target, chosen_on=marks))

    @property
    def places(self) -> Mapping[int, tuple[int, ...]]:
        """Block → the numbers of what was removed there, of whatever kind."""
        return self.removed or self.neurons

    @property
    def _amount(self) -> tuple[int, str]:
        count, noun = sum(map(len, self.places.values())), self.verdict.noun
        return count, noun.removesuffix("s") if count == 1 else noun

    @property
    def title(self) -> str:
        count, noun = self._amount
        way = "Retrain ablation" if self.settings.get("retrain") else "Ablation"
        return f"{way} of {count} {self.role} {noun}, read at layer {self.layer}"

    def summary(self) -> pd.DataFrame:
        shown, judged = self.measures
        return pd.DataFrame(
            {
                "questions": row["group"],
                "n": row["n"],
                judged.change_heading: with_interval(
                    row["log_prob_delta"], row["log_prob_low"], row["log_prob_high"], 3
                ),
                "random": signed(row["log_prob_control_delta"], 3),
                shown.label: f"{row['baseline']:.1f}",
                "ablated": f"{row['ablated']:.1f}",
                f"Δ {shown.label}": with_interval(row["delta"], row["low"], row["high"]),
            }
            for row in self.to_frame().to_dict("records")
        )

    def most_changed(self, count: int = 10) -> pd.DataFrame:
        """The role's examples that the removal changed most, with the readout's answer before and after it."""
        rows, change = self.examples(), f"delta_{self.measures[1].name}"
        rows = rows[rows["role"] == self.role].sort_values(change, key=abs, ascending=False, kind="stable")
        names = {"baseline_answer": "before", "ablated_answer": "after", change: self.measures[1].change_heading}
        columns = [own for own in ("question", "sentence", "other_sentence", "answer", *names) if own in rows]
        return rows[columns].head(count).rename(columns=names).reset_index(drop=True)

    def sentence_tables(self) -> dict[str, pd.DataFrame]:
        tables = {"The examples that changed most": self.most_changed()} if "examples" in self.tables else {}
        if "contexts" in self.tables:
            tables[f"What excites these {self.verdict.noun} most, by role and function"] = self.to_frame(
                "contexts"
            ).head(30)
        return tables

    def overview(self) -> dict[str, str]:
        matter, row = self.verdict.matter, super().overview()
        effect = (
            ""
            if matter.estimate is None
            else f"{signed(matter.estimate, 3)} {bracket(matter.interval, 3)} {self.verdict.unit}"
        )
        ways = {"retrain": "retrained", "train_embeddings": "trained embeddings"}
        more = [name for key, name in ways.items() if self.settings.get(key)]
        more += [f"on {Path(self.settings['score_on']['name']).name}"] if self.settings.get("score_on") else []
        return row | {
            "Study": ", ".join([row["Study"], *more]),
            "Target": "{} {}".format(*self._amount),
            "Effect": effect,
            "Matter?": matter.answer,
            "Specific?": self.verdict.specific.answer,
            "Reads": self.verdict.reads if "cells" in self.tables else "not tested",
        }

    def more_tables(self) -> dict[str, pd.DataFrame]:
        (shown, judged), tables = self.measures, {}
        for name, columns in (("cells", ["role", "function"]), ("groups", ["group"])):
            if name in self.tables:
                rows = self.to_frame(name)
                title = f"Role × function, on {rows['corpus'][0]}" if name == "cells" else f"By {self.settings['by']}"
                beyond = [
                    f"{signed(r.beyond, 3)} {bracket((r.beyond_low, r.beyond_high), 3)}" for r in rows.itertuples()
                ]
                scores = {shown.label: rows["baseline"], "ablated": rows["ablated"]}
                scores |= {
                    column: rows[column] for column in ("twin", "floor") if column in rows and rows[column].any()
                }
                shown_rows = rows[[*columns, "n"]].assign(
                    **{key: own.map("{:.1f}".format) for key, own in scores.items()}
                )
                tables[title] = shown_rows.assign(
                    **{f"beyond random ({judged.unit})": beyond, "answer": rows["answer"]}
                )
        if "recovery" in self.tables:
            tables["A quick readout, fitted afresh at each later layer"] = self.to_frame("recovery")
        return tables

    def findings(self) -> list[str]:
        lines = str(self.verdict).split("\n")
        twin = "" if self.twin is None else f" The same readout on an untrained model: {self.twin:.1f}."
        lines.append(self.floors_line(self.floors, self.measures[0].label) + twin)
        if self.tables.get("too_small"):
            small = ", ".join(f"{row.group} ({row.n})" for row in self.to_frame("too_small").itertuples())
            lines.append(f"Too few questions to show apart: {small}.")
        if fit := self.tables.get("dictionary"):
            lines.append(f"The dictionary explains {fit['variance_explained'][0]:.0%} of its site's variance.")
        if self.stability is not None:
            lines.append(
                f"Each question was scored once, in one of {self.settings['folds']} folds. Two folds' selections "
                f"overlap by {self.stability:.0%} on average (Jaccard's index)."
            )
        if refit := self.refit:
            lines.append(
                f"A probe fitted again after the ablation scores {refit.ablated:.1f} {self.measures[0].label}: "
                f"{signed(refit.delta)} {bracket(refit.interval)} from the intact model's."
            )
        if loss := self.lm_loss:
            lines.append(
                f"Language-model loss goes from {loss.baseline:.3f} to {loss.ablated:.3f} nats a token: "
                f"{signed(loss.delta, 3)} {bracket(loss.interval, 3)}; random sets {signed(loss.control_delta, 3)}."
            )
        by_seed = self.settings["protocol"]["uncertainty"] == "seeds"
        lines.append(
            "The table's intervals are mean ± sd over seeds, and hold the questions and the selection fixed."
            if by_seed
            else f"Intervals are 95%, over {resampled(self.settings)}, with the selection and training data fixed."
        )
        return lines

    def figures(self) -> dict[str, go.Figure]:
        (shown, judged), cells = self.measures, self.to_frame("cells") if "cells" in self.tables else None
        levels = {f"no model: {name}": value for name, value in self.floors.items()}
        levels |= {} if self.twin is None else {"untrained model": self.twin}
        captions = Captions(
            self.role, self.verdict.noun, shown.axis, self.axes, f"Beyond random ({judged.unit})", self.verdict.others
        )
        tables = self.to_frame(), self.to_frame("controls")
        figures = {"ablation": draw_ablation(*tables, cells, levels, captions, self.title, self.source)}
        if "groups" in self.tables:
            figures["groups"] = draw_groups(
                self.to_frame("groups"), self.settings["by"], captions, self.title, self.source
            )
        return figures
