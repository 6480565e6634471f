"""`probe_layers`: where in the model's depth each role can be read, and whether that transfers to new wordings."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from functools import cache, partial
from typing import Any, NamedTuple

import numpy as np
import torch

from srl_interp.arguments import CacheOption, DataSource, ModelSource, Preset
from srl_interp.data.crossing import column_value, filled_columns
from srl_interp.data.splits import ALL, unit_noun
from srl_interp.engine.cache import Arrays, Cache
from srl_interp.engine.inputs import Question, hash_items
from srl_interp.engine.runner import Runner
from srl_interp.errors import DataError, OptionError, suggest
from srl_interp.models.loading import load_model
from srl_interp.models.names import is_folder
from srl_interp.models.torch_state import plain_torch
from srl_interp.probes.base import Probe, Scores, SentenceStates
from srl_interp.probing.results import TWIN, LayerProbes
from srl_interp.protocol import Protocol, Split
from srl_interp.results.tables import tabulate
from srl_interp.results.wording import Measure
from srl_interp.rounds import Round, Rounds, plan_rounds
from srl_interp.scoring.outcome import Outcome
from srl_interp.scoring.probe import ProbeScorer
from srl_interp.scoring.profiles import read_states
from srl_interp.scoring.questions import Questions, open_questions, resolve_corpus
from srl_interp.scoring.scorer import ItemValues, bootstrap_of, role_mask
from srl_interp.stats.verdicts import MIN_ITEMS, size_warnings, too_few
from srl_interp.study import USUAL_FOLDS, Study, check_splitting, needs_folds
from srl_interp.support.progress import progress
from srl_interp.training.runs import list_checkpoints

MOST_VALUES = 50
"""The most values that a held-out column may have, since each takes a fit."""

Rows = list[dict[str, Any]]


class _Stage(NamedTuple):
    """One of the models that are probed: its name in the tables, its place along training, and where it comes from."""

    name: str
    checkpoint: int | str | None
    source: Any


@plain_torch()
def probe_layers(
    model: ModelSource,
    *,
    data: DataSource = "auto",
    protocol: Preset = "crossed",
    twin: bool = True,
    hold_out: str | None = None,
    checkpoints: bool = False,
    revisions: Sequence[str] | None = None,
    after: Any = None,
    split: Split = "dev",
    score_on: DataSource = None,
    folds: int | None = None,
    limit: int | None = None,
    seed: int = 42,
    cache: CacheOption = True,
    device: str | None = None,
    dtype: str | None = None,
) -> LayerProbes:
    """Fit and score a probe at every layer, from one pass over each question.

    Args:
        model: A hub id, a short name such as pythia-70m, a folder, or a model in memory.
        data: A corpus's name, a file, a folder, or a table in memory. It supplies the training and the scored split.
        protocol: How roles are read, ablated and judged: a preset's name, or a `Protocol`.
        twin: Also probe an untrained model of the same architecture.
        hold_out: A column, such as construction. The table "transfer" then has each of its values scored by a probe
            that was fitted without it.
        checkpoints: `model` is a training run's folder: probe each of its checkpoints.
        revisions: `model` is a hub id: probe each of these branches.
        after: A second model to set beside the first, such as the same one after `frozen` training.
        split: The scored split. Keep the test split for confirming a finding.
        score_on: Another corpus to score: its `split`, or all of it if it came without splits.
        folds: Cross-validate: divide the whole corpus into this many folds, and score every item once. A small corpus
            without splits of its own gets 5 folds by default.
        limit: Sample about this many examples for each job, such as fitting or scoring.
        seed: Fixes everything that is drawn at random.
        cache: Whether to use the cache of probes and scores. A folder holds it there.
        device: Such as cpu or cuda:1. By default CUDA, else MPS, else the CPU.
        dtype: float32 by default; or bfloat16, float16 or float64.

    Returns:
        A `LayerProbes`, with a row for each model, layer and role.

    Examples:
        >>> list(si.probe_layers("pythia-70m", data="minimal-pairs", limit=40).to_frame()["model"].unique())
        ['model', 'untrained twin']
    """
    protocol = Protocol.named(protocol)
    stages = _stages(model, checkpoints, revisions, after)
    corpus = resolve_corpus(data, protocol)
    scored_corpus = None if score_on is None else resolve_corpus(score_on, protocol)

    scored_split = check_splitting(corpus, scored_corpus, split, folds)
    if scored_split == "dev" and scored_corpus is None and needs_folds(corpus):
        folds, scored_split = USUAL_FOLDS, ALL

    tables: dict[str, Rows] = {"main": [], "examples": [], "transfer": []}
    probed = {}
    for stage in stages:
        runner = Runner(load_model(stage.source, device=device, dtype=dtype), Cache.open(cache))
        questions = open_questions(
            runner.model, protocol, corpus, split=scored_split, score_on=scored_corpus, limit=limit, seed=seed
        )
        scorer = ProbeScorer(runner, protocol, questions)
        study = Study(scorer, scorer, folds=folds)
        rounds = plan_rounds(study, questions.scored_in_all_roles())
        baselines = _probe_model(rounds, stage, hold_out, tables)
        probed[stage.name] = runner.identity
    if twin:
        untrained = scorer.untrained()
        untrained_rounds = plan_rounds(Study(untrained, untrained, folds=folds), rounds.items)
        _probe_model(untrained_rounds, _Stage(TWIN, None, None), hold_out, tables)

    shown, scored = scorer.shown, rounds.items
    baseline_rows = [
        {"role": role, "floor": rule, shown.name: values[role_mask(scored, role)].mean()}
        for role in ("all", *_scored_roles(rounds))
        for rule, values in baselines.items()
    ]
    last_rows = [row for row in tables["main"] if row["model"] == stages[-1].name]
    best = max((row for row in last_rows if row["role"] == "all"), key=lambda row: row[shown.name])

    warnings = _size_warnings(rounds) + _baseline_warnings(last_rows, baseline_rows, shown)
    if lone_voices := dict.fromkeys(str(row["held_out"]) for row in tables["transfer"] if row["unseen_voice"]):
        warnings.append(
            f"Holding out {', '.join(lone_voices)} removes a whole voice from the fit. A probe that has seen one voice "
            "says nothing of the other, so a failure there is no evidence about the model."
        )

    stored = {name: tabulate(rows) for name, rows in tables.items() if rows}
    stored["floors"] = tabulate(baseline_rows) or dict.fromkeys(("role", "floor", shown.name), ())
    return LayerProbes(
        best_layer=best["layer"],
        best_f1=best[shown.name],
        depth=best["layer"] / scorer.model.n_layers,
        inconclusive=too_few(bootstrap_of(scored, seed).count, unit_noun(scored)),
        tables=stored,
        settings=study.settings(
            twin=twin, hold_out=hold_out, checkpoints=checkpoints, revisions=revisions, models=probed
        ),
        warnings=study.warnings(warnings),
    )


def _stages(model: Any, checkpoints: bool, revisions: Sequence[str] | None, after: Any) -> list[_Stage]:
    if sum((checkpoints, revisions is not None, after is not None)) > 1:
        raise OptionError("Give only one of checkpoints=, revisions= and after=.")
    if checkpoints:
        return [_Stage(f"step {step}", step, folder) for step, folder in list_checkpoints(model).items()]
    if revisions is not None:
        if not isinstance(model, str) or isinstance(revisions, str) or not revisions or is_folder(model):
            raise OptionError("revisions= is a list of a hub model's branches, such as ['step1000', 'step143000'].")
        return [_Stage(revision, revision, f"{model}@{revision}") for revision in revisions]
    if after is not None:
        return [_Stage("before", None, model), _Stage("after", None, after)]
    return [_Stage("model", None, model)]


def _probe_scorer(round: Round) -> ProbeScorer:
    assert isinstance(round.study.scorer, ProbeScorer)
    return round.study.scorer


def _scored_roles(rounds: Rounds) -> list[str]:
    """The roles that are scored, commonest first."""
    questions, present = rounds.study.scorer.items, {question.role for question in rounds.items}
    assert isinstance(questions, Questions)
    return [role for role in questions.roles if role in present]


def _probe_model(rounds: Rounds, stage: _Stage, hold_out: str | None, tables: dict[str, Rows]) -> dict[str, ItemValues]:
    """Fit and score a probe at each layer of one model, add its rows to the tables, and give the no-model baselines."""
    if hold_out is not None:
        tables["transfer"] += [{"model": stage.name, **row} for row in transfer_rows(rounds, hold_out)]

    layers = range(rounds.study.scorer.model.n_layers + 1)
    by_round = []
    for round in rounds:
        scorer, items = _probe_scorer(round), round.items
        probes = scorer.fit_layers(layers)
        baselines = probes[0].floors(scorer.items.train, items)
        scores = scorer.score_layers(items, probes).values()
        by_round.append([Outcome(scorer, items, own, own, no_model=baselines) for own in scores])
    outcomes = [rounds.join(own) for own in zip(*by_round, strict=True)]
    by_layer = {layer: outcome.intact for layer, outcome in zip(layers, outcomes, strict=True)}

    about = {"model": stage.name, "checkpoint": stage.checkpoint}
    tables["main"] += [about | row for row in _layer_rows(rounds, by_layer)]
    shown = rounds.study.scorer.shown.name
    for index, question in enumerate(rounds.items):
        own = {f"{shown}_layer_{layer}": scores[shown][:, index].mean() for layer, scores in by_layer.items()}
        tables["examples"].append(question.row({"model": stage.name, **own}))
    return dict(outcomes[0].no_model)


def _layer_rows(rounds: Rounds, by_layer: dict[int, Scores]) -> Iterator[dict[str, Any]]:
    scorer, scored = rounds.study.scorer, rounds.items
    shown, judged, bootstrap = scorer.shown, scorer.judged, bootstrap_of(scored, scorer.seed)
    for role in ("all", *_scored_roles(rounds)):
        among = role_mask(scored, role)
        for layer, scores in by_layer.items():
            values = scores[shown.name].mean(0)
            low, high = shown.within(bootstrap.interval(values, among))
            yield {
                "layer": layer,
                "role": role,
                "n": among.sum(),
                shown.name: values[among].mean(),
                "low": low,
                "high": high,
                judged.name: scores[judged.name][:, among].mean(),
            }


def _size_warnings(rounds: Rounds) -> list[str]:
    scored = rounds.items
    bootstrap, noun = bootstrap_of(scored, rounds.study.scorer.seed), unit_noun(scored)
    warnings = list(size_warnings(bootstrap.count, noun))
    rare = [role for role in _scored_roles(rounds) if bootstrap.count_among(role_mask(scored, role)) < MIN_ITEMS]
    if rare and bootstrap.count >= MIN_ITEMS:
        warnings.append(f"Fewer than {MIN_ITEMS} {noun} were scored for {', '.join(rare)}, too few to judge by.")
    return warnings


def _baseline_warnings(rows: Rows, baseline_rows: Rows, shown: Measure) -> list[str]:
    """A warning for all roles together, and one that lists the single roles, if no layer beats the best rule."""
    best_rule: dict[str, float] = {}
    for row in baseline_rows:
        best_rule[row["role"]] = max(row[shown.name], best_rule.get(row["role"], -np.inf))
    beaten = {row["role"] for row in rows if row["low"] > best_rule.get(row["role"], -np.inf)}

    warnings = []
    if "all" in best_rule and "all" not in beaten:
        warnings.append(
            f"No layer's probe clearly beats the no-model baseline of {best_rule['all']:.1f} {shown.label}."
        )
    if weak := sorted(best_rule.keys() - beaten - {"all"}):
        warnings.append(f"No layer's probe clearly beats the no-model baseline for: {', '.join(weak)}.")
    return warnings


def _questions_with(questions: Questions, column: str) -> Questions:
    """The questions whose scored split has the column: the corpus's own, or else its companion's."""
    sources = [source for source in (questions, questions.companion) if source]
    for source in sources:
        values = {column_value(example, column) for example in source.splits.scored} - {None}
        if len(values) > MOST_VALUES:
            raise OptionError(f"hold_out={column!r} has {len(values)} values, each a fit. The most is {MOST_VALUES}.")
        if values:
            return source
    known = filled_columns(example for source in sources for example in source.splits.scored)
    raise OptionError(f"No scored question has a value in the column {column!r}. {suggest(column, known)}")


def _states_of(states: SentenceStates, questions: Sequence[Question]) -> SentenceStates:
    """A copy of some questions' states."""
    row_of = {question: row for row, question in enumerate(states.items)}
    rows = [row_of[question] for question in questions]
    tokens = np.concatenate([np.arange(states.edges[row], states.edges[row + 1]) for row in rows])
    return SentenceStates(questions, states.values[torch.from_numpy(tokens).to(states.values.device)])


