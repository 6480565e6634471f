"""What decides a model's output, apart from its input: weights, settings and a user's hooks."""

from typing import Any

import torch

from srl_interp.support.hashing import digest

from .names import TOKENIZER_KEY

_OWN_LENS_HOOKS = ("transformer_lens.model_bridge.component_setup",)
_OWN_TORCH_HOOKS = ("transformer_lens.model_bridge", "transformers.", "srl_interp.models.backends")


_HASHES: dict[str, str] = {}
_CHUNK = 1 << 22


def _checksum(module: torch.nn.Module) -> str:
    """Two sums of each weight's bits that depend on their order. They are taken on the device."""
    sums = []
    for weight in module.parameters():
        for part in weight.detach().reshape(-1).view(torch.int16).split(_CHUNK):
            bits = part.long()
            mixed = (bits + (torch.arange(len(bits), device=bits.device) << 16)) * 0x2545F4914F6CDD1D
            sums += [bits.sum(), (mixed * (mixed >> 29)).sum()]
    return digest([(name, tuple(p.shape)) for name, p in module.named_parameters()], torch.stack(sums).cpu().numpy())


def hash_weights(module: torch.nn.Module) -> str:
    """A hash of all weights. Those on a GPU come to the host only when their checksum is new."""
    if not next(module.parameters()).is_cuda:
        return _hash_on_host(module)
    if (checksum := _checksum(module)) not in _HASHES:
        _HASHES[checksum] = _hash_on_host(module)
    return _HASHES[checksum]


def _hash_on_host(module: torch.nn.Module) -> str:
    return digest(
        *(digest(name, p.detach().cpu().reshape(-1).view(torch.uint8).numpy()) for name, p in module.named_parameters())
    )


def describe_config(config: Any) -> dict[str, Any]:
    """The settings that change what a model computes, without those that say where it came from."""
    incidental = ("transformers_version", "architectures", "dtype", "use_cache", TOKENIZER_KEY)
    return {key: value for key, value in config.to_dict().items() if key[0] != "_" and key not in incidental}


def count_user_hooks(module: torch.nn.Module) -> int:
    """Forward hooks that neither TransformerLens, transformers nor this package put there for its own wiring."""
    count = 0
    for part in module.modules():
        lens = {handle.hook.id: getattr(handle, "user_hook", None) for handle in getattr(part, "fwd_hooks", ())}
        for key, hook in (*part._forward_hooks.items(), *part._forward_pre_hooks.items()):
            origin = getattr(lens.get(key) or hook, "__module__", None) or ""
            # `with bridge.hooks(...)` wraps a user's function in one of the bridge's, so that package is no proof.
            count += not origin.startswith(_OWN_LENS_HOOKS if key in lens else _OWN_TORCH_HOOKS)
    return count
