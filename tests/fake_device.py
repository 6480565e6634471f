"""A pretend "cuda" or "mps" with real values, which names each line of the package that mixes devices.

Every tensor lives on the CPU, and its storage carries a tag. One mode makes `.device`, `.to` and `device=` speak of
the pretend device. Another hands the tag on through each kernel, forwards and backwards. It cannot see a real
device's limits, rounding or autocast.
"""

import traceback
from collections import Counter
from contextlib import ExitStack, contextmanager, nullcontext
from unittest.mock import patch

import torch
from torch import Tensor
from torch.overrides import TorchFunctionMode
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves

aten = torch.ops.aten
INDEXING = {aten.index, aten.index_put, aten.index_put_, aten._index_put_impl_}
SCALAR_OK = {aten.fill_, aten.masked_fill, aten.masked_fill_, aten.where, aten.index_fill_, aten.index_fill}


def _storage(tensor):
    with torch._C.DisableTorchFunction():
        return tensor.untyped_storage()


def away(tensor):
    return getattr(_storage(tensor), "away", False)


def tag(value, on=True):
    for tensor in _tensors(value):
        _storage(tensor).away = on
    return value


def _tensors(value):
    return [leaf for leaf in tree_leaves(value) if isinstance(leaf, Tensor)]


class State:
    def __init__(self, kind):
        (
            self.device,
            self.faults,
            self.ambient,
            self.moving,
        ) = torch.device(kind, 0), Counter(), False, False

    def fault(self, what):
        stack = [f for f in traceback.extract_stack() if "/srl_interp/" in f.filename] or traceback.extract_stack()[:1]
        self.faults[f"{stack[-1].filename.split('/srl_interp/')[-1]}:{stack[-1].lineno}  {what}"] += 1

    def place(self, value, on):
        if on and self.device.type == "mps" and any(t.dtype == torch.float64 for t in _tensors(value)):
            self.fault("float64 on MPS")
        return tag(value, on)


class Kernels(TorchDispatchMode):
    def __init__(self, state):
        super().__init__()
        self.state = state

    def __torch_dispatch__(self, func, types, args=(), kwargs=None):
        state, kwargs, op = self.state, kwargs or {}, func.overloadpacket
        with torch._C.DisableTorchFunction():
            result, inputs = func(*args, **kwargs), _tensors((args, kwargs))
            if state.moving or op is aten.set_:
                return result
            if not inputs or op is aten.lift_fresh:  # made inside a composite op, or in a backward pass
                return tag(result) if state.ambient and op is not aten.lift_fresh else result
            if op in INDEXING:
                indices = _tensors(args[1])
                if not away(args[0]) and any(away(i) and i.dim() for i in indices):
                    state.fault(f"{op}: device indices into a host tensor")
                inputs = [args[0], *(t for t in _tensors(args[2:3]) if t.numel() > 1)]
            elif op is aten.copy_:
                inputs = inputs[:1]
            if not any(map(away, inputs)):
                return result
            lenient = torch.Tag.pointwise in func.tags or op in SCALAR_OK or "foreach" in str(op)
            written = func._schema.is_mutable and not away(inputs[0])
            if written or any(not away(t) and (t.dim() or not lenient) for t in inputs):
                state.fault(f"{op}: operands on both devices")
            if kwargs.get("generator") is not None:
                state.fault(f"{op}: a CPU generator")
            return result if func._schema.is_mutable else state.place(result, True)


class Calls(TorchFunctionMode):
    def __init__(self, state):
        super().__init__()
        self.state = state

    def pretend(self, device):
        return isinstance(device, int) or torch.device(device).type == self.state.device.type

    def move(self, tensor, on, dtype=None, copy=False):
        self.state.moving = True
        try:
            moved = tensor.to(dtype=dtype or tensor.dtype, copy=copy or on != away(tensor))
        finally:
            self.state.moving = False
        if moved.grad_fn is not None and on != away(tensor):  # the gradient goes back to where the tensor was
            moved.grad_fn.register_hook(
                lambda grads, _: tuple(g if g is None else self.move(g, not on, copy=True) for g in grads)
            )
        return self.state.place(moved, on)

    def __torch_function__(self, func, types, args=(), kwargs=None):
        state, kwargs, name = self.state, dict(kwargs or {}), getattr(func, "__name__", "")
        if name == "__get__":
            attribute = getattr(func.__self__, "__name__", "")
            if attribute in ("device", "is_cpu", "is_cuda", "is_mps") and away(args[0]):
                return state.device if attribute == "device" else attribute == f"is_{state.device.type}"
            return func(*args)
        if func is torch.device or name == "_parse_to":
            return func(*args, **kwargs)
        if name in ("cpu", "cuda"):
            return self.move(args[0], name == "cuda")
        if name in ("to", "type_as"):
            on, dtype = away(args[0]), None
            for part in (*args[1:], *(kwargs.get(key) for key in ("device", "dtype", "other"))):
                if isinstance(part, Tensor):
                    on, dtype = away(part), part.dtype
                elif isinstance(part, torch.dtype):
                    dtype = part
                elif part is not None and not isinstance(part, bool):
                    if str(part) == "meta":
                        return func(*args, **kwargs)
                    on = self.pretend(part)
            return self.move(args[0], on, dtype, kwargs.get("copy", False))
        if name in ("numpy", "__array__") and away(args[0]):
            state.fault(".numpy() of a device tensor")
        on = None
        if kwargs.get("device") is not None and str(kwargs["device"]) != "meta":
            on, kwargs["device"] = self.pretend(kwargs["device"]), "cpu"
            if on and kwargs.get("generator") is not None:
                state.fault("a CPU generator")
            if name in ("as_tensor", "asarray", "tensor"):
                return self.move(func(*args, **kwargs), on, copy=on)
        elif name in ("new_tensor", "__deepcopy__"):
            on = away(args[0])
        before = state.ambient, state.moving
        state.ambient = any(map(away, _tensors(args[:1] if name == "__deepcopy__" else args)))
        state.moving = on is not None
        try:
            result = func(*args, **kwargs)
        finally:
            state.ambient, state.moving = before
        return result if on is None else state.place(result, on)


@contextmanager
def fake_device(kind="cuda", free=8 << 30):
    """Import transformers' and TransformerLens's modules first: they probe for CUDA as they load."""
    state, nothing = State(kind), lambda *args, **kwargs: None
    stubs = {"get_rng_state": nothing, "set_rng_state": nothing, "manual_seed": nothing, "empty_cache": nothing}
    if kind == "cuda":
        stubs |= {"mem_get_info": lambda *_: (free, free), "memory_reserved": lambda *_: 0}
        stubs |= {"memory_allocated": lambda *_: 0, "device": lambda *_: nullcontext(), "current_device": lambda: 0}
        stubs |= {"is_current_stream_capturing": lambda: False, "is_bf16_supported": lambda *a, **k: False}
    with ExitStack() as stack:
        for name, stub in stubs.items():
            stack.enter_context(patch.object(getattr(torch, kind), name, stub))
        stack.enter_context(Calls(state))
        stack.enter_context(Kernels(state))
        yield state.faults
