"""Corners in which a decomposition or a rule could differ from eager, in its value or its error."""

import warnings
from math import nan

import pytest

from support.pytorch import agrees, compiled, torch

F, T = torch.nn.functional, torch.tensor
pytestmark = pytest.mark.usefixtures("fresh_dynamo")
ROWS, PAIR = torch.arange(8.0).view(4, 2), T([0.5, 0.2])

BAD_DATA = {
    "target of a binary loss": (F.binary_cross_entropy, PAIR, T([2.0, 0])),
    "input of a binary loss": (F.binary_cross_entropy, T([nan, 0.5]), PAIR),
    "index_copy_": (lambda x, i: x.clone().index_copy_(0, i, x[:1] + 1), ROWS, T([-1])),
    "index_copy_ of an input": (lambda x, i, y: x.index_copy_(0, i, y), ROWS, T([-1]), PAIR[None]),
    "index_add": (lambda x, i: x.index_add(0, i, x[:1]), ROWS, T([-1])),
    "index under where": (lambda i: torch.where(i < 2, (i * 1.0)[i], 0.0), T([5, 1])),
    "index that is sliced off": (lambda x, i: F.embedding(i, x)[1:] * 2, ROWS, T([4, 1])),
    "gather that is sliced off": (lambda x, i: x.gather(0, i)[1:] * 2, PAIR, T([-1, 1])),
    "take": (torch.take, ROWS, T(8)),
    "divisor under where": (lambda i: torch.where(i != 0, 7 // i, 0), T([0, 2])),
    "one_hot": (lambda i: F.one_hot(i, 3), T([3, 1])),
    "multilabel margin": (F.multilabel_margin_loss, PAIR, T([-1, 5])),
    "multi margin": (F.multi_margin_loss, ROWS, T([0, 1, 2, 0])),
    "max_unpool": (lambda x, i: F.max_unpool1d(x[None], i[None], 2), PAIR, T([0, -1])),
    "clamp past uint8": (lambda x: x.clamp(0, 300), T([1, 200], dtype=torch.uint8)),
    "fill past f16": (lambda x: x.masked_fill(x > 0, -1e9), PAIR.half()),
    "tensor past f16": (lambda x, n: x.masked_fill(x > 0, n), PAIR.half(), T(-1e9)),
    "tensor past int8": (lambda x, n: x.masked_fill(x > 0, n), PAIR.char(), T(300)),
    "index_fill past int8": (lambda x, n: x.index_fill(0, T([0]), n), PAIR.char(), T(300)),
    "pad past int8": (lambda x: F.pad(x, (1, 1), value=200), T([1], dtype=torch.int8)),
    "negative power": (lambda i: i**-1, T([1, 2])),
    "softmax's axis": (lambda x: x.softmax(2), ROWS),
    "matmul of two types": (lambda x: x @ x.T.half(), ROWS),
    "convolution of two types": (lambda x: F.conv1d(x[None], x[None].double()), ROWS),
}


@pytest.mark.filterwarnings("ignore:tiledialect leaves")
@pytest.mark.parametrize("name", BAD_DATA)
def test_where_eager_raises_so_do_we(name):
    function, *inputs = BAD_DATA[name]
    for each in (function, compiled(lambda *given: function(*given), {"fallback": True})):
        with pytest.raises((RuntimeError, IndexError)):
            each(*map(torch.clone, inputs))


def test_a_size_that_outgrows_a_narrow_type_is_an_error():
    ours = compiled(lambda x: x.clamp(max=x.shape[0]), dynamic=True)
    assert ours(torch.full((100,), 120, dtype=torch.int8)).max() == 100
    with pytest.raises(RuntimeError, match="does not fit in"):
        ours(torch.zeros(200, dtype=torch.int8))


@pytest.mark.filterwarnings("ignore:tiledialect leaves")
def test_a_size_of_zero_is_an_error_where_it_is_in_eager():
    divides = compiled(lambda x: x + 7 // (x.shape[0] - 2), dynamic=True)
    assert divides(torch.zeros(5))[0] == 2
    with pytest.raises(RuntimeError, match="divided by zero"):
        divides(torch.zeros(2))
    with pytest.raises(RuntimeError, match="no maximum"):
        compiled(lambda x: x[x > 0].max(), {"fallback": True}, fullgraph=True)(-PAIR)


def test_corners_that_compile():
    def function(x, index, image):
        return [
            *[
                x.take(index),
                x.take(index - 5),
                x.half().masked_fill(x > 2, index * -1e4),
                torch.addmm(x, x * nan, x[:2], alpha=0),
                F.one_hot(index, 4),
                torch.where(x > 2, x.half(), -1e9),
            ],
            *[F.binary_cross_entropy(x / 8, x / 7), F.max_pool2d(image, 2, return_indices=True)[1]],
        ]

    agrees(function, [ROWS, T(2), T([[[nan, 1, 3, 3], [nan, 2.0, 3, 0]]])])


def test_a_single_half_is_rounded_from_a_function_in_f64():
    agrees(torch.acos, [T(0.3).half()])


def test_a_large_margin_keeps_its_gradient():
    x = T([20.0, 30.0], requires_grad=True)
    gradients = [
        torch.autograd.grad(f(x, torch.ones(2)), x)
        for f in (compiled(lambda x, y: F.soft_margin_loss(x, y)), F.soft_margin_loss)
    ]
    torch.testing.assert_close(*gradients, rtol=1e-5, atol=0)


@pytest.mark.parametrize("dynamic", [False, True])
def test_interpolation_reads_eagers_pixels(dynamic):
    def resized(x):
        return [
            F.interpolate(x, size, scale, mode)
            for mode in ("nearest", "nearest-exact", "bilinear")
            for size, scale in [((41, 82), None), (None, (0.75, 3))]
        ] + [F.interpolate(x, (9, 30), mode="bicubic", align_corners=True)]

    calls = [[torch.randn(1, 2, *size)] for size in [(46, 14), (10, 26)][: 1 + dynamic]]
    agrees(resized, *calls, dynamic=dynamic)


@pytest.mark.parametrize(
    ("function", "op"),
    [
        (lambda x: F.interpolate(x[None, None], scale_factor=(1.2, 1.5)), "upsample_nearest2d"),
        (lambda x: x.T.put(T([1, 3]), x[0]), "put"),
        (lambda x: torch.linspace(-2, 50, 50, dtype=torch.int64) + 1, "linspace"),
        (lambda x: torch.bernoulli(x / 8), "bernoulli"),
        (lambda x: torch.ops.prims.add(x, x), "prims.add"),
        (lambda x: torch.mvlgamma(x.double() + 1, 2), "mvlgamma"),
    ],
)
def test_an_op_that_falls_back_runs_as_it_was_written(function, op):
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        agrees(function, [ROWS], options={"fallback": True})
    (said,) = [str(each.message) for each in caught if "tiledialect" in str(each.message)]
    assert len(said.splitlines()) == 2 and op in said


@pytest.mark.parametrize("dtype", [torch.float32, torch.int16])
@pytest.mark.parametrize(
    "pick",
    [
        lambda x, i: x.index_select(0, i),
        torch.take,
        lambda x, i: x.index_put((i,), x + 1),
        lambda x, i: torch.nn.functional.nll_loss(x.expand(4, 4), i),
    ],
)
def test_indices_of_another_type_are_refused(pick, dtype):
    refusal = pytest.raises((RuntimeError, IndexError), match=r"(?i)int64|long")
    with refusal, warnings.catch_warnings():
        warnings.simplefilter("ignore")
        compiled(pick, {"fallback": True})(torch.arange(4.0), torch.ones(4, dtype=dtype))


def test_a_running_sum_of_f64_does_not_overflow_before_eagers():
    x = torch.zeros(40, dtype=torch.float64)
    x[0], x[16:18] = -1e308, 1e308
    assert torch.equal(compiled(lambda x: x.cumsum(0))(x), x.cumsum(0))
