"""`torch.compile` by way of Triton, against eager PyTorch."""

import math
import subprocess
import sys

import pytest
import test_torch_ops

from support.gpu import DEVICE, Kernels, torch
from tiledialect.pytorch import gpu

F = torch.nn.functional
pytestmark = pytest.mark.usefixtures("fresh_dynamo")
needs_gpu = pytest.mark.skipif(DEVICE == "cpu", reason="it needs a GPU and TRITON_INTERPRET=0")


@pytest.fixture
def files(monkeypatch):
    """The exported file of each compiled part."""
    made = []
    monkeypatch.setattr(gpu, "_loaded", lambda each: made.append(Kernels(each.text)) or made[-1])
    monkeypatch.setattr(torch.backends.cudnn, "allow_tf32", False)
    with torch.device(DEVICE):
        yield made


def compiled(function, dynamic=False, **options):
    options = {"fallback": False, **({"target": "h100"} if DEVICE == "cpu" else {}), **options}
    return torch.compile(
        function, backend="tiledialect", options=options, dynamic=dynamic, fullgraph=True
    )


def assert_all_close(*results):
    for position, (one, other) in enumerate(
        zip(*map(torch.utils._pytree.tree_leaves, results), strict=True)
    ):
        rtol = 2e-2 if one.dtype in (torch.float16, torch.bfloat16) else 1e-4
        torch.testing.assert_close(
            one, other, rtol=rtol, atol=rtol / 2, msg=f"result {position}: {{}}".format
        )


def assert_agrees(function, inputs):
    assert_all_close(compiled(function)(*inputs), function(*inputs))


def assert_as_exact_as_eager(function, *calls, **settings):
    """No further from the result in f64 than twice what eager is."""
    ours = compiled(function, **settings)
    for inputs in calls:
        exact = function(*[each.double() if each.is_floating_point() else each for each in inputs])
        found, eager = ours(*inputs), function(*inputs)
        assert (found.dtype, found.shape) == (eager.dtype, eager.shape)
        errors = [(each.double() - exact).norm() / exact.norm() for each in (found, eager)]
        assert errors[0] <= 2 * errors[1] + torch.finfo(found.dtype).eps, errors


@pytest.mark.filterwarnings("ignore:tiledialect leaves")
@pytest.mark.parametrize("dynamic", [False, True])
@pytest.mark.parametrize("name", ["arithmetic", "moves", "reductions"])
def test_ops_on_matrices(name, dynamic, files):
    function = getattr(test_torch_ops, name)
    ours = compiled(function, dynamic, fallback=name == "reductions")
    for shape in [(5, 7), (19, 6)] if dynamic else [(45, 70)]:
        inputs = torch.randn(shape), torch.randn(shape), torch.randint(-9, 9, shape)
        found = ours(*inputs)
        # A GPU has no kernel for some of these, such as a product of integer matrices.
        with torch.device("cpu"):
            assert_all_close(
                [each.cpu() for each in found], function(*[each.cpu() for each in inputs])
            )
    assert files


@pytest.mark.parametrize("layout", [torch.contiguous_format, torch.channels_last], ids=str)
def test_ops_on_images(layout, files):
    image, weight = torch.randn(2, 4, 11, 13).to(memory_format=layout), torch.randn(6, 4, 3, 3)
    assert_agrees(test_torch_ops.images, (image, weight))
    files[0].assert_fits()


@pytest.mark.parametrize("dtype", [torch.float32, torch.float16, torch.bfloat16], ids=str)
def test_convolutions_are_dots(dtype, files):
    def network(x, first, second, third):
        x = F.conv2d(x, first, stride=2, padding=1).relu()
        return F.conv2d(F.conv2d(x, second, padding=1).relu(), third)

    shapes = (2, 3, 30, 30), (32, 3, 3, 3), (40, 32, 3, 3), (24, 40, 1, 1)
    assert_as_exact_as_eager(network, [torch.randn(each, dtype=dtype) / 4 for each in shapes])
    rows = files[0].assert_fits()
    assert [row["has_tensor_cores"] for row in rows] == [dtype != torch.float32] * 3


