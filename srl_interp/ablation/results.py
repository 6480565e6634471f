"""The results of `ablate`, `ablation_matrix`, `dose_curve` and `circuit`. `text.py` has the first one's wording."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Any

import pandas as pd
import plotly.graph_objects as go

from srl_interp.ablation.plots import (
    Captions,
    draw_ablation,
    draw_baselines,
    draw_cells,
    draw_circuit,
    draw_dose,
    draw_groups,
    draw_margins,
    draw_matrix,
)
from srl_interp.ablation.text import Verdict, describe_amount, detailed_findings, printed_text
from srl_interp.data.splits import sentence_marks
from srl_interp.results.base import Effect, Removal, Result
from srl_interp.results.cards import cards_html
from srl_interp.results.page import Section, sentences_html
from srl_interp.results.provenance import resampled
from srl_interp.results.tables import figures_of
from srl_interp.results.wording import (
    beyond_heading,
    bracket,
    intact_score_lines,
    interval_column,
    scores_table,
    signed,
    with_interval,
)

_CONTEXTS_SHOWN = 30
_SHARE_AXIS = "Change in the margin (% of the intact margin)"


@dataclass(frozen=True, kw_only=True, repr=False)
class Ablation(Result):
    """What ablating a role's neurons costs.

    `print` gives a small table and three answers, and `details()` the figures and tables behind them.

    `baseline`, `ablated`, `delta`, `interval` and `control_delta` are F1 points on the role's questions, and
    `log_prob` has the same five for the gold span's log-probability. `floors` holds the F1 of rules that use no model,
    and `twin` the probe's F1 on an untrained model. `refit` is F1 with the probe fitted again after the ablation, and
    `lm_loss` is the language-model loss in nats a token; each is None unless it was asked for.

    `target` is what was ablated, as a value to use again. For heads, directions and features, `neurons` is empty and
    `places` has their numbers. On stimuli, accuracy stands for F1, and the model's preference for the log-probability.

    With folds, `neurons` are those that most folds selected, `stability` is the mean overlap of two folds' selections
    (Jaccard's index), and `layer`, `controls` and `lm_loss` are those of the most typical fold.

    Tables:

    - "main" has a row for the role, the other roles, the rival, each other role and some parts of the role's questions.
      Its columns are in F1, or begin with `log_prob_` or `margin_`. `plain_mean_delta` is the change under the plain
      mean, where the method is `word-mean`.
    - "neurons" has each neuron, the best first, with its `word_share`: the share of its variance that the token
      explains.
    - "cards" has a row for each neuron or feature, with the `estimated_effect` of ablating it alone. "contexts" has the
      sentences in which each is strongest, and "context_tokens" their tokens. "top_words" has its means on words, and
      "means" those by role, function and voice. A page and a notebook draw these five as a card for each.
    - "stability", with `seeds`, says in how many runs each unit was selected: its `count`, and their `share`.
    - "other_roles" judges each of the other roles, "groups" each value of `by`, and "wider" five times as many units,
      if the selected ones do not clearly matter. Their `answer` rests on `beyond`, `beyond_low` and `beyond_high`: the
      change in the measure `judged_by`, beyond the controls'.
    - "margins" has the contrasts behind `verdict.reads`, and "cells" each role in each function. In "roles",
      `role_score` and `position_score` are the changes in those scores beyond the controls'.
    - There are also "controls", "seeds", "readout" and "examples"; "folds" with `folds`; and "recovery" for a subspace.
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

        # A file of version 2 does not record which sentences chose its target. With folds, all that were scored did.
        selected_in_folds = self.settings.get("folds") and self.settings.get("select")
        if selected_in_folds and self.target and not self.target.chosen_on and "examples" in self.tables:
            marks = sentence_marks(self.tables["examples"]["sentence"])
            object.__setattr__(self, "target", replace(self.target, chosen_on=marks))

        # Before version 4 a file does not say what was scored. Only the model's own answer is compared with chance.
        if "chance" in self.floors and self.verdict.about == "probe":
            object.__setattr__(self, "verdict", replace(self.verdict, about="model"))

    @property
    def places(self) -> Mapping[int, tuple[int, ...]]:
        """The numbers of the units that were ablated in each block, of whatever kind."""
        return self.removed or self.neurons

    @property
    def amount(self) -> str:
        """How much was ablated, as in "20 neurons"."""
        return describe_amount(self, self.verdict.noun)

    @property
    def title(self) -> str:
        study = "Retrain ablation" if self.settings.get("retrain") else "Ablation"
        amount = describe_amount(self, f"{self.role} {self.verdict.noun}")
        return f"{study} of {amount}, read at layer {self.layer}"

    # Text.

    def __str__(self) -> str:
        by_group = self._judged_table("groups", ["group"]) if "groups" in self.tables else None
        return printed_text(self, by_group)

    __repr__ = __str__

    def details(self) -> str:
        """The verdict with its intervals, every baseline, and the main tables, as text to print."""
        return super().__str__()

    def findings(self) -> list[str]:
        return detailed_findings(self)

    # Tables.

    def summary(self) -> pd.DataFrame:
        shown, judged = self.measures
        rows = self.to_frame()
        beyond_title, beyond_cells = self._beyond_column()
        return pd.DataFrame(
            {
                "questions": rows["group"],
                "n": rows["n"],
                judged.change_heading: interval_column(rows, "log_prob_delta", "log_prob_", 3),
                "random": [signed(change, 3) for change in rows["log_prob_control_delta"]],
                beyond_title: [beyond_cells.get(group, "") for group in rows["group"]],
                shown.label: rows["baseline"].map("{:.1f}".format),
                "ablated": rows["ablated"].map("{:.1f}".format),
                f"Δ {shown.label}": interval_column(rows, "delta", "", 1),
            }
        )

    def _beyond_column(self) -> tuple[str, dict[str, str]]:
        """The heading for the effect that the verdict rests on, and the cell of each role that was judged by it."""
        matter = self.verdict.matter
        low, high = matter.interval or (None, None)
        cells = {self.verdict.role: with_interval(matter.estimate, low, high, 3)}

        if "judged_by" in self.tables.get("other_roles", {}):
            for row in self.to_frame("other_roles").to_dict("records"):
                if row["judged_by"] == matter.measure:
                    cells[row["role"]] = with_interval(row["beyond"], row["beyond_low"], row["beyond_high"], 3)

        measure = matter.measure or self.measures[1].name
        return f"Δ {measure.replace('_', '-')} beyond random ({self.verdict.unit})", cells

    def more_tables(self) -> dict[str, pd.DataFrame]:
        tables = {}
        if "cells" in self.tables:
            corpus = self.tables["cells"]["corpus"][0]
            tables[f"Role × function, on {corpus}"] = self._judged_table("cells", ["role", "function"])
        if "groups" in self.tables:
            tables[f"By {self.settings['by']}"] = self._judged_table("groups", ["group"])
        if "roles" in self.tables:
            _, judged = self.measures
            tables[f"Change beyond random sets ({judged.unit})"] = scores_table(self.to_frame("roles"))
        if "recovery" in self.tables:
            tables["A quick probe, fitted afresh at each later layer"] = self.to_frame("recovery")
        if "stability" in self.tables:
            tables[f"How often the {self.verdict.noun} were selected"] = self.to_frame("stability")
        return tables

    def _judged_table(self, name: str, labels: list[str]) -> pd.DataFrame:
        """A table for printing, in which each row has its scores, its effect beyond the controls' and its answer."""
        shown, judged = self.measures
        rows = self.to_frame(name)
        table = rows[[*labels, "n"]].copy()

        table[shown.label] = rows["baseline"].map("{:.1f}".format)
        table["ablated"] = rows["ablated"].map("{:.1f}".format)
        for column, heading in {"twin": "untrained", "floor": "no-model"}.items():
            if column in rows and rows[column].any():
                table[heading] = rows[column].map("{:.1f}".format)

        table[f"{beyond_heading(rows)} ({judged.unit})"] = interval_column(rows, "beyond", "beyond_", 3)
        table["answer"] = rows["answer"]
        return table

    def most_changed(self, count: int = 10) -> pd.DataFrame:
        """The role's examples that the ablation changed most, with the answer before and after it."""
        _, judged = self.measures
        change = f"delta_{judged.name}"

        rows = self.examples()
        rows = rows[rows["role"] == self.role]
        rows = rows.sort_values(change, key=abs, ascending=False, kind="stable").head(count)

        headings = {"baseline_answer": "before", "ablated_answer": "after", change: judged.change_heading}
        rows = rows.filter(["question", "sentence", "other_sentence", "answer", *headings])
        return rows.rename(columns=headings).reset_index(drop=True)

    # What a sweep and a report show.

    def measured(self) -> dict[str, Any]:
        matter = self.verdict.matter
        low, high = matter.interval or (None, None)
        return super().measured() | {
            "log_prob_delta": self.log_prob.delta,
            "beyond": matter.estimate,
            "beyond_low": low,
            "beyond_high": high,
            "matter": matter.answer,
            "specific": self.verdict.specific.answer,
            "reads": self.verdict.reads,
        }

    def section(self, *, figures: bool = True) -> Section:
        sentences = ""
        if "examples" in self.tables:
            sentences += sentences_html("The examples that changed most", self.most_changed())
        if "answer" in self.tables.get("contexts", {}):
            # A file from before version 4 has no cards, and its contexts were sought only among the answers.
            title = f"The answers on which these {self.verdict.noun} are highest. Other tokens were not looked at."
            sentences += sentences_html(title, self.to_frame("contexts").head(_CONTEXTS_SHOWN))

        section = super().section(figures=figures)
        count = sum(len(numbers) for numbers in self.places.values())
        cards = cards_html(self.tables, self.verdict.noun, count)
        return replace(section, sentences=sentences, cards=cards, overview=self._with_verdict(section.overview))

    def _with_verdict(self, overview: Mapping[str, str]) -> dict[str, str]:
        """This result's cells in a report's first table, given those that every result has."""
        study = overview["Study"]
        if self.settings.get("retrain"):
            study += ", retrained"
        if self.settings.get("train_embeddings"):
            study += ", trained embeddings"

        matter = self.verdict.matter
        effect = ""
        if matter.estimate is not None:
            effect = f"{signed(matter.estimate, 3)} {bracket(matter.interval, 3)} {self.verdict.unit}"
            if matter.intact:
                effect += f", {signed(100 * matter.estimate / matter.intact, 0)}%"

        matters, is_specific, reads = self.verdict.short_answers()
        if self.verdict.weak_probe:
            matters += " (weak probe)"
        return {
            **overview,
            "Study": study,
            "Target": self.amount,
            "Effect": effect,
            "Matter?": matters,
            "Specific?": is_specific,
            "Role or position?": reads,
        }

    # Figures.

    def figures(self) -> dict[str, go.Figure]:
        shown, judged = self.measures
        captions = Captions(
            title=self.title,
            source=self.source,
            role=self.role,
            noun=self.verdict.noun,
            score_axis=shown.axis,
            beyond_axis=f"Beyond random ({judged.unit})",
        )

        # The main figure has only the best no-model baseline, and the figure "readout" has them all.
        scores = {"intact": self.baseline, "ablated": self.ablated}
        baselines = {f"no model: {rule}": score for rule, score in self.floors.items()}
        if self.twin is not None:
            scores["untrained model"] = self.twin
            baselines["untrained model"] = self.twin
        if self.floors:
            best = "chance" if "chance" in self.floors else "best rule"
            scores[best] = max(self.floors.values())

        figures = {
            "ablation": draw_ablation(self._panels(), scores, captions),
            "readout": draw_baselines(baselines, self.baseline, self.ablated, captions),
        }
        if "margins" in self.tables:
            figures["margins"] = draw_margins(self.to_frame("margins"), captions)
        if "cells" in self.tables:
            figures["cells"] = draw_cells(self.to_frame("cells"), captions)
        if "groups" in self.tables:
            figures["groups"] = draw_groups(self.to_frame("groups"), self.settings["by"], captions)
        return figures

    def _panels(self) -> dict[str, pd.DataFrame]:
        """The rows of the printed table, by the title of the axis that they are drawn against."""
        main = self.to_frame().set_index("group")
        groups = [self.verdict.role, self.verdict.rival, self.verdict.others]
        if "other_roles" in self.tables:
            groups += self.tables["other_roles"]["role"]
        by_role = main.loc[[group for group in groups if group in main.index]]

        by_function = None
        if "margins" in self.tables:
            # The first two contrasts are the margin with the role as subject, and with it elsewhere.
            by_function = _changes(self.to_frame("margins").set_index("contrast")[:2], "", as_share=True)

        if "margin_delta" in main:
            shares = _changes(by_role, "margin_", as_share=True)
            if by_function is not None:
                shares = pd.concat([shares[:1], by_function, shares[1:]])
            if pd.notna(shares["delta"].iloc[0]):  # there is no share unless the intact margin is clear
                return {_SHARE_AXIS: shares}

        _, judged = self.measures
        panels = {judged.change_axis: _changes(by_role, "log_prob_", as_share=False)}
        if by_function is not None and by_function["delta"].notna().any():
            panels[_SHARE_AXIS] = by_function
        return panels


def _changes(rows: pd.DataFrame, prefix: str, *, as_share: bool) -> pd.DataFrame:
    """The changes in the measure whose columns begin with `prefix`, as `draw_ablation` takes them."""
    columns = ["delta", "low", "high", "control_delta", "plain_mean_delta"]
    changes = rows.reindex(columns=[prefix + column for column in columns]).astype(float)
    changes = changes.set_axis(columns, axis=1)

    if as_share:
        intact = rows[f"{prefix}baseline"].astype(float)
        # A share of a margin that was not clearly above zero would mean nothing.
        is_clear = rows.get(f"{prefix}baseline_low", intact).astype(float) > 0
        changes = changes.div(intact.where(is_clear), axis=0) * 100
    return changes.rename_axis("name").reset_index()


# The studies that make many ablations

_COMPONENTS_SHOWN = 12


@dataclass(frozen=True, kw_only=True, repr=False)
class AblationMatrix(Result):
    """What `ablation_matrix` returns: the effect of each role's ablation on every role.

    "main" has a row for each role ablated and role scored; the scored role "all" is overall F1. `neurons` has what
    was ablated for each role, and `noun` says of what kind it is.
    """

    kind = "ablation-matrix"

    neurons: Mapping[str, Mapping[int, tuple[int, ...]]]
    layer: int
    noun: str = "neurons"

    @property
    def title(self) -> str:
        return f"Roles ablated × roles scored, read at layer {self.layer}"

    def summary(self) -> pd.DataFrame:
        grid = self.to_frame().pivot_table("log_prob_delta", index="ablated_role", columns="scored_role", sort=False)
        return grid.reset_index()

    def measured(self) -> dict[str, Any]:
        own_role = self.to_frame().query("ablated_role == scored_role")
        return super().measured() | {"log_prob_delta": own_role["log_prob_delta"].mean()}

    def findings(self) -> list[str]:
        shown, judged = self.measures
        return [
            *self._verdict_lines(),
            f"The table gives the change in {judged.label}, in {judged.unit}.",
            *intact_score_lines(self.tables, shown),
            _interval_note(self),
        ]

    def _verdict_lines(self) -> list[str]:
        rows = _rows_with_verdicts(self)
        if rows.empty:
            return ["Fewer than two random sets were run, so no cell has a verdict."]

        lines = []
        for answer in ("harms", "helps"):
            cells = [f"{row.ablated_role} → {row.scored_role}" for row in rows[rows["answer"] == answer].itertuples()]
            listed = ", ".join(cells) or "no cell clearly"
            lines.append(f"Beyond matched random {self.noun}, ablation {answer}: {listed}.")
        return lines

    def figures(self) -> dict[str, go.Figure]:
        shown, judged = self.measures
        rows = self.to_frame()
        return {
            "log_prob": draw_matrix(rows, self.noun, "log_prob_", judged.change_axis, self.title, self.source),
            "f1": draw_matrix(rows, self.noun, "", shown.change_axis, self.title, self.source),
        }


@dataclass(frozen=True, kw_only=True, repr=False)
class DoseCurve(Result):
    """What `dose_curve` returns: the effect against the amount that is ablated.

    "main" has a row for each dose: the first `count` of `ranking`, which holds (block, neuron).
    """

    kind = "dose-curve"

    role: str
    layer: int
    ranking: tuple[tuple[int, int], ...]
    noun: str = "neurons"

    @property
    def title(self) -> str:
        return f"Dose curve of {self.role} {self.noun}, read at layer {self.layer}"

    def summary(self) -> pd.DataFrame:
        return _effects_table(self, self.to_frame(), ["count", "fraction"])

    def measured(self) -> dict[str, Any]:
        largest_dose = self.to_frame().iloc[-1]
        return super().measured() | figures_of(largest_dose, "count", "beyond", "beyond_low", "beyond_high")

    def findings(self) -> list[str]:
        shown, _ = self.measures
        return [self._verdict_line(), *intact_score_lines(self.tables, shown), _interval_note(self)]

    def _verdict_line(self) -> str:
        rows = _rows_with_verdicts(self)
        if rows.empty:
            return "Fewer than two random sets were run, so no dose has a verdict."

        harmful = rows[rows["answer"] == "harms"]
        if harmful.empty:
            return f"No dose up to {rows['count'].max()} clearly harms {self.role} beyond matched random {self.noun}."
        return (
            f"The smallest dose that harms {self.role} beyond matched random {self.noun} is {harmful['count'].iloc[0]} "
            f"({harmful['fraction'].iloc[0]:.2%} of the {self.noun} below the layer that is read)."
        )

    def figures(self) -> dict[str, go.Figure]:
        shown, judged = self.measures
        rows = self.to_frame()
        axes = {"log_prob_": judged.change_axis, "": shown.change_axis}
        return {
            "count": draw_dose(rows, self.role, self.noun, "count", axes, self.title, self.source),
            "fraction": draw_dose(rows, self.role, self.noun, "percent", axes, self.title, self.source),
        }


@dataclass(frozen=True, kw_only=True, repr=False)
class Circuit(Result):
    """What `circuit` returns: the effect of ablating each component.

    "main" has a row for each component. Its `importance` is the role's loss of F1, or 0 if that loss is not clear of
    zero. Under `paper` every loss counts, so that noise alone gives a concentration of about 25%.

    Attributes:
        components_for_80: How many components hold 80% of the importance. It is None if no component has any.
        concentration: Their share of all components.
        interval: The spread of that share over resampled sentences.
        critical_layers: For each role, the block whose MLP costs it most F1. The table "critical" adds how often the
            bootstrap picks that block.
    """

    kind = "circuit"

    role: str
    layer: int
    baseline: float
    components_for_80: float | None
    concentration: float | None
    interval: tuple[float | None, float | None]
    critical_layers: Mapping[str, int]

    @property
    def title(self) -> str:
        return f"Components that {self.role} depends on, read at layer {self.layer}"

    def _most_harmful_first(self) -> pd.DataFrame:
        return self.to_frame().sort_values("log_prob_delta")

    def summary(self) -> pd.DataFrame:
        return _effects_table(self, self._most_harmful_first().head(_COMPONENTS_SHOWN), ["component"])

    def findings(self) -> list[str]:
        shown, _ = self.measures
        rows = self._most_harmful_first()

        lines = [self._harm_line(rows)]
        if len(rows) > _COMPONENTS_SHOWN:
            lines.append(f"The table has the {_COMPONENTS_SHOWN} most harmful.")

        if "readout" in self.tables:
            lines += intact_score_lines(self.tables, shown)
        else:
            lines.append(f"The intact {self.role} F1 is {self.baseline:.1f}.")

        lines.append(self._concentration_line(rows))
        if self.critical_layers:
            lines.append(self._critical_blocks_line())
        return [*lines, _interval_note(self)]

    def _harm_line(self, rows: pd.DataFrame) -> str:
        _, judged = self.measures
        harmful = rows[rows["log_prob_high"].astype(float) < 0]
        line = f"Ablating {len(harmful)} of {len(rows)} components clearly lowers the {judged.label}"
        if harmful.empty:
            return f"{line}."

        worst = [f"{row.component} ({signed(row.log_prob_delta, 2)})" for row in harmful.head(3).itertuples()]
        return f"{line}; most, in {judged.unit}: {', '.join(worst)}."

    def _concentration_line(self, rows: pd.DataFrame) -> str:
        label = self.measures[0].label
        if self.concentration is None:
            if (rows["delta"] < 0).any():
                return f"No component's ablation clearly lowers {label}."
            return f"No component's ablation lowers {label}."

        low, high = ("n/a" if end is None else f"{end:.0%}" for end in self.interval)
        line = (
            f"{self.components_for_80:.3g} of {len(rows)} components hold 80% of the loss of {label}: a "
            f"concentration ratio of {self.concentration:.0%} ({low} to {high} in 95% of resamples)."
        )

        is_clear = rows["high"].astype(float) < 0
        doubtful = ((rows["importance"] > 0) & ~is_clear).sum()
        if doubtful:
            line += f" It counts {doubtful} whose loss may be noise, which pulls it toward 25%."
        return line

    def _critical_blocks_line(self) -> str:
        rows = self.to_frame("critical").itertuples()
        blocks = ", ".join(f"{row.role} {row.layer} ({row.stability:.0%}, {row.n} questions)" for row in rows)
        return f"The block whose MLP costs each role most, with its share of bootstrap draws: {blocks}."

    def figures(self) -> dict[str, go.Figure]:
        shown, _ = self.measures
        return {"circuit": draw_circuit(self.to_frame(), self.role, shown.change_axis, self.title, self.source)}


def _effects_table(result: Result, rows: pd.DataFrame, labels: list[str]) -> pd.DataFrame:
    """Rows to print: the measure that verdicts rest on, any verdict, and then the measure that reads easily."""
    shown, judged = result.measures
    table = rows[labels].copy()

    table[judged.change_heading] = interval_column(rows, "log_prob_delta", "log_prob_", 3)
    if "beyond" in rows:
        table[beyond_heading(rows)] = interval_column(rows, "beyond", "beyond_", 3)
    if "answer" in rows:
        table["answer"] = rows["answer"]
    table[f"Δ {shown.label}"] = interval_column(rows, "delta", "", 1)
    return table


def _rows_with_verdicts(result: Result) -> pd.DataFrame:
    """The rows of "main" that had the two random sets that a verdict needs."""
    rows = result.to_frame()
    if result.settings["protocol"]["controls"] < 2:
        return rows.head(0)
    return rows[rows["log_prob_control_delta"].notna()]


def _interval_note(result: Result) -> str:
    if result.settings["protocol"]["uncertainty"] == "seeds":
        return "Intervals are mean ± sd over seeds, as in the paper, with no correction for their number."
    count = len(result.tables["main"]["delta"])
    return f"Intervals are 95%, over {resampled(result.settings)}, corrected for {count} comparisons."
