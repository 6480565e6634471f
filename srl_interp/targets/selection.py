"""The three ways to select units for a role.

- Attribution, the default, goes by their effect: gradient × (replacement − activation) estimates what ablating each
  unit would do.
- PCA is the way of Griffiths and Musolesi: principal components that separate the roles, and the neurons that load on
  them.
- Contrast scores a unit by its *worst* comparison with another role. One that only marks subjects, or only noun
  phrases, fails some comparison and so scores about zero.
"""

from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from functools import partial

import numpy as np
import scipy.stats
import torch
from einops import reduce
from jaxtyping import Bool, Float
from sklearn.decomposition import PCA
from torch import Tensor

from srl_interp.data.corpus import UNKNOWN
from srl_interp.data.crossing import function_of
from srl_interp.engine.batching import Batch
from srl_interp.engine.cache import Arrays, Cache
from srl_interp.engine.edits import Edit
from srl_interp.engine.runner import map_batches, shared_rows
from srl_interp.errors import DataError, NoNeuronsError
from srl_interp.results.wording import MARGIN
from srl_interp.scoring.answers import Choices
from srl_interp.scoring.edits import Intervention
from srl_interp.scoring.profiles import Profile
from srl_interp.scoring.questions import Questions
from srl_interp.scoring.scorer import Item, ItemMask, Scorer, inputs_of
from srl_interp.stats.verdicts import MIN_ITEMS, SMALL_GROUP
from srl_interp.targets.base import Unit

# By attribution.

ESTIMATE_ON = 400
"""The number of the role's training items on which effects are estimated."""
LEAST_MARGIN = 1.0
"""In nats. A change is taken as a share of at least this, so that a margin near zero cannot blow it up."""

UnitScores = Float[np.ndarray, "block unit"]


def estimate_effects(
    scorer: Scorer, items: Sequence[Item], everything: Intervention, measures: Sequence[str]
) -> Arrays:
    """Means over the items: each measure's "intact" value, and the "effects" on it of ablating each coordinate.

    Args:
        everything: The edit that would ablate all the coordinates that could be chosen.
    """
    model, layer, inputs = scorer.model, scorer.layer, inputs_of(items)

    @torch.enable_grad()
    def estimate(batch: Batch) -> tuple[Tensor, Float[Tensor, "measure block coordinate"]]:
        tracked: dict[int, tuple[Tensor, Tensor]] = {}
        distinct, to_all_rows = shared_rows(batch, [everything])
        state = model.run(distinct.tokens, distinct.mask, hooks=everything.tracking_hooks(model, tracked), layer=layer)
        evidence = scorer.evidence(to_all_rows(batch.watched(state, layer)), batch)
        totals = [evidence[measure].mean(0).sum() for measure in measures]

        edited = distinct.positions(everything.positions)[..., None]
        changes, handles = [], []
        for block in everything.blocks:
            activation, handle = tracked[block]
            changes.append((everything.replacement(model, block, distinct) - activation.flatten(2)) * edited)
            handles.append(handle)

        effects = []
        for total in totals:
            gradients = torch.autograd.grad(total, handles, retain_graph=True)
            products = (gradient.flatten(2) * change for gradient, change in zip(gradients, changes, strict=True))
            effects.append(torch.stack([product.float().sum((0, 1)) for product in products]))
        return torch.stack(totals).detach(), torch.stack(effects)

    def compute() -> Arrays:
        by_batch = [sums for _, sums in map_batches(model, inputs, estimate, "Attributing", weight=2)]
        intact, effects = (torch.stack(sums).cpu().double().sum(0).numpy() for sums in zip(*by_batch, strict=True))
        return {"intact": intact / len(items), "effects": effects / len(items)}

    cache = scorer.runner.cache if everything.key() else Cache(None)
    key = scorer.runner.key(inputs, everything.key(), scorer.key(), layer, measures)
    return cache.fetch("attribution", key, compute)


@dataclass(frozen=True, kw_only=True)
class Attribution:
    """What gradients say of every unit of some blocks.

    Attributes:
        scores: How well each suits the role. The lowest is the best.
        effects: The estimated change in the role's `measure` if each were ablated alone.
        intact: That measure in the intact model, as a mean over `items` training items.
    """

    blocks: Sequence[int]
    scores: UnitScores
    effects: UnitScores
    measure: str
    intact: float
    items: int

    def ranking(self) -> list[Unit]:
        """Every (block, unit), the lowest score first."""
        rows, units = np.unravel_index(np.argsort(self.scores, axis=None, kind="stable"), self.scores.shape)
        return [(self.blocks[row], unit) for row, unit in zip(rows.tolist(), units.tolist(), strict=True)]


