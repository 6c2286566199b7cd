"""`options={"freeze": True}`, and the layouts of convolutional networks, against eager PyTorch."""

import gc
import weakref
from copy import deepcopy

import pytest

from support.contract import excess
from support.pytorch import compiled, torch
from tiledialect.backend.cpu.executable import PackedWeights
from tiledialect.pytorch.freezing import Freezer

nn, F = torch.nn, torch.nn.functional
pytestmark = pytest.mark.usefixtures("fresh_dynamo", "inference")
FREEZE = {"freeze": True}


@pytest.fixture
def inference():
    with torch.no_grad():
        yield


@pytest.fixture
def packed(monkeypatch):
    """Weak references to the memory of all packed weights."""
    made, empty = [], PackedWeights.empty

    def noted(binary):
        made.append(weakref.ref((found := empty(binary)).memory))
        return found

    monkeypatch.setattr(PackedWeights, "empty", noted)
    return made


def perceptron():
    return nn.Sequential(nn.Linear(200, 330), nn.GELU(), nn.Linear(330, 70))


def with_statistics(channels):
    norm = nn.BatchNorm2d(channels).eval()
    for each in (norm.weight, norm.bias, norm.running_mean, norm.running_var):
        each.data.uniform_(0.5, 1.5)
    return norm


class Image(nn.Module):
    """It has each kind of op that hands the layout of an image on, and some that cannot."""

    def __init__(self):
        super().__init__()
        self.stem = nn.Sequential(nn.Conv2d(3, 32, 3, 2, 1), with_statistics(32), nn.ReLU())
        self.depthwise = nn.Conv2d(32, 32, 3, 1, 1, groups=32)
        self.grouped = nn.Conv2d(64, 32, 3, 1, 2, dilation=2, groups=2)
        self.narrow, self.tokens = nn.Conv2d(32, 3, 1), nn.Linear(32, 8)

    def forward(self, x):
        x = F.max_pool2d(self.stem(x), 3, 2, 1)
        x = self.grouped(torch.cat([x, self.depthwise(x) + x], 1))
        return self.narrow(F.group_norm(x, 4)), self.tokens(x.flatten(2).mT), x.mean((2, 3)), x


@pytest.mark.parametrize("rows", [1, 50])
def test_packed_weights_change_no_bit(rows, packed):
    model, x = perceptron(), torch.randn(rows, 200)
    # A small budget cuts the weights into tiles, each of which has a place of its own.
    expected = compiled(model, {"budget": "64KiB"})(x)
    frozen = compiled(model, {"budget": "64KiB", **FREEZE})
    assert all(torch.equal(frozen(x), expected) for _ in range(3))
    torch.testing.assert_close(expected, model(x))
    (memory,) = packed
    assert memory().size >= 4 * (200 * 330 + 330 * 70)


def test_one_packing_serves_all_sizes(packed):
    model = perceptron()
    frozen = compiled(model, FREEZE, dynamic=True)
    for shape in (3, 5), (40, 17), (2, 2):
        torch.testing.assert_close(frozen(x := torch.randn(*shape, 200)), model(x))
    assert len(packed) == 1


def test_each_module_has_its_own_weights_and_they_are_freed_with_it(packed):
    run, x = compiled(lambda model, x: model(x), FREEZE), torch.randn(9, 200)
    first, second = perceptron(), perceptron()
    for model in first, second, first, second:
        torch.testing.assert_close(run(model, x), model(x))
    assert len(packed) == 2
    del second, model
    gc.collect()
    assert [each() is None for each in packed] == [False, True]


def test_new_weights_are_frozen_again():
    model, x = perceptron().append(nn.BatchNorm1d(70)).eval(), torch.randn(9, 200)
    frozen, optimizer = compiled(model, FREEZE), torch.optim.SGD(model.parameters(), fused=True)
    for each in model.parameters():
        each.grad = torch.randn_like(each)
    for change in (
        optimizer.step,
        lambda: (model.train()(x), model.eval()),
        lambda: model.load_state_dict(perceptron().state_dict(), strict=False),
        lambda: model[0].weight.mul_(2),
        lambda: setattr(model[2].weight, "data", torch.randn(70, 330) / 20),
    ):
        frozen(x)
        change()
        torch.testing.assert_close(frozen(x), model(x))


def test_only_what_is_worth_keeping_is_computed_once(monkeypatch):
    class Mixed(nn.Module):
        def __init__(self):
            super().__init__()
            self.scale, self.shift = nn.Parameter(torch.rand(600)), nn.Parameter(torch.rand(3))
            self.register_buffer("codes", torch.randint(-9, 9, (600, 600), dtype=torch.int8))
            self.register_buffer("calls", torch.zeros(()))

        def forward(self, x):
            self.calls += 1
            return (x @ self.codes.float()) * self.scale.exp() + self.calls, self.shift * 2

    given, call = [], Freezer.__call__
    monkeypatch.setattr(Freezer, "__call__", lambda *all: given.append(call(*all)) or given[-1])
    model, x = Mixed(), torch.randint(3, (4, 600)).float()
    frozen = compiled(model, FREEZE)
    for calls in 1, 2:
        found, doubled = frozen(x)
        torch.testing.assert_close(found, (x @ model.codes.float()) * model.scale.exp() + calls)
        assert torch.equal(doubled, model.shift * 2)
        doubled.zero_()
    assert given[0] is given[1]
    assert {each.dtype for each in given[0] if each.ndim == 2} == {torch.int8}
    assert any(torch.equal(each, model.scale.exp()) for each in given[0] if each.shape == (600,))


