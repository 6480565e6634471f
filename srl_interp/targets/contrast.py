"""The paper's selection: principal components that separate the roles, and the neurons that load on them.

Choosing a role's neurons from their activations on a task's questions.

Selecting neurons by contrast: those that are higher for a role than for each of its rivals, in both functions.

A neuron is scored by its *worst* comparison. One that only marks subjects, or only noun phrases, fails some comparison
and so scores about zero, however well it tells the role from the average of the others.
"""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import scipy.stats
from jaxtyping import Float
from sklearn.decomposition import PCA

from srl_interp.data.corpus import UNKNOWN
from srl_interp.errors import DataError, NoNeuronsError
from srl_interp.scoring.profiles import Profile
from srl_interp.scoring.scorer import Among, Task
from srl_interp.stats.verdicts import MIN_ITEMS, SMALL_GROUP

COMPONENTS = 50
P_LIMIT = 1e-4
PER_COMPONENT = 5
PER_LAYER = 20

Pooled = Float[np.ndarray, "question neuron"]


def role_means(pooled: Pooled, roles: Sequence[str]) -> tuple[list[str], Float[np.ndarray, "role neuron"]]:
    labels = np.array(roles)
    names = sorted(set(roles))
    return names, np.stack([pooled[labels == name].mean(0, dtype=float) for name in names])


def select_by_pca(pooled: Pooled, roles: Sequence[str]) -> list[tuple[int, str]]:
    """One layer's selected neurons in order of choice, each with the role in which its mean is highest."""
    names, means = role_means(pooled, roles)
    if len(names) < 2 or not pooled.var(0).any():
        return []
    # Enough power iterations that the loadings do not depend on the solver's seed.
    pca = PCA(min(COMPONENTS, len(pooled) - 1, pooled.shape[1]), random_state=0, n_oversamples=30, iterated_power=7)
    if min(pooled.shape) <= 512:
        pca.set_params(svd_solver="full")
    components = pca.fit_transform(pooled).astype(float)
    labels = np.array(roles)
    real = np.flatnonzero(pca.explained_variance_ratio_ > 1e-9)
    f, p = scipy.stats.f_oneway(*(components[labels == name][:, real] for name in names))
    chosen: dict[int, str] = {}
    for component in real[[index for index in np.argsort(-f) if p[index] < P_LIMIT]]:
        for neuron in np.argsort(-np.abs(pca.components_[component]), kind="stable")[:PER_COMPONENT]:
            chosen.setdefault(int(neuron), names[means[:, neuron].argmax()])
    return list(chosen.items())[:PER_LAYER]


def effect_sizes(pooled: Pooled, roles: Sequence[str], role: str) -> Float[np.ndarray, " neuron"]:
    """Cohen's d of each neuron: the role's questions against all others."""
    inside = np.array(roles) == role
    return cohens_d(pooled[inside], pooled[~inside])


def cohens_d(group: Pooled, rest: Pooled) -> Float[np.ndarray, " neuron"]:
    """The difference between two groups' means, in their pooled standard deviation."""
    spread = np.sqrt((group.var(0) * len(group) + rest.var(0) * len(rest)) / (len(group) + len(rest) - 2))
    sizes: np.ndarray = (group.mean(0) - rest.mean(0)) / spread.clip(1e-12)
    return sizes


def labelled_rows(task: Task, role: str) -> tuple[list[int], list[str]]:
    """The profiled questions that take part in selection, and their roles. Unknown and very rare roles do not."""
    roles = task.labelled(role).roles
    counts = Counter(roles)
    rows = [row for row, name in enumerate(roles) if counts[name] >= MIN_ITEMS and name != UNKNOWN]
    if len({roles[row] for row in rows}) < 2:
        raise DataError(
            f"Selection compares roles, so it needs two with {MIN_ITEMS} questions each. "
            "Add another role, or use select='attribution' or neurons=."
        )
    return rows, [roles[row] for row in rows]


def pooled_activations(task: Task, block: int, rows: Sequence[int]) -> Pooled:
    """A block's neurons on some of the profiled questions."""
    return task.profiles.of("neurons", task.protocol.select_on, [block], pooled=True)[block].pooled[0, rows]


def assign_by_pca(task: Task, role: str, blocks: Sequence[int]) -> dict[tuple[int, int], str]:
    """(block, neuron) → role, for every neuron that PCA selects."""
    on = task.protocol.select_on
    rows, roles = labelled_rows(task, role)
    names = sorted(set(roles))
    task.profiles.of("neurons", on, blocks, pooled=True)
    key = task.runner.key(task.profiles.inputs(on), task.protocol.pooling, names)
    assigned = {}
    for block in blocks:

        def compute(block: int = block) -> dict[str, np.ndarray]:
            chosen = select_by_pca(pooled_activations(task, block, rows), roles)
            return {"chosen": np.array([(neuron, names.index(name)) for neuron, name in chosen], int).reshape(-1, 2)}

        for neuron, number in task.runner.cache.fetch("selection", [*key, block], compute)["chosen"].tolist():
            assigned[block, neuron] = names[number]
    return assigned


def choose_by_pca(task: Task, role: str) -> list[tuple[int, int]]:
    """The (block, neuron) below the readout that PCA gives to the role. There may be none."""
    return [pair for pair, owner in assign_by_pca(task, role, range(task.layer)).items() if owner == role]


def rank_by_pca(task: Task, role: str) -> list[tuple[int, int]]:
    """Every (block, neuron) below the readout: the role's own first, then the rest, each by effect size."""
    rows, roles = labelled_rows(task, role)
    if role not in roles:
        raise NoNeuronsError(f"{role} takes no part in PCA selection. Try select='attribution'.")
    selected = set(choose_by_pca(task, role))
    sizes = {
        (block, neuron): size
        for block in range(task.layer)
        for neuron, size in enumerate(effect_sizes(pooled_activations(task, block, rows), roles, role))
    }
    return sorted(sizes, key=lambda pair: (pair not in selected, -sizes[pair]))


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
