"""Reductions, scans and interpolations that work in several levels, at sizes that leave a rest."""

import pytest

from support.pytorch import agrees, compiled, torch

interpolate = torch.nn.functional.interpolate


@pytest.fixture(autouse=True)
def _fresh():
    torch.compiler.reset()
    torch.manual_seed(0)


def whole_numbers(*shape, dtype=torch.float32):
    """Their sums are exact in any order, so a term that is lost or repeated shows."""
    return torch.randint(-9, 10, shape).to(dtype)


def assert_equal(function, *inputs, **settings):
    ours = compiled(function, fullgraph=True, **settings)
    for x in inputs:
        torch.testing.assert_close(ours(x), function(x), rtol=0, atol=0, equal_nan=True)


def reductions(x):
    return x.sum(), x.amax(), x.argmin(), (x > 9).any()


@pytest.mark.parametrize("shape", [(70_001,), (3001, 37), (31, 1024)])
def test_whole_reductions(shape):
    x, last = whole_numbers(*shape), whole_numbers(*shape)
    last.view(-1)[-2:] = torch.tensor([-20, 20])
    assert_equal(reductions, x, last, dynamic=False)


def test_reductions_of_a_row_of_any_length():
    rows = [whole_numbers(n) for n in (70_001, 4, 63, 64, 129, 2**15, 2**16 + 64)]
    assert_equal(lambda x: (x.sum(), x[::2].argmax()), *rows, dynamic=True)


def test_sums_of_images():
    assert_equal(lambda x: (x.sum((2, 3)), x.amin((0, 2, 3))), whole_numbers(2, 17, 33, 35))


def test_softmax_of_a_few_long_rows():
    x = torch.randn(2, 5003)
    x[0, :4500] = -torch.inf
    agrees(lambda x: (x.softmax(1) * 5003, x.log_softmax(1)), [x])


@pytest.mark.parametrize(
    ("shape", "dim", "dtype"),
    [
        ((70_001,), 0, torch.float32),
        ((37, 256), 1, torch.int64),
        ((7, 256), 1, torch.float64),
        ((3, 50, 2), 1, torch.int32),
        ((5, 7), -1, torch.bfloat16),
    ],
)
def test_running_sums(shape, dim, dtype):
    assert_equal(lambda x: x.cumsum(dim), whole_numbers(*shape, dtype=dtype), dynamic=False)


def test_running_sums_of_any_length():
    rows = [whole_numbers(3 + n % 2, n) for n in (4500, 2, 15, 16, 17, 256, 4096)]
    rows[0][0, 21], rows[0][1, 300] = torch.nan, torch.inf
    assert_equal(lambda x: x.cumsum(1), *rows, dynamic=True)


def test_bits_depend_on_neither_budget_nor_threads():
    x, found, threads = torch.randn(2**17, dtype=torch.float64), [], torch.get_num_threads()
    try:
        for budget, count in (("64KiB", 3), ("8MiB", 1)):
            torch.set_num_threads(count)
            found.append(compiled(lambda x: (x.sum(), x.float().cumsum(0)), {"budget": budget})(x))
    finally:
        torch.set_num_threads(threads)
    torch.testing.assert_close(*found, rtol=0, atol=0)


@pytest.mark.parametrize("layout", [torch.contiguous_format, torch.channels_last])
def test_interpolation_that_shrinks_one_axis_and_grows_the_other(layout):
    def resized(x):
        pairs = ("nearest", (9, 101)), ("bilinear", (50, 17))
        return [interpolate(x, size, mode=mode) for mode, size in pairs]

    agrees(resized, [torch.randn(2, 5, 23, 70).contiguous(memory_format=layout)])


def test_flips_of_any_length():
    assert_equal(lambda x: x.flip(1), *[whole_numbers(3, n) for n in (37, 2, 16)], dynamic=True)
