"""What generated kernels call. The export copies the definitions that a file needs into it.

Nothing imports this module, since it needs torch and triton.
"""

import base64
import contextlib
import functools
import operator
from collections.abc import Callable, Sequence
from typing import Any

import torch
import triton
import triton.language as tl
from triton.language.extra import libdevice as cuda_libdevice
from triton.tools.tensor_descriptor import TensorDescriptor

INTERPRETED = tl.constexpr(triton.knobs.runtime.interpret)


class InterpretedLibdevice:
    """Triton's interpreter cannot call NVIDIA's library, so PyTorch stands in for it."""

    def __getattr__(self, name: str) -> Callable[..., tl.tensor]:
        def cbrt(x: torch.Tensor) -> torch.Tensor:
            return x.abs().pow(1 / 3).copysign(x)

        def fmod(x: torch.Tensor, y: torch.Tensor) -> torch.Tensor:
            # PyTorch's fmod gives NaN where the quotient overflows.
            return torch.as_tensor(x.abs().numpy() % y.abs().numpy()).copysign(x)

        own = {"rint": torch.round, "cbrt": cbrt, "fmod": fmod}
        function: Any = own.get(name) or getattr(torch, name)

        def call(*operands: Any) -> tl.tensor:
            like = tl.full([], 0, tl.float32)
            for each in operands:
                like = like + each
            given = [torch.tensor(tl.where(True, each, like).handle.data) for each in operands]
            found = function(*given).numpy()
            return tl.tensor(type(like.handle)(found, like.handle.dtype), like.type)

        return call


libdevice = InterpretedLibdevice() if INTERPRETED else cuda_libdevice


@triton.jit
def bf16_dot(left: tl.tensor, right: tl.tensor, total: tl.tensor = None) -> tl.tensor:
    # Triton's interpreter would multiply the bits of these numbers as integers.
    if INTERPRETED:
        left, right = left.to(tl.float32), right.to(tl.float32)
    return tl.dot(left, right, total)


@triton.jit
def to_bf16(x: tl.tensor) -> tl.tensor:
    # Triton's interpreter would cut the low bits off, and not round.
    if INTERPRETED:
        bits = tl.cast(x, tl.uint32, bitcast=True)
        upper = tl.where(x != x, 0x7FC0, (bits + 0x7FFF + ((bits >> 16) & 1)) >> 16)
        return upper.to(tl.uint16).to(tl.bfloat16, bitcast=True)
    else:
        return tl.cast(x, tl.bfloat16)


@triton.jit
def as_mask(condition: tl.tensor) -> tl.tensor:
    # Triton's interpreter would spread a comparison of scalars in the type of those scalars.
    return tl.where(condition, True, False)


@triton.jit
def bf16_tanh(x: tl.tensor) -> tl.tensor:
    # This is one instruction, whose error is a quarter of the rounding to bf16 that follows.
    if INTERPRETED:
        return libdevice.tanh(x)
    else:
        return tl.inline_asm_elementwise(
            "tanh.approx.f32 $0, $1;", "=f,f", [x], tl.float32, True, 1
        )


@triton.jit
def one_plus_tanh(x: tl.tensor) -> tl.tensor:
    return 2.0 / (1.0 + tl.exp2(x * -2.885390081777927))


@triton.jit
def one_plus_erf(x: tl.tensor) -> tl.tensor:
    # This is formula 7.1.26 of Abramowitz and Stegun, which is off by at most 1.5e-7.
    t = 1.0 / (1.0 + 0.3275911 * tl.abs(x))
    series = 0.254829592 + t * (
        -0.284496736 + t * (1.421413741 + t * (-1.453152027 + t * 1.061405429))
    )
    tail = t * series * tl.exp2(x * x * -1.4426950408889634)
    return tl.where(x < 0, tail, 2.0 - tail)


@triton.jit
def maximum(a: tl.tensor, b: tl.tensor) -> tl.tensor:
    return tl.maximum(a, b, propagate_nan=tl.PropagateNan.ALL)


@triton.jit
def minimum(a: tl.tensor, b: tl.tensor) -> tl.tensor:
    return tl.minimum(a, b, propagate_nan=tl.PropagateNan.ALL)


@triton.jit
def max_along(x: tl.tensor, axis: tl.constexpr) -> tl.tensor:
    # tl.max passes over a NaN. The interpreter runs tl.reduce one element at a time.
    if INTERPRETED:
        return tl.where(tl.sum((x != x).to(tl.int32), axis) > 0, float("nan"), tl.max(x, axis))
    else:
        return tl.reduce(x, axis, maximum)


@triton.jit
def min_along(x: tl.tensor, axis: tl.constexpr) -> tl.tensor:
    if INTERPRETED:
        return tl.where(tl.sum((x != x).to(tl.int32), axis) > 0, float("nan"), tl.min(x, axis))
    else:
        return tl.reduce(x, axis, minimum)


@triton.jit
def multiply(a: tl.tensor, b: tl.tensor) -> tl.tensor:
    return a * b


@triton.jit
def bitwise_and(a: tl.tensor, b: tl.tensor) -> tl.tensor:
    return a & b


