"""Compiled code gives eager's result or an error, whatever PyTorch passes to it."""

import pytest

from support.pytorch import agrees, compiled, torch

pytestmark = [
    pytest.mark.usefixtures("fresh_dynamo"),
    pytest.mark.filterwarnings("ignore:tiledialect leaves"),
]
FALLS_BACK = {"fallback": True}


def shrunk(x, size):
    x = x.clone()
    x.untyped_storage().resize_(size)
    return x


SURPRISES = {
    "half": lambda x: x.half(),
    "short": lambda x: x[1:].clone(),
    "flat": lambda x: x.flatten().clone(),
    "freed": lambda x: shrunk(x, 0),
    "shrunk": lambda x: shrunk(x, 4 * x.numel() - 1),
    "meta": lambda x: x.to("meta"),
    "negated": lambda x: torch._neg_view(x.clone()),
    "transposed": lambda x: x.T.contiguous().T,
    "zeros": lambda x: torch._efficientzerotensor(x.shape),
}
# A library of plain kernels, since `custom_op` would look at the result before we do.
LIBRARY = torch.library.Library("tiletest", "DEF")
LIBRARY.define("surprise(Tensor x, Tensor kind) -> Tensor")
LIBRARY.impl("surprise", lambda x, kind: list(SURPRISES.values())[kind](x), "CPU")
LIBRARY.impl("surprise", lambda x, kind: torch.empty_like(x), "Meta")


@pytest.mark.parametrize("dynamic", [False, True])
def test_an_op_may_give_another_tensor_than_it_announced(dynamic):
    def function(x, kind):
        return torch.ops.tiletest.surprise(x, kind) * 2 + x

    ours, x = compiled(function, FALLS_BACK, dynamic=dynamic), torch.randn(5, 7)
    for position, name in enumerate(SURPRISES):
        kind = torch.tensor(position)
        if name in ("negated", "transposed", "zeros"):
            torch.testing.assert_close(ours(x, kind), function(x, kind))
        else:
            with pytest.raises(RuntimeError, match=r"tiledialect part .* cannot read its argument"):
                ours(x, kind)


def test_running_statistics_in_bf16():
    def function(x, mean, variance, weight, bias):
        torch.ops.aten._batch_norm_with_update(x, weight, bias, mean, variance, 0.5, 1e-5)
        return mean + 0, variance + 0

    given = [torch.randn(4, 3).bfloat16(), *torch.rand(4, 3).bfloat16()]
    found, expected = (f(*map(torch.clone, given)) for f in (compiled(function), function))
    torch.testing.assert_close(found, expected, rtol=0.02, atol=0.01)


def test_a_gradient_without_storage():
    x = torch.ones(4096, requires_grad=True)
    torch.sgn(compiled(lambda x: x * 3)(x)).sum().backward()
    assert torch.equal(x.grad, torch.zeros(4096))


def test_as_strided_sees_the_storage_around_an_input():
    def updated(x):
        x[:2] += 50.0
        return x.as_strided((2,), (2,), 5) * 1

    def from_the_start(x):
        return x.as_strided((8,), (1,), 0) * 1

    for function in (updated, from_the_start):
        ours = compiled(function, FALLS_BACK)
        for start in (0, 4):
            found, expected = (f(torch.arange(12.0)[start : start + 8]) for f in (ours, function))
            assert torch.equal(found, expected)


def test_any_byte_but_zero_is_true():
    def function(mask, at):
        return torch.where(mask, 1.0, 0.0), mask.T.sum(1), ~mask[at], mask.T.contiguous() & True

    mask = torch.randint(5, (20, 18), dtype=torch.uint8)
    found = compiled(function)(mask.view(torch.bool), at := torch.tensor([3, 1]))
    torch.testing.assert_close(found, function(mask != 0, at))


def test_an_offset_may_differ_from_call_to_call():
    storage = torch.randn(40)
    agrees(lambda x: x[1:].sum() + x, *[[storage[start : start + 9]] for start in (0, 7, 31)])


def test_a_tensor_that_passed_before_is_checked_again():
    ours, x = compiled(lambda x: x + 1), torch.randn(40, 3)
    for _ in range(2):
        torch.testing.assert_close(ours(x), x + 1)
    x.untyped_storage().resize_(8)
    with pytest.raises(RuntimeError, match="its storage does not hold all of its elements"):
        ours(x)


def test_all_threads_flush_denormals_when_the_caller_does():
    ours, x = compiled(lambda x: x * 0.5), torch.full((2**22,), 1e-39)
    assert ours(x).all()
    try:
        assert torch.set_flush_denormal(True)
        found = ours(x)
    finally:
        torch.set_flush_denormal(False)
    assert not found.any() and ours(x).all()
