"""Scatters, bags of embeddings, `topk` and the rarer pointwise ops, against eager PyTorch."""

from math import inf, nan

import pytest

from support.contract import assert_keeps
from support.pytorch import agrees, compiled, torch

F = torch.nn.functional
pytestmark = pytest.mark.usefixtures("fresh_dynamo")


def scatters(x, y, i):
    """The indices repeat, so the order of the entries shows."""
    rows = i[:, 0]
    return [
        x.index_put((rows - 2,), y),
        x.index_put((i, rows[:, None]), y, accumulate=True),
        x.index_put((rows > 1,), y[0, 0]),
        x.index_add(0, rows.int(), y.flip(0), alpha=2),
        x.index_copy(1, i[0], y),
        x.scatter(1, i[:, :2], 3.0),
        x.scatter_add(0, i[1:, 1:], y),
        x.scatter_reduce(0, rows[:, None].expand_as(y), y, "mean", include_self=False),
        x.slice_scatter(y[:, 1::3], 1, 1, None, 3),
        x.diagonal_scatter(y.diagonal(-1), -1),
    ]


@pytest.mark.parametrize("dynamic", [False, True])
def test_scatters(dynamic):
    shapes = [(6, 8), (9, 11)][: 1 + dynamic]
    calls = [(torch.randn(n), torch.randn(n), torch.randint(4, n)) for n in shapes]
    agrees(scatters, *calls, dynamic=dynamic)


def test_many_entries_take_linear_time_and_lose_none_in_bf16():
    def sums(x, i, y):
        return x.index_put((i,), y), x.scatter_add(0, i % 3, y)

    x, y = torch.rand(2, 2**20).bfloat16()
    assert_keeps(compiled(sums), sums, x, torch.randperm(2**20), y)


def test_gradients_of_gathers():
    def gathers(x, i):
        return x[i], x.gather(1, i), x.gather(1, i[:, :1]), x.index_select(1, i[0]), x[:, ::2] * 2

    agrees(gathers, [torch.randn(5, 7, requires_grad=True), torch.randint(5, (5, 6))])


@pytest.mark.parametrize(
    "function",
    [
        lambda x, i: x.index_put((i,), x, accumulate=True),
        lambda x, i: x.scatter(0, i[-1:], 1.0),
        lambda x, i: F.embedding_bag(i, x[:, None], i[:1]),
        lambda x, i: F.embedding_bag(i * 0, x[:, None], i[:3]),
    ],
)
def test_an_index_out_of_range_is_an_error(function):
    x, i, ours = torch.randn(6), torch.arange(6), compiled(function)
    torch.testing.assert_close(ours(x, i), function(x, i))
    for each in (function, ours):
        with pytest.raises((RuntimeError, IndexError)):
            each(x, i * 4)


def test_bags_of_embeddings():
    def bags(w, i, offsets):
        weighted = F.embedding_bag(i, w, offsets, mode="sum", per_sample_weights=w[:, 0])
        return weighted, F.embedding_bag(i.int(), w.bfloat16(), offsets.int())

    agrees(bags, [torch.randn(9, 5), torch.randint(9, (9,)), torch.tensor([0, 3, 3, 4])])


def test_topk_counts_a_nan_as_the_greatest():
    def ranked(x):
        return *x.topk(3), *x.topk(4, largest=False), x.bfloat16().topk(2, 0).values

    x = torch.tensor([[1, nan, -inf, inf], [4, 3, 2, 5], [-inf, 0, nan, -1]])
    torch.testing.assert_close(compiled(ranked)(x), ranked(x), equal_nan=True)


@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16], ids=str)
def test_pointwise_ops_at_their_corners(dtype):
    def pairs(x, y):
        binary = torch.fmax, torch.fmin, torch.copysign, torch.hypot
        return [f(x, y) for f in binary], x.signbit(), x.angle(), x.round(decimals=1)

    x = torch.tensor([nan, inf, -inf, -0.0, 0, 1.25, -3e30], dtype=dtype)
    torch.testing.assert_close(compiled(pairs)(x, x[:, None]), pairs(x, x[:, None]), equal_nan=True)
