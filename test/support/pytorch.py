"""Sets compiled functions beside eager PyTorch. Needs the `torch` extra."""

import pytest

torch = pytest.importorskip("torch", reason="the torch extra is absent")


def compiled(function, options=(), **settings):
    options = {"fallback": False, **dict(options)}
    return torch.compile(function, backend="tiledialect", options=options, **settings)


def _outcome(function, inputs):
    """The results, the inputs afterwards, and the gradients of a weighted sum."""
    torch.manual_seed(1)
    results = torch.utils._pytree.tree_leaves(function(*inputs))
    weights = list(function.parameters()) if isinstance(function, torch.nn.Module) else []
    wanted = [each for each in (*inputs, *weights) if getattr(each, "requires_grad", False)]
    terms = [(each * torch.randn(each.shape)).sum() for each in results if each.requires_grad]
    return results, torch.autograd.grad(sum(terms), wanted) if terms else ()


def agrees(function, *calls, rtol=1e-4, **settings):
    ours = compiled(function, fullgraph=True, **settings)
    for inputs in calls:
        found, expected = _outcome(ours, inputs), _outcome(function, inputs)
        for position, (one, other) in enumerate(zip(found[0], expected[0], strict=True)):
            tolerance = 2e-2 if one.dtype in (torch.float16, torch.bfloat16) else rtol
            torch.testing.assert_close(
                one,
                other,
                rtol=tolerance,
                atol=tolerance / 5,
                msg=f"result {position}: {{}}".format,
            )
            assert one.is_contiguous() == other.is_contiguous(), position
        torch.testing.assert_close(found[1], expected[1], rtol=1e-3, atol=1e-4)
    return ours
