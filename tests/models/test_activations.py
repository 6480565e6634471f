import pytest
import torch
from transformers.activations import NewGELUActivation

from srl_interp.models.activations import TanhGELU


@pytest.mark.parametrize("dtype", [torch.float32, torch.float64])
def test_the_sigmoid_form_is_gpt2s_gelu(dtype):
    x = torch.cat([torch.linspace(-12, 12, 4001), torch.tensor([0, -1e4, 1e4])]).to(dtype)
    torch.testing.assert_close(TanhGELU()(x), NewGELUActivation()(x), atol=8 * torch.finfo(dtype).eps, rtol=0)
