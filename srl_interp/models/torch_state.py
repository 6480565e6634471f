"""Torch's global state: its defaults, its random generator and its memory.

None of it may change a result, and all of it is left as the caller set it.
"""

import gc
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from typing import Any
from weakref import WeakSet

import torch


@contextmanager
def plain_torch() -> Iterator[None]:
    """Undo the caller's inference mode, autocast, TF32, default dtype and default device, for a verb."""
    with ExitStack() as stack:
        stack.enter_context(default_dtype())
        _exact_products(stack)
        if torch.is_inference_mode_enabled():
            stack.enter_context(torch.inference_mode(False))
        for device_type in ("cpu", "cuda", "mps"):
            if torch.is_autocast_enabled(device_type):
                stack.enter_context(torch.autocast(device_type, enabled=False))
        if torch.get_default_device().type != "cpu":
            stack.enter_context(torch.device("cpu"))
        yield


def _exact_products(stack: ExitStack) -> None:
    """Turn off TF32. Torch has an older switch and a newer one, and refuses to read the older once they disagree."""
    backends: Any = torch.backends
    try:
        before = torch.get_float32_matmul_precision()
        if before != "highest":
            torch.set_float32_matmul_precision("highest")
            stack.callback(torch.set_float32_matmul_precision, before)
    except RuntimeError:
        for products in (backends.cuda.matmul, backends.mkldnn.matmul):
            stack.callback(setattr, products, "fp32_precision", products.fp32_precision)
            products.fp32_precision = "ieee"


@contextmanager
def default_dtype() -> Iterator[None]:
    """Make new tensors in float32, whatever the caller's default."""
    before = torch.get_default_dtype()
    try:
        torch.set_default_dtype(torch.float32)
        yield
    finally:
        torch.set_default_dtype(before)


@contextmanager
def seeded(seed: int) -> Iterator[None]:
    """Seed the CPU's random generator for a while. `torch.manual_seed` would reseed every GPU's too, for good."""
    with torch.random.fork_rng(devices=[]), default_dtype():
        torch.default_generator.manual_seed(seed)
        yield


@contextmanager
def exact_buffers(module: torch.nn.Module) -> Iterator[None]:
    """Spare the buffers that a module works out for itself, such as rotary frequencies, from a change of dtype."""
    kept = [
        (part, name, buffer)
        for part in module.modules()
        for name, buffer in part.named_buffers(recurse=False)
        if name in part._non_persistent_buffers_set and buffer.dtype == torch.float32
    ]
    yield
    for part, name, buffer in kept:
        changed = part._buffers[name]
        if changed is not None and changed.dtype.itemsize < 4:
            part._buffers[name] = buffer.to(changed.device)


def cast(module: Any, dtype: torch.dtype) -> Any:
    """The module with its weights in a dtype, as `transformers` would load it."""
    with exact_buffers(module):
        return module.to(dtype=dtype)


def is_out_of_memory(error: BaseException) -> bool:
    """Whether a device's memory ran out. MPS and the CPU's allocator raise a plain `RuntimeError`."""
    said = str(error).lower()
    return isinstance(error, torch.OutOfMemoryError) or "out of memory" in said or "can't allocate memory" in said


LARGE = 5_000_000
"""The parameters from which a model is worth a collection, which takes a good part of a second."""
_ALIVE: WeakSet[Any] = WeakSet()


def watch(hooked: Any, parameters: int) -> None:
    """Note a model that the package has made, so that `release_models` knows when there is something to free."""
    if parameters >= LARGE:
        _ALIVE.update(hooked.modules())  # the outermost may go at once, while its parts stay


def release_models() -> None:
    """Free the large models that nobody holds any more.

    A TransformerLens model refers to itself, so its weights stay until the cycle collector runs, which is seldom.
    """
    if _ALIVE:
        gc.collect()
