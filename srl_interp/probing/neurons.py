"""`find_neurons`: the neurons that separate roles, and how they are arranged."""

from typing import Any

import numpy as np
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
from srl_interp.scoring.answers import open_questions, resolve_corpus
from srl_interp.scoring.edits import group_neurons
from srl_interp.scoring.probe import QuestionTask
from srl_interp.stats.bootstrap import Bootstrap, Interval, percentile_interval
from srl_interp.stats.structure import Among, coactivation, coactivation_draws, effect_size_half_width, fit_power_law
from srl_interp.stats.verdicts import size_warnings, too_few
from srl_interp.study import Study
from srl_interp.support.values import generator
from srl_interp.targets.contrast import (
    Margins,
    Pooled,
    assign_by_pca,
    cohens_d,
    effect_sizes,
    labelled_rows,
    measure_margins,
    pooled_activations,
    unclear_warning,
)

PER_ROLE = 5
"""The most neurons that contrast selects for one role in one block."""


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
        protocol: How roles are read, removed and judged: a preset's name, or a `Protocol`.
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
    protocol, top, points = Protocol.named(protocol), check_count("top", top, 0), check_count("points", points, 10)
    corpus = resolve_corpus(data, protocol)
    if find_split(split) != "dev" and protocol.select_on != "scored":
        raise OptionError("split= does not apply: these neurons are selected and described on the training split.")
    task = open_questions(
        Runner(load_model(model), Cache.open(cache)), protocol, corpus, split=split, limit=limit, seed=seed
    )
    depth = task.model.n_layers
    shown = depth - 1 if layer is None else check_count("layer", layer, 0)
    if shown >= depth:
        raise OptionError(f"layer names a block, from 0 to {depth - 1}, not {layer}.")
    assigned, margins = (
        _assign_by_contrast(task) if protocol.crossed else (assign_by_pca(task, "all", range(depth)), {})
    )
    rows, roles = labelled_rows(task, "all")
    profiled = task.selected_on
    if companion := task.samples.companion:  # it helps to select, but the corpus that was asked for is described
        added = set(map(id, companion.train))
        kept = [pair for pair in zip(rows, roles, strict=True) if id(profiled[pair[0]]) not in added]
        rows, roles = [row for row, _ in kept], [role for _, role in kept]
    items = [profiled[row] for row in rows]
    bootstrap = task.bootstrap(items)
    neurons: list[dict[str, Any]] = []
    tops, pairs, draws = [], [], []
    for block in range(depth):
        selected = {neuron: role for (where, neuron), role in assigned.items() if where == block and role in roles}
        pooled = pooled_activations(task, block, rows)[:, list(selected)].astype(float)
        for values, (neuron, role) in zip(pooled.T, selected.items(), strict=True):
            name, mean = {"layer": block, "neuron": neuron}, values[np.array(roles) == role].mean()
            selectivity = mean / values.mean() if values.mean() else None
            size = margins[role].sizes[block, neuron] if margins else effect_sizes(values[:, None], roles, role)[0]
            neurons.append({**name, "role": role, "mean": mean, "selectivity": selectivity, "effect_size": size})
            for rank, index in enumerate(np.argsort(-values, kind="stable")[:top], 1):
                about = {**name, "neuron_role": role, "rank": rank, "activation": values[index]}
                tops.append({**about, **example_row(items[index].example, about)})
        within, across = coactivation(pooled, list(selected.values()))
        draws.append(coactivation_draws(pooled, list(selected.values()), bootstrap))
        low, high = percentile_interval(draws[-1])
        correlations = {"within": within, "across": across, "delta": within - across, "low": low, "high": high}
        pairs.append({"layer": block, "depth": (block + 1) / depth, **correlations})
    measured = [own for own in draws if np.isfinite(own).any()]
    size_interval = None
    if neurons:
        clearest = max(neurons, key=lambda row: row["effect_size"])
        block, neuron, role = clearest["layer"], clearest["neuron"], clearest["role"]
        searched = depth * task.model.d_mlp * len(set(roles))
        if margins:
            size_interval = _size_interval(margins[role].contrasts(block, neuron), task.bootstrap(profiled), searched)
        else:
            values, own = pooled_activations(task, block, rows)[:, neuron], np.array(roles) == role
            size_interval = _size_interval([(values, own, ~own)], bootstrap, searched)
    geometry, examples, variance = _geometry(pooled_activations(task, shown, rows), items, points, seed)
    by_role = {
        role: group_neurons(n for n, owner in assigned.items() if owner == role)
        for role in corpus.roles
        if role in roles
    }
    empty = [role for role, found in by_role.items() if not found]
    warnings = list(size_warnings(bootstrap.count, unit_noun(items)))
    if empty:
        warnings.append(f"No neuron was selected for: {', '.join(empty)}.")
    warnings += [
        unclear_warning(role) for role, margin in margins.items() if role not in empty and not margin.clear.any()
    ]
    return NeuronMap(
        neurons=by_role,
        layer=shown,
        variance=variance,
        size_interval=size_interval,
        coactivation_interval=percentile_interval(np.mean(measured, 0)) if measured else None,
        inconclusive=too_few(bootstrap.count, unit_noun(items)),
        power_law=fit_power_law(*(np.array([row[key] for row in pairs]) for key in ("depth", "delta"))),
        tables={
            "main": tabulate(neurons)
            or dict.fromkeys(("layer", "neuron", "role", "mean", "selectivity", "effect_size"), ()),
            "top_examples": tabulate(tops),
            "coactivation": tabulate(pairs),
            "geometry": geometry,
            "examples": examples,
        },
        chosen_on=sentence_marks(task.seen()),
        **Study(task, task).conclude(warnings, layer=shown, top=top, points=points),
    )


