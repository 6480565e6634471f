"""The scores of some items with and without a target, and the effects and findings that follow from them.

An `Outcome` compares the target with its controls. The functions after it compare the intact model with its baselines,
and measure whether an edit harms language modelling as a whole.
"""

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any, NamedTuple, Self

import numpy as np
from jaxtyping import Float, Int

from srl_interp.data.crossing import FUNCTIONS, Crossing
from srl_interp.data.splits import items_where, sample
from srl_interp.data.stimuli.events import Events
from srl_interp.data.stimuli.prompts import Prompts
from srl_interp.engine.batching import Batch
from srl_interp.engine.edits import Edit
from srl_interp.engine.inputs import Input
from srl_interp.engine.runner import Evidence
from srl_interp.engine.texts import count_predicted, predicted_log_probs
from srl_interp.errors import DataError, ModelError
from srl_interp.models.model import Model, States
from srl_interp.probes.base import Scores
from srl_interp.probes.spans import SpanProbe
from srl_interp.results.base import Effect
from srl_interp.results.wording import LOG_PROB, MARGIN, bracket, signed
from srl_interp.scoring.answers import AnswerScorer
from srl_interp.scoring.probe import ProbeScorer
from srl_interp.scoring.scorer import Item, ItemMask, ItemValues, Scorer, bootstrap_of, column_texts, role_mask
from srl_interp.stats.bootstrap import Bootstrap, seed_interval
from srl_interp.stats.verdicts import MIN_ITEMS, Finding, Pool, judge, size_warnings, too_few
from srl_interp.support.values import generator

SCORE_SIGNS = {"role": 1, "position": -1}
"""The role score is half the sum of the margins as subject and elsewhere, and the position score half their gap."""
MOST_CONSTRUCTIONS = 30
LOSS_SENTENCES = 200
MASKED_SHARE = 0.15


class Term(NamedTuple):
    """One part of an effect: the mean change in a measure over some items, times a weight."""

    weight: float
    measure: str
    among: ItemMask


def others_name(scorer: Scorer) -> str:
    """What results call the items by which specificity is judged."""
    if not isinstance(scorer, AnswerScorer):
        return "other roles"
    if isinstance(scorer.items.stimuli, Events):
        return "telling a name in the sentence from another"
    return "number agreement"


def role_name(scorer: Scorer, role: str) -> str:
    """What results call the role's items. Pairs of sentences have a contrast in place of a role."""
    if isinstance(scorer, AnswerScorer) and role == scorer.items.role and (contrast := scorer.items.stimuli.contrast):
        return f"{contrast[0]} over {contrast[1]}"
    return role


def margin_groups(scorer: Scorer, items: Sequence[Any], among: ItemMask) -> list[ItemMask] | None:
    """Those of one role's questions that have a margin over their rival, by function.

    It is None if no verdict can rest on that margin, and empty if it can but none of these questions has one.
    """
    if not (isinstance(scorer, ProbeScorer) and scorer.protocol.crossed and issubclass(scorer.kind, SpanProbe)):
        return None
    roles = {item.role for item in items_where(items, among)}
    if len(roles) != 1:
        return None
    (role,) = roles
    rival = scorer.items.rival_of(role)
    if rival is None:
        return None

    crossing = Crossing(role, rival)
    cells = [crossing.cell_of(item.example) if item.rival else None for item in items]
    groups = [np.array([cell == (role, function) for cell in cells]) for function in FUNCTIONS]
    if min(group.sum() for group in groups) < MIN_ITEMS:
        return None
    return [group & among for group in groups if (group & among).any()]


def by_construction(
    items: Sequence[Item], subject: ItemMask, elsewhere: ItemMask
) -> Iterator[tuple[str, ItemMask, ItemMask]]:
    """All the items, and then each construction that has both functions: its name, and its items in each."""
    yield "all", subject, elsewhere
    constructions = column_texts(items, "construction")
    names = [name for name in dict.fromkeys(constructions.tolist()) if name]
    if 1 < len(names) <= MOST_CONSTRUCTIONS:
        for name in names:
            own = constructions == name
            if (subject & own).any() and (elsewhere & own).any():
                yield name, subject & own, elsewhere & own


def _mean_of_scored(values: Float[np.ndarray, "*batch item"]) -> Float[np.ndarray, "*batch"]:
    """The mean of the values that are not NaN, or NaN if there are none."""
    counts = np.isfinite(values).sum(-1)
    return np.asarray(np.nansum(values, -1) / np.where(counts > 0, counts, np.nan))


