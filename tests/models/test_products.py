"""The oneDNN route gives what torch's own products give, on any processor that can run it."""

import pytest
import torch

import srl_interp as si
from srl_interp.models import torch_state
from tests import tiny

CPU = torch.device("cpu")


@pytest.fixture
def routed(monkeypatch):
    """Every product takes the route, however small. The list gains an entry for each."""
    if not (torch.backends.mkl.is_available() and torch.backends.mkldnn.is_available()):
        pytest.skip("this build of torch has no choice of route")
    taken, multiply = [], torch_state._multiply
    monkeypatch.setattr(torch_state, "_mkl_is_slow", lambda: True)
    monkeypatch.setattr(torch_state, "FEWEST_ROWS", 1)
    monkeypatch.setattr(torch_state, "FEWEST_MULTIPLICATIONS", 1)
    monkeypatch.setattr(torch_state, "_multiply", lambda *operands: taken.append(1) or multiply(*operands))
    return taken


@pytest.mark.parametrize("outer", [6, 40])
@pytest.mark.parametrize("layout", ["contiguous", "transposed", "sliced"])
def test_a_product_and_its_first_two_derivatives_are_those_of_float64(routed, layout, outer):
    torch.manual_seed(0)
    inputs, bias = torch.randn(3, 9, 20)[:, 1:], torch.randn(2 * outer)[::2]
    weight = {
        "contiguous": torch.randn(outer, 20),
        "transposed": torch.randn(20, outer).T,
        "sliced": torch.randn(outer, 60)[:, 20:40],
    }[layout]

    def derivatives(linear, dtype):
        operands = [operand.detach().to(dtype).requires_grad_() for operand in (inputs, weight, bias)]
        outputs = linear(*operands).mul_(0.1)  # hooks edit activations in place
        first = torch.autograd.grad(outputs.sin().sum(), operands, create_graph=True)
        second = torch.autograd.grad(sum(gradient.square().sum() for gradient in first), operands)
        return [value.float() for value in (outputs, *first, *second)]

    expected = derivatives(torch.nn.functional.linear, torch.float64)
    torch.testing.assert_close(derivatives(torch_state.linear, torch.float32), expected, atol=1e-4, rtol=1e-4)
    assert routed


def test_a_models_states_and_gradients_do_not_depend_on_the_route(routed, family):
    model, tokens = tiny.module(family).base_model, torch.arange(5, 45).reshape(2, 20)

    def states_and_gradients():
        states = model(tokens)[0]
        return states, torch.autograd.grad(states.sin().sum(), list(model.parameters()))

    expected = states_and_gradients()
    assert not routed
    with torch_state.fast_products(CPU):
        torch.testing.assert_close(states_and_gradients(), expected, atol=2e-4, rtol=1e-4)
    assert len(routed) >= 3 * 4 * tiny.LAYERS


def test_analyses_take_the_route_unless_onednn_is_switched_off(routed, gpt2, monkeypatch):
    options = {"data": "minimal-pairs", "limit": 40}
    with_route = si.cka(gpt2, gpt2, **options).to_frame()["cka"]
    assert routed
    routed.clear()
    monkeypatch.setattr(torch.backends.mkldnn, "enabled", False)
    assert list(si.cka(gpt2, gpt2, **options).to_frame()["cka"]) == pytest.approx(list(with_route), abs=1e-4)
    assert not routed


def test_other_precisions_and_wrong_shapes_are_left_to_torch(routed):
    inputs, weight = torch.ones(4, 8), torch.ones(3, 8)
    assert torch_state.linear(inputs.double(), weight.double()).dtype == torch.float64
    with torch.autocast("cpu"):
        assert torch_state.linear(inputs, weight).dtype == torch.bfloat16
    with pytest.raises(RuntimeError, match="cannot be multiplied"):
        torch_state.linear(inputs, weight.T)
    assert not routed
