"""The contract of docs/pytorch.md at extreme lengths and scales, and beside 16-bit floats.

`TILE_EXTREMES=1 pytest test/pytorch/test_torch_accuracy.py` has longer sums, and sizes that vary.
"""

import os

import pytest

from support.contract import assert_keeps
from support.pytorch import compiled, torch

F = torch.nn.functional
pytestmark = pytest.mark.usefixtures("fresh_dynamo")
IS_WHOLE = bool(os.environ.get("TILE_EXTREMES"))
LENGTHS = [10, 40, 1000, 70_001, 2**21] if IS_WHOLE else [40, 70_001]
DYNAMIC = [False, True] if IS_WHOLE else [False]


def one_large(*shape):
    x = torch.full(shape, 3e-8)
    x[..., 0] = 1
    return x


# Equal terms round the same way at each step, and terms behind a large one vanish.
DRAWS = {
    "normal": torch.randn,
    "positive": torch.rand,
    "equal": lambda *shape: torch.full(shape, 1000.1),
    "offset": lambda *shape: torch.randn(shape) / 100 + 1e4,
    "one large": one_large,
    "huge": lambda *shape: torch.randn(shape) * 1e15,
    "tiny": lambda *shape: torch.randn(shape) * 1e-15,
}


def sums(x, y):
    logits = (x.abs() + 1e-30).log()
    return [
        *[x.sum(1), x.T.contiguous().sum(0), x.mean(), x.var(1), x.std(), x.norm(dim=1)],
        *[logits.softmax(1), logits.logsumexp(1), logits.log_softmax(1)],
        F.cross_entropy(logits, torch.zeros(len(x), dtype=torch.long)),
        *[F.layer_norm(x, x.shape[1:]), F.rms_norm(x, x.shape[1:]), F.group_norm(x[None], 1)],
        *[x @ y.T, x[:1] @ y.T, x[0] @ y[0], F.adaptive_avg_pool1d(x, 2)],
        F.conv1d(x[:, :, None].repeat(1, 1, 4), y[:, :, None].repeat(1, 1, 3)),
    ]


@pytest.mark.parametrize("dynamic", DYNAMIC)
@pytest.mark.parametrize("length", LENGTHS)
def test_long_sums(length, dynamic):
    ours = compiled(sums, dynamic=dynamic)
    for draw in DRAWS.values():
        assert_keeps(ours, sums, draw(3, length), draw(5, length).clamp(-1e4, 1e4))


def attention(q, k, v):
    fused = F.scaled_dot_product_attention(q[None, None], k[None, None], v[None, None])
    return (q @ k.T / 4).softmax(-1) @ v, fused


@pytest.mark.parametrize("dynamic", DYNAMIC)
@pytest.mark.parametrize("length", LENGTHS[:4])
def test_long_attention(length, dynamic):
    ours = compiled(attention, {"budget": "64KiB"}, dynamic=dynamic)
    for draw in DRAWS.values():
        for scale in (0, 1):
            q, k = torch.randn(40, 16) * scale, torch.randn(length, 16)
            assert_keeps(ours, attention, q, k, draw(16, length).T.contiguous())


def test_neither_tiles_nor_threads_change_a_bit():
    def network(x, up, down, image, filters):
        return F.layer_norm((x @ up).relu() @ down, (24,)), F.conv2d(image.exp(), filters)

    shapes = (30, 200), (200, 1100), (1100, 24), (1, 72, 9, 9), (8, 72, 3, 3)
    inputs, found, threads = list(map(torch.randn, shapes)), [], torch.get_num_threads()
    try:
        for budget, count in (("8KiB", 1), ("40KiB", 2), ("8MiB", 1)):
            torch.compiler.reset()
            torch.set_num_threads(count)
            found.append(compiled(network, {"budget": budget})(*inputs))
    finally:
        torch.set_num_threads(threads)
    torch.testing.assert_close(found[1:], found[:1] * 2, rtol=0, atol=0)


def test_a_sum_that_is_asked_for_in_f64_is_taken_in_f64():
    def function(x):
        return x.sum(1, dtype=torch.float64), (x * x).double().sum(), x.double().softmax(1)

    x = torch.rand(3, 1000)
    torch.testing.assert_close(compiled(function)(x), function(x), rtol=1e-14, atol=0)


def test_spreads_and_products_have_eagers_range():
    def function(x, factors):
        return x[0].std(), x[1].std(), *torch.std_mean(x[0] + 1e20), factors.prod()

    x = torch.tensor([[1e20, -1e20] * 32, [1e-25, -1e-25] * 32])
    factors = torch.tensor([1e10] * 32 + [1e-10] * 32).repeat(2)
    found, exact = compiled(function)(x, factors), function(x.double(), factors)
    torch.testing.assert_close(found[:4], tuple(e.float() for e in exact[:4]), rtol=1e-6, atol=0)


def normalised(q, k, v):
    weights = (q @ k.T).exp()
    return weights / weights.sum(-1, keepdim=True) @ v


def masked(q, k, v):
    i = torch.arange(len(q))
    return (q @ k.T + torch.where(i > i[:, None], -1.1e38, 0.0)).softmax(-1) @ v


