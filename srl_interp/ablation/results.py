"""The result of `ablate`."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import pandas as pd
import plotly.graph_objects as go

from srl_interp.ablation.plots import Captions, draw_ablation, draw_baselines, draw_cells, draw_groups, draw_margins
from srl_interp.ablation.text import Verdict, brief, evidence, notes, requested
from srl_interp.data.splits import sentence_marks
from srl_interp.results.base import Result
from srl_interp.results.provenance import resampled
from srl_interp.results.removal import Effect, Removal
from srl_interp.results.wording import beyond_heading, bracket, scores_table, signed, with_interval
from srl_interp.support.text import printable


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
      explains. "contexts" has the answers that excite each neuron or feature most.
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
        selected = self.settings.get("folds") and self.settings.get("select") and "examples" in self.tables
        if selected and self.target and not self.target.chosen_on:
            marks = sentence_marks(self.tables["examples"]["sentence"])  # version 2 did not record them
            object.__setattr__(self, "target", replace(self.target, chosen_on=marks))
        if "chance" in self.floors and self.verdict.about == "probe":  # results before version 4 did not say
            object.__setattr__(self, "verdict", replace(self.verdict, about="model"))

    @property
    def places(self) -> Mapping[int, tuple[int, ...]]:
        """Block → the numbers of what was removed there, of whatever kind."""
        return self.removed or self.neurons

    def _counted(self, kind: str = "") -> str:
        count, noun = sum(map(len, self.places.values())), self.verdict.noun
        if "folds" in self.tables:  # the cost is that of each fold's own selection
            fewest, most = min(self.tables["folds"]["removed"]), max(self.tables["folds"]["removed"])
            if not fewest == most == count or self.stability is not None:
                return f"{most if fewest == most else f'{fewest} to {most}'} {kind}{noun} a fold"
        return f"{count} {kind}{noun.removesuffix('s') if count == 1 else noun}"

    @property
    def amount(self) -> str:
        """How much was removed, as in "20 neurons"."""
        return self._counted()

    @property
    def title(self) -> str:
        way = "Retrain ablation" if self.settings.get("retrain") else "Ablation"
        return f"{way} of {self._counted(f'{self.role} ')}, read at layer {self.layer}"

    def __str__(self) -> str:
        grouped = [table for title, table in self.more_tables().items() if title.startswith("By ")]
        blocks = ["\n".join(brief(self)), *(table.to_string(index=False) for table in grouped), "\n".join(notes(self))]
        return printable("\n\n".join(filter(None, blocks)))

    __repr__ = __str__

    def details(self) -> str:
        """The verdict with its intervals, every baseline, and the main tables, as text to print."""
        return super().__str__()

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
            "Target": self.amount,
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
                beyond = [with_interval(r.beyond, r.beyond_low, r.beyond_high, 3) for r in rows.itertuples()]
                scores = {shown.label: rows["baseline"], "ablated": rows["ablated"]}
                scores |= {
                    column: rows[column] for column in ("twin", "floor") if column in rows and rows[column].any()
                }
                shown_rows = rows[[*columns, "n"]].assign(
                    **{key: own.map("{:.1f}".format) for key, own in scores.items()}
                )
                tables[title] = shown_rows.assign(
                    **{f"{beyond_heading(rows)} ({judged.unit})": beyond, "answer": rows["answer"]}
                )
        if "roles" in self.tables:
            tables[f"Change beyond random sets ({judged.unit})"] = scores_table(self.to_frame("roles"))
        if "recovery" in self.tables:
            tables["A quick readout, fitted afresh at each later layer"] = self.to_frame("recovery")
        return tables

    def measured(self) -> dict[str, Any]:
        matter, verdict = self.verdict.matter, self.verdict
        found = {"log_prob_delta": self.log_prob.delta, "beyond": matter.estimate}
        found |= zip(("beyond_low", "beyond_high"), matter.interval or (None, None), strict=True)
        return (
            super().measured()
            | found
            | {"matter": matter.answer, "specific": verdict.specific.answer, "reads": verdict.reads}
        )

    def findings(self) -> list[str]:
        intervals = (
            "The table's intervals are mean ± sd over seeds, and hold the questions and the selection fixed."
            if self.settings["protocol"]["uncertainty"] == "seeds"
            else f"Intervals are 95%, over {resampled(self.settings)}, with the selection and training data fixed."
        )
        return [*evidence(self), *requested(self), intervals]

    def _panels(self) -> dict[str, pd.DataFrame]:
        """The rows of the printed table, by the title of the axis that they are drawn against."""
        verdict, main = self.verdict, self.to_frame().set_index("group")
        each = self.tables["other_roles"]["role"] if "other_roles" in self.tables else ()
        names = [name for name in (verdict.role, verdict.rival, verdict.others, *each) if name in main.index]

        def changes(rows: pd.DataFrame, prefix: str, *, as_share: bool) -> pd.DataFrame:
            wanted = ("delta", "low", "high", "control_delta", "plain_mean_delta")
            found = rows.reindex(columns=[prefix + name for name in wanted]).set_axis(wanted, axis=1).astype(float)
            if as_share:
                whole = rows[f"{prefix}baseline"].astype(float)
                found = found.div(whole.where(whole > 0), axis=0) * 100
            return found.rename_axis("name").reset_index()

        by_function = []
        if "margins" in self.tables:
            by_function = [changes(self.to_frame("margins").set_index("contrast")[:2], "", as_share=True)]
        share_axis = "Change in the margin (% of the intact margin)"
        if "margin_delta" in main:
            roles = changes(main.loc[names], "margin_", as_share=True)
            return {share_axis: pd.concat([roles[:1], *by_function, roles[1:]])}
        panels = {self.measures[1].change_axis: changes(main.loc[names], "log_prob_", as_share=False)}
        return panels | ({share_axis: by_function[0]} if by_function else {})

    def figures(self) -> dict[str, go.Figure]:
        (shown, judged), named = self.measures, (self.title, self.source)
        captions = Captions(
            self.role, self.verdict.noun, shown.axis, judged.change_axis, f"Beyond random ({judged.unit})"
        )
        levels = {f"no model: {name}": value for name, value in self.floors.items()}
        levels |= {} if self.twin is None else {"untrained model": self.twin}
        scores = {"intact": self.baseline, "ablated": self.ablated}
        scores |= {} if self.twin is None else {"untrained model": self.twin}
        if self.floors:
            scores["chance" if "chance" in self.floors else "best rule"] = max(self.floors.values())
        figures = {
            "ablation": draw_ablation(self._panels(), scores, captions, *named),
            "readout": draw_baselines(levels, self.baseline, self.ablated, captions, *named),
        }
        if "margins" in self.tables:
            figures["margins"] = draw_margins(self.to_frame("margins"), captions, *named)
        if "cells" in self.tables:
            figures["cells"] = draw_cells(self.to_frame("cells"), captions, *named)
        if "groups" in self.tables:
            figures["groups"] = draw_groups(self.to_frame("groups"), self.settings["by"], captions, *named)
        return figures
