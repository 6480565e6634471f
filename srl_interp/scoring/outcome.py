"""The scores of some items with and without a target, and the effects and findings that follow from them.

How the intact model does beside what it has to beat: rules that use no model, and an untrained model.

Is an ablation's damage general? The change in the language-model loss.

What a readout that is fitted afresh finds above an edit: a model can rebuild a role from the words.
"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any, Self

import numpy as np
from jaxtyping import Float

from srl_interp.data.splits import sample
from srl_interp.engine.batching import Batch
from srl_interp.engine.edits import Edit
from srl_interp.engine.inputs import Input
from srl_interp.engine.runner import Evidence
from srl_interp.engine.texts import count_predicted, predicted_log_probs
from srl_interp.errors import DataError, ModelError
from srl_interp.models.model import Model, States
from srl_interp.probes.base import Scores
from srl_interp.results.removal import Effect
from srl_interp.results.wording import LOG_PROB, MARGIN
from srl_interp.scoring.probe import QUICK_SAMPLE, QuestionTask
from srl_interp.scoring.questions import RARE_ROLE
from srl_interp.scoring.scorer import Among, Task, Values, role_mask
from srl_interp.stats.bootstrap import Bootstrap
from srl_interp.stats.verdicts import Finding, Pool, judge, size_warnings
from srl_interp.support.values import generator

Term = tuple[float, str, Among]
"""A weight, a measure, and the items over which its change is averaged."""


def _mean_of_scored(values: Float[np.ndarray, "*batch item"]) -> Float[np.ndarray, "*batch"]:
    """The mean of the values that are not NaN, or NaN if there are none."""
    counts = np.isfinite(values).sum(-1)
    return np.asarray(np.nansum(values, -1) / np.where(counts > 0, counts, np.nan))


@dataclass(frozen=True)
class Outcome:
    """The same items scored intact, without the target, and without each of its controls.

    Attributes:
        controls: A control may have been scored on only some of the items, and has NaN for the others.
        comparisons: The number of effects that are shown together, for Bonferroni's correction.
        pool: What the controls were drawn from, if that is so little that they overlap.
        floors: Each item's shown measure by each rule that uses no model, and `twin` in an untrained model.
        refitted: The scores of a readout that was fitted after the removal.
        plain_mean: Under `word-mean`, the scores when the target is replaced by its plain mean instead.
    """

    task: Task
    items: Sequence[Any]
    baseline: Scores
    ablated: Scores
    controls: Sequence[Scores] = ()
    comparisons: int = 1
    pool: Pool | None = None
    floors: Mapping[str, Values] = field(default_factory=dict)
    twin: Values | None = None
    refitted: Scores | None = None
    plain_mean: Scores | None = None

    @cached_property
    def bootstrap(self) -> Bootstrap:
        return self.task.bootstrap(self.items)

    @cached_property
    def _places(self) -> dict[int, int]:
        return {id(item): place for place, item in enumerate(self.items)}

    def of(self, items: Sequence[Any]) -> Self:
        """The outcome of those of these items that were scored, in their order."""
        return self.joined([self], items)

    @classmethod
    def joined(cls, parts: Sequence[Self], items: Sequence[Any]) -> Self:
        """One outcome of these items from several of different ones. Each part's nth control counts as one set."""
        parts = [part for part in parts if any(id(item) in part._places for item in items)] or parts[:1]
        rows = [[part._places[id(item)] for item in items if id(item) in part._places] for part in parts]
        found = [id(part.items[row]) for part, kept in zip(parts, rows, strict=True) for row in kept]
        places = {key: place for place, key in enumerate(found)}
        items = [item for item in items if id(item) in places]
        order = [places[id(item)] for item in items]

        def join(arrays: Sequence[Any]) -> Any:
            if any(array is None for array in arrays):
                return None
            if isinstance(arrays[0], Mapping):
                return {name: join([a[name] for a in arrays]) for name in arrays[0] if all(name in a for a in arrays)}
            return np.concatenate([array[..., kept] for array, kept in zip(arrays, rows, strict=True)], -1)[..., order]

        scores = {
            name: join([getattr(part, name) for part in parts])
            for name in ("baseline", "ablated", "floors", "twin", "refitted", "plain_mean")
        }
        controls = [join(sets) for sets in zip(*(part.controls for part in parts), strict=False)]
        return replace(parts[0], items=items, controls=controls, **scores)

    def changes(self, measure: str) -> Float[np.ndarray, "set seed item"]:
        """What each removal does to a measure: the target's first, then the controls'."""
        return np.stack([scores[measure] for scores in (self.ablated, *self.controls)]) - self.baseline[measure]

    def mean_changes(self, measure: str, among: Among) -> Float[np.ndarray, "set seed"]:
        """Each set's mean change over those of some items that it was scored on."""
        return _mean_of_scored(self.changes(measure)[..., among])

    def effect(self, measure: str, among: Among) -> Effect:
        """A measure's mean over some items, before and after."""
        changes, shown = self.changes(measure), self.task.shown
        by_seed = self.mean_changes(measure, among)
        delta, controls = float(by_seed[0].mean()), by_seed[1:]
        if self.task.protocol.uncertainty == "seeds":
            spread = float(by_seed[0].std(ddof=1))
            interval = (delta - spread, delta + spread)
            if len(controls) == controls.shape[1]:  # the paper gives each seed a random set of its own
                controls = controls.diagonal()
        else:
            interval = self.bootstrap.interval_with_seeds(changes[0], among, self.comparisons)
            if measure == shown.name and shown.bounds:
                reach = shown.bounds[1] - shown.bounds[0]  # no change can be larger
                interval = float(np.clip(interval[0], -reach, reach)), float(np.clip(interval[1], -reach, reach))
        return Effect(
            float(self.baseline[measure][:, among].mean()),
            float(self.ablated[measure][:, among].mean()),
            delta,
            interval if np.isfinite(interval).all() else None,
            float(_mean_of_scored(controls.ravel())) if np.isfinite(controls).any() else None,
        )

    def row(self, among: Among) -> dict[str, Any]:
        """Both effects as columns: the shown measure's plain, and the judged one's with the prefix `log_prob_`."""
        row: dict[str, Any] = {"n": int(among.sum())}
        for prefix, measure in (("", self.task.shown), ("log_prob_", self.task.judged)):
            row |= {prefix + name: value for name, value in self.effect_row(measure.name, among).items()}
        return row

    def effect_row(self, measure: str, among: Among) -> dict[str, Any]:
        """An effect as columns, with that of the plain mean if it was measured."""
        row = dict(vars(self.effect(measure, among)))
        row["low"], row["high"] = row.pop("interval") or (None, None)
        if self.plain_mean:
            row["plain_mean_delta"] = (self.plain_mean[measure] - self.baseline[measure])[:, among].mean()
        return row

    def _drawn_changes(self, measure: str, among: Among) -> Float[np.ndarray, "set draw"]:
        """`mean_changes` in each bootstrap draw."""
        changes = self.changes(measure).mean(1)
        scored = np.isfinite(changes)
        draws = self.bootstrap.means(np.nan_to_num(changes), among)
        if scored.all():
            return draws
        shares = self.bootstrap.means(scored.astype(float), among)
        return np.asarray(draws / np.where(shares > 0, shares, np.nan))

    def judge(self, terms: Sequence[Term]) -> Finding:
        """A weighted sum of the changes in some measures on some items, against the same sum for the controls.

        A change in a log-probability is already a share, of the probability. Any other is set against the intact value
        of the terms that are added.
        """
        effects = np.sum([weight * self.mean_changes(name, among).mean(1) for weight, name, among in terms], 0)
        draws = np.sum([weight * self._drawn_changes(name, among) for weight, name, among in terms], 0)
        scored = np.isfinite(effects)
        measure = terms[0][1]
        intact = None
        if measure != LOG_PROB.name:
            levels = [weight * self.baseline[name][:, among].mean() for weight, name, among in terms if weight > 0]
            intact = float(np.sum(levels))
        finding = judge(
            effects[scored],
            draws[scored],
            units=min(len(set(self.bootstrap.units[among])) for _, _, among in terms),
            margin=self.task.protocol.margin,
            whole=1.0 if intact is None else abs(intact),
            comparisons=self.comparisons,
            pool=self.pool,
        )
        return replace(finding, measure=measure, intact=intact)

    def _no_finding(self, reason: str) -> Finding:
        return Finding("inconclusive", self.task.protocol.margin, reason=reason)

    def finding(self, among: Among) -> Finding:
        """The effect on some items, against the controls'.

        It is that on the margin over the rival role where the items have one, with both functions counting alike,
        since a sure probe's log-probability hardly moves.
        """
        groups = self.task.margin_groups(self.items, among)
        if groups is None:
            return self.own_finding(among)
        if not groups:
            return self._no_finding(f"none of these {self.task.noun} has a phrase of the rival role")
        terms = [(1 / len(groups), MARGIN.name, group) for group in groups]
        margins = self.baseline[MARGIN.name].mean(0)
        _, low, _ = self.bootstrap.half_sum(margins, groups[0], groups[-1])
        finding = self.judge(terms)
        if finding.reason or low > 0:
            return finding
        return replace(self._no_finding("the intact probe does not tell the role from its rival"), measure=MARGIN.name)

    def margin_finding(self, among: Among) -> Finding:
        """The effect on the margin of items of any roles, each over its rival's phrase or its verb's other phrases."""
        if not (among := among & self.task.with_margin(self.items)).any():
            return self._no_finding(f"none of these {self.task.noun} has another phrase to be told from")
        return self.judge([(1.0, MARGIN.name, among)])

    def margin_contrast(self, groups: Sequence[Among], versus: Among) -> Finding:
        """The share of their margin that some groups lose, less the share that other items lose, beyond the controls'.

        It is given in nats of the groups' margin.
        """
        margins = self.baseline[MARGIN.name].mean(0)
        if not self.bootstrap.interval(margins, versus)[0] > 0:
            return self._no_finding(f"the intact probe has no clear margin for the {self.task.others_name}")
        weight = np.mean([margins[group].mean() for group in groups]) / margins[versus].mean()
        own = [(1 / len(groups), MARGIN.name, group) for group in groups]
        return self.judge([*own, (-float(weight), MARGIN.name, versus)])

    def own_finding(self, among: Among, versus: Among | None = None) -> Finding:
        """The effect on some items' own answers, less that on others', against the same figure for the controls."""
        task, judged = self.task, self.task.judged.name
        reason = task.missing_effect(self.items, self.baseline, among)
        if versus is not None and not reason:
            if not versus.any():
                reason = f"no {task.noun} of {task.others_name} were scored"
            elif missing := task.missing_effect(self.items, self.baseline, versus):
                reason = f"on the comparison set, {missing}"
        if reason:
            return self._no_finding(reason)
        less = [] if versus is None else [(-task.weight_of_others(self.baseline, among, versus), judged, versus)]
        return self.judge([(1.0, judged, among), *less])

    def judged_row(self, among: Among, finding: Finding | None = None) -> dict[str, Any]:
        """`row`, with a finding's answer, and the change in `judged_by` beyond the controls' that it rests on."""
        finding = finding or self.finding(among)
        low, high = finding.interval or (None, None)
        beyond = {"beyond": finding.estimate, "beyond_low": low, "beyond_high": high}
        judged_by = finding.measure or self.task.judged.name
        return {**self.row(among), "answer": finding.answer, "judged_by": judged_by, **beyond}

    def baseline_row(self, among: Among) -> dict[str, Any]:
        """The highest floor and the twin's score on some items, as columns."""
        means = {name: float(values[among].mean()) for name, values in self.floors.items()}
        rule = max(means, key=means.__getitem__, default=None)
        twin = None if self.twin is None else float(self.twin[among].mean())
        return {"twin": twin, "floor": means.get(rule or ""), "floor_rule": rule}

    def example_rows(self, **constants: Any) -> list[dict[str, Any]]:
        """A row for each item, averaged over seeds. A constant's value may also be a list with one for each."""
        columns = {k: v if isinstance(v, list) else [v] * len(self.items) for k, v in constants.items()}
        for measure in (self.task.shown.name, self.task.judged.name):
            changes = self.changes(measure).mean(1)
            columns |= {
                f"baseline_{measure}": self.baseline[measure].mean(0).tolist(),
                f"ablated_{measure}": self.ablated[measure].mean(0).tolist(),
                f"delta_{measure}": changes[0].tolist(),
                **({f"control_delta_{measure}": _mean_of_scored(changes[1:].T).tolist()} if self.controls else {}),
            }
        return [item.row({name: values[n] for name, values in columns.items()}) for n, item in enumerate(self.items)]