def _size_interval(contrasts: list[tuple[np.ndarray, Among, Among]], bootstrap: Bootstrap, searched: int) -> Interval:
    """For the least d of these contrasts. It is corrected for the neurons `searched`, since this one was their best."""
    lows, highs = [], []
    for values, group, rest in contrasts:
        size = float(cohens_d(values[group], values[rest]))
        half = effect_size_half_width(values.astype(float), group, rest, bootstrap, searched)
        lows.append(size - half)
        highs.append(size + half)
    return float(np.min(lows)), float(np.min(highs))


def _assign_by_contrast(task: QuestionTask) -> tuple[dict[tuple[int, int], str], dict[str, Margins]]:
    """(block, neuron) → role, for each role's clearest neurons in each block, or its nearest few if it has none."""
    roles, blocks = set(labelled_rows(task, "all")[1]), range(task.model.n_layers)
    margins = {role: measure_margins(task, role, blocks) for role in task.samples.corpus.roles if role in roles}
    assigned: dict[tuple[int, int], str] = {}
    for role, margin in margins.items():
        ranking = margin.ranking()
        clear = ranking[: margin.clear.sum()]
        best = [pair for block in blocks for pair in [pair for pair in clear if pair[0] == block][:PER_ROLE]]
        for pair in best or ranking[:PER_ROLE]:
            assigned.setdefault(pair, role)
    return assigned, margins


def _geometry(
    pooled: Pooled, items: list[Question], points: int, seed: int
) -> tuple[Table, Table, tuple[float, float]]:
    pca = PCA(min(50, len(pooled) - 1, pooled.shape[1]), random_state=0)
    picks = np.sort(generator("points", seed).permutation(len(items))[:points])
    components = pca.fit_transform(pooled)[picks]
    embedded = TSNE(perplexity=min(30, (len(picks) - 1) / 3), random_state=seed % 2**32).fit_transform(components)
    examples = [items[index].example for index in picks]
    geometry = tabulate(
        {"role": example.role, "raw_role": example.raw_role}
        | dict(
            zip(("pc1", "pc2", "tsne1", "tsne2"), np.round([*map(float, pc[:2]), *map(float, tsne)], 3), strict=True)
        )
        for example, pc, tsne in zip(examples, components, embedded, strict=True)
    )
    first, second = (100 * float(share) for share in pca.explained_variance_ratio_[:2])
    return geometry, tabulate(example_row(example, {}) for example in examples), (first, second)