@pytest.mark.parametrize(
    ("function", "numbers"),
    [
        (normalised, (1, 4.9, 100)),
        (masked, (4e18, 0, 1)),
        (lambda q, k, v: (q @ k.T).softmax(-1) @ v, (0, 0, 1e36)),
        (lambda q, k, v: (x := q @ k.T) / x.abs().amax(-1, keepdim=True) @ v, (1e18, 1e17, 1)),
        (lambda q, k, v: (x := q @ k.T) / x.sum(-1, keepdim=True) @ v, (1e-15, 1e-16, 1e-20)),
    ],
)
def test_streaming_keeps_eagers_range(function, numbers):
    q, k, v = (torch.full((1024, 16), float(number)) for number in numbers)
    if function is masked:
        k[-1], v[-1] = 4e18, 7
    assert_keeps(compiled(function, {"budget": "256KiB"}), function, q, k, v)


def with_number(x, n):
    return [
        *[x + n, x - n, n - x, x * n, n * x, x / n, n / x, x == n, x > n, x.clamp(max=n)],
        *[
            torch.add(x, x, alpha=n),
            x.abs() ** n,
            n**x,
            F.leaky_relu(x, n),
            x.masked_fill(x < 0, n),
        ],
        *[F.threshold(x, n, -n), F.hardshrink(x, n), F.hardtanh(x, -n, n)],
        *[torch.addcmul(x, x, x, value=n), torch.lerp(x, x * 2, n), F.elu(x, n), F.softplus(x, n)],
    ]


def with_tensor(x, n):
    return [x + n, n - x, x * n, n * x, x / n, n / x, x == n, x.abs() ** n, torch.maximum(x, n)]


def assert_same_but_for_a_last_place(found, expected):
    """A zero, an infinity and a comparison are exact."""
    for position, (one, other) in enumerate(zip(found, expected, strict=True)):
        rtol = torch.finfo(one.dtype).eps if one.is_floating_point() else 0
        torch.testing.assert_close(
            one, other, rtol=rtol, atol=0, equal_nan=True, msg=f"result {position}: {{}}".format
        )


@pytest.mark.parametrize("dtype", [torch.bfloat16, torch.float16])
def test_numbers_are_rounded_where_eager_rounds_them(dtype):
    x = torch.tensor([1.3, -1.3, 0.7, 1e-3, 0, 5.1, -5.1, 100] * 8).to(dtype)
    ours = compiled(with_number)
    for number in (1.3, 5.1):
        assert_same_but_for_a_last_place(ours(x, number), with_number(x, number))
    # Whether eager rounds this one depends on its version.
    assert_keeps(compiled(F.softshrink), F.softshrink, x[5:7], 5.1)
    ours = compiled(with_tensor)
    for number in (1.3, 65536.0, 70000):
        given = torch.tensor(number)
        assert_same_but_for_a_last_place(ours(x, given), with_tensor(x, given))


def test_a_float_that_changes_scales_halves_unrounded():
    def function(x, n):
        return x * n, x / n, x * x.shape[0]

    ours, x = compiled(function, dynamic=True), torch.tensor([1e-3, 0.0] * 40_000).half()
    for number in (1024.0, 65536.0, 1e-8):
        torch.testing.assert_close(ours(x, number), function(x, number), rtol=0, atol=0)


@pytest.mark.parametrize("dtype", [torch.bfloat16, torch.float16])
def test_gelu_of_every_16_bit_float(dtype):
    x = torch.arange(-(2**15), 2**15, dtype=torch.int16).view(dtype)
    found, wide = compiled(F.gelu)(x).double(), x.double()
    exact, is_finite = wide * torch.erfc(-wide / 2**0.5) / 2, x.isfinite()
    kind = torch.finfo(dtype)
    allowed = kind.eps * exact.abs().clamp(min=kind.smallest_normal) + 1e-8 * (wide < -4)
    assert ((found - exact).abs() <= allowed)[is_finite].all()
    assert torch.equal(found.isnan(), x.isnan()) and found[x == torch.inf].isinf().all()


def test_gelu_at_every_scale():
    ours, ramp = compiled(lambda x: F.gelu(x)), torch.linspace(0, 1, 4096)
    for low, high in [(-20, 20), (-1e-20, 1e-20), *[(n / 2, n / 2 + 0.5) for n in range(-14, 12)]]:
        assert_keeps(ours, F.gelu, low + (high - low) * ramp)


@pytest.mark.parametrize("length", [5, 64, 1001])
def test_rounding_to_bf16_keeps_denormals_and_ties(length):
    bits = torch.randint(-(2**31), 2**31, (4096, length), dtype=torch.int32)
    bits[::2] = bits[::2] & ~0x7FFF
    bits[::3, ::3] &= ~0x7F800000
    x = bits.view(torch.float32)
    found = compiled(lambda x: x.bfloat16())(x)
    torch.testing.assert_close(found, x.bfloat16(), rtol=0, atol=0, equal_nan=True)


def test_exponentials_reach_denormals_and_infinity():
    for dtype, end in ((torch.float32, 110), (torch.float64, 760)):
        x, kind = torch.linspace(-end, end, 10_001, dtype=dtype), torch.finfo(dtype)
        found = compiled(lambda x: x.exp())(x)
        torch.testing.assert_close(found, x.exp(), rtol=4 * kind.eps, atol=kind.tiny * kind.eps)


@pytest.mark.parametrize("dtype", [torch.bfloat16, torch.float16])
def test_long_sums_of_16_bit_floats(dtype):
    def every(x):
        return x.sum(1), x.T.contiguous().mean(0), x[:, 5:].mean(), F.layer_norm(x, x.shape[1:])

    ours = compiled(every)
    for x in torch.rand(17, 9001), torch.randn(17, 9001), torch.full((17, 9001), 0.3):
        assert_keeps(ours, every, x.to(dtype))
