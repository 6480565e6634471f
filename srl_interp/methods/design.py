"""Which questions an ablation scores: those of the role and of the other roles, and those of the four cells."""

from collections.abc import Sequence
from dataclasses import dataclass

from srl_interp.data.columns import column_value, filled_columns
from srl_interp.data.crossing import Crossing, find_crossing, function_of
from srl_interp.engine.encoding import Encoded
from srl_interp.support.errors import OptionError, suggest

from .experiment import Experiment
from .samples import MIN_QUESTIONS


@dataclass(frozen=True)
class Design:
    """The scored questions.

    Attributes:
        items: Those of the corpus that was asked for.
        added: Those of its companion, which then hold the cells.
        crossing: The role and its rival, if role and function can be told apart.
        obstacle: Otherwise, why they cannot.
    """

    role: str
    items: Sequence[Encoded]
    added: Sequence[Encoded] = ()
    crossing: Crossing | None = None
    obstacle: str | None = None

    def has_column(self, column: str) -> bool:
        """Whether the role's own questions have the column. If not, the companion's must."""
        own, added = ([i.example for i in part if i.example.role == self.role] for part in (self.items, self.added))
        if all(column_value(example, column) is None for example in (*own, *added)):
            known = suggest(column, filled_columns([*own, *added]))
            raise OptionError(f"No scored {self.role} question has a value in the column {column!r}. {known}")
        return any(column_value(example, column) is not None for example in own)


def plan(experiment: Experiment, role: str) -> Design:
    """The questions on which to test a role."""
    samples, companion = experiment.samples, experiment.samples.companion
    items = samples.of_role(role) + experiment.others(role)
    if experiment.kind.needs_lead:
        return Design(role, items, obstacle="a preference between sentences has no cells of role × function")
    if not experiment.protocol.crossed:
        return Design(
            role, items, obstacle=f"the {experiment.protocol.name} protocol does not cross role with function"
        )
    # A corpus that was chosen for scoring is crossed by its own columns if it has them.
    sources = [samples, companion] if samples.target is not samples.corpus else [companion or samples]
    fitted = experiment.fitted_roles(samples.fitted)
    for source in filter(None, sources):
        usable = [item for item in source.scorable if not fitted or item.example.role in fitted]
        if crossing := find_crossing([item.example for item in usable], role, MIN_QUESTIONS):
            pair = [item for item in usable if item.example.role in (role, crossing.rival)]
            pair = source.pick(pair, samples.limit and max(samples.limit, 8 * MIN_QUESTIONS), "cells")
            if source is companion:
                return Design(role, items, pair, crossing)
            known = set(map(id, items))
            return Design(role, [*items, *(item for item in pair if id(item) not in known)], (), crossing)
    if companion or any(function_of(example) for example in samples.pool):
        need = f"{role} and a rival role do not each have {MIN_QUESTIONS} scored questions as subject and elsewhere"
    else:
        need = f"{samples.target.name} has no column function, voice or construction that says which is the subject"
    return Design(role, items, obstacle=need)
