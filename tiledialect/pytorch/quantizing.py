"""The ops of PyTorch's `quantized_decomposed` library, as plain arithmetic.

Their eager kernels are Python functions of ATen ops, so most are traced as they are, and have
eager's bits in any version of PyTorch. The others read a tensor's value in Python, which tracing
cannot follow. Those are written again here, with the same types and the same order of rounding.
"""

from functools import partial
from types import ModuleType
from typing import Any

import torch
from torch import Tensor

from tiledialect.pytorch import private
from tiledialect.pytorch.importing.elements import working

_TRACED_AS_THEY_ARE = """
    choose_qparams_per_token choose_qparams_per_token_asymmetric dequantize_per_channel
    dequantize_per_channel_group dequantize_per_tensor dequantize_per_token quantize_per_channel
    quantize_per_tensor quantize_per_token
"""
_QUANTIZED = torch.uint8, torch.int8, torch.int16, torch.int32


def _limits_hold(low: int | Tensor, high: int | Tensor, dtype: torch.dtype) -> Any:
    low, high = (each.long() if isinstance(each, Tensor) else each for each in (low, high))
    return (low >= torch.iinfo(dtype).min) & (high <= torch.iinfo(dtype).max)


def _quantize(x: Tensor, scale: Tensor, zero: Tensor, low: Any, high: Any, dtype: Any) -> Any:
    """Eager inverts the scale as a Python float, and so in f64, before it rounds that to f32."""
    if dtype not in _QUANTIZED:
        return NotImplemented
    if isinstance(holds := _limits_hold(low, high, dtype), Tensor):
        private.require(holds, f"quant_min or quant_max is out of bounds for {dtype}")
        low, high = low.reshape(()).float(), high.reshape(()).float()
    elif not holds:
        return NotImplemented
    private.require(scale != 0, "a scale of 0 has no inverse")
    inverse = scale.reshape(()).double().reciprocal().float()
    return ((x.float() * inverse).round() + zero.reshape(()).float()).clamp(low, high).to(dtype)


def _dequantize(
    x: Tensor, scale: Tensor, zero: Tensor, *_: object, out_dtype: torch.dtype | None = None
) -> Any:
    """For a result of 16 bits, eager rounds the zero point to that type, but not the scale."""
    dtype = out_dtype or torch.float32
    if not dtype.is_floating_point:
        return NotImplemented
    steps, wide = x.to(dtype) - zero.reshape(()).to(dtype), working(dtype)
    return (steps.to(wide) * scale.reshape(()).to(wide)).to(dtype)


def _quantize_groups(
    x: Tensor, scales: Tensor, zeros: Tensor, low: int, high: int, dtype: Any, group: int = 128
) -> Tensor:
    if group > x.shape[-1] and scales.shape[-1] == 1:
        group = x.shape[-1]
    private.require(~x.isnan(), "a tensor that is quantized in groups must not contain NaNs")
    steps: Tensor = x.reshape(-1, group) * (1.0 / scales.reshape(-1, 1)) + zeros.reshape(-1, 1)
    return steps.round().clamp(low, high).to(dtype).reshape(x.shape)


def _choose(is_symmetric: bool, x: Tensor, low: int, high: int, eps: float, dtype: Any) -> Any:
    """Gives the scale and the zero point for a range that holds all of `x`, and 0."""
    if working(x.dtype) != torch.float32 or dtype not in _QUANTIZED:
        return NotImplemented
    if not low <= 0 <= high or low == high:
        return NotImplemented
    least, most = x.amin().clamp(max=0), x.amax().clamp(min=0)
    width = torch.maximum(-least, most) if is_symmetric else most - least
    steps = (high - low) / 2 if is_symmetric else float(high - low)
    scale = torch.maximum(width / steps, torch.full((1,), eps, device=x.device))
    if is_symmetric:
        zero = torch.full((1,), 128 if dtype == torch.uint8 else 0, device=x.device)
    else:
        zero = (low - (least / scale).round().int()).clamp(low, high)
    return scale.double(), zero.long()


def decompositions(kernels: ModuleType) -> private.Table:
    """Takes the module of PyTorch's that defines these ops."""
    ops = torch.ops.quantized_decomposed
    names = _TRACED_AS_THEY_ARE.split()
    return {
        **{getattr(ops, name).default: getattr(kernels, name) for name in names},
        ops.quantize_per_tensor.tensor: _quantize,
        ops.quantize_per_tensor.tensor2: _quantize,
        ops.dequantize_per_tensor.tensor: _dequantize,
        ops.dequantize_per_tensor.tensor2: _dequantize,
        ops.quantize_per_channel_group.default: _quantize_groups,
        ops.choose_qparams.tensor: partial(_choose, False),
        ops.choose_qparams_symmetric.tensor: partial(_choose, True),
        ops.convert_element_type.no_fuse: kernels.convert_element_type,
    }
