"""Sums of products: matmuls, convolutions and attention."""

from math import inf
from typing import Any

import torch
from xdsl.dialects import math

from tiledialect.pytorch.importing.arrays import Array
from tiledialect.pytorch.importing.builder import Builder, Purpose
from tiledialect.pytorch.importing.elements import Element, Unsupported, working
from tiledialect.pytorch.importing.reductions import (
    exponentials,
    summed,
    total,
    unless_hidden,
)
from tiledialect.pytorch.importing.rules import Call, as_array, require_one_type, rule, static
from tiledialect.pytorch.importing.sums import contracted, multiplies_natively
from tiledialect.pytorch.nodes import name_of
from tiledialect.symbolic.expr import Dims
from tiledialect.symbolic.products import product
from tiledialect.target.cost import EXPENSIVE

GPU_ATTENTION = [
    f"_scaled_dot_product_{kind}_attention" for kind in ("flash", "efficient", "cudnn")
]


def _unmerged(kept: int, *arrays: Array) -> Dims:
    """The axes before the last `kept`, as they were before a reshape merged them for a matmul.

    With those, `x.view(b * t, n)` and the view back cancel, and grouped heads are not copied.
    """
    own = arrays[0].shape[:-kept]
    shapes = [each.source.shape for each in arrays if each.source]
    fronts = [shape[:end] for shape in shapes for end in range(len(shape) - kept + 1)]
    return max([own, *[each for each in fronts if product(each) == product(own)]], key=len)


def _with_batch(builder: Builder, x: Array, batch: Dims) -> Array:
    return builder.reshaped(x, (*batch, *x.shape[-2:]))


def _matmul(
    builder: Builder,
    left: Array,
    right: Array,
    in_any_order: bool = False,
    widened: torch.dtype | None = None,
) -> Array:
    """The left one may have more axes, which are rows too."""
    left, right = builder.stored(left), builder.stored(right).transposed
    right = right.with_axes([-3]) if right.rank > 2 else right
    return contracted(builder, left.with_axes([-2]), right, [left.rank], in_any_order, widened)


def _product(
    builder: Builder, left: Array, right: Array, widened: torch.dtype | None = None
) -> Array:
    if left.rank == 2:
        left = builder.reshaped(left, (*_unmerged(1, left), left.shape[1]))
    else:
        batch = _unmerged(2, left, right)
        left, right = _with_batch(builder, left, batch), _with_batch(builder, right, batch)
    return _matmul(builder, left, right, widened=widened)


@rule("mm.default bmm.default")
def _mm(call: Call, left: Array, right: Array) -> Array:
    require_one_type(left, right)
    return call.builder.reshaped(_product(call.builder, left, right).to(call.dtype), call.shape)


@rule("_int_mm.default")
def _int_mm(call: Call, left: Array, right: Array) -> Array:
    return call.builder.reshaped(_product(call.builder, left, right, call.dtype), call.shape)


@rule("addmm.default")
def _addmm(call: Call, bias: Array, left: Array, right: Array, beta: Any, alpha: Any) -> Array:
    builder, (beta, alpha) = call.builder, static(beta, alpha)
    require_one_type(bias, left, right)
    products = _product(builder, left, right)

    def formula(total: Element, bias: Element) -> Element:
        # As in BLAS, a factor of 0 leaves its operand unread, NaNs and all.
        total = total if alpha == 1 else total * alpha if alpha else total.like(0)
        return total if beta == 0 else total + (bias if beta == 1 else bias * beta)

    bias = builder.reshaped(builder.shared(bias).broadcast(call.shape), products.shape)
    sums = builder.pointwise(formula, products.dtype, products, bias)
    return builder.reshaped(builder.rounded_late(sums, call.dtype), call.shape)


