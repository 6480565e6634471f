"""The paper's selection: principal components that separate the roles, and the neurons that load on them."""

from collections.abc import Sequence

import numpy as np
import scipy.stats
from jaxtyping import Float
from sklearn.decomposition import PCA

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