def check_baselines(outcome: Outcome, roles: Sequence[str]) -> tuple[list[dict[str, Any]], list[str]]:
    """A row for each role beside its baselines, and warnings where it does not beat them or rests on few items."""
    task, rows, warnings = outcome.task, [], []
    for role in roles:
        among, name = role_mask(outcome.items, role), task.name_of(role)
        score = outcome.baseline[task.shown.name][:, among].mean()
        rows.append({"role": name, "n": among.sum(), "score": score, **outcome.baseline_row(among)})
        warnings += doubts_about(outcome, role)
        warnings += size_warnings(len(set(outcome.bootstrap.units[among])), f"sentences or items of {name}")
    return rows, warnings


def doubts_about(outcome: Outcome, role: str) -> list[str]:
    """A warning for each baseline that the role's intact score does not clearly beat."""
    among = role_mask(outcome.items, role)
    if len(set(outcome.bootstrap.units[among])) < 2:
        return []
    rule = outcome.baseline_row(among)["floor_rule"]
    baselines = {
        f"the no-model baseline '{rule}'": outcome.floors.get(rule),
        "the same probe on an untrained model": outcome.twin,
    }
    measured = {name: scores for name, scores in baselines.items() if scores is not None}
    return outcome.task.doubts(role, outcome.items, outcome.baseline, measured)