@triton.jit
def bitwise_or(a: tl.tensor, b: tl.tensor) -> tl.tensor:
    return a | b


@triton.jit
def floor_mod(a: tl.tensor, b: tl.tensor) -> tl.tensor:
    # Triton's % and // round toward 0.
    return (a % b + b) % b


@triton.jit
def floor_div(a: tl.tensor, b: tl.tensor) -> tl.tensor:
    return (a - floor_mod(a, b)) // b


@triton.jit
def count_ones(x: tl.tensor) -> tl.tensor:
    total = x & 1
    for bit in tl.static_range(1, x.dtype.primitive_bitwidth):
        total += (x >> bit) & 1
    return total


def device_of(*arguments: object) -> torch.device:
    """Returns the device of the first tensor with an axis or on a GPU, or else the current one."""
    for each in arguments:
        if isinstance(each, torch.Tensor) and (each.ndim or each.is_cuda):
            return each.device
    return torch.device("cpu" if INTERPRETED else "cuda")


def launching_on(device: torch.device) -> Any:
    advice = "set TRITON_INTERPRET=1 before triton is imported"
    if INTERPRETED and isinstance(tl.zeros, triton.JITFunction):
        raise ValueError(f"{advice}, not after")
    if device.type != "cuda" and not INTERPRETED:
        raise ValueError(f"the tensors are on {device}; move them to a GPU, or {advice}")
    return torch.cuda.device(device) if device.type == "cuda" else contextlib.nullcontext()


def checked(
    name: str, tensor: Any, shape: Sequence[int | None], dtype: torch.dtype, device: torch.device
) -> torch.Tensor:
    """Checks that the kernels were written for this argument. None stands for any size."""
    if not isinstance(tensor, torch.Tensor):
        raise TypeError(f"{name} must be a tensor, not {type(tensor).__name__}")
    sizes = zip(tensor.shape, shape, strict=False)
    fits = tensor.ndim == len(shape) and all(size in (own, None) for own, size in sizes)
    if not fits or tensor.dtype != dtype or tensor.device != device:
        wanted = ", ".join("?" if size is None else str(size) for size in shape)
        found = f"{list(tensor.shape)} {tensor.dtype} on {tensor.device}"
        raise ValueError(f"{name} must be [{wanted}] {dtype} on {device}, not {found}")
    return tensor.resolve_neg()


def integer(name: str, value: Any) -> int:
    try:
        return operator.index(value)
    except TypeError:
        raise TypeError(f"{name} must be an integer, not {value!r}") from None


def check_sizes(most: int, *sizes: int) -> None:
    """Kernels count along an axis in 32 bits."""
    for size in sizes:
        if not 0 <= size <= most:
            raise ValueError(f"a size must be from 0 to {most:,}, not {size:,}")


def dense(tensor: torch.Tensor) -> torch.Tensor:
    """Copies the tensor unless it is row-major, and aligned for wide loads."""
    if tensor.is_contiguous() and tensor.data_ptr() % 16 == 0:
        return tensor
    return tensor.clone(memory_format=torch.contiguous_format)


def scalar(name: str, value: Any, dtype: torch.dtype, device: torch.device) -> torch.Tensor:
    """Turns a number, or a tensor of rank 0 on any device, into a tensor on this device."""
    if isinstance(value, torch.Tensor):
        tensor = checked(name, value, [], dtype, value.device)
        if tensor.device == device:
            return tensor
        value = tensor.item()
    if not dtype.is_floating_point and dtype != torch.bool:
        value = integer(name, value)
    return torch.full((), value, dtype=dtype, device=device)


@functools.cache
def constant(data: str, dtype: torch.dtype, device: torch.device) -> torch.Tensor:
    return torch.frombuffer(bytearray(base64.b64decode(data)), dtype=dtype).to(device)


def descriptor(
    tensor: torch.Tensor, shape: list[int], strides: list[int], block: list[int], offset: int = 0
) -> TensorDescriptor:
    """Describes a view of the tensor to the copy engine, which gives zeros outside that view."""
    check_sizes(2**31 - 1, max(*shape, 0))
    if min(shape) < 1 or offset >= tensor.numel():
        # No block is read, but a descriptor needs some memory.
        tensor, offset = tensor.new_zeros(16), 0
        shape, strides = [1] * len(shape), [16] * (len(shape) - 1) + [1]
    return TensorDescriptor(tensor.view(-1)[offset:] if offset else tensor, shape, strides, block)


def fail(*parts: object) -> None:
    raise RuntimeError("".join(map(str, parts)))


def raise_failure(status: torch.Tensor, messages: Sequence[str]) -> None:
    """Kernels note the number of the first check that fails. This waits for them."""
    if status.is_cuda and torch.cuda.is_current_stream_capturing():
        # A CUDA graph cannot wait. There the device asserts, as it does for PyTorch's own kernels.
        torch._assert_async(status == len(messages), "; or ".join(messages)[:250])
    elif (number := int(status)) < len(messages):
        raise RuntimeError(messages[number])