def _fit_and_score(
    scorer: ProbeScorer,
    training_states: Callable[[], dict[int, SentenceStates]],
    train: Sequence[Question],
    scored: Sequence[Question],
) -> Arrays:
    """Each layer's "scores" on some questions, and the "floors", with probes that are fitted on `train`."""

    def read(layer: int, questions: Sequence[Question], label: str) -> dict[int, SentenceStates]:
        return {layer: _states_of(training_states()[layer], questions)}

    probes: dict[int, Probe] = {}
    for layer in range(scorer.model.n_layers + 1):  # one at a time, since each needs a copy of the states
        fitting = scorer.fitting(train, [], scorer.roles_with_weights(train), [layer])
        probes |= scorer.kind.fit(replace(fitting, read=partial(read, layer)))
    by_layer = scorer.score_layers(scored, probes)
    return {
        "scores": np.array([scores[scorer.shown.name].mean(0) for scores in by_layer.values()]),
        "floors": np.array(list(probes[0].floors(train, scored).values())).reshape(-1, len(scored)),
    }


def _score_without(
    scorer: ProbeScorer,
    questions: Questions,
    training_states: Callable[[], dict[int, SentenceStates]],
    column: str,
    value: Any,
) -> tuple[list[Question], Arrays]:
    """The scored questions that have a value in a column, and `_fit_and_score` of probes that never saw that value."""
    train = [question for question in questions.train if question.column(column) != value]
    scored = [question for question in questions.scorable if question.column(column) == value]
    if scorer.kind.traits.by_role:
        roles = scorer.roles_with_weights(train)
        scored = [question for question in scored if question.role in roles]
    if not train or not scored:
        return [], {}
    scored = questions.pick(scored, questions.limit, "transfer")

    key = scorer.runner.key(scored, hash_items(train), scorer.protocol.to_dict(), scorer.seed)
    compute = partial(_fit_and_score, scorer, training_states, train, scored)
    return scored, scorer.runner.cache.fetch("transfer", key, compute)


