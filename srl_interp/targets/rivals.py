"""Selecting neurons by contrast: those that are higher for a role than for each of its rivals, in both functions.

A neuron is scored by its *worst* comparison. One that only marks subjects, or only noun phrases, fails some comparison
and so scores about zero, however well it tells the role from the average of the others.
"""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from jaxtyping import Float

from srl_interp.methods.sites.recording import Profile
from srl_interp.methods.tasks.base import Among, Task
from srl_interp.stats.sample_size import SMALL_GROUP
from srl_interp.support.errors import NoNeuronsError

from .pca import Pooled, cohens_d
from .selection import labelled_rows

CLEAR = 3.0
"""The t statistic that a neuron has to reach in every comparison."""


@dataclass(frozen=True)
class Margins:
    """Each neuron's worst comparison.

    Attributes:
        sizes: Its least Cohen's d.
        clear: Whether every comparison is clearly above zero.
        writes: Its least lead in activation, times the norm of its output weights. Cohen's d has no scale, and is as
            high for a neuron that only echoes the role as for one that puts it into the stream.
    """

    sizes: Float[np.ndarray, "block neuron"]
    clear: np.ndarray
    writes: Float[np.ndarray, "block neuron"]
    profiles: Sequence[Profile] = ()
    comparisons: Sequence[tuple[Among, Among]] = ()

    def contrasts(self, block: int, neuron: int) -> list[tuple[np.ndarray, Among, Among]]:
        """What a neuron's size is the least of: its values on the questions, and the two groups that are compared."""
        views = _views(self.profiles[block].pooled[..., neuron])
        return [(view, group, rest) for view in views for group, rest in self.comparisons]

    def ranking(self) -> list[tuple[int, int]]:
        """Every (block, neuron): the clear ones by what they write, then the rest by size."""
        order = np.lexsort((-np.where(self.clear, self.writes, self.sizes).ravel(), ~self.clear.ravel()))
        return [divmod(int(index), self.sizes.shape[1]) for index in order]


def _comparisons(task: Task, role: str) -> list[tuple[Among, Among]]:
    """The role against each other role that is common enough, and against its nearest rival within each function."""
    labelled, counts = task.labelled(role), Counter(labelled_rows(task, role)[1])
    if role not in counts:
        raise NoNeuronsError(f"{role} has too few questions to take part in selection. Try select='attribution'.")
    others = [name for name in counts if name != role]
    others = [name for name in others if counts[name] >= SMALL_GROUP] or others
    cells = list(labelled.cells.values())
    return [(labelled.mask(role), labelled.mask(name)) for name in others] + list(
        zip(cells[:2], cells[2:], strict=True)
    )


def _views(pooled: Float[np.ndarray, "pooling question neuron"]) -> list[Pooled]:
    """The activation on the answer, and if it was recorded, its lead over the whole sentence.

    The question names the role, so a neuron that only remembers the question is higher on the answer too. It has no
    lead, since it is as high on the other words.
    """
    return [pooled[0], *(pooled[0] - sentence for sentence in pooled[1:])]


def measure_margins(task: Task, role: str, blocks: Sequence[int]) -> Margins:
    """How well each neuron of these blocks sets the role apart from all its rivals."""
    profiles = task.profiles.of("neurons", task.protocol.select_on, blocks, pooled=True).values()
    weights = (task.model.backend.writing_weights("neurons", block).detach() for block in blocks)
    return margins_of(task, role, list(profiles), [rows.float().norm(dim=1).cpu().numpy() for rows in weights])


def margins_of(task: Task, role: str, profiles: Sequence[Profile], norms: Sequence[np.ndarray]) -> Margins:
    """The same for any units, from each block's profile and the norms of what its units write."""
    comparisons = _comparisons(task, role)
    weights = np.array([(a.sum() * b.sum() / (a.sum() + b.sum())) ** 0.5 for a, b in comparisons])
    sizes, clear, writes = [], [], []
    for profile, norm in zip(profiles, norms, strict=True):
        found = np.array([[cohens_d(view[a], view[b]) for a, b in comparisons] for view in _views(profile.pooled)])
        leads = [view[a].mean(0) - view[b].mean(0) for view in _views(profile.pooled) for a, b in comparisons]
        writes.append(np.min(leads, 0) * norm)
        sizes.append(found.min((0, 1)))
        clear.append((found * weights[:, None]).min((0, 1)) > CLEAR)
    return Margins(np.array(sizes), np.array(clear), np.array(writes), profiles, comparisons)


def unclear_warning(role: str, unit: str = "neuron") -> str:
    """What a result says when the best neurons had to stand in for clear ones."""
    return (
        f"No {unit} is clearly higher for {role} than for each rival role in both functions. The nearest were taken, "
        "and may be noise."
    )
