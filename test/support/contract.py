"""The contract of docs/pytorch.md: how far a result may lie from eager's, judged against f64."""

from support.pytorch import torch

tree = torch.utils._pytree
ULPS = 8


def widened(arguments):
    def wide(each):
        if isinstance(each, torch.Tensor) and each.is_floating_point():
            return each.detach().double().requires_grad_(each.requires_grad)
        return torch.float64 if isinstance(each, torch.dtype) and each.is_floating_point else each

    return tree.tree_map(wide, arguments)


def _largest(x):
    return x.abs().max().item() if x.numel() else 0.0


def excess(ours, eager, exact):
    """Our error over the error that is allowed, among the elements that eager has finite."""
    finite, kind = eager.isfinite() & exact.isfinite(), torch.finfo(eager.dtype)
    ours, eager, exact = (each.detach()[finite].double() for each in (ours, eager, exact))
    last_place = kind.eps * max(_largest(exact), kind.smallest_normal)
    allowed = 2 * _largest(eager - exact) + ULPS * last_place
    return _largest((ours - exact).nan_to_num(torch.inf, torch.inf, torch.inf)) / allowed


def assert_keeps(ours, function, *arguments):
    found, eager = ours(*arguments), function(*arguments)
    exact = function(*widened(arguments))
    results = zip(*map(tree.tree_leaves, (found, eager, exact)), strict=True)
    for position, (one, other, reference) in enumerate(results):
        assert (one.dtype, one.shape) == (other.dtype, other.shape), position
        assert other.isfinite().any(), f"eager's result {position} has nothing to compare"
        ratio = excess(one, other, reference)
        assert ratio <= 1, f"result {position} has {ratio:.3g} times the error that is allowed"
