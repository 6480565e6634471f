"""`find_neurons`: the neurons that separate roles, and how they are arranged."""

import warnings
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import scipy.optimize
from jaxtyping import Bool, Float
from sklearn.decomposition import PCA
from sklearn.manifold import TSNE

from srl_interp.arguments import CacheOption, DataSource, ModelSource, Preset
from srl_interp.data.corpus import example_row, find_split
from srl_interp.data.splits import sentence_marks, unit_noun
from srl_interp.engine.cache import Cache
from srl_interp.engine.inputs import Question
from srl_interp.engine.runner import Runner
from srl_interp.errors import OptionError, check_count
from srl_interp.models.loading import load_model
from srl_interp.models.torch_state import plain_torch
from srl_interp.probing.results import NeuronMap
from srl_interp.protocol import Protocol, Split
from srl_interp.results.tables import Table, tabulate
from srl_interp.scoring.edits import group_neurons
from srl_interp.scoring.probe import ProbeScorer
from srl_interp.scoring.questions import open_questions, resolve_corpus
from srl_interp.scoring.scorer import bootstrap_of
from srl_interp.stats.bootstrap import DRAWS, Bootstrap, Interval, half_width, percentile_interval
from srl_interp.stats.verdicts import size_warnings, too_few
from srl_interp.study import Study
from srl_interp.support.values import generator
from srl_interp.targets.base import Unit
from srl_interp.targets.cards import MOST_CARDS, measure_cards
from srl_interp.targets.selection import (
    Contrasts,
    Pooled,
    assign_by_pca,
    cohens_d,
    compared_rows,
    contrast_neurons,
    effect_sizes,
    pooled_activations,
    unclear_warning,
)

PER_ROLE = 5
"""The most neurons that contrast selects for one role in one block."""
_COLUMNS = ("layer", "neuron", "role", "mean", "selectivity", "effect_size")


@dataclass(frozen=True)
class _Found:
    """The selected neurons, and the questions on which they are described.

    Attributes:
        owners: (block, neuron) → its role.
        contrasts: If they were selected by contrast, each role's contrasts.
        rows: The questions' rows in the profiles.
    """

    scorer: ProbeScorer
    owners: dict[Unit, str]
    contrasts: dict[str, Contrasts]
    rows: list[int]
    questions: list[Question]

    @property
    def roles(self) -> list[str]:
        """Each question's role."""
        return [question.role for question in self.questions]

    def in_block(self, block: int) -> tuple[dict[int, str], Pooled]:
        """A block's selected neurons with their roles, and their activations on the questions."""
        roles = set(self.roles)
        selected = {neuron: role for (own, neuron), role in self.owners.items() if own == block and role in roles}
        return selected, pooled_activations(self.scorer, block, self.rows)[:, list(selected)].astype(float)