def measure_baselines(
    task: Task, items: Sequence[Any], intact: Scores, roles: Sequence[str]
) -> tuple[list[dict[str, Any]], list[str]]:
    """`check_baselines`, with the floors and the twin measured here."""
    return check_baselines(
        Outcome(task, items, intact, intact, floors=task.floors(items), twin=task.twin_scores(items)), roles
    )


SENTENCES = 200
MASKED = 0.15


def _alone(model: Model, item: Input) -> Input:
    before, after = model.tokenizer.frame(model.causal)
    ids = np.array([*before, *item.ids[item.start : item.start + item.size], *after], np.int32)
    return replace(item, ids=ids, start=len(before), predicts=None)


def _masked(item: Input, mask: int, seed: int) -> Input:
    picks = generator("mask", seed, item.ids).permutation(item.size)[: max(1, round(MASKED * item.size))]
    ids = item.ids.copy()
    ids[item.start + picks] = mask
    return replace(item, ids=ids, predicts=(item.start + picks, item.ids[item.start + picks]))


def language_loss_effect(task: Task, edits: Sequence[Edit], sentences: int = SENTENCES) -> Effect:
    """The loss on scored sentences alone, with no question, under the target's edit and then the controls'.

    It is each sentence's mean loss: of its next tokens, or for an encoder, of masked ones.
    """
    model, seed = task.model, task.seed
    if not model.causal and model.tokenizer.mask is None:
        raise ModelError("An encoder's language-model loss needs a tokenizer with a mask token.")
    distinct = {text.sentence: text for text in task.scorable_texts() if text.size > 1}
    if not distinct:
        raise DataError("lm_loss= needs scored sentences of at least two tokens.")
    size = min(sentences, task.limit or sentences)
    items = [_alone(model, item) for item in sample(list(distinct.values()), size, "language", seed)]
    if model.causal:
        rows = [replace(item, predicts=(np.arange(len(item) - 1), item.ids[1:])) for item in items]
    else:
        rows = [_masked(item, model.tokenizer.mask or 0, seed) for item in items]

    def read(states: States, batch: Batch) -> Evidence:
        return {"loss": -predicted_log_probs(model, states, batch).sum(1) / batch.numbered("predicts", count_predicted)}

    evidence = task.runner.run(
        rows, model.n_layers, [None, *edits], read, "Language loss", "language loss", "predicting"
    )
    losses = np.concatenate([part["loss"][None] for part in evidence])
    changes = losses[1:] - losses[0]
    interval = task.bootstrap(items).interval(changes[0])
    return Effect(
        float(losses[0].mean()),
        float(losses[1].mean()),
        float(changes[0].mean()),
        interval if np.isfinite(interval).all() else None,
        float(changes[1:].mean()) if len(changes) > 1 else None,
    )