class _Attention:
    """With an axis for the heads of keys, and one for the queries' heads that share each."""

    def __init__(
        self, builder: Builder, query: Array, key: Array, value: Array, scale: Any, dropout: float
    ) -> None:
        if dropout:
            raise Unsupported("it has dropout")
        self._builder, self._heads = builder, query.shape[:2]
        self.dtype = working(query.dtype)
        if key.shape[1] == query.shape[1]:
            self.batch = _unmerged(2, key, value)
            key, value = (_with_batch(builder, each, self.batch) for each in (key, value))
        else:
            heads, shared = static(query.shape[1], key.shape[1])
            self.batch = (query.shape[0], shared, heads // shared)
            key, value = (builder.stored(each).with_axes([2]) for each in (key, value))
        self.query, self.key, self.value = map(builder.stored, (self.grouped(query), key, value))
        width = Array.number(query.shape[-1], self.dtype)
        self.scale = (
            builder.pointwise(lambda n: 1 / n.call(math.SqrtOp), self.dtype, width)
            if scale is None and not isinstance(query.shape[-1], int)
            else as_array(query.shape[-1] ** -0.5 if scale is None else scale, self.dtype)  # type: ignore[operator]
        )

    def grouped(self, x: Array) -> Array:
        return _with_batch(self._builder, x.broadcast((*self._heads, *x.shape[-2:])), self.batch)

    def scores(self, is_causal: bool, mask: Array | None, is_scaled: bool = True) -> Array:
        builder, dtype = self._builder, self.dtype
        scores = _matmul(builder, self.query, self.key.transposed)
        if is_scaled:
            scores = builder.pointwise(Element.__mul__, dtype, scores, self.scale)
        if mask is not None:
            scores = builder.pointwise(Element.__add__, dtype, scores, self.grouped(mask))
        if is_causal:
            rows, keys = map(Array.range, scores.shape[-2:])
            scores = builder.pointwise(
                lambda score, row, key: key.compare("le", row).select(score, -inf),
                dtype,
                *(scores, rows.with_axes([1]), keys),
            )
        return builder.stored(scores)

    def mixed(self, scores: Array, weights: torch.dtype, rate: float = 1) -> list[Array]:
        """The result, the greatest score of each row, and the sum of its weights."""
        builder = self._builder
        terms, top = exponentials(builder, scores, scores.rank - 1, rate)
        # A CPU would need another pass to round them, so its sum takes them rounded too.
        terms = builder.stored(terms.to(weights) if builder.purpose is Purpose.CPU else terms)
        whole = summed(builder, terms, scores.rank - 1)
        # Eager's kernels stream this sum too, so it needs no more headroom than they have.
        in_any_order = builder.purpose is not Purpose.EXPORT
        mixed = _matmul(builder, terms.to(weights), self.value, in_any_order)
        mixed = builder.pointwise(
            Element.__truediv__, self.query.dtype, mixed, whole, cost=EXPENSIVE
        )
        return [unless_hidden(builder, top, mixed), top, whole]


@rule("_scaled_dot_product_flash_attention_for_cpu")
def _attention(
    call: Call,
    query: Array,
    key: Array,
    value: Array,
    dropout_p: float,
    is_causal: bool,
    attn_mask: Array | None,
    scale: Any,
) -> list[Array]:
    builder = call.builder
    heads = _Attention(builder, query, key, value, scale, dropout_p)
    # PyTorch rounds the weights too. That only costs time where they are widened again.
    is_widened = builder.purpose is Purpose.CPU and not multiplies_natively(call.dtype)
    weights = heads.dtype if is_widened else call.dtype
    mixed, top, whole = heads.mixed(heads.scores(is_causal, attn_mask), weights)
    logarithm = builder.pointwise(lambda m, s: m + s.call(math.LogOp), heads.dtype, top, whole)
    return [
        builder.reshaped(mixed, call.shape),
        builder.reshaped(unless_hidden(builder, top, logarithm), call.shape[:-1]),
    ]


@rule(" ".join(GPU_ATTENTION))
def _gpu_attention(
    call: Call, query: Array, key: Array, value: Array, *others: Any, scale: Any
) -> list[Array]:
    """Only its first result, since the others are for PyTorch's own backward pass."""
    is_flash = "flash" in name_of(call.node)
    mask = None if is_flash else others[0]
    dropout_p, is_causal = others[:2] if is_flash else others[2:4]
    if is_flash and is_causal and query.shape[-2] != key.shape[-2]:
        raise Unsupported("its mask is aligned with the last key")
    heads = _Attention(call.builder, query, key, value, scale, dropout_p)
    if scale is None and isinstance(depth := query.shape[-1], int):
        scale = depth**-0.5
    # A scale that follows the maximum shares its product with that of the exponential.
    is_late = mask is None and isinstance(scale, float) and 0 < scale <= 1
    scores = heads.scores(is_causal, mask, is_scaled=not is_late)
    # As in PyTorch's kernels, the weights are rounded, so that tensor cores can multiply them.
    mixed = heads.mixed(scores, call.dtype, scale if is_late else 1)[0]
    return [call.builder.reshaped(mixed, call.shape)]


@rule("_scaled_dot_product_flash_attention_for_cpu_backward")
def _attention_backward(
    call: Call,
    gradient: Array,
    query: Array,
    key: Array,
    value: Array,
    result: Array,
    logarithm: Array,
    dropout_p: float,
    is_causal: bool,
    attn_mask: Array | None,
    scale: Any,
) -> list[Array]:
    builder = call.builder
    heads = _Attention(builder, query, key, value, scale, dropout_p)
    dtype, scores = heads.dtype, heads.scores(is_causal, attn_mask)
    gradient, result = builder.stored(heads.grouped(gradient)), heads.grouped(result)
    logarithm = heads.grouped(logarithm.with_axes([-1]))
    weights = builder.stored(
        builder.pointwise(lambda s, log: (s - log).call(math.ExpOp), dtype, scores, logarithm)
    )
    shift = total(
        builder, builder.pointwise(Element.__mul__, dtype, gradient, result), [scores.rank - 1]
    ).to(dtype)
    slopes = builder.pointwise(
        lambda weight, slope, shift, scale: weight * (slope - shift) * scale,
        dtype,
        *(weights, _matmul(builder, gradient, heads.value.transposed), shift, heads.scale),
    )
    slopes = builder.stored(slopes)

    def for_heads(part: Array, like: Array) -> Array:
        is_shared = like.shape[1] != query.shape[1]
        return builder.reshaped(total(builder, part, [2]) if is_shared else part, like.shape)

    return [
        builder.reshaped(_matmul(builder, slopes, heads.key), query.shape),
        for_heads(_matmul(builder, slopes.transposed, heads.query), key),
        for_heads(_matmul(builder, weights.transposed, gradient), value),
    ]
