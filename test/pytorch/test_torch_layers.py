"""A layer that a graph repeats becomes one function."""

import re

import pytest

from support.pytorch import agrees, compiled, torch
from tiledialect.pytorch import layers

hf = pytest.importorskip("transformers", reason="the bench extra is absent")
pytestmark = pytest.mark.usefixtures("fresh_dynamo")
nn = torch.nn


@pytest.fixture
def shallow(monkeypatch):
    for name in ("_FEWEST_LAYERS", "_FEWEST_DYNAMIC_LAYERS", "_FEWEST_OPS"):
        monkeypatch.setattr(layers, name, 3)


def functions_and_calls(folder, part=0):
    text = (folder / f"part-{part}.mlir").read_text()
    return len(re.findall(r"func\.func private", text)), len(re.findall(r"call @layer", text))


class Stack(nn.Module):
    def __init__(self, depth, step, shape=(8, 8)):
        super().__init__()
        self.weights = nn.ParameterList(torch.randn(shape) / 3 for _ in range(depth))
        self.step = step

    def forward(self, x, *others):
        kept = []
        for number, weight in enumerate(self.weights):
            kept.append(x := self.step(x, weight, number, *others))
        return x, kept[1]


def long_step(x, weight, number):
    for function in (torch.tanh, torch.sin, torch.relu, torch.sigmoid, torch.cos, torch.abs):
        x = function(x) + x
    return (x @ weight).tanh()


@torch.no_grad()
@pytest.mark.parametrize(
    ("depth", "options", "expected"), [(17, {}, 1), (6, {}, 0), (17, {"peak": "1MiB"}, 0)]
)
def test_only_a_deep_stack_is_cut(depth, options, expected, tmp_path):
    agrees(
        Stack(depth, long_step),
        [torch.randn(5, 8)],
        rtol=1e-2,
        options={"dump": tmp_path, **options},
    )
    functions, calls = functions_and_calls(tmp_path)
    assert bool(functions) == expected and calls >= 16 * expected and functions <= 2


@torch.no_grad()
@pytest.mark.parametrize("freeze", [False, True])
def test_a_decoder_keeps_its_mask_out_of_memory_and_returns_its_cache(shallow, freeze, tmp_path):
    sizes = {"vocab_size": 50, "hidden_size": 32, "intermediate_size": 48, "num_hidden_layers": 4}
    model = hf.LlamaModel(hf.LlamaConfig(**sizes, num_attention_heads=4, num_key_value_heads=2))

    def run(tokens, mask):
        found = model(tokens, mask)
        return found[0], [(each.keys, each.values) for each in found.past_key_values.layers]

    shapes = [(3, 9), (2, 21)] if not freeze else [(2, 7)]
    calls = [(torch.randint(50, shape), (torch.rand(shape) > 0.3).long()) for shape in shapes]
    for _, mask in calls:
        mask[:, 0] = 1
    agrees(run, *calls, dynamic=not freeze, options={"dump": tmp_path, "freeze": freeze})
    assert functions_and_calls(tmp_path)[1] >= 3
    signatures = re.findall(r"func\.func private.*", (tmp_path / "part-0.mlir").read_text())
    assert not any(re.search(r"x1x(\?x\?|7x7)x", each) for each in signatures)


@torch.no_grad()
def test_images_pass_with_their_channels_last(shallow, tmp_path):
    def step(x, weight, number):
        return (x + nn.functional.conv2d(x, weight, padding=1).relu()).tanh()

    agrees(
        Stack(5, step, (32, 32, 3, 3)),
        [torch.randn(1, 32, 6, 7)],
        rtol=2e-3,
        options={"dump": tmp_path},
    )
    assert re.search(
        r"call @layer.*-> \(?tensor<1x6x7x32xf32>", (tmp_path / "part-0.mlir").read_text()
    )


@torch.no_grad()
def test_layers_that_differ_in_a_number_or_in_what_they_read_share_no_function(shallow):
    def numbered(x, weight, number):
        return (x @ weight * (1 + (number == 4))).tanh() + x

    def wired(x, weight, number, first):
        return ((x @ weight).tanh() - (first if number % 3 else x)).sin()

    agrees(Stack(9, numbered), [torch.randn(5, 8)])
    agrees(Stack(9, wired), [torch.randn(5, 8), torch.randn(5, 8)])


@torch.no_grad()
def test_numbers_and_sizes_reach_a_layer(shallow, tmp_path):
    def step(x, weight, number, scale, shift):
        return ((x @ weight) * scale + shift + x.shape[0]).sin()

    calls = [[torch.randn(n, 8), 0.1 * n, n + 2] for n in (5, 3)]
    agrees(Stack(5, step), *calls, rtol=1e-3, dynamic=True, options={"dump": tmp_path})
    assert functions_and_calls(tmp_path)[1] >= 3


def test_gradients_pass_through_layers(shallow, tmp_path):
    def step(x, weight, number):
        return nn.functional.layer_norm((x @ weight).tanh() + x, (8,))

    agrees(Stack(6, step), [torch.randn(5, 8, requires_grad=True)], options={"dump": tmp_path})
    assert functions_and_calls(tmp_path, 0)[1] and functions_and_calls(tmp_path, 1)[1]


@torch.no_grad()
def test_a_bad_index_in_a_later_layer_is_reported(shallow):
    def step(x, weight, number, indices):
        return (x @ weight[indices[number]]).tanh() + x

    def run(x, *indices):
        return model(x, indices)

    model, good = Stack(5, step), [torch.randperm(8) for _ in range(5)]
    ours = agrees(run, [torch.randn(5, 8), *good])
    with pytest.raises(RuntimeError, match=r"test_torch_layers.py.*outside"):
        ours(torch.randn(5, 8), *good[:3], good[3] + 5, good[4])


@torch.no_grad()
def test_an_op_that_pytorch_runs_divides_the_layers(shallow):
    model, x = Stack(5, lambda x, w, n: (x @ w).tanh().sort().values + x), torch.randn(5, 8)
    with pytest.warns(UserWarning, match="sort"):
        torch.testing.assert_close(compiled(model, {"fallback": True})(x), model(x))