SCORED = 300
REFITS = 4
"""Two fits of one layer can differ by more than an erasure costs, so each is repeated on other questions and seeds."""


def recovery_rows(task: QuestionTask, role: str, edit: Edit, layers: Sequence[int]) -> list[dict[str, Any]]:
    """For each layer, the score of quick readouts that are fitted and scored without the edit, and with it.

    The interval covers the questions and the fits, and is corrected for the number of layers.
    """
    samples, fitter = task.samples, task.fitter
    items, scores = samples.pick(task.scored(role), SCORED, "recovery"), []
    for draw in range(REFITS):
        fitted = sample(samples.fitted, QUICK_SAMPLE // 2, "recovery", task.seed, draw, per_role=RARE_ROLE)
        by_edit = (fitter.score_layers(items, fitter.quick_fit(fitted, layers, e, draw), e) for e in (None, edit))
        scores.append([[by_layer[layer][task.shown.name][0] for layer in layers] for by_layer in by_edit])
    rows = []
    for layer, (before, after) in zip(layers, np.transpose(scores, (2, 1, 0, 3)), strict=True):
        low, high = task.bootstrap(items).interval_with_seeds(after - before, comparisons=len(layers))
        means = {"intact": before.mean(), "erased": after.mean(), "delta": (after - before).mean()}
        rows.append({"layer": layer, "n": len(items), **means, "low": low, "high": high})
    return rows
