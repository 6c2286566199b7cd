"""Transposed convolutions, and the gradients that a training step needs, against eager PyTorch."""

import warnings
from copy import deepcopy
from functools import partial

import pytest

from support.contract import assert_keeps, excess
from support.pytorch import agrees, compiled, torch
from tiledialect.passes.tiling import planning
from tiledialect.schedule.graph import Graph

nn, F = torch.nn, torch.nn.functional
pytestmark = pytest.mark.usefixtures("fresh_dynamo")


def transposed(x, w):
    return [
        F.conv_transpose2d(x, w, stride=(1, 2), padding=1, output_padding=(0, 1)),
        F.conv_transpose1d(x[:, :, 0], w[:, :, 0], None, 4, 3, 5, groups=2, dilation=6),
    ]


def test_transposed_convolutions_of_any_size():
    w = torch.randn(4, 3, 3, 3)
    calls = [(torch.randn(2, 4, 5, n), w) for n in (6, 9)]
    torch._dynamo.mark_dynamic(calls[0][0], 3)
    agrees(transposed, *calls)


def test_an_infinity_reaches_only_its_own_window():
    def spread(x, w):
        return F.conv_transpose1d(x, w, stride=2)

    (x := torch.randn(1, 2, 5).bfloat16())[0, 0, 2] = torch.inf
    assert_keeps(compiled(spread), spread, x, torch.randn(2, 2, 3).bfloat16())


def test_gradients_of_convolutions():
    def convolutions(x, w):
        return [
            F.conv2d(x, w[:, :2], stride=2, padding=(1, 0), dilation=(1, 2), groups=2),
            F.conv_transpose1d(x[:, :, 0], w[..., 0], w[0, :, 0, 0], stride=2),
            F.conv3d(x[:, :, None], w[:, :1, None], padding=(0, 1, 1), groups=4),
        ]

    shapes = (2, 4, 6, 7), (4, 4, 3, 3)
    agrees(convolutions, [torch.randn(each, requires_grad=True) for each in shapes])


def test_gradients_at_sizes_that_vary():
    def layers(x, w):
        x = F.max_pool2d(F.conv2d(x, w, stride=(2, 1), padding=1), 2)
        return F.avg_pool2d(x, 2, 1), F.adaptive_avg_pool2d(x, (2, 3))

    w = torch.randn(3, 2, 3, 3, requires_grad=True)
    calls = [(torch.randn(2, 2, 8, n, requires_grad=True), w) for n in (9, 14)]
    torch._dynamo.mark_dynamic(calls[0][0], 3)
    agrees(layers, *calls)


def test_gradients_of_pools_and_pads():
    def pools(x):
        return [
            F.max_pool1d(x[0], 3, 2, 1, ceil_mode=True),
            F.max_pool3d(x, (1, 2, 2), 1, dilation=2),
            F.avg_pool3d(x, 2, (2, 3, 1), 1, count_include_pad=False),
            *F.adaptive_max_pool3d(x, (2, 2, 3), return_indices=True),
            F.pad(x, (2, 0, 1, 1), "replicate"),
        ]

    # Equal maxima show which of them gets the gradient.
    agrees(pools, [torch.randint(3, (2, 3, 5, 6)).float().requires_grad_()])


def test_gradients_in_bf16():
    def gradients(x, w, labels):
        x, w = (each.detach().requires_grad_() for each in (x, w))
        return torch.autograd.grad(loss(x, w, labels), (x, w))

    def loss(x, w, labels):
        scores = F.avg_pool2d(F.conv2d(x, w, stride=2), 2, 1)
        return F.cross_entropy(scores, labels, w[:, 0, 0, 0].detach().abs(), ignore_index=1)

    x, w = torch.randn(2, 2, 9, 9).bfloat16(), torch.randn(4, 2, 3, 3).bfloat16()
    arguments, eager = (x, w, torch.randint(4, (2, 3, 3))), loss
    expected = gradients(*arguments), gradients(x.double(), w.double(), arguments[2])
    loss = compiled(eager)
    assert max(map(excess, gradients(*arguments), *expected)) <= 1