@plain_torch()
def find_neurons(
    model: ModelSource,
    *,
    data: DataSource = "auto",
    protocol: Preset = "crossed",
    layer: int | None = None,
    top: int = 5,
    points: int = 1000,
    split: Split = "dev",
    limit: int | None = None,
    seed: int = 42,
    cache: CacheOption = True,
) -> NeuronMap:
    """Select each role's neurons in every block, and describe them on the questions that selected them.

    `crossed` selects by contrast with rival roles, and a neuron's effect size is that of its worst contrast. The other
    protocols select by PCA and ANOVA.

    Args:
        model: A hub id, a short name such as pythia-70m, a folder, or a model in memory.
        data: A corpus's name, a file, a folder, or a table in memory. It supplies the training and the scored split.
        protocol: How roles are read, ablated and judged: a preset's name, or a `Protocol`.
        layer: The block whose activations PCA and t-SNE show; the last by default.
        top: How many top-activating examples to keep for each neuron.
        points: The most questions in the PCA and t-SNE plots.
        split: Under `paper`, the split on which neurons are selected. The other protocols use the training split.
        limit: Sample about this many examples for each job, such as fitting or scoring.
        seed: Fixes everything that is drawn at random.
        cache: Whether to use the cache of probes and scores. A folder holds it there.

    Returns:
        A `NeuronMap`, which `ablate` takes as `neurons`.

    Examples:
        >>> list(si.find_neurons("pythia-70m", data="minimal-pairs", limit=40, points=10).figures())[:2]
        ['counts', 'geometry']
    """
    protocol = Protocol.named(protocol)
    top = check_count("top", top, 0)
    points = check_count("points", points, 10)
    corpus = resolve_corpus(data, protocol)
    if find_split(split) != "dev" and protocol.select_on != "scored":
        raise OptionError("split= does not apply: these neurons are selected and described on the training split.")

    runner = Runner(load_model(model), Cache.open(cache))
    questions = open_questions(runner.model, protocol, corpus, split=split, limit=limit, seed=seed)
    scorer, depth = ProbeScorer(runner, protocol, questions), runner.model.n_layers
    drawn_block = depth - 1 if layer is None else check_count("layer", layer, 0)
    if drawn_block >= depth:
        raise OptionError(f"layer names a block, from 0 to {depth - 1}, not {layer}.")

    found = _select(scorer)
    neuron_rows, top_rows = _describe_neurons(found, top)
    coactivation_rows, coactivation_interval = _coactivation(found)
    geometry, examples, variance = _geometry(found, drawn_block, points)

    by_role = {}
    for role in corpus.roles:
        if role in found.roles:
            by_role[role] = group_neurons(unit for unit, owner in found.owners.items() if owner == role)
    units, noun = bootstrap_of(found.questions, seed).count, unit_noun(found.questions)
    warnings = list(size_warnings(units, noun))
    if empty := [role for role, neurons in by_role.items() if not neurons]:
        warnings.append(f"No neuron was selected for: {', '.join(empty)}.")
    for role, contrasts in found.contrasts.items():
        if role not in empty and not contrasts.clear.any():
            warnings.append(unclear_warning(role))

    depths, gaps = (np.array([row[column] for row in coactivation_rows]) for column in ("depth", "delta"))
    study = Study(scorer, scorer)
    return NeuronMap(
        neurons=by_role,
        layer=drawn_block,
        variance=variance,
        size_interval=_size_interval(found, neuron_rows) if neuron_rows else None,
        coactivation_interval=coactivation_interval,
        inconclusive=too_few(units, noun),
        power_law=fit_power_law(depths, gaps),
        chosen_on=sentence_marks(questions.seen_sentences()),
        tables={
            "main": tabulate(neuron_rows) or dict.fromkeys(_COLUMNS, ()),
            "top_examples": tabulate(top_rows),
            "coactivation": tabulate(coactivation_rows),
            "geometry": geometry,
            "examples": examples,
            **_card_tables(scorer, neuron_rows),
        },
        settings=study.settings(layer=drawn_block, top=top, points=points),
        warnings=study.warnings(warnings),
    )


def _select(scorer: ProbeScorer) -> _Found:
    questions, blocks = scorer.items, range(scorer.model.n_layers)
    rows, roles = compared_rows(scorer, "all")
    contrasts = {}
    if scorer.protocol.crossed:
        contrasts = {role: contrast_neurons(scorer, role, blocks) for role in questions.corpus.roles if role in roles}
        owners = _assign_by_contrast(contrasts, blocks)
    else:
        owners = assign_by_pca(scorer, "all", blocks)

    # A companion helps to select, but the corpus that was asked for is the one that is described.
    borrowed = set(questions.companion.train) if questions.companion else set()
    rows = [row for row in rows if questions.selected_on[row] not in borrowed]
    return _Found(scorer, owners, contrasts, rows, [questions.selected_on[row] for row in rows])


def _assign_by_contrast(contrasts: dict[str, Contrasts], blocks: Sequence[int]) -> dict[Unit, str]:
    """Each role's clearest neurons in each block, or its nearest few if it has none."""
    owners: dict[Unit, str] = {}
    for role, own in contrasts.items():
        ranking = own.ranking()
        clear, best = ranking[: own.clear.sum()], []
        for block in blocks:
            best += [unit for unit in clear if unit[0] == block][:PER_ROLE]
        for unit in best or ranking[:PER_ROLE]:
            owners.setdefault(unit, role)
    return owners


