"""The ops that are traced as other ops, for which the importer has rules.

An op is listed only if its decomposition has eager's values and errors, and if we compile all the
ops in it. Any other op stays whole, and runs in PyTorch as the user wrote it.
"""

from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager
from functools import cache, partial
from types import ModuleType
from typing import Any, cast

import torch
from torch import Tensor

from tiledialect.pytorch import composites, gradients, private, quantizing, resizing
from tiledialect.pytorch.fused import encoder_layer
from tiledialect.pytorch.importing.elements import DTYPES, fits, working
from tiledialect.pytorch.importing.moves import PADS_WITH_OWN_ELEMENTS
from tiledialect.pytorch.nodes import layout_of

_VIEWS_AND_JOINS = """
    _chunk_cat _reshape_alias _unsafe_masked_index alias_copy block_diag channel_shuffle detach
    diag_embed diagonal_copy expand_copy im2col index_fill narrow_copy permute_copy pixel_shuffle
    pixel_unshuffle reflection_pad1d reflection_pad2d reflection_pad3d replication_pad1d
    replication_pad2d replication_pad3d roll rot90 split.Tensor split_with_sizes_copy squeeze_copy
    stack t t_copy transpose.int transpose_copy tril triu unbind unbind_copy unfold_copy
    unsafe_split unsafe_split_with_sizes unsqueeze_copy _unsafe_masked_index_put_accumulate
"""
_FACTORIES = """
    arange.default arange.start empty_like eye fill linspace logspace new_empty new_full new_ones
    new_zeros ones ones_like zero zeros zeros_like
"""
_POINTWISE = """
    _prelu_kernel addcdiv addcmul celu clamp_max clamp_min deg2rad elu frac glu hardshrink
    hardsigmoid hardswish heaviside isin isinf isneginf isposinf lerp log_sigmoid_forward logaddexp
    logaddexp2 logit mish nan_to_num rad2deg rsub sgn sinc softplus
    special_entr special_xlog1py threshold xlogy
"""
_REDUCTIONS = """
    _euclidean_dist addmv addr affine_grid_generator all aminmax baddbmm count_nonzero dist dot
    linalg_cross linalg_vector_norm logsumexp mv nansum norm renorm trace vdot
"""
_NORMS_AND_LOSSES = """
    _batch_norm_no_update _batch_norm_with_update_functional _fused_rms_norm
    _native_batch_norm_legit _native_batch_norm_legit_functional
    _native_batch_norm_legit_no_training _weight_norm_interface binary_cross_entropy
    binary_cross_entropy_with_logits cudnn_batch_norm huber_loss mse_loss multi_margin_loss
    native_batch_norm native_group_norm nll_loss2d_forward nll_loss_forward smooth_l1_loss
    soft_margin_loss
"""
_GRADIENTS = """
    _fused_rms_norm_backward _log_softmax_backward_data _prelu_kernel_backward
    _softmax_backward_data binary_cross_entropy_backward cudnn_batch_norm_backward diagonal_backward
    elu_backward gelu_backward glu_backward hardsigmoid_backward hardswish_backward
    hardtanh_backward huber_loss_backward leaky_relu_backward log_sigmoid_backward logit_backward
    mish_backward mse_loss_backward native_batch_norm_backward native_dropout_backward
    native_group_norm_backward native_layer_norm_backward reflection_pad1d_backward
    reflection_pad2d_backward reflection_pad3d_backward select_backward sigmoid_backward
    silu_backward slice_backward smooth_l1_loss_backward softplus_backward tanh_backward
    threshold_backward
"""
# For more, PyTorch's decomposition of `isin` sorts them.
_FEW_CANDIDATES = 10


def _pad_lacks_a_rule(x: Tensor, pad: Sequence[Any]) -> bool:
    """Traced whole, a volume would lose its channels-last strides, which eager keeps."""
    is_plain = all(isinstance(n, int) and n >= 0 for n in pad)
    return not (x.is_cpu and is_plain) or private.memory_format_of(x) == torch.channels_last_3d


# These decompositions are eager's meaning, and are compiled whole, only for some arguments.
_CONDITIONS: dict[str, Callable[..., bool]] = {
    "_weight_norm_interface": lambda x, *_: x.dtype != torch.float16,
    **dict.fromkeys(("addmv", "baddbmm"), lambda *_, alpha=1, **__: alpha != 0),
    "index_fill": lambda x, dim, index, value: (
        value.dtype == x.dtype if isinstance(value, Tensor) else fits(value, x.dtype)
    ),
    "isin": lambda x, candidates, **_: (
        not isinstance(candidates, Tensor) or private.surely(candidates.numel() < _FEW_CANDIDATES)
    ),
    **dict.fromkeys(PADS_WITH_OWN_ELEMENTS, _pad_lacks_a_rule),
    "linspace": lambda *_, dtype=None, **__: dtype is None or dtype.is_floating_point,
    "logspace": lambda start, end, steps, base=10, *, dtype=None, **_: (
        base > 0 and (dtype is None or dtype.is_floating_point)
    ),
    **dict.fromkeys(
        ("multi_margin_loss", "nll_loss_forward", "nll_loss2d_forward"),
        lambda x, labels, *_, **__: labels.dtype == torch.int64,
    ),
    "native_group_norm": lambda x, *_: x.is_contiguous(memory_format=private.memory_format_of(x)),
}


