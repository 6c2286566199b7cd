"""PyTorch's fused kernels that it has no decomposition for, in plain ops."""

from math import inf

from torch import Tensor
from torch.nn import functional

# A mask of this kind is batch by keys. The others broadcast to the scores as they are.
_PADDING_MASK = 1


def encoder_layer(
    x: Tensor,
    width: int,
    heads: int,
    qkv_weight: Tensor,
    qkv_bias: Tensor,
    out_weight: Tensor,
    out_bias: Tensor,
    is_gelu: bool,
    norms_first: bool,
    eps: float,
    first_scale: Tensor,
    first_shift: Tensor,
    second_scale: Tensor,
    second_shift: Tensor,
    up_weight: Tensor,
    up_bias: Tensor,
    down_weight: Tensor,
    down_bias: Tensor,
    mask: Tensor | None = None,
    mask_kind: int | None = None,
) -> Tensor:
    """What `nn.TransformerEncoderLayer` calls in inference."""

    def attention(x: Tensor) -> Tensor:
        query, key, value = (
            functional.linear(x, weight, bias).view(*x.shape[:2], heads, -1).transpose(1, 2)
            for weight, bias in zip(qkv_weight.chunk(3), qkv_bias.chunk(3), strict=True)
        )
        scores = query @ key.mT * (width // heads) ** -0.5
        if mask is not None:
            hidden = mask[:, None, None] if mask_kind == _PADDING_MASK else mask
            scores = scores.masked_fill(hidden != 0, -inf)
        mixed = (scores.softmax(-1) @ value).transpose(1, 2).flatten(2)
        return functional.linear(mixed, out_weight, out_bias)

    def feed_forward(x: Tensor) -> Tensor:
        hidden = functional.linear(x, up_weight, up_bias)
        hidden = functional.gelu(hidden) if is_gelu else hidden.relu()
        return functional.linear(hidden, down_weight, down_bias)

    blocks = (attention, first_scale, first_shift), (feed_forward, second_scale, second_shift)
    for block, scale, shift in blocks:
        if norms_first:
            x = x + block(functional.layer_norm(x, (width,), scale, shift, eps))
        else:
            x = functional.layer_norm(x + block(x), (width,), scale, shift, eps)
    return x.contiguous()
