"""Transfer: fit without one value of a column, such as a construction, and score on that value.

`probe_layers`: where in the model's depth each role can be read.
"""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from functools import cache
from typing import Any

import numpy as np
import torch

from srl_interp.arguments import CacheOption, DataSource, ModelSource, Preset
from srl_interp.data.corpus import example_row
from srl_interp.data.crossing import column_value, filled_columns
from srl_interp.data.splits import unit_noun
from srl_interp.engine.cache import Arrays, Cache
from srl_interp.engine.inputs import Question, hash_items
from srl_interp.engine.runner import Runner
from srl_interp.errors import DataError, OptionError, suggest
from srl_interp.models.loading import load_model
from srl_interp.models.names import is_folder
from srl_interp.models.torch_state import plain_torch
from srl_interp.probes.base import Probe, SentenceStates
from srl_interp.probing.results import TWIN, LayerProbes
from srl_interp.protocol import Protocol, Split
from srl_interp.results.tables import tabulate
from srl_interp.results.wording import Measure
from srl_interp.scoring.answers import open_questions, resolve_corpus
from srl_interp.scoring.probe import QuestionTask
from srl_interp.scoring.profiles import read_states
from srl_interp.scoring.questions import Samples
from srl_interp.scoring.scorer import role_mask
from srl_interp.stats.verdicts import MIN_ITEMS, size_warnings, too_few
from srl_interp.study import Study
from srl_interp.support.progress import progress
from srl_interp.training.runs import list_checkpoints

MOST_VALUES = 50


def samples_with(samples: Samples, column: str) -> Samples:
    """The samples whose scored questions have the column: the corpus's own, else its companion's."""
    candidates = [source for source in (samples, samples.companion) if source]
    for source in candidates:
        values = {column_value(example, column) for example in source.pool} - {None}
        if len(values) > MOST_VALUES:
            raise OptionError(f"hold_out={column!r} has {len(values)} values, each a fit. The most is {MOST_VALUES}.")
        if values:
            return source
    known = filled_columns(example for source in candidates for example in source.pool)
    raise OptionError(f"No scored question has a value in the column {column!r}. {suggest(column, known)}")


def _some_of(states: SentenceStates, items: Sequence[Question]) -> SentenceStates:
    rows = {id(item): row for row, item in enumerate(states.items)}
    tokens = np.concatenate([np.arange(*states.edges[rows[id(item)] :][:2]) for item in items])
    return SentenceStates(items, states.values[torch.from_numpy(tokens).to(states.values.device)])


def transfer_rows(task: QuestionTask, column: str) -> Iterator[dict[str, Any]]:
    """A row for each held-out value, layer and role.

    Only the corpus that has the column is fitted on, since another could hold the same constructions unlabelled.
    """
    samples, shown = samples_with(task.samples, column), task.kind.shown.name
    layers = range(task.model.n_layers + 1)
    stored = cache(lambda: read_states(task.model, samples.train, layers))
    values = list(dict.fromkeys(column_value(item.example, column) for item in samples.scorable))
    for value in progress("Holding out", sorted((value for value in values if value is not None), key=str)):
        train = [item for item in samples.train if column_value(item.example, column) != value]
        roles = task.fitter.roles_of(train)
        scored = [item for item in samples.scorable if column_value(item.example, column) == value]
        scored = [item for item in scored if item.role in roles or not task.kind.traits.by_role]
        if not train or not scored:
            raise DataError(
                f"Without {column} = {value!r}, too few training questions of its roles are left to fit on."
            )
        scored = samples.pick(scored, samples.limit, "transfer")

        def compute(train: list[Question] = train, scored: list[Question] = scored, roles: Any = roles) -> Arrays:
            readouts: dict[int, Probe] = {}
            for layer in layers:  # one at a time, since each needs a copy of the states

                def read(items: Sequence[Question], label: str, layer: int = layer) -> dict[int, SentenceStates]:
                    return {layer: _some_of(stored()[layer], items)}

                readouts |= task.kind.fit(replace(task.fitter.fitting(train, [], roles, [layer]), read=read))
            scores = np.array([part[shown].mean(0) for part in task.fitter.score_layers(scored, readouts).values()])
            return {
                "scores": scores,
                "floors": np.array([*readouts[0].floors(train, scored).values()]).reshape(-1, len(scored)),
            }

        key = task.runner.key(scored, hash_items(train), task.protocol.to_dict(), task.seed)
        found, bootstrap = task.runner.cache.fetch("transfer", key, compute), task.bootstrap(scored)
        unseen_voice = not {item.example.voice for item in scored} <= {item.example.voice for item in train}
        for role in ("all", *sorted({item.role for item in scored})):
            if (among := role_mask(scored, role)).sum() < MIN_ITEMS and role != "all":
                continue
            floor = max(found["floors"][:, among].mean(1), default=None)
            for layer, scores in zip(layers, found["scores"], strict=True):
                low, high = task.kind.shown.within(bootstrap.interval(scores, among))
                row = {"held_out": value, "layer": layer, "role": role, "n": among.sum(), shown: scores[among].mean()}
                row |= {"low": low, "high": high, "floor": floor, "unseen_voice": unseen_voice}
                yield {column: value, **row, "corpus": samples.target.name}