def small_cnn():
    layers = nn.Conv2d(2, 4, 3, bias=False), nn.BatchNorm2d(4), nn.ReLU(), nn.MaxPool2d(2)
    return nn.Sequential(*layers, nn.Flatten(), nn.Linear(16, 5)), torch.randn(6, 2, 6, 6)


def small_language_model():
    layers = nn.Embedding(9, 8, padding_idx=2), nn.LayerNorm(8), nn.Dropout(0.3), nn.Linear(8, 5)
    return nn.Sequential(*layers), torch.tensor([2, 7, 7, 0, 8, 7])


@pytest.mark.parametrize("make", [small_cnn, small_language_model])
def test_a_training_step_leaves_only_random_numbers_to_pytorch(make):
    def trained(model, compile):
        torch.manual_seed(0)
        optimizer = torch.optim.AdamW(list(model.parameters())[:1])
        compile(lambda: F.cross_entropy(model(x), labels))().backward()
        compile(optimizer.step)()
        return model.state_dict(), [each.grad for each in model.parameters()]

    (model, x), labels = make(), torch.randint(5, (6,))
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        ours = trained(deepcopy(model), partial(compiled, options={"fallback": True}))
    said = "".join(str(each.message) for each in caught if "tiledialect" in str(each.message))
    assert said.count("\n") == said.count("aten.bernoulli.p") == (make is small_language_model)
    torch.testing.assert_close(ours, trained(model, lambda function: function))


@pytest.mark.filterwarnings("ignore:tiledialect leaves")
def test_dropout_draws_eagers_numbers_in_any_layout():
    def dropped(x):
        return F.dropout(F.dropout(x, 0.5), 0.5), F.dropout(x.T, 0.2), F.dropout(x.bfloat16()[::2])

    agrees(dropped, [torch.randn(5, 7)], options={"fallback": True})


@pytest.mark.filterwarnings("ignore:tiledialect leaves")
@pytest.mark.parametrize("falls_back", [False, True])
def test_images_are_saved_with_their_channels_last(falls_back):
    class Network(nn.Sequential):
        def forward(self, x):
            x = self[1](self[0](x)).relu()
            x = x.flatten(2).cumprod(2).view_as(x) + x if falls_back else x
            return self[2](F.max_pool2d(x, 2)).tanh()

    model = Network(nn.Conv2d(3, 16, 3), nn.BatchNorm2d(16), nn.Conv2d(16, 24, 5, padding=2))
    x, saved = torch.randn(3, 3, 8, 10, requires_grad=True), []
    with torch.autograd.graph.saved_tensors_hooks(lambda t: saved.append(t) or t, lambda t: t):
        agrees(model, [x], rtol=1e-3, options={"fallback": falls_back})
    assert any(each.shape[1:] == (16, 6, 8) and each.stride(1) == 1 for each in saved)


def test_a_pool_whose_window_is_far_larger_than_its_image_is_not_padded_to_it():
    def pools(x):
        return [
            F.avg_pool2d(x, 2**20, ceil_mode=True),
            F.avg_pool2d(x, (2**20, 9), (2**20, 4), padding=2, ceil_mode=True),
            F.max_pool2d(x, (9, 2), (2**20, 2), padding=1, dilation=(2, 1), ceil_mode=True),
        ]

    agrees(pools, [torch.randn(2, 3, 7, 6, requires_grad=True)])


def test_a_backward_pass_takes_more_memory_than_the_least_where_that_saves_much_time(monkeypatch):
    def compare(graph, *limits):
        thrifty = Graph(graph.problem, graph.machine._replace(trades_memory=False))
        costs.append([search(each, *limits).cost for each in (graph, thrifty)])
        return search(graph, *limits)

    costs, search = [], planning.best_schedule
    monkeypatch.setattr(planning, "best_schedule", compare)
    blocks = [(nn.Conv2d(32, 32, 3, padding=1), nn.BatchNorm2d(32), nn.ReLU()) for _ in range(2)]
    model = nn.Sequential(*[layer for block in blocks for layer in block])
    compiled(model, {"budget": "256KiB"})(torch.randn(16, 32, 16, 16)).sum().backward()
    chosen, least = costs[-1]
    assert chosen.cycles < 0.9 * least.cycles and least.peak < chosen.peak < 5 * least.peak