def _softshrink(x: Tensor, width: float = 0.5) -> Tensor:
    """PyTorch's rounds the width to 16 bits, which the kernel of PyTorch 2.13 does not."""
    if not 0 <= width <= torch.finfo(x.dtype).max:
        raise RuntimeError(f"lambda must be at least 0 and fit in {x.dtype}, but is {width}")
    wide = x.to(working(x.dtype))
    return torch.where(wide.abs() > width, wide - wide.sign() * width, wide * 0).to(x.dtype)


def _one_hot(labels: Tensor, count: int = -1) -> Tensor:
    """PyTorch 2.11 traces it without the check of the labels."""
    if labels.dtype != torch.int64:
        raise RuntimeError("one_hot is only applicable to index tensor of type LongTensor")
    count = cast(int, labels.max().item()) + 1 if count == -1 else count
    private.require((labels >= 0) & (labels < count), "a class lies outside of num_classes")
    return (labels.unsqueeze(-1) == torch.arange(count, device=labels.device)).long()


def _dropout(x: Tensor, p: float, train: bool | None) -> Any:
    """PyTorch draws the mask as eager does. It needs no data, so it does not divide the graph."""
    if not (
        x.is_cpu
        and x.is_floating_point()
        and train is not False
        and isinstance(p, float)
        and 0 < p < 1
    ):
        return NotImplemented
    layout = layout_of(x)
    blank = x.new_empty((), dtype=torch.bool).expand([x.shape[i] for i in layout.order])
    mask = private.aten_op("bernoulli.p")(blank, 1 - p).permute(layout.inverse)
    return x * mask * (1 / (1 - p)), mask


def _normalised(
    stock: Callable[..., Any], x: Tensor, weight: Any, bias: Any, mean: Tensor, *others: Any
) -> Any:
    """In inference, eager's batch norm takes one factor and one term for each channel."""
    if not x.is_cpu:
        return stock(x, weight, bias, mean, *others)
    (variance, _, eps), wide = others, working(x.dtype)
    factor = torch.rsqrt(variance.to(wide) + eps) * (1 if weight is None else weight.to(wide))
    term = (0 if bias is None else bias.to(wide)) - mean.to(wide) * factor
    factor, term = (each.view(-1, *[1] * (x.ndim - 2)) for each in (factor, term))
    return (x.to(wide) * factor + term).to(x.dtype), x.new_zeros(0), x.new_zeros(0)


def _require_probabilities(stock: Callable[..., Tensor], x: Tensor, *others: Any) -> Tensor:
    """PyTorch's decomposition of `binary_cross_entropy` drops these checks of its kernel."""
    for name, each in (("input", x), ("target", others[0])):
        private.require(
            (each >= 0) & (each <= 1), f"all elements of {name} should be between 0 and 1"
        )
    return stock(x, *others)


def _is_compiled(argument: object) -> bool:
    if isinstance(argument, Tensor):
        return argument.layout == torch.strided and argument.dtype in DTYPES
    if isinstance(argument, torch.dtype):
        return argument in DTYPES
    return not isinstance(argument, complex)


def _where_compiled(name: str, rule: Callable[..., Any], *arguments: Any, **named: Any) -> Any:
    if not all(map(_is_compiled, private.leaves((arguments, named)))):
        return NotImplemented
    if name in _CONDITIONS and not _CONDITIONS[name](*arguments, **named):
        return NotImplemented
    return rule(*arguments, **named)


@cache
def _table(quantization: ModuleType | None) -> private.Table:
    names = _VIEWS_AND_JOINS, _FACTORIES, _POINTWISE, _REDUCTIONS, _NORMS_AND_LOSSES, _GRADIENTS
    table = private.stock_decompositions(" ".join(names).split())
    table |= composites.DECOMPOSITIONS | gradients.DECOMPOSITIONS | resizing.DECOMPOSITIONS
    loss = private.aten_op("binary_cross_entropy")
    norm = private.aten_op("_native_batch_norm_legit_no_training")
    table |= {
        norm: partial(_normalised, table[norm]),
        loss: partial(_require_probabilities, table[loss]),
        private.aten_op("_transformer_encoder_layer_fwd"): encoder_layer,
        private.aten_op("native_dropout"): _dropout,
        private.aten_op("softshrink"): _softshrink,
    }
    if quantization is not None:
        table |= quantizing.decompositions(quantization)
    return {op: partial(_where_compiled, str(op).split(".")[1], rule) for op, rule in table.items()}


def decompositions() -> private.Table:
    return _table(private.quantization_kernels())


def tracing_as_eager() -> AbstractContextManager[None]:
    """Sets aside the decompositions that PyTorch applies for every back end, where they differ."""
    kernels = {
        # This loss has checks of its labels that the decomposition lacks.
        private.aten_op("multilabel_margin_loss_forward"): None,
        private.aten_op("one_hot"): _one_hot,
        private.aten_op("softshrink"): _softshrink,
    }
    return private.tracing_kernels(resizing.TRACING_KERNELS | kernels)