def _series(model: Any, checkpoints: bool, revisions: Sequence[str] | None, after: Any) -> list[tuple[str, Any, Any]]:
    """Each model's label, its place along training if it has one, and its source."""
    if sum((checkpoints, revisions is not None, after is not None)) > 1:
        raise OptionError("Give only one of checkpoints=, revisions= and after=.")
    if checkpoints:
        return [(f"step {step}", step, folder) for step, folder in list_checkpoints(model).items()]
    if revisions is not None:
        if not isinstance(model, str) or isinstance(revisions, str) or not revisions or is_folder(model):
            raise OptionError("revisions= is a list of a hub model's branches, such as ['step1000', 'step143000'].")
        return [(revision, revision, f"{model}@{revision}") for revision in revisions]
    return [("model", None, model)] if after is None else [("before", None, model), ("after", None, after)]


def _floor_warnings(rows: Sequence[dict[str, Any]], floors: Sequence[dict[str, Any]], shown: Measure) -> list[str]:
    """A warning for all roles together, and one that lists the single roles, if no layer beats the highest floor."""
    highest = {row["role"]: row[shown.name] for row in sorted(floors, key=lambda row: row[shown.name])}
    weak = [role for role in highest if not any(row["role"] == role and row["low"] > highest[role] for row in rows)]
    warnings = []
    if "all" in weak:
        warnings.append(f"No layer's readout clearly beats the no-model floor of {highest['all']:.1f} {shown.label}.")
    if roles := sorted(set(weak) - {"all"}):
        warnings.append(f"No layer's readout clearly beats the no-model floor for: {', '.join(roles)}.")
    return warnings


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
    limit: int | None = None,
    seed: int = 42,
    cache: CacheOption = True,
    device: str | None = None,
    dtype: str | None = None,
) -> LayerProbes:
    """Fit and score a readout at every layer, from one pass over each question.

    Args:
        model: A hub id, a short name such as pythia-70m, a folder, or a model in memory.
        data: A corpus's name, a file, a folder, or a table in memory. It supplies the training and the scored split.
        protocol: How roles are read, removed and judged: a preset's name, or a `Protocol`.
        twin: Also probe an untrained model of the same architecture.
        hold_out: A column, such as construction. The table "transfer" then has each of its values scored by a readout
            that was fitted without it.
        checkpoints: `model` is a training run's folder: probe each of its checkpoints.
        revisions: `model` is a hub id: probe each of these branches.
        after: A second model to set beside the first, such as the same one after `frozen` training.
        split: The scored split. Keep the test split for confirming a finding.
        score_on: Another corpus to score: its `split`, or all of it if it came without splits.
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
    corpus = resolve_corpus(data, protocol)
    scored_on = None if score_on is None else resolve_corpus(score_on, protocol)

    def tasks() -> Iterator[tuple[str, Any, QuestionTask]]:
        for name, place, source in _series(model, checkpoints, revisions, after):
            runner = Runner(load_model(source, device=device, dtype=dtype), Cache.open(cache))
            last = open_questions(runner, protocol, corpus, split=split, score_on=scored_on, limit=limit, seed=seed)
            yield name, place, last
        if twin:
            yield TWIN, None, last.untrained()

    rows, examples, transfer, probed = [], [], [], {}
    for name, place, task in tasks():
        samples = task.samples
        items = samples.of_all_roles()
        if hold_out is not None:
            transfer += [{"model": name, **row} for row in transfer_rows(task, hold_out)]
        readouts = task.fitter.fit(range(task.model.n_layers + 1))
        scores, bootstrap = task.fitter.score_layers(items, readouts), task.bootstrap(items)
        shown, judged = task.kind.shown, task.kind.judged
        for role in ("all", *samples.roles):
            among = role_mask(items, role)
            for layer, scored in scores.items():
                values = scored[shown.name].mean(0)
                low, high = task.kind.shown.within(bootstrap.interval(values, among))
                row = {"model": name, "checkpoint": place, "layer": layer, "role": role, "n": among.sum()}
                row |= {shown.name: values[among].mean(), "low": low, "high": high}
                rows.append(row | {judged.name: scored[judged.name][:, among].mean()})
        for index, item in enumerate(items):
            by_layer = {
                f"{shown.name}_layer_{layer}": scored[shown.name][:, index].mean() for layer, scored in scores.items()
            }
            examples.append(example_row(item.example, {"model": name, **by_layer}))
        if name != TWIN:
            main, probed[name] = task, task.runner.identity
    floors = readouts[0].floors(samples.train, items)
    floor_rows = [
        {"role": role, "floor": name, shown.name: values[role_mask(items, role)].mean()}
        for role in ("all", *samples.roles)
        for name, values in floors.items()
    ]
    best = max(
        (row for row in rows if row["role"] == "all" and row["model"] == list(probed)[-1]), key=lambda r: r[shown.name]
    )
    noun = unit_noun(items)
    warnings = list(size_warnings(bootstrap.count, noun))
    rare = [role for role in samples.roles if too_few(bootstrap.count_among(role_mask(items, role)), noun)]
    if rare and bootstrap.count >= MIN_ITEMS:
        warnings.append(f"Fewer than {MIN_ITEMS} {noun} were scored for {', '.join(rare)}, too few to judge by.")
    warnings += _floor_warnings([row for row in rows if row["model"] == best["model"]], floor_rows, shown)
    if alone := list(dict.fromkeys(str(row["held_out"]) for row in transfer if row["unseen_voice"])):
        warnings.append(
            f"Holding out {', '.join(alone)} removes a whole voice from the fit. A readout that has seen one voice "
            "says nothing of the other, so a failure there is no evidence about the model."
        )
    options: dict[str, Any] = {
        "twin": twin,
        "hold_out": hold_out,
        "checkpoints": checkpoints,
        "revisions": revisions,
        "models": probed,
    }
    return LayerProbes(
        best_layer=best["layer"],
        best_f1=best[shown.name],
        depth=best["layer"] / main.model.n_layers,
        inconclusive=too_few(bootstrap.count, noun),
        tables={
            "main": tabulate(rows),
            "floors": tabulate(floor_rows) or dict.fromkeys(("role", "floor", shown.name), ()),
            "examples": tabulate(examples),
            **({"transfer": tabulate(transfer)} if transfer else {}),
        },
        **Study(main, main).conclude(warnings, **options),
    )
