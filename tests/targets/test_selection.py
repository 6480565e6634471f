import numpy as np
import pytest
import scipy.stats

from srl_interp.scoring.edits import group_neurons
from srl_interp.targets.selection import effect_sizes, select_by_pca
from srl_interp.targets.units import UnitSizes, draw_partners

ROLES = np.repeat(["Agent", "Theme", "Time"], 100)


def test_planted_neurons_are_selected_for_their_roles_and_noise_gives_none():
    pooled = np.random.default_rng(0).normal(size=(300, 80))
    assert select_by_pca(pooled, ROLES) == []
    pooled[ROLES == "Agent", 7] += 9
    pooled[ROLES == "Time", 50] += 5
    chosen = select_by_pca(pooled, ROLES)
    assert chosen[0] == (7, "Agent") and (50, "Time") in chosen and len(chosen) <= 10
    t = scipy.stats.ttest_ind(pooled[:100], pooled[100:]).statistic
    np.testing.assert_allclose(effect_sizes(pooled, ROLES, "Agent"), t * np.sqrt(1 / 100 + 1 / 200))


@pytest.mark.parametrize("seed", range(5))
def test_controls_match_in_layer_count_and_variance(seed):
    variances, targets = (
        {0: np.geomspace(1e-3, 10, 2000), 2: np.geomspace(10, 1e-3, 2000)},
        {0: (1990, 1991, 3), 2: (40,)},
    )
    control, other = (
        group_neurons(draw_partners(targets, 2000, UnitSizes(variances), n).values()) for n in (seed, seed + 1)
    )
    assert control != other
    for block, indices in targets.items():
        assert len(set(control[block])) == len(indices) and not set(control[block]) & set(indices)
        np.testing.assert_allclose(variances[block][list(control[block])], variances[block][sorted(indices)], rtol=0.12)