def attribute(
    scorer: Scorer, role: str, everything: Intervention, *, unit_size: int = 1, size: int = ESTIMATE_ON
) -> Attribution:
    """Score each unit of an edit for the role, on about `size` training items.

    A score is the sum of up to three estimates:

    1. the change in the margin over the rival role, as a share of that margin, in the function where it harms least;
    2. the change in the role's own log-probability;
    3. the harm to the log-probability of the other roles, if there is any, which counts against the unit.

    Without a margin over a rival, the second is taken in the function where it harms least.

    Args:
        unit_size: How many coordinates make a unit, as those of a head do.
    """
    training, own_answer = scorer.items.training_sample(role, size), scorer.judged.name

    def estimate(items: Sequence[Item], *measures: str) -> tuple[np.ndarray, np.ndarray]:
        found = estimate_effects(scorer, items, everything, measures)
        by_unit = reduce(found["effects"], "measure block (unit part) -> measure block unit", "sum", part=unit_size)
        return found["intact"], by_unit

    measures = (MARGIN.name, own_answer) if training.by_margin else (own_answer,)
    estimates = [estimate(items, *measures) for items in training.groups]
    if training.by_margin:
        margin_shares = [changes[0] / max(intact[0], LEAST_MARGIN) for intact, changes in estimates]
        scores = np.max(margin_shares, 0) + np.mean([changes[1] for _, changes in estimates], 0)
    else:
        scores = np.max([changes[0] for _, changes in estimates], 0)

    if training.others:
        _, (others_change,) = estimate(training.others, own_answer)
        scores = scores - np.minimum(others_change, 0)

    counts = [len(items) for items in training.groups]
    return Attribution(
        blocks=everything.blocks,
        scores=np.asarray(scores),
        effects=np.average([changes[0] for _, changes in estimates], 0, counts),
        measure=MARGIN.name if training.by_margin else scorer.judged.label,
        intact=float(np.average([intact[0] for intact, _ in estimates], 0, counts)),
        items=sum(counts),
    )


def measure_effects(scorer: Scorer, role: str, edits: Sequence[Edit], size: int) -> Float[np.ndarray, " edit"]:
    """What each edit really does to the measure that selection goes by, on about `size` training items."""
    training = scorer.items.training_sample(role, size)
    items = [item for group in training.groups for item in group]
    measure = MARGIN.name if training.by_margin else scorer.judged.name
    intact, *ablated = scorer.score(items, [None, *edits], "Confirming the selection")
    return np.array([scores[measure].mean() - intact[measure].mean() for scores in ablated])


# By PCA and by contrast, which compare activations between roles.

COMPONENTS = 50
P_LIMIT = 1e-4
PER_COMPONENT = 5
PER_BLOCK = 20
CLEAR = 3.0
"""The t statistic that a unit has to reach in every comparison."""

Pooled = Float[np.ndarray, "question neuron"]


@dataclass(frozen=True)
class Labels:
    """What each of the inputs that selection profiles stands for.

    Attributes:
        roles: Its role, or for a pair of sentences which of the two it is.
        functions: Its grammatical function, if that is known.
        cells: (role, function) → its inputs, for the role and its rival, the role's own first. It may be empty.
    """

    roles: Sequence[str]
    functions: Sequence[str | None]
    cells: Mapping[tuple[str, str], ItemMask] = field(default_factory=dict)

    def mask(self, role: str) -> ItemMask:
        return np.array(self.roles) == role


def label_inputs(scorer: Scorer, role: str) -> Labels:
    """The labels of the inputs that selection profiles, in the order of a profile's pooled rows."""
    items = scorer.items
    if isinstance(items, Questions):
        examples = [question.example for question in items.selected_on]
        cells = {}
        if crossing := items.selection_crossing(role):
            own_cells = [crossing.cell_of(example) for example in examples]
            cells = {cell: np.array([own == cell for own in own_cells]) for cell in crossing.cells}
        return Labels([example.role for example in examples], [function_of(example) for example in examples], cells)

    roles = [role] * len(scorer.profiles.inputs(scorer.protocol.select_on))
    if isinstance(items, Choices):
        sides = (role, "the other text")
        roles = [side for choice in items.selected_on for side in sides[: len(choice.texts)]]
    return Labels(roles, [None] * len(roles))


