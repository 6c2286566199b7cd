"""Special functions and ops on the bits of floats, over the whole range of f32."""

from functools import partial
from math import inf, nan

import pytest

from support.pytorch import agrees, compiled, torch

F = torch.nn.functional
pytestmark = pytest.mark.usefixtures("fresh_dynamo")


def every_scale():
    near_one = 1 - torch.logspace(-8, 0, 100)
    sizes = torch.cat([torch.logspace(-44, 38, 2000), torch.arange(3000) / 100, near_one])
    return torch.cat([sizes, -sizes, torch.tensor([nan])])


def test_special_functions_are_within_a_last_place_of_those_in_f64():
    names = ["gammaln", "digamma", "erfinv", "ndtri", "erfcx", "log_ndtr", "i0", "i0e", "i1", "i1e"]
    derivatives = [partial(torch.polygamma, n) for n in (1, 2, 5)]

    def every(x):
        # Eager takes a step for each unit of a negative argument of a higher derivative.
        near = torch.where(x < -100, -x, x)
        return [getattr(torch.special, name)(x) for name in names] + [f(near) for f in derivatives]

    x = every_scale()
    for ours, exact in zip(compiled(every)(x), every(x.double()), strict=True):
        torch.testing.assert_close(ours, exact.float(), rtol=2.5e-7, atol=1e-44, equal_nan=True)


@pytest.mark.parametrize("dtype", [torch.float32, torch.float64])
def test_ops_on_the_bits_of_floats_are_exact(dtype):
    def every(x):
        return x[:, None].nextafter(x), *x.frexp()

    kind = torch.finfo(dtype)
    sizes = torch.tensor([0, kind.tiny * kind.eps, kind.tiny, 0.3, 1, kind.max, inf], dtype=dtype)
    x = torch.cat([sizes, -sizes, torch.tensor([nan])])
    for ours, eager in zip(compiled(every)(x), every(x), strict=True):
        torch.testing.assert_close(ours, eager, rtol=0, atol=0, equal_nan=True)
        assert torch.equal(ours.nan_to_num().signbit(), eager.nan_to_num().signbit())


def composites(x, w, edges):
    rows, places = x[0], torch.tensor([[5, -1], [5, 0]])
    return [
        *[torch.addbmm(rows[:, :1], x, x.mT, beta=2), F.bilinear(rows, x[1], w)],
        *[x.masked_scatter(rows > 0, x * 2), x.put(places, rows[:2, :2], accumulate=True)],
        *[torch.mvlgamma(x.abs() + 2, 3), torch.logspace(-1, 2, 7, 3), torch.bucketize(x, edges)],
        F.fold(x, (5, 2), (2, 2), dilation=(2, 1), padding=(1, 0), stride=(1, 3)),
        F.fold(x.mT, (9, 4), (5, 1), stride=(3, 2)),
        *[torch.searchsorted(x, x.flip(2), side=side) for side in ("left", "right")],
        x.sum().gather(0, torch.tensor(0)),
    ]


def test_ops_that_are_traced_as_others():
    x, w = torch.randn(2, 4, 5, requires_grad=True), torch.randn(3, 5, 5)
    agrees(composites, [x.detach(), w, torch.randn(6).sort().values])
    agrees(lambda x: F.unfold(x[None], (2, 3), padding=1, stride=2), [x])


def test_a_source_that_is_too_short_for_its_mask_is_an_error():
    ours = compiled(torch.masked_scatter)
    with pytest.raises(RuntimeError, match="fewer elements than the mask"):
        ours(torch.zeros(4), torch.ones(4, dtype=torch.bool), torch.ones(3))


@pytest.mark.parametrize("mode", ["reflect", "replicate"])
def test_a_pad_keeps_the_strides_that_eager_gives(mode):
    def padded(*images):
        return [F.pad(x, [1] * (2 * x.ndim - 4), mode) for x in images]

    images = [torch.randn(2, *[4] * n, 3).movedim(-1, 1) for n in (2, 3)]
    for ours, eager in zip(compiled(padded)(*images), padded(*images), strict=True):
        torch.testing.assert_close(ours, eager, check_stride=True)