def _combine(parts: Sequence[Any], combine: Callable[[list[np.ndarray]], np.ndarray]) -> Any:
    """Apply a function to corresponding arrays of some scores. What any of the parts lacks is left out."""
    if any(part is None for part in parts):
        return None
    if isinstance(parts[0], Mapping):
        names = [name for name in parts[0] if all(name in part for part in parts)]
        return {name: combine([part[name] for part in parts]) for name in names}
    return combine(list(parts))


@dataclass(frozen=True)
class Outcome:
    """The same items scored intact, without the target, and without each of its controls.

    Attributes:
        controls: A control may have been scored on only some of the items, and has NaN for the others.
        comparisons: The number of effects that are shown together, for Bonferroni's correction.
        pool: What the controls were drawn from, if that is so little that they overlap.
        no_model: Each item's shown measure by each rule that uses no model, and `untrained` in an untrained model.
        refitted: The scores of a probe that was fitted after the ablation.
        plain_mean: Under `word-mean`, the scores when the target is replaced by its plain mean instead.
        repeats_selection: Whether each seed had a fit and a selection of its own, so that findings must cover them.
    """

    scorer: Scorer
    items: Sequence[Any]
    intact: Scores
    ablated: Scores
    controls: Sequence[Scores] = ()
    comparisons: int = 1
    pool: Pool | None = None
    no_model: Mapping[str, ItemValues] = field(default_factory=dict)
    untrained: ItemValues | None = None
    refitted: Scores | None = None
    plain_mean: Scores | None = None
    repeats_selection: bool = False

    @cached_property
    def bootstrap(self) -> Bootstrap:
        return bootstrap_of(self.items, self.scorer.seed)

    @classmethod
    def joined(cls, parts: Sequence[Self], rows: Int[np.ndarray, " item"]) -> Self:
        """These rows of several outcomes that are laid end to end. Each part's nth control counts as one set."""

        def join(values: Sequence[Any]) -> Any:
            return _combine(values, lambda arrays: np.concatenate(arrays, -1)[..., rows])

        items = [item for part in parts for item in part.items]
        return replace(
            parts[0],
            items=[items[row] for row in rows],
            intact=join([part.intact for part in parts]),
            ablated=join([part.ablated for part in parts]),
            controls=[join(nth) for nth in zip(*(part.controls for part in parts), strict=False)],
            no_model=join([part.no_model for part in parts]),
            untrained=join([part.untrained for part in parts]),
            refitted=join([part.refitted for part in parts]),
            plain_mean=join([part.plain_mean for part in parts]),
        )

    @classmethod
    def over_seeds(cls, parts: Sequence[Self]) -> Self:
        """One outcome of the same items, with a row of scores for each part. The baselines are the first part's."""

        def one_row(values: np.ndarray) -> np.ndarray:
            is_measure = np.issubdtype(values.dtype, np.floating)  # and not the place of an answer
            return values.mean(0, keepdims=True) if is_measure else values[:1]

        def stack(values: Sequence[Any]) -> Any:
            return _combine(values, lambda arrays: np.concatenate([one_row(array) for array in arrays]))

        return replace(
            parts[0],
            intact=stack([part.intact for part in parts]),
            ablated=stack([part.ablated for part in parts]),
            controls=[stack(nth) for nth in zip(*(part.controls for part in parts), strict=False)],
            refitted=stack([part.refitted for part in parts]),
            plain_mean=stack([part.plain_mean for part in parts]),
            repeats_selection=True,
        )

    def only(self, among: ItemMask) -> Self:
        """The outcome of some of the items."""
        return self.joined([self], np.flatnonzero(among))

    def changes(self, measure: str) -> Float[np.ndarray, "set seed item"]:
        """What each ablation does to a measure: the target's first, then the controls'."""
        return np.stack([scores[measure] for scores in (self.ablated, *self.controls)]) - self.intact[measure]

    def mean_changes(self, measure: str, among: ItemMask) -> Float[np.ndarray, "set seed"]:
        """Each set's mean change over those of some items that it was scored on."""
        return _mean_of_scored(self.changes(measure)[..., among])

    def effect(self, measure: str, among: ItemMask) -> Effect:
        """A measure's mean over some items, before and after."""
        by_seed = self.mean_changes(measure, among)
        delta, controls = float(by_seed[0].mean()), by_seed[1:]

        if self.scorer.protocol.uncertainty == "seeds":
            spread = float(by_seed[0].std(ddof=1))
            low, high = delta - spread, delta + spread
            if len(controls) == controls.shape[1]:  # the paper gives each seed a random set of its own
                controls = controls.diagonal()
        else:
            low, high = self.bootstrap.interval_with_seeds(self.changes(measure)[0], among, self.comparisons)
            shown = self.scorer.shown
            if measure == shown.name and shown.bounds:
                reach = shown.bounds[1] - shown.bounds[0]  # no change can be larger
                low, high = np.clip([low, high], -reach, reach).tolist()

        return Effect(
            baseline=float(self.intact[measure][:, among].mean()),
            ablated=float(self.ablated[measure][:, among].mean()),
            delta=delta,
            interval=(low, high) if np.isfinite([low, high]).all() else None,
            control_delta=float(_mean_of_scored(controls.ravel())) if np.isfinite(controls).any() else None,
        )

    def effect_row(self, measure: str, among: ItemMask) -> dict[str, Any]:
        """An effect as columns, with that of the plain mean if it was measured."""
        effect = self.effect(measure, among)
        low, high = effect.interval or (None, None)
        row = {
            "baseline": effect.baseline,
            "ablated": effect.ablated,
            "delta": effect.delta,
            "control_delta": effect.control_delta,
            "low": low,
            "high": high,
        }
        if self.plain_mean:
            row["plain_mean_delta"] = (self.plain_mean[measure] - self.intact[measure])[:, among].mean()
        return row

    def row(self, among: ItemMask) -> dict[str, Any]:
        """Both effects as columns: the shown measure's plain, and the judged one's with the prefix `log_prob_`."""
        shown = self.effect_row(self.scorer.shown.name, among)
        judged = self.effect_row(self.scorer.judged.name, among)
        return {"n": int(among.sum()), **shown, **{f"log_prob_{name}": value for name, value in judged.items()}}

    def _drawn_changes(self, measure: str, among: ItemMask) -> Float[np.ndarray, "set draw"]:
        """`mean_changes` in each bootstrap draw."""
        changes = self.changes(measure).mean(1)
        draws = self.bootstrap.means(np.nan_to_num(changes), among)
        was_scored = np.isfinite(changes)
        if was_scored.all():
            return draws
        scored_shares = self.bootstrap.means(was_scored.astype(float), among)
        return np.asarray(draws / np.where(scored_shares > 0, scored_shares, np.nan))

    def judge(self, terms: Sequence[Term]) -> Finding:
        """The sum of some terms for the target, against the same sum for each control.

        A change in a log-probability is already a share, of the probability. Any other is set against the intact value
        of the terms that are added.
        """
        by_seed = np.sum([term.weight * self.mean_changes(term.measure, term.among) for term in terms], 0)
        effects = by_seed.mean(1)
        draws = np.sum([term.weight * self._drawn_changes(term.measure, term.among) for term in terms], 0)
        was_scored = np.isfinite(effects)

        seed_half = 0.0
        if self.repeats_selection and was_scored[1:].any():
            low, high = seed_interval(by_seed[0] - by_seed[was_scored][1:].mean(0), self.comparisons)
            seed_half = (high - low) / 2

        measure, intact = terms[0].measure, None
        if measure != LOG_PROB.name:
            added = [term for term in terms if term.weight > 0]
            intact = float(sum(term.weight * self.intact[term.measure][:, term.among].mean() for term in added))
        finding = judge(
            effects[was_scored],
            draws[was_scored],
            units=min(self.bootstrap.count_among(term.among) for term in terms),
            margin=self.scorer.protocol.margin,
            whole=1.0 if intact is None else abs(intact),
            comparisons=self.comparisons,
            pool=self.pool,
            seed_half=seed_half,
        )
        return replace(finding, measure=measure, intact=intact)

    def inconclusive(self, reason: str) -> Finding:
        return Finding("inconclusive", self.scorer.protocol.margin, reason=reason)

    def finding(self, among: ItemMask) -> Finding:
        """Whether the target matters to some items.

        That is judged on the margin over the rival role where the items have one, with both functions counting alike,
        since a sure probe's log-probability hardly moves. Otherwise it is judged on their own answers.
        """
        groups = margin_groups(self.scorer, self.items, among)
        if groups is None:
            return self.answer_finding(among)
        if not groups:
            return self.inconclusive(f"none of these {self.scorer.items.noun} has a phrase of the rival role")

        finding = self.judge([Term(1 / len(groups), MARGIN.name, group) for group in groups])
        _, lowest_margin, _ = self.bootstrap.half_sum(self.intact[MARGIN.name].mean(0), groups[0], groups[-1])
        if lowest_margin > 0:
            return finding
        if finding.reason:
            return replace(finding, intact=None)  # a share of a margin that may be zero would mislead
        return replace(self.inconclusive("the intact probe does not tell the role from its rival"), measure=MARGIN.name)

    def answer_finding(self, among: ItemMask) -> Finding:
        """Whether the target matters to the judged measure of some items' own answers."""
        if reason := self.missing_preference(among):
            return self.inconclusive(reason)
        return self.judge([Term(1.0, self.scorer.judged.name, among)])

    def missing_preference(self, among: ItemMask) -> str | None:
        """For the model's own answer: why these items leave nothing to remove, if it has no clear preference."""
        if not isinstance(self.scorer, AnswerScorer):
            return None
        if reason := too_few(self.bootstrap.count_among(among), self.scorer.items.unit_noun):
            return reason

        judged = self.scorer.judged
        values = self.intact[judged.name].mean(0)
        low, high = self.bootstrap.interval(values, among)
        if low > 0:
            return None
        figure = f"its {judged.name} is {signed(values[among].mean(), 2)} {judged.unit} {bracket((low, high), 2)}"
        if high > 0:
            return f"the intact model does not show the contrast clearly: {figure}, and more items would decide it"
        if isinstance(self.scorer.items.stimuli, Prompts):
            return f"the intact model fails the task: {figure}"
        return f"the intact model does not show the contrast: {figure}"

    def judged_row(self, among: ItemMask, finding: Finding | None = None) -> dict[str, Any]:
        """`row`, with a finding's answer, and the change in `judged_by` beyond the controls' that it rests on."""
        finding = finding or self.finding(among)
        low, high = finding.interval or (None, None)
        return {
            **self.row(among),
            "answer": finding.answer,
            "judged_by": finding.measure or self.scorer.judged.name,
            "beyond": finding.estimate,
            "beyond_low": low,
            "beyond_high": high,
        }

    def baseline_row(self, among: ItemMask) -> dict[str, Any]:
        """The untrained model's score (`twin`) and the best no-model baseline (`floor`) on some items, as columns."""
        means = {rule: float(values[among].mean()) for rule, values in self.no_model.items()}
        best_rule = max(means, key=means.__getitem__, default=None)
        return {
            "twin": None if self.untrained is None else float(self.untrained[among].mean()),
            "floor": None if best_rule is None else means[best_rule],
            "floor_rule": best_rule,
        }

    def example_rows(self, **constants: Any) -> list[dict[str, Any]]:
        """A row for each item, averaged over seeds. A constant may also be a list with a value for each item."""
        count = len(self.items)
        columns = {name: value if isinstance(value, list) else [value] * count for name, value in constants.items()}
        for measure in (self.scorer.shown.name, self.scorer.judged.name):
            changes = self.changes(measure).mean(1)
            columns[f"baseline_{measure}"] = self.intact[measure].mean(0).tolist()
            columns[f"ablated_{measure}"] = self.ablated[measure].mean(0).tolist()
            columns[f"delta_{measure}"] = changes[0].tolist()
            if self.controls:
                columns[f"control_delta_{measure}"] = _mean_of_scored(changes[1:].T).tolist()
        return [
            item.row({name: values[row] for name, values in columns.items()}) for row, item in enumerate(self.items)
        ]