def compared_rows(scorer: Scorer, role: str) -> tuple[list[int], list[str]]:
    """The profiled inputs that take part in selection, and their roles. Unknown and very rare roles do not."""
    roles = label_inputs(scorer, role).roles
    counts = Counter(roles)
    rows = [row for row, name in enumerate(roles) if counts[name] >= MIN_ITEMS and name != UNKNOWN]
    if len({roles[row] for row in rows}) < 2:
        raise DataError(
            f"Selection compares roles, so it needs two with {MIN_ITEMS} questions each. "
            "Add another role, or use select='attribution' or neurons=."
        )
    return rows, [roles[row] for row in rows]


def pooled_activations(scorer: Scorer, block: int, rows: Sequence[int]) -> Pooled:
    """A block's neurons on some of the profiled inputs."""
    profile = scorer.profiles.of("neurons", scorer.protocol.select_on, [block], pooled=True)[block]
    return profile.pooled[0, rows]


def cohens_d(group: Pooled, rest: Pooled) -> Float[np.ndarray, " neuron"]:
    """The difference between two groups' means, in their pooled standard deviation."""
    spread = np.sqrt((group.var(0) * len(group) + rest.var(0) * len(rest)) / (len(group) + len(rest) - 2))
    return np.asarray((group.mean(0) - rest.mean(0)) / spread.clip(1e-12))


def effect_sizes(pooled: Pooled, roles: Sequence[str], role: str) -> Float[np.ndarray, " neuron"]:
    """Cohen's d of each neuron: the role's questions against all others."""
    own = np.array(roles) == role
    return cohens_d(pooled[own], pooled[~own])


def select_by_pca(pooled: Pooled, roles: Sequence[str]) -> list[tuple[int, str]]:
    """One block's selected neurons in order of choice, each with the role in which its mean is highest."""
    labels, names = np.array(roles), sorted(set(roles))
    if len(names) < 2 or not pooled.var(0).any():
        return []
    role_means = np.stack([pooled[labels == name].mean(0, dtype=float) for name in names])

    # Enough power iterations that the loadings do not depend on the solver's seed.
    pca = PCA(min(COMPONENTS, len(pooled) - 1, pooled.shape[1]), random_state=0, n_oversamples=30, iterated_power=7)
    if min(pooled.shape) <= 512:
        pca.set_params(svd_solver="full")
    components = pca.fit_transform(pooled).astype(float)

    varying = np.flatnonzero(pca.explained_variance_ratio_ > 1e-9)
    f_values, p_values = scipy.stats.f_oneway(*(components[labels == name][:, varying] for name in names))
    separating = varying[[index for index in np.argsort(-f_values) if p_values[index] < P_LIMIT]]

    chosen: dict[int, str] = {}
    for component in separating:
        for neuron in np.argsort(-np.abs(pca.components_[component]), kind="stable")[:PER_COMPONENT]:
            chosen.setdefault(int(neuron), names[role_means[:, neuron].argmax()])
    return list(chosen.items())[:PER_BLOCK]


def assign_by_pca(scorer: Scorer, role: str, blocks: Sequence[int]) -> dict[Unit, str]:
    """(block, neuron) → role, for every neuron of these blocks that PCA selects."""
    split = scorer.protocol.select_on
    rows, roles = compared_rows(scorer, role)
    names = sorted(set(roles))
    scorer.profiles.of("neurons", split, blocks, pooled=True)  # all blocks from one pass

    def select_in(block: int) -> Arrays:
        chosen = select_by_pca(pooled_activations(scorer, block, rows), roles)
        return {"chosen": np.array([(neuron, names.index(name)) for neuron, name in chosen], int).reshape(-1, 2)}

    key = scorer.runner.key(scorer.profiles.inputs(split), scorer.protocol.pooling, names)
    assigned: dict[Unit, str] = {}
    for block in blocks:
        chosen = scorer.runner.cache.fetch("selection", [*key, block], partial(select_in, block))["chosen"]
        assigned |= {(block, neuron): names[number] for neuron, number in chosen.tolist()}
    return assigned


def choose_by_pca(scorer: Scorer, role: str) -> list[Unit]:
    """The neurons below the probe that PCA gives to the role. There may be none."""
    return [unit for unit, owner in assign_by_pca(scorer, role, range(scorer.layer)).items() if owner == role]


def rank_by_pca(scorer: Scorer, role: str) -> list[Unit]:
    """Every neuron below the probe: the role's own first, then the rest, each by effect size."""
    rows, roles = compared_rows(scorer, role)
    if role not in roles:
        raise NoNeuronsError(f"{role} takes no part in PCA selection. Try select='attribution'.")
    selected = set(choose_by_pca(scorer, role))
    sizes = {}
    for block in range(scorer.layer):
        for neuron, size in enumerate(effect_sizes(pooled_activations(scorer, block, rows), roles, role)):
            sizes[block, neuron] = size
    return sorted(sizes, key=lambda unit: (unit not in selected, -sizes[unit]))