def test_training_sees_each_step():
    model, x = perceptron(), torch.randn(9, 200)
    frozen = compiled(model, FREEZE)
    with torch.enable_grad():
        for _ in range(2):
            torch.testing.assert_close(found := frozen(x), model(x))
            found.sum().backward()
            model[0].weight.data -= model[0].weight.grad / 100


def test_a_frozen_function_can_be_saved(tmp_path):
    model, x = nn.Sequential(nn.Conv2d(3, 16, 3), with_statistics(16)), torch.randn(1, 3, 9, 9)
    with torch._dynamo.config.patch(enable_aot_compile=True):
        frozen = compiled(lambda model, x: model(x), FREEZE, fullgraph=True)
        frozen.aot_compile(((model, x), {})).save_compiled_function(str(tmp_path / "model.bin"))
        with open(tmp_path / "model.bin", "rb") as file:
            loaded = torch.compiler.load_compiled_function(file)
    torch.testing.assert_close(loaded(model, x), model(x))


@pytest.mark.parametrize(
    ("dtype", "freeze", "format", "dynamic"),
    [
        (torch.float32, False, torch.contiguous_format, False),
        (torch.float32, True, torch.channels_last, True),
        (torch.bfloat16, False, torch.contiguous_format, False),
        (torch.bfloat16, True, torch.contiguous_format, False),
    ],
)
def test_a_network_of_images(dtype, freeze, format, dynamic):
    model = Image().to(dtype, memory_format=format)
    x = torch.randn(2, 3, 38, 45).to(dtype, memory_format=format)
    ours = compiled(model, {"freeze": freeze}, dynamic=dynamic)
    first, found, eager = ours(x), ours(x), model(x)
    exact = model.double()(x.double())
    for results in zip(first, found, eager, exact, strict=True):
        assert torch.equal(*results[:2]) and results[1].stride() == results[2].stride()
        assert excess(*results[1:]) <= 1


def test_a_cache_that_was_made_in_inference_mode_is_read_anew(packed):
    with torch.inference_mode():
        model, x = nn.Linear(64, 64), torch.randn(9, 64)
        model.register_buffer("keys", torch.randn(64, 64))
        frozen = compiled(lambda x: model(x) @ model.keys, FREEZE)
        for _ in range(2):
            torch.testing.assert_close(frozen(x), model(x) @ model.keys, atol=1e-4, rtol=1e-4)
            model.keys.normal_()
    assert 4 * 64 * 64 <= packed[0]().size < 2 * 4 * 64 * 64


@pytest.mark.parametrize(("size", "padding"), [((9, 14), 1), ((14, 11), (0, 2))])
def test_winograd_keeps_the_contract(size, padding, tmp_path):
    model, x = nn.Conv2d(128, 136, 3, padding=padding), torch.randn(2, 128, *size)
    x = x.contiguous(memory_format=torch.channels_last)
    ours, exact = compiled(model, {"dump": tmp_path, **FREEZE}), deepcopy(model).double()
    spike, hole, infinite = x.clone(), x.clone(), x.clone()
    spike[0, 3, 4, 5], hole[1, 7, 3, 6], infinite[0, 0, 5, 4] = 1e6, torch.nan, torch.inf
    for given in (x, x / 100 + 1e3, x * 1e-15, x.sign() * 1e38 / 2, spike, hole, infinite):
        found, eager = ours(given), model(given)
        assert torch.equal(found.isnan(), eager.isnan())
        assert excess(found, eager, exact(given.double())) <= 1
    assert "tensor<2x2x" in (tmp_path / "part-0.mlir").read_text()
    in_order = [compiled(model, {"reassociate": False, "freeze": on})(x) for on in (False, True)]
    assert torch.equal(*in_order) and not torch.equal(in_order[0], ours(x))


@pytest.mark.parametrize("large", [5, 30, 1e4])
def test_winograd_gives_way_where_its_terms_would_cancel(large):
    model, x = nn.Conv2d(128, 128, 3, bias=False), torch.randn(1, 128, 16, 16)
    model.weight[:, :, :2], x[:, :, 1] = 0, large
    x = x.contiguous(memory_format=torch.channels_last)
    found, eager = compiled(model, FREEZE)(x), model(x)
    assert excess(found, eager, model.double()(x.double())) <= 1


def test_weights_stay_packed_where_an_image_changes_its_layout(packed):
    class Mixer(nn.Module):
        def __init__(self):
            super().__init__()
            self.linear, self.depthwise = nn.Linear(48, 64), nn.Conv2d(64, 64, 3, groups=64)
            self.pointwise = nn.Conv2d(64, 96, 1)

        def forward(self, tokens):
            image = self.linear(tokens).mT.unflatten(2, (8, 9))
            return self.pointwise(self.depthwise(image)).relu().contiguous()

    model, tokens = Mixer(), torch.randn(1, 72, 48)
    ours = compiled(model, FREEZE)
    torch.testing.assert_close(ours(tokens), model(tokens))
    weights = [each.weight.nbytes for each in model.children()]
    assert sum(each().nbytes for each in packed) >= sum(weights)