def baseline_warnings(outcome: Outcome, role: str) -> list[str]:
    """A warning for each baseline that the role's intact score does not clearly beat."""
    scorer, among = outcome.scorer, role_mask(outcome.items, role)
    if outcome.bootstrap.count_among(among) < 2:
        return []
    if reason := outcome.missing_preference(among):
        return [f"There is no verdict for {role_name(scorer, role)}: {reason}."]
    if not isinstance(scorer, ProbeScorer):
        return []

    baselines = {}
    if best_rule := outcome.baseline_row(among)["floor_rule"]:
        baselines[f"the no-model baseline '{best_rule}'"] = outcome.no_model[best_rule]
    if outcome.untrained is not None:
        baselines["the same probe on an untrained model"] = outcome.untrained

    scores, label, warnings = outcome.intact[scorer.shown.name].mean(0), scorer.shown.label, []
    for name, baseline in baselines.items():
        lowest_lead, _ = outcome.bootstrap.interval(scores - baseline, among)
        if not lowest_lead > 0:
            warnings.append(
                f"The {role} probe ({scores[among].mean():.1f} {label}) does not beat {name} "
                f"({baseline[among].mean():.1f} {label}) by a 95% interval. It may be reading position or the words "
                "themselves, not the role."
            )
    return warnings