def _describe_neurons(found: _Found, top: int) -> tuple[list[dict[str, Any]], list[dict[str, Any]]]:
    """A row for each neuron, and rows for the `top` questions on which each is highest."""
    neuron_rows: list[dict[str, Any]] = []
    top_rows: list[dict[str, Any]] = []
    roles = found.roles
    for block in range(found.scorer.model.n_layers):
        selected, pooled = found.in_block(block)
        for values, (neuron, role) in zip(pooled.T, selected.items(), strict=True):
            mean = values[np.array(roles) == role].mean()
            if found.contrasts:
                size = found.contrasts[role].sizes[block, neuron]
            else:
                size = effect_sizes(values[:, None], roles, role)[0]
            selectivity = mean / values.mean() if values.mean() else None
            neuron_rows.append(dict(zip(_COLUMNS, (block, neuron, role, mean, selectivity, size), strict=True)))
            top_rows += _top_rows(found.questions, values, top, {"layer": block, "neuron": neuron, "neuron_role": role})
    return neuron_rows, top_rows


def _card_tables(scorer: ProbeScorer, neuron_rows: Sequence[dict[str, Any]]) -> dict[str, Table]:
    """The cards of the clearest neurons. The roles take turns, so that each role's clearest comes before any second."""
    counts: Counter[str] = Counter()
    with_turns = []
    for row in sorted(neuron_rows, key=lambda row: -row["effect_size"]):
        counts[row["role"]] += 1
        with_turns.append((counts[row["role"]], row))
    with_turns.sort(key=lambda pair: pair[0])

    cards = {}
    for _, row in with_turns[:MOST_CARDS]:
        cards[row["layer"], row["neuron"]] = {"role": row["role"], "effect_size": row["effect_size"]}
    profiles = scorer.profiles.of("neurons", scorer.protocol.select_on, sorted({block for block, _ in cards}))
    return {name: tabulate(rows) for name, rows in measure_cards(scorer, cards, profiles).items()}


def _top_rows(
    questions: Sequence[Question], values: np.ndarray, top: int, neuron: dict[str, Any]
) -> Iterator[dict[str, Any]]:
    for rank, index in enumerate(np.argsort(-values, kind="stable")[:top], 1):
        about = {**neuron, "rank": rank, "activation": values[index]}
        yield {**about, **questions[index].row(about)}


def _coactivation(found: _Found) -> tuple[list[dict[str, Any]], Interval | None]:
    """For each block, how much more the neurons of one role correlate than those of two; and its mean's interval."""
    bootstrap, depth = bootstrap_of(found.questions, found.scorer.seed), found.scorer.model.n_layers
    rows, measured_draws = [], []
    for block in range(depth):
        selected, pooled = found.in_block(block)
        within, across = coactivation(pooled, list(selected.values()))
        draws = coactivation_draws(pooled, list(selected.values()), bootstrap)
        low, high = percentile_interval(draws)
        correlations = {"within": within, "across": across, "delta": within - across, "low": low, "high": high}
        rows.append({"layer": block, "depth": (block + 1) / depth, **correlations})
        if np.isfinite(draws).any():
            measured_draws.append(draws)
    return rows, percentile_interval(np.mean(measured_draws, 0)) if measured_draws else None


def _size_interval(found: _Found, neuron_rows: Sequence[dict[str, Any]]) -> Interval:
    """For the largest effect size. It is corrected for all the neurons that were searched, since it was their best."""
    scorer, clearest = found.scorer, max(neuron_rows, key=lambda row: row["effect_size"])
    block, neuron, role = clearest["layer"], clearest["neuron"], clearest["role"]
    if found.contrasts:
        comparisons = found.contrasts[role].compared_values(block, neuron)
        bootstrap = bootstrap_of(scorer.items.selected_on, scorer.seed)
    else:
        own = np.array(found.roles) == role
        comparisons = [(pooled_activations(scorer, block, found.rows)[:, neuron], own, ~own)]
        bootstrap = bootstrap_of(found.questions, scorer.seed)

    searched = scorer.model.n_layers * scorer.model.d_mlp * len(set(found.roles))
    lows, highs = [], []
    for values, group, rest in comparisons:
        size = float(cohens_d(values[group], values[rest]))
        half_width = effect_size_half_width(values.astype(float), group, rest, bootstrap, searched)
        lows.append(size - half_width)
        highs.append(size + half_width)
    return float(np.min(lows)), float(np.min(highs))


