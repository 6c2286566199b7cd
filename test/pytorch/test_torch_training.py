"""Transposed convolutions, and the gradients that a training step needs, against eager PyTorch."""

import pytest

from support.contract import assert_keeps
from support.pytorch import agrees, compiled, torch

F = torch.nn.functional
pytestmark = pytest.mark.usefixtures("fresh_dynamo")


def transposed(x, w):
    return [
        F.conv_transpose2d(x, w, stride=2, padding=1, output_padding=1),
        F.conv_transpose1d(x[:, :, 0], w[:, :, 0], stride=4, dilation=6, output_padding=5),
        F.conv_transpose1d(x[:, :, 0], w[:, :, 0], stride=3, dilation=2, padding=4, groups=2),
        F.conv_transpose3d(x[:, :, None], w[..., :1, None], stride=(2, 1, 2), padding=(0, 0, 1)),
    ]


def test_transposed_convolutions_of_any_size():
    w = torch.randn(4, 3, 3, 3)
    calls = [(torch.randn(2, 4, 5, n), w) for n in (6, 9)]
    torch._dynamo.mark_dynamic(calls[0][0], 3)
    agrees(transposed, *calls)


def test_an_infinity_reaches_only_its_own_window():
    def spread(x, w):
        return F.conv_transpose1d(x, w, stride=2)

    (x := torch.randn(1, 2, 5).bfloat16())[0, 0, 2] = torch.inf
    assert_keeps(compiled(spread), spread, x, torch.randn(2, 2, 3).bfloat16())
