"""A model's weights: identifying them, drawing them afresh, finding them by block, and keeping them in files.

A model is identified by all that decides its output apart from its input: weights, settings and a user's hooks.
"""

import copy
import json
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import torch
import transformers
from safetensors import SafetensorError, safe_open
from safetensors.torch import save_file
from torch import Tensor

from srl_interp.errors import StorageError, first_line
from srl_interp.models.families import Paths, family_of_config
from srl_interp.models.names import TOKENIZER_KEY
from srl_interp.models.torch_state import seeded
from srl_interp.support.files import atomic, check_header, format_header
from srl_interp.support.values import digest

_OWN_LENS_HOOKS = ("transformer_lens.model_bridge.component_setup",)
_OWN_TORCH_HOOKS = ("transformer_lens.model_bridge", "transformers.", "srl_interp.models.")


_HASHES: dict[str, str] = {}
"""The checksum of weights on a GPU → their hash."""
_CHUNK = 1 << 22


def hash_weights(module: torch.nn.Module) -> str:
    """A hash of all weights. Those on a GPU come to the host only when their checksum is new."""
    if not next(module.parameters()).is_cuda:
        return _hash_on_host(module)

    checksum = _checksum(module)
    if checksum not in _HASHES:
        _HASHES[checksum] = _hash_on_host(module)
    return _HASHES[checksum]


def _hash_on_host(module: torch.nn.Module) -> str:
    hashes = []
    for name, weight in module.named_parameters():
        as_bytes = weight.detach().cpu().reshape(-1).view(torch.uint8)
        hashes.append(digest(name, as_bytes.numpy()))
    return digest(*hashes)


def _checksum(module: torch.nn.Module) -> str:
    """Two sums of each weight's bits, of which the second depends on their order. They are taken on the device."""
    sums = []
    for weight in module.parameters():
        for part in weight.detach().reshape(-1).view(torch.int16).split(_CHUNK):
            bits = part.long()
            places = torch.arange(len(bits), device=bits.device)
            mixed = (bits + (places << 16)) * 0x2545F4914F6CDD1D
            sums += [bits.sum(), (mixed * (mixed >> 29)).sum()]

    shapes = [(name, tuple(weight.shape)) for name, weight in module.named_parameters()]
    return digest(shapes, torch.stack(sums).cpu().numpy())


def describe_config(config: Any) -> dict[str, Any]:
    """The settings that change what a model computes, without those that say where it came from."""
    incidental = ("transformers_version", "architectures", "dtype", "use_cache", TOKENIZER_KEY)
    return {key: value for key, value in config.to_dict().items() if key[0] != "_" and key not in incidental}


def count_user_hooks(module: torch.nn.Module) -> int:
    """Forward hooks that neither TransformerLens, transformers nor this package put there for its own wiring."""
    count = 0
    for part in module.modules():
        # TransformerLens registers a torch hook around each of its own, and keeps the function that it was given.
        lens_functions = {
            handle.hook.id: getattr(handle, "user_hook", None) for handle in getattr(part, "fwd_hooks", ())
        }
        for key, hook in (*part._forward_hooks.items(), *part._forward_pre_hooks.items()):
            function = lens_functions.get(key) or hook
            origin = getattr(function, "__module__", None) or ""
            # `with bridge.hooks(...)` wraps a user's function in one of the bridge's, so that package is no proof.
            own_modules = _OWN_LENS_HOOKS if key in lens_functions else _OWN_TORCH_HOOKS
            if not origin.startswith(own_modules):
                count += 1
    return count


def language_model_class(config: Any) -> Any:
    """The `transformers` auto class that gives this config's model with its language-model head."""
    return transformers.AutoModelForCausalLM if family_of_config(config).causal else transformers.AutoModelForMaskedLM


def reinitialise(module: Any, seed: int) -> Any:
    """An untrained model of the same architecture."""
    config = copy.deepcopy(module.config)
    with seeded(seed):
        return language_model_class(config).from_config(config, dtype=torch.float32).eval()


def paths_of(module: Any) -> Paths:
    """Where the module's parts are, if its family can be trained part by part."""
    family = family_of_config(module.config)
    family.require("training")
    assert family.paths is not None  # every family that can be trained has them
    return family.paths


def blocks_of(module: Any) -> Any:
    """The module's list of blocks."""
    return module.base_model.get_submodule(paths_of(module).blocks)


@contextmanager
def only_blocks(module: Any, kept: slice) -> Iterator[Any]:
    """Let the backbone's own forward pass run only some of its blocks, which it yields."""
    blocks = blocks_of(module)
    path, _, name = paths_of(module).blocks.rpartition(".")
    owner = module.base_model.get_submodule(path)
    try:
        setattr(owner, name, blocks[kept])
        yield getattr(owner, name)
    finally:
        setattr(owner, name, blocks)


def final_norm_of(module: Any) -> list[torch.nn.Module]:
    """A decoder's last norm. An encoder has none."""
    return [part for part in module.base_model.children() if type(part).__name__.endswith("Norm")]


VERSION = 1
"""The format version of the files of trained heads and training states."""


def tensor_path(folder: Path, kind: str) -> Path:
    """Where a folder keeps the tensors of a kind, such as "span-head"."""
    return folder / f"{kind}.safetensors"


def save_tensors(path: Path, kind: str, tensors: Mapping[str, Tensor], about: Mapping[str, Any]) -> None:
    """Write a safetensors file atomically, with its format version and the description `about` in its metadata."""
    on_host = {name: tensor.detach().cpu().contiguous() for name, tensor in tensors.items()}
    description = json.dumps({**format_header(kind, VERSION), **about})
    with atomic(path) as scratch:
        save_file(on_host, scratch, metadata={"srl-interp": description})


def load_tensors(path: Path, kind: str) -> tuple[dict[str, Tensor], dict[str, Any]]:
    """The tensors and the description that `save_tensors` wrote."""
    try:
        with safe_open(path, "pt") as file:
            metadata = file.metadata() or {}
            about = check_header(path, json.loads(metadata.get("srl-interp", "null")), kind, VERSION)
            # Without the copy the tensors keep the file mapped, and Windows refuses to replace a mapped file.
            return {name: file.get_tensor(name).clone() for name in file.keys()}, about  # noqa: SIM118
    except (SafetensorError, OSError, ValueError) as error:
        raise StorageError(f"{path} is missing or damaged ({first_line(error)}). Restore it or train again.") from error