def check_baselines(outcome: Outcome, roles: Sequence[str]) -> tuple[list[dict[str, Any]], list[str]]:
    """A row for each role beside its baselines, and warnings where it does not beat them or rests on few items."""
    rows, warnings = [], []
    for role in roles:
        among, name = role_mask(outcome.items, role), role_name(outcome.scorer, role)
        score = outcome.intact[outcome.scorer.shown.name][:, among].mean()
        rows.append({"role": name, "n": among.sum(), "score": score, **outcome.baseline_row(among)})
        warnings += baseline_warnings(outcome, role)
        warnings += size_warnings(outcome.bootstrap.count_among(among), f"sentences or items of {name}")
    return rows, warnings


def with_baselines(scorer: Scorer, items: Sequence[Any], intact: Scores | None = None) -> Outcome:
    """The outcome of no edit at all, with the baselines. `intact` are the items' scores, if they are known already."""
    if intact is None:
        (intact,) = scorer.score(items, [None])
    no_model, untrained = scorer.no_model_baselines(items), scorer.untrained_baseline(items)
    return Outcome(scorer, items, intact, intact, no_model=no_model, untrained=untrained)


def measure_baselines(
    scorer: Scorer, items: Sequence[Any], intact: Scores, roles: Sequence[str]
) -> tuple[list[dict[str, Any]], list[str]]:
    """`check_baselines`, for a study that has not measured the baselines yet."""
    return check_baselines(with_baselines(scorer, items, intact), roles)