@dataclass(frozen=True)
class Contrasts:
    """Each unit's worst comparison of a role with another.

    Attributes:
        sizes: Its least Cohen's d.
        clear: Whether every comparison is clearly above zero.
        writes: Its least lead in activation, times the norm of its output weights. Cohen's d has no scale, and is as
            high for a unit that only echoes the role as for one that puts it into the stream.
        comparisons: The pairs of groups of questions that were compared.
    """

    sizes: Float[np.ndarray, "block unit"]
    clear: Bool[np.ndarray, "block unit"]
    writes: Float[np.ndarray, "block unit"]
    profiles: Sequence[Profile]
    comparisons: Sequence[tuple[ItemMask, ItemMask]]

    def compared_values(self, block: int, unit: int) -> list[tuple[np.ndarray, ItemMask, ItemMask]]:
        """What a unit's size is the least of: its values on the questions, and the two groups that are compared."""
        views = _views(self.profiles[block].pooled[..., unit])
        return [(view, group, rest) for view in views for group, rest in self.comparisons]

    def ranking(self) -> list[Unit]:
        """The clear units by what they write, and then the others by their size."""
        strength = np.where(self.clear, self.writes, self.sizes).ravel()
        order = np.lexsort((-strength, ~self.clear.ravel()))
        return [divmod(int(index), self.sizes.shape[1]) for index in order]


def _comparisons(scorer: Scorer, role: str) -> list[tuple[ItemMask, ItemMask]]:
    """The role against each other role that is common enough, and against its rival within each function."""
    labels, counts = label_inputs(scorer, role), Counter(compared_rows(scorer, role)[1])
    if role not in counts:
        raise NoNeuronsError(f"{role} has too few questions to take part in selection. Try select='attribution'.")
    others = [name for name in counts if name != role]
    others = [name for name in others if counts[name] >= SMALL_GROUP] or others
    cells = list(labels.cells.values())
    within_functions = list(zip(cells[:2], cells[2:], strict=True))
    return [(labels.mask(role), labels.mask(name)) for name in others] + within_functions


def _views(pooled: Float[np.ndarray, "pooling question neuron"]) -> list[Pooled]:
    """The activation on the answer, and if it was recorded, its lead over the whole sentence.

    The question names the role, so a neuron that only remembers the question is higher on the answer too. It has no
    lead, since it is as high on the other words.
    """
    return [pooled[0], *(pooled[0] - sentence for sentence in pooled[1:])]


def contrast_units(scorer: Scorer, role: str, profiles: Sequence[Profile], norms: Sequence[np.ndarray]) -> Contrasts:
    """How well some units set the role apart, from each block's profile and the norms of what its units write."""
    comparisons = _comparisons(scorer, role)
    t_per_d = np.array([(a.sum() * b.sum() / (a.sum() + b.sum())) ** 0.5 for a, b in comparisons])
    sizes, clear, writes = [], [], []
    for profile, norm in zip(profiles, norms, strict=True):
        views = _views(profile.pooled)
        all_sizes = np.array([[cohens_d(view[a], view[b]) for a, b in comparisons] for view in views])
        leads = [view[a].mean(0) - view[b].mean(0) for view in views for a, b in comparisons]
        sizes.append(all_sizes.min((0, 1)))
        clear.append((all_sizes * t_per_d[:, None]).min((0, 1)) > CLEAR)
        writes.append(np.min(leads, 0) * norm)
    return Contrasts(np.array(sizes), np.array(clear), np.array(writes), profiles, comparisons)


def contrast_neurons(scorer: Scorer, role: str, blocks: Sequence[int]) -> Contrasts:
    """How well each neuron of these blocks sets the role apart from all the others."""
    profiles = scorer.profiles.of("neurons", scorer.protocol.select_on, blocks, pooled=True)
    weights = [scorer.model.backend.writing_weights("neurons", block).detach() for block in blocks]
    norms = [rows.float().norm(dim=1).cpu().numpy() for rows in weights]
    return contrast_units(scorer, role, list(profiles.values()), norms)


def unclear_warning(role: str, unit: str = "neuron") -> str:
    """What a result says when the best units had to stand in for clear ones."""
    return (
        f"No {unit} is clearly higher for {role} than for each rival role in both functions. The nearest were taken, "
        "and may be noise."
    )
