"""Torch's global state: its defaults, its random generator, its memory, and the library that multiplies matrices.

None of it may change a result beyond rounding, and all of it is left as the caller set it.
"""

import gc
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, ExitStack, contextmanager, nullcontext
from functools import cache
from typing import Any
from weakref import WeakSet

import torch
from jaxtyping import Float
from torch import Tensor
from torch.overrides import TorchFunctionMode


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


# Matrix products through oneDNN, on the processors on which torch's default library is slow.
#
# Torch multiplies float32 matrices with MKL, which keeps its AVX-512 kernels for Intel's processors. It also ships
# oneDNN, which has no such rule, and which `torch.compile` uses for linear layers. On an AMD processor without AVX-512,
# MKL is as fast. The route follows from the kind of processor and not from a timing, since the two round differently
# and one machine must always give the same numbers. `make bench` measures both, and
# `torch.backends.mkldnn.enabled = False` keeps to MKL.

Inputs = Float[Tensor, "*batch inner"]
Weight = Float[Tensor, "outer inner"]
Bias = Float[Tensor, " outer"]
Outputs = Float[Tensor, "*batch outer"]

FEWEST_ROWS = 16
FEWEST_MULTIPLICATIONS = 1 << 23
"""A smaller product does not repay oneDNN's preparation of a kernel for its shape."""


@cache
def _mkl_is_slow() -> bool:
    capabilities: dict[str, Any] = getattr(torch.cpu, "get_capabilities", dict)()
    has_both = torch.backends.mkl.is_available() and torch.backends.mkldnn.is_available()
    return bool(has_both and "AMD" in capabilities.get("cpu_name", "") and capabilities.get("avx512_f"))


def uses_onednn() -> bool:
    """Whether large float32 products on this machine's processor go through oneDNN."""
    return _mkl_is_slow() and bool(torch.backends.mkldnn.enabled)


def _suits_onednn(inputs: Any, weight: Any, bias: Any) -> bool:
    """Whether this is a large, well-formed product of plain float32 tensors on the CPU."""
    tensors = (inputs, weight) if bias is None else (inputs, weight, bias)
    for tensor in tensors:
        is_plain = type(tensor) in (Tensor, torch.nn.Parameter) and tensor.layout == torch.strided
        if not is_plain or not tensor.is_cpu or tensor.dtype != torch.float32:
            return False
    if inputs.ndim < 2 or weight.ndim != 2 or inputs.shape[-1] != weight.shape[1]:
        return False
    if bias is not None and bias.shape != weight.shape[:1]:
        return False

    rows = inputs.shape[:-1].numel()
    is_large = rows >= FEWEST_ROWS and rows * weight.numel() >= FEWEST_MULTIPLICATIONS
    return is_large and not torch.is_autocast_enabled("cpu")


def _multiply(inputs: Inputs, weight: Weight, bias: Bias | None) -> Outputs:
    # With gaps between a weight's rows, as in a slice of a larger one, oneDNN falls back on a very slow kernel.
    if not weight.is_contiguous() and not weight.T.is_contiguous():
        weight = weight.contiguous()
    bias = None if bias is None else bias.contiguous()
    outputs: Tensor = torch.ops.mkldnn._linear_pointwise(inputs, weight, bias, "none", [], "")
    return outputs


class _Linear(torch.autograd.Function):
    """oneDNN's linear layer on a matrix of inputs, with the gradients that torch does not define for it."""

    @staticmethod
    def forward(ctx: Any, inputs: Inputs, weight: Weight, bias: Bias | None) -> Outputs:
        ctx.save_for_backward(inputs if weight.requires_grad else None, weight)
        return _multiply(inputs, weight, bias)

    @staticmethod
    def backward(ctx: Any, gradient: Outputs) -> tuple[Inputs | None, Weight | None, Bias | None]:
        inputs, weight = ctx.saved_tensors
        wants_inputs, wants_weight, wants_bias = ctx.needs_input_grad

        for_inputs = linear(gradient, weight.T) if wants_inputs else None
        for_weight = _summed_outer_products(gradient, inputs) if wants_weight else None
        for_bias = gradient.sum(0) if wants_bias else None
        return for_inputs, for_weight, for_bias


def linear(inputs: Inputs, weight: Weight, bias: Bias | None = None) -> Outputs:
    """`torch.nn.functional.linear`, by the faster route."""
    if uses_onednn() and _suits_onednn(inputs, weight, bias):
        # Reshaped out here, since torch forbids editing in place a view that was made within a `Function`.
        outputs: Tensor = _Linear.apply(inputs.flatten(0, -2), weight, bias)
        return outputs.unflatten(0, inputs.shape[:-1])
    return torch.nn.functional.linear(inputs, weight, bias)


def _summed_outer_products(left: Float[Tensor, "row outer"], right: Float[Tensor, "row inner"]) -> Weight:
    """`left.T @ right`. oneDNN copies its first operand to transpose it, so the narrower one goes first."""
    if left.shape[1] <= right.shape[1]:
        return linear(left.T, right.T)
    return linear(right.T, left.T).T


class _OneDnnProducts(TorchFunctionMode):
    """Catches the calls by which `Linear` and GPT-2's `Conv1D` multiply, so that no model has to be changed."""

    def __torch_function__(
        self, func: Callable[..., Any], types: Any, args: tuple[Any, ...] = (), kwargs: dict[str, Any] | None = None
    ) -> Any:
        if func is torch.nn.functional.linear and not kwargs:
            return linear(*args)
        if func is torch.addmm and not kwargs and len(args) == 3:
            bias, inputs, weight = args
            if weight.ndim == 2 and _suits_onednn(inputs, weight.T, bias):
                return linear(inputs, weight.T, bias)
        return func(*args, **(kwargs or {}))


def fast_products(device: torch.device) -> AbstractContextManager[Any]:
    """Within this, the linear layers of any model on the device take the faster route, forward and backward."""
    return _OneDnnProducts() if device.type == "cpu" and uses_onednn() else nullcontext()
