import pytest
import torch

import srl_interp as si
from tests import tiny

pytestmark = pytest.mark.core
TOKENS = torch.tensor([[7, 30, 41, 12, 99, 5]])


@pytest.mark.parametrize("site", ["neurons", "heads", "mlp", "attention"])
@pytest.mark.parametrize("value", [0.0, 0.7])
def test_each_site_equals_the_same_edit_with_torch_hooks(family, model, site, value):
    plain, indices = tiny.module(family), [1, 8, 9, 30]
    with torch.no_grad(), tiny.torch_edits(plain, site, {1: tiny.setter(indices, value, start=2)}):
        expected = plain(TOKENS).logits
    hooks = si.hooks.ablate_site(model, site, 1, indices=indices, replacement=value, where=torch.arange(6)[None] >= 2)
    found = model.hooked.run_with_hooks(TOKENS, fwd_hooks=hooks)
    torch.testing.assert_close(found, expected, atol=1e-4, rtol=0)
    assert (found - plain(TOKENS).logits).abs().max() > 1e-3


def test_a_head_is_its_slice_of_the_projections_input(family, model):
    plain = tiny.module(family)
    with tiny.torch_edits(plain, "heads", {0: tiny.setter(slice(16, 24))}):
        expected = plain(TOKENS).logits
    found = model.hooked.run_with_hooks(TOKENS, fwd_hooks=si.hooks.ablate_heads(model.hooked, {0: [2]}))
    torch.testing.assert_close(found, expected, atol=1e-4, rtol=0)


@pytest.mark.parametrize("site", ["neurons", "heads"])
def test_collected_values_and_gradients_equal_torchs(family, model, site):
    plain, kept, store, tracked = tiny.module(family), [], {}, {}
    with tiny.torch_edits(plain, site, {1: lambda tensor: kept.append(tensor) or tensor}):
        (expected,) = torch.autograd.grad(plain(TOKENS).logits[0, -1, 3], kept[0])
    hooks = si.hooks.collect(model, site, [1], store) + si.hooks.track_gradients(model, site, [1], tracked)
    (found,) = torch.autograd.grad(model.hooked.run_with_hooks(TOKENS, fwd_hooks=hooks)[0, -1, 3], tracked[1][1])
    torch.testing.assert_close((store[1].flatten(2), found.flatten(2)), (kept[0], expected), atol=1e-5, rtol=0)
    assert list(store) == [1] and not store[1].requires_grad


def test_bad_places_are_named(gpt2):
    with pytest.raises(si.SrlInterpError, match="no block 9"):
        si.hooks.ablate_neurons(gpt2, {9: [0]})
    with pytest.raises(si.SrlInterpError, match="0 to 127"):
        gpt2.hooked.run_with_hooks(TOKENS, fwd_hooks=si.hooks.ablate_neurons(gpt2, {0: [-1]}))
    with pytest.raises(si.SrlInterpError, match="to_hooked"):
        si.hooks.ablate_neurons("gpt2", {0: [0]})