def transfer_rows(rounds: Rounds, column: str) -> Iterator[dict[str, Any]]:
    """Fit without each value of a column in turn, and score on that value: a row for each value, layer and role.

    Only the corpus that has the column is fitted on, since another could hold the same constructions unlabelled.
    """
    scorer = rounds.study.scorer
    assert isinstance(scorer, ProbeScorer)
    questions, shown = _questions_with(scorer.items, column), scorer.shown
    layers = range(scorer.model.n_layers + 1)
    in_folds = rounds.study.folds and questions is scorer.items
    sources = [_probe_scorer(round).items for round in rounds] if in_folds else [questions]
    states = [cache(partial(read_states, scorer.model, source.train, layers)) for source in sources]

    values = {question.column(column) for question in questions.scorable} - {None}
    for value in progress("Holding out", sorted(values, key=str)):
        by_fold = [_score_without(scorer, *own, column, value) for own in zip(sources, states, strict=True)]
        scored = [question for own, _ in by_fold for question in own]
        if not scored:
            raise DataError(
                f"Without {column} = {value!r}, too few training questions of its roles are left to fit on."
            )
        parts = [arrays for own, arrays in by_fold if own]
        found = {"scores": np.concatenate([arrays["scores"] for arrays in parts], 1)}
        rules = min(len(arrays["floors"]) for arrays in parts)
        found["floors"] = np.concatenate([arrays["floors"][:rules] for arrays in parts], 1)
        train = [question for question in questions.train if question.column(column) != value]
        bootstrap = bootstrap_of(scored, scorer.seed)
        unseen_voice = not {one.example.voice for one in scored} <= {one.example.voice for one in train}

        for role in ("all", *sorted({question.role for question in scored})):
            among = role_mask(scored, role)
            if role != "all" and among.sum() < MIN_ITEMS:
                continue
            for layer, scores in zip(layers, found["scores"], strict=True):
                low, high = shown.within(bootstrap.interval(scores, among))
                yield {
                    column: value,
                    "held_out": value,
                    "layer": layer,
                    "role": role,
                    "n": among.sum(),
                    shown.name: scores[among].mean(),
                    "low": low,
                    "high": high,
                    "floor": max(found["floors"][:, among].mean(1), default=None),
                    "unseen_voice": unseen_voice,
                    "corpus": questions.name,
                }