def attend(q, k, v, bias, lengths, kind):
    scores = q @ k.mT * q.shape[-1] ** -0.5
    keys = torch.arange(k.shape[-2], device=k.device)
    rows = keys[:, None]
    if kind == "scaled first":
        scores = (q * 0.25) @ (k * 0.5).mT
    elif kind == "causal":
        scores = scores.masked_fill(keys > rows, -torch.inf)
    elif kind == "capped window":
        scores = torch.where(
            (keys <= rows) & (rows - keys < 70), (scores / 5).tanh() * 5, -torch.inf
        )
    elif kind == "finite padding":
        hidden = keys >= lengths[:, None, None, None]
        scores = scores + torch.where(hidden, torch.finfo(torch.bfloat16).min, 0).to(scores.dtype)
    elif kind == "bias":
        scores = scores + bias - (rows - keys).abs().to(scores.dtype) / 64
    elif kind == "documents":
        scores = scores.masked_fill(rows // 48 != keys // 48, -torch.inf)
    return scores.softmax(-1) @ v


@pytest.mark.parametrize(
    ("kind", "dtype", "depth", "dynamic"),
    [
        ("scaled first", torch.float16, 64, False),
        ("causal", torch.bfloat16, 128, True),
        ("causal", torch.float32, 32, False),
        ("capped window", torch.bfloat16, 64, False),
        ("finite padding", torch.bfloat16, 80, False),
        ("bias", torch.float16, 32, True),
        ("documents", torch.bfloat16, 256, False),
    ],
    ids=str,
)
def test_attention_with_any_mask_is_one_kernel(kind, dtype, depth, dynamic, files):
    def inputs(batch, heads, tokens):
        q, k, v = (torch.randn(batch, heads, tokens, depth, dtype=dtype) for _ in "qkv")
        for each in (q, k, v):
            torch._dynamo.mark_static(each, 3)
        return q, k, v, torch.randn(heads, tokens, tokens, dtype=dtype), torch.full([batch], 111)

    def function(*given):
        return attend(*given, kind)

    assert_as_exact_as_eager(
        function, *[inputs(2, 3, n) for n in (150, 77)[: 1 + dynamic]], dynamic=dynamic
    )
    files.clear()
    torch.compiler.reset()
    with Kernels.dry():
        compiled(function, dynamic)(*inputs(4, 8, 1000))
    (row,) = files[0].assert_fits()
    assert len(files[0].grids) == 1 and row["has_tensor_cores"] == (dtype != torch.float32)


@pytest.mark.parametrize(("dtype", "hidden"), [(torch.float16, -65504), (torch.bfloat16, -1e4)])
def test_a_finite_mask_wipes_the_scores_of_a_hidden_row_out(dtype, hidden, files):
    (mask := torch.zeros(2, 1, 150, dtype=dtype))[0] = hidden
    inputs = *torch.randn(3, 2, 150, 16, dtype=dtype), mask
    assert_agrees(lambda q, k, v, mask: (q @ k.mT / 4 + mask).softmax(-1) @ v, inputs)
    assert files[0].names == ["attention_kernel"]


def test_a_remainder_is_exact_where_its_quotient_overflows(files):
    x, y = torch.full([20], -1e10), torch.full([20], 1e-30)
    assert compiled(lambda x, y: x.fmod(y))(x, y).tolist() == [math.fmod(x[0], y[0])] * 20


def test_functions_of_f32_keep_denormals(files):
    def function(x):
        return [
            x / 3,
            x.sqrt(),
            x.log(),
            (x.log() + 1).exp(),
            x.fmod(7e-41),
            x.floor(),
            (-x).floor(),
        ]

    x = torch.tensor([1e-39, 3e-40, 1e-38])
    for found, wanted in zip(compiled(function)(x), function(x.cpu()), strict=True):
        torch.testing.assert_close(found.cpu(), wanted, rtol=1e-4, atol=0)
    assert "enable_reflect_ftz=False" in files[0].text


def test_sizes_that_vary_start_no_more_programs_than_fill_the_gpu(files):
    with Kernels.dry():
        compiled(lambda x: x.reshape(15, -1).softmax(1), dynamic=True)(torch.randn(30, 13, 3))
    assert max(files[0].grids) <= 8 * 132


@pytest.mark.parametrize("vocabulary", [4096, 5003])
def test_a_loss_never_stores_its_logits(vocabulary, files):
    def loss(x, weight, bias, labels):
        return F.cross_entropy(F.linear(x, weight, bias).float(), labels)

    x, weight = (
        torch.randn(100, 512, dtype=torch.bfloat16),
        torch.randn(vocabulary, 512).bfloat16() / 16,
    )
    (labels := torch.randint(vocabulary, [100]))[:3] = torch.tensor([-100, 0, vocabulary - 1])
    inputs = x, weight, weight[:, 0].clone(), labels
    ours = compiled(loss)
    torch.testing.assert_close(
        ours(*inputs), loss(*[e.float() for e in inputs[:3]], labels), rtol=1e-4, atol=0
    )
    assert max(files[0].allocated) < 100 * vocabulary // 10 and max(files[0].grids) > 60
    files[0].assert_fits()
    labels[50] = vocabulary
    with pytest.raises(RuntimeError, match=r"test_triton_torch.py:\d+.* lies outside the tensor"):
        ours(*inputs)


def test_a_long_sum_is_shared_among_programs(files):
    assert_as_exact_as_eager(lambda x: (x * x).sum(0) + x.amax(0), [torch.rand(200_000, 3) + 1])
    assert max(files[0].grids) > 8


def test_strided_inputs_numbers_and_updates(files):
    def step(x, cache, position, scale):
        cache[:, position] = x[:, 0] * scale
        return (x.T * scale + position).T

    ours, x = compiled(step, dynamic=True), torch.randn(40, 66)[3:, 1::2]
    for position, scale in ((3, 0.5), (5, 2.5)):
        caches = torch.zeros(37, 9), torch.zeros(37, 9)
        torch.testing.assert_close(
            ours(x, caches[0], position, scale), step(x, caches[1], position, scale)
        )
        torch.testing.assert_close(*caches)


def test_gradients(files):
    model = torch.nn.Sequential(torch.nn.Linear(48, 70), torch.nn.GELU(), torch.nn.LayerNorm(70))
    x = torch.randn(3, 50, 48, requires_grad=True)
    found, expected = (
        torch.autograd.grad(f(x).sin().sum(), [x, *model.parameters()])
        for f in (compiled(model), model)
    )
    torch.testing.assert_close(found, expected, rtol=1e-3, atol=1e-4)
    assert len(files) == 2


def test_writes_and_gradients_that_need_no_loop(files):
    def function(x, i):
        pooled, places = F.max_pool2d(x[None], 3, 2, 1, return_indices=True)
        settings = [3], [2], [1], [1], False
        return [
            torch.ops.aten.max_pool2d_with_indices_backward(pooled, x[None], *settings, places),
            torch.ops.aten.avg_pool2d_backward(pooled, x[None], *settings[:3], False, False, None),
            x.scatter_add(1, i, x),
            x.slice_scatter(x[:, ::2] + 1, 1, 1, None, 2),
            *x.topk(2),
        ]

    assert_agrees(function, (torch.randn(5, 6), torch.randint(6, (5, 2))))


@pytest.mark.parametrize("target", ["host", "nowhere.toml"])
def test_a_target_must_be_a_gpu(target):
    with pytest.raises(Exception, match=r"must name a GPU|nowhere.toml: error: cannot read"):
        compiled(lambda x: x + 1, target=target)(torch.ones(3))


def test_llvmlite_is_not_imported(tmp_path):
    program = f"""
import sys, torch
options = {{"target": "h100", "dump": {str(tmp_path)!r}}}
double = torch.compile(lambda x: x * 2, backend="tiledialect", options=options)
assert double(torch.ones(3, device={DEVICE!r})).tolist() == [2, 2, 2]
assert "llvmlite" not in sys.modules
"""
    subprocess.run([sys.executable, "-c", program], check=True, cwd=tmp_path)
    assert "@triton.jit" in (tmp_path / "part-0.py").read_text()


@needs_gpu
@pytest.mark.parametrize("kernel", ["FLASH_ATTENTION", "EFFICIENT_ATTENTION", "CUDNN_ATTENTION"])
def test_each_of_pytorchs_attention_ops(kernel, files):
    q, k, v = (torch.randn(2, 300, 4, 64, dtype=torch.bfloat16).transpose(1, 2) for _ in "qkv")
    mask = None if "FLASH" in kernel else torch.rand(2, 1, 300, 300) > 0.3
    with torch.nn.attention.sdpa_kernel(getattr(torch.nn.attention.SDPBackend, kernel)):
        assert_agrees(
            lambda *each: F.scaled_dot_product_attention(*each, mask, is_causal=mask is None),
            (q, k, v),
        )
    assert "attention_kernel" in files[0].names


@needs_gpu
def test_a_call_is_captured_in_a_cuda_graph(files):
    model = torch.nn.Sequential(torch.nn.Embedding(50, 64), torch.nn.Linear(64, 32)).requires_grad_(
        False
    )
    ours, tokens = compiled(model), torch.randint(50, [200])
    ours(tokens)
    with torch.cuda.graph(graph := torch.cuda.CUDAGraph()):
        result = ours(tokens)
    tokens.random_(50)
    graph.replay()
    torch.testing.assert_close(result, model(tokens), rtol=1e-4, atol=1e-5)
