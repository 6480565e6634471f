"""Transfer: fit without one value of a column, such as a construction, and score on that value."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from functools import cache
from typing import Any

import numpy as np
import torch

from srl_interp.data.questions.columns import column_value, filled_columns
from srl_interp.engine.cache import Arrays
from srl_interp.engine.encoding import Encoded, hash_items
from srl_interp.methods.sites.recording import read_states
from srl_interp.methods.tasks.base import role_mask
from srl_interp.methods.tasks.samples import Samples
from srl_interp.methods.tasks.spans import QuestionTask
from srl_interp.readouts.base import Readout
from srl_interp.readouts.states import SentenceStates
from srl_interp.stats.sample_size import MIN_ITEMS
from srl_interp.support.errors import DataError, OptionError, suggest
from srl_interp.support.progress import progress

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


def _some_of(states: SentenceStates, items: Sequence[Encoded]) -> SentenceStates:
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

        def compute(train: list[Encoded] = train, scored: list[Encoded] = scored, roles: Any = roles) -> Arrays:
            readouts: dict[int, Readout] = {}
            for layer in layers:  # one at a time, since each needs a copy of the states

                def read(items: Sequence[Encoded], label: str, layer: int = layer) -> dict[int, SentenceStates]:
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