def _for_language_loss(model: Model, text: Input, seed: int) -> Input:
    """A sentence without its question, asking for each next token, or in an encoder for some masked ones."""
    before, after = model.tokenizer.frame(model.causal)
    ids = np.array([*before, *text.ids[text.start : text.start + text.size], *after], np.int32)
    if model.causal:
        return replace(text, ids=ids, start=len(before), predicts=(np.arange(len(ids) - 1), ids[1:]))

    count = max(1, round(MASKED_SHARE * text.size))
    places = len(before) + generator("mask", seed, ids).permutation(text.size)[:count]
    masked = ids.copy()
    masked[places] = model.tokenizer.mask or 0
    return replace(text, ids=masked, start=len(before), predicts=(places, ids[places]))


def language_loss_effect(scorer: Scorer, edits: Sequence[Edit], sentences: int = LOSS_SENTENCES) -> Effect:
    """The change in each scored sentence's mean loss, under the target's edit and then under the controls'."""
    model = scorer.model
    if not model.causal and model.tokenizer.mask is None:
        raise ModelError("An encoder's language-model loss needs a tokenizer with a mask token.")
    distinct = {text.sentence: text for text in scorer.items.plain_texts() if text.size > 1}
    if not distinct:
        raise DataError("lm_loss= needs scored sentences of at least two tokens.")
    texts = sample(list(distinct.values()), min(sentences, scorer.items.limit or sentences), "language", scorer.seed)
    inputs = [_for_language_loss(model, text, scorer.seed) for text in texts]

    def mean_loss(states: States, batch: Batch) -> Evidence:
        total = -predicted_log_probs(model, states, batch).sum(1)
        return {"loss": total / batch.numbered("predicts", count_predicted)}

    by_edit = scorer.runner.run(
        inputs, model.n_layers, [None, *edits], mean_loss, "Language loss", "language loss", "predicting"
    )
    intact, ablated, *controls = (evidence["loss"] for evidence in by_edit)
    interval = bootstrap_of(texts, scorer.seed).interval(ablated - intact)
    return Effect(
        baseline=float(intact.mean()),
        ablated=float(ablated.mean()),
        delta=float((ablated - intact).mean()),
        interval=interval if np.isfinite(interval).all() else None,
        control_delta=float(np.mean(controls) - intact.mean()) if controls else None,
    )