def _geometry(found: _Found, block: int, points: int) -> tuple[Table, Table, tuple[float, float]]:
    """Some questions' places by PCA and t-SNE of a block's neurons, their rows, and two components' shares."""
    pooled, seed = pooled_activations(found.scorer, block, found.rows), found.scorer.seed
    pca = PCA(min(50, len(pooled) - 1, pooled.shape[1]), random_state=0)
    picks = np.sort(generator("points", seed).permutation(len(pooled))[:points])
    components = pca.fit_transform(pooled)[picks]
    embedded = TSNE(perplexity=min(30, (len(picks) - 1) / 3), random_state=seed % 2**32).fit_transform(components)

    examples = [found.questions[index].example for index in picks]
    places = np.round(np.hstack([components[:, :2], embedded]).astype(float), 3)
    rows = [
        {"role": example.role, "raw_role": example.raw_role, "pc1": pc1, "pc2": pc2, "tsne1": tsne1, "tsne2": tsne2}
        for example, (pc1, pc2, tsne1, tsne2) in zip(examples, places, strict=True)
    ]
    first, second = (100 * float(share) for share in pca.explained_variance_ratio_[:2])
    return tabulate(rows), tabulate(example_row(example, {}) for example in examples), (first, second)


# The statistics


def coactivation(pooled: Float[np.ndarray, "question neuron"], roles: Sequence[str]) -> tuple[float, float]:
    """The mean Pearson correlation of pairs of neurons of one role, and of different roles."""
    if len(roles) < 2:
        return np.nan, np.nan
    left, right = np.triu_indices(len(roles), 1)
    correlations, same = np.corrcoef(pooled.T)[left, right], np.array(roles)[left] == np.array(roles)[right]
    within, across = (float(correlations[pairs].mean()) if pairs.any() else np.nan for pairs in (same, ~same))
    return within, across


def coactivation_draws(
    pooled: Float[np.ndarray, "question neuron"], roles: Sequence[str], bootstrap: Bootstrap
) -> Float[np.ndarray, " draw"]:
    """Within less across roles, in each draw, whose correlations follow from its means of x and of xy.

    They are NaN unless there are pairs of both kinds.
    """
    if not np.isfinite(coactivation(pooled, roles)).all():
        return np.full(DRAWS, np.nan)
    scaled = (pooled - pooled.mean(0)) / pooled.std(0)
    left, right = np.triu_indices(len(roles), 1)
    moments = bootstrap.means(np.vstack([scaled.T, scaled.T**2, (scaled[:, left] * scaled[:, right]).T]))
    means, squares, products = np.split(moments, [len(roles), 2 * len(roles)])
    spread = np.sqrt((squares - means**2).clip(1e-18))
    correlations = (products - means[left] * means[right]) / (spread[left] * spread[right])
    same = np.array(roles)[left] == np.array(roles)[right]
    return np.asarray(correlations[same].mean(0) - correlations[~same].mean(0))


def fit_power_law(depth: Float[np.ndarray, " layer"], values: Float[np.ndarray, " layer"]) -> dict[str, float] | None:
    """Least squares for values = α depth^β, with standard errors. It needs three layers."""
    depth, values = depth[np.isfinite(values)], values[np.isfinite(values)]
    if len(values) < 3 or not values.std():
        return None
    try:
        with warnings.catch_warnings():
            warnings.simplefilter("ignore")
            (alpha, beta), covariance = scipy.optimize.curve_fit(
                lambda x, a, b: a * x**b, depth, values, p0=(values.mean(), 1.0), maxfev=10_000
            )
    except RuntimeError:
        return None
    errors, residual = np.sqrt(np.diag(covariance)), values - alpha * depth**beta
    fit = {"alpha": alpha, "beta": beta, "alpha_se": errors[0], "beta_se": errors[1]}
    return {**fit, "r2": 1 - np.square(residual).mean() / values.var()} if np.isfinite(errors).all() else None


def effect_size_half_width(
    values: Float[np.ndarray, " question"],
    group: Bool[np.ndarray, " question"],
    rest: Bool[np.ndarray, " question"],
    bootstrap: Bootstrap,
    comparisons: int,
) -> float:
    """Half the width of a 95% interval for Cohen's d between two groups, corrected for so many `comparisons`."""
    sides = [(among.sum(), *bootstrap.means(np.stack([values, values**2]), among)) for among in (group, rest)]
    squares = sum(count * (square - mean**2) for count, mean, square in sides)
    spread = np.sqrt((squares / (group.sum() + rest.sum() - 2)).clip(1e-24))
    units = min(bootstrap.count_among(group), bootstrap.count_among(rest))
    return half_width((sides[0][1] - sides[1][1]) / spread, units, comparisons)
