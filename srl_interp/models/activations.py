"""GPT-2's GELU, which `transformers` computes in eight kernels and torch in one."""

import torch


def fuse_activations(module: torch.nn.Module) -> None:
    """Swap in torch's. The function is the same."""
    for parent in module.modules():
        for name, child in parent.named_children():
            if type(child).__name__ == "NewGELUActivation" and not (child._forward_hooks or child._forward_pre_hooks):
                setattr(parent, name, torch.nn.GELU("tanh"))
