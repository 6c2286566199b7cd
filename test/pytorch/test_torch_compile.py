"""`torch.compile(backend="tiledialect")` as its users meet it.

`TILE_PRETRAINED=1 pytest test/pytorch/test_torch_compile.py -k pretrained` downloads models, and runs them.
"""

import gc
import math
import os
import re
import runpy
import tracemalloc
from copy import deepcopy
from itertools import count

import pytest

from support.pytorch import agrees, compiled, torch
from support.tools import ROOT
from tiledialect import backend
from tiledialect.diagnostics import Location, TileError
from tiledialect.pytorch import export, pipeline, private
from tiledialect.text import parse

hf = pytest.importorskip("transformers", reason="the bench extra is absent")
pytestmark = pytest.mark.usefixtures("fresh_dynamo")
Failed = torch._dynamo.exc.BackendCompilerFailed
SMALL = {"vocab_size": 50, "hidden_size": 32, "intermediate_size": 48, "num_hidden_layers": 1}


def mlp():
    layers = torch.nn.Linear(8, 24), torch.nn.GELU(), torch.nn.LayerNorm(24), torch.nn.Linear(24, 4)
    return torch.nn.Sequential(*layers)


@torch.no_grad()
def test_batch_and_length_vary_at_once_and_may_be_one():
    model = hf.BertModel(hf.BertConfig(**SMALL, num_attention_heads=4)).eval()
    shapes = [(3, 70), (2, 9), (40, 3), (1, 1)]
    calls = [(torch.randint(50, shape), (torch.rand(shape) > 0.3).long()) for shape in shapes]
    agrees(model, *calls, dynamic=True, options={"budget": "64KiB"})


@torch.no_grad()
@pytest.mark.parametrize("is_masked", [False, True])
def test_short_sequences_share_a_tile(is_masked, tmp_path):
    class Pooled(torch.nn.Linear):
        def forward(self, x):
            hidden = super().forward(x)
            if is_masked:
                hidden = hidden * torch.nn.functional.pad(x[..., :1] > 0, (0, 0, 1, 0))[:, :-1]
            return (hidden - hidden.mean(1, keepdim=True)).relu() @ self.weight

    calls = [[torch.randn(batch, length, 64)] for batch, length in ((37, 5), (3, 700), (2, 2))]
    agrees(Pooled(64, 96), *calls, dynamic=True, options={"budget": "256KiB", "dump": tmp_path})
    assert re.search(r"scf.forall .* step \(%", (tmp_path / "part-0.mlir").read_text())


@torch.no_grad()
@pytest.mark.parametrize("cache", ["dynamic", "static"])
def test_generation_gives_eagers_tokens(cache):
    config = hf.LlamaConfig(**SMALL, num_attention_heads=4, num_key_value_heads=2)
    model, prompt = hf.LlamaForCausalLM(config).eval(), torch.randint(50, (2, 5))
    settings = {"min_new_tokens": 20, "max_new_tokens": 20, "cache_implementation": cache}
    expected = model.generate(prompt, **settings)
    model.forward = compiled(model.forward)
    assert torch.equal(model.generate(prompt, **settings), expected)


@pytest.mark.skipif(not os.environ.get("TILE_PRETRAINED"), reason="TILE_PRETRAINED is not set")
@pytest.mark.parametrize("name", ["minilm", "gpt2", "t5", "vit", "whisper", "resnet"])
def test_pretrained(name):
    network = runpy.run_path(ROOT / "benchmarks" / "networks.py")["made"](name)
    agrees(network, network.inputs, rtol=2e-3)


@torch.no_grad()
@pytest.mark.parametrize("norm_first", [False, True])
def test_pytorchs_own_encoder_layer_compiles_in_inference(norm_first):
    settings = {"activation": "gelu" if norm_first else "relu", "norm_first": norm_first}
    layer = torch.nn.TransformerEncoderLayer(16, 2, 24, batch_first=True, **settings).eval()
    future, padding = torch.ones(9, 9).triu(1).bool(), torch.arange(9) >= torch.tensor([[9], [4]])

    def masked(x):
        return layer(x), layer(x, None, padding), layer(x, future), layer(x, future, padding)

    agrees(masked, [torch.randn(2, 9, 16)])


@torch.no_grad()
def test_images_of_any_size_keep_their_channels_whole(tmp_path):
    layers = torch.nn.Conv2d(3, 32, 3), torch.nn.ReLU(), torch.nn.Conv2d(32, 32, 3, 2, 1)
    calls = [[torch.randn(shape)] for shape in ((5, 3, 20, 24), (2, 3, 150, 9))]
    agrees(torch.nn.Sequential(*layers), *calls, dynamic=True, options={"dump": tmp_path})
    assert "scf.for " not in (tmp_path / "part-0.mlir").read_text()


def test_an_export_states_the_size_of_an_image_whose_axes_vary(tmp_path):
    any_size, path = torch.export.Dim.DYNAMIC, tmp_path / "model.mlir"
    sizes = [{2: any_size, 3: any_size}]
    export(torch.nn.Conv2d(3, 8, 3), (torch.randn(1, 3, 20, 24),), path, dynamic_shapes=sizes)
    assert "tile.typical_shape = array<i64: 0, 0, 20, 24>" in path.read_text()


def test_gradients_are_eagers():
    agrees(mlp(), *[[torch.randn(n, 5, 8, requires_grad=True)] for n in (2, 3, 4)])


@torch.no_grad()
def test_strided_inputs_and_changed_weights_are_read_where_they_lie(monkeypatch):
    model, wide = mlp(), torch.randn(20, 30)
    calls = [[wide[:6, 3:11]], [wide.T[:6, :16:2]], [wide[:1, :8].expand(6, 8)], [wide[:8, :6].T]]
    ours, run, seen = agrees(model, *calls), backend.cpu.executable.Executable.run, set()

    def noting(self, inputs, addresses, *others):
        seen.update(addresses)
        return run(self, inputs, addresses, *others)

    monkeypatch.setattr(backend.cpu.executable.Executable, "run", noting)
    model[0].weight.mul_(2)
    for (x,) in calls:
        torch.testing.assert_close(ours(x), model(x))
        assert seen == {each.data_ptr() for each in (x, *model.parameters())}
        seen.clear()


def test_updates_of_inputs_and_views_that_are_returned():
    def step(cache, other, counter, new, at):
        before = cache.sum(0)
        cache.index_copy_(1, at, new)
        other[:, 1:3] = cache[:, :2] * counter
        counter += 1
        doubled = cache * 2
        return before, cache[0], doubled, doubled.T

    ours, state = compiled(step), [torch.randn(3, 6), torch.randn(3, 6), torch.tensor(1)]
    theirs = deepcopy(state)
    for at in ([0, 4], [5, 1]):
        given = torch.randn(3, 2), torch.tensor(at)
        found = ours(*state, *given)
        torch.testing.assert_close((found, state), (step(*theirs, *given), theirs))
    assert (found[1].data_ptr(), found[2].data_ptr()) == (state[0].data_ptr(), found[3].data_ptr())
    with pytest.raises(RuntimeError, match=r"test_torch_compile.py:\d+.* outside the tensor"):
        ours(*state, given[0], torch.tensor([0, 6]))


@pytest.mark.parametrize("label", [4, -1])
def test_a_label_out_of_range_is_an_error(label):
    with pytest.raises(RuntimeError, match="outside the tensor"):
        compiled(torch.nn.functional.cross_entropy)(torch.randn(1, 4), torch.tensor([label]))


def test_two_arguments_may_share_the_memory_that_is_updated():
    def step(a, b):
        return a.add_(1) * b

    ours, theirs = torch.arange(6.0), torch.arange(6.0)
    with pytest.warns(UserWarning, match="as_strided"):
        found = compiled(step, {"fallback": True})(ours[:4], ours[2:])
    assert torch.equal(found, step(theirs[:4], theirs[2:]))
    assert torch.equal(ours, theirs)


def sorts(x):
    y = torch.nn.functional.dropout((x * 2).sort().values.sin(), 0.5)
    return y.sort(0).values[: x.shape[0] // 2] + torch.fft.fft(x).real.sum()


def test_other_ops_run_in_pytorch_with_one_warning():
    with pytest.warns(UserWarning, match="tiledialect") as caught:
        agrees(sorts, [torch.randn(6, 4)], options={"fallback": True})
    (said,) = [str(each.message) for each in caught if "tiledialect" in str(each.message)]
    line = sorts.__code__.co_firstlineno + 1
    assert said.count("aten.sort") == 1 and f"test_torch_compile.py:{line}: aten.sort" in said
    torch.compiler.reset()
    with pytest.raises(Failed, match=r"aten\.sort"):
        compiled(sorts)(torch.randn(6, 4))


def test_a_fallback_names_the_module_where_it_has_no_line():
    model = torch.nn.Sequential(torch.nn.Linear(8, 8), torch.nn.Sequential(torch.nn.Dropout(0.1)))
    with pytest.warns(UserWarning, match="Dropout '1.0': aten.bernoulli"):
        compiled(model, {"fallback": True})(torch.randn(4, 8))


@pytest.mark.parametrize(
    ("error", "said"),
    [
        (TileError(Location("model.py", 3), "it is past a limit"), "since model.py:3.* a limit"),
        (AssertionError("oops"), "(?s)failed inside.*AssertionError.*Please report"),
        (RecursionError(), "failed inside"),
    ],
)
@pytest.mark.parametrize("passes_before", [0, 1], ids=["forward", "backward"])
def test_a_graph_that_we_fail_on_runs_in_pytorch(monkeypatch, error, said, passes_before):
    translate, calls = pipeline.translate, count()

    def failing(*arguments):
        if next(calls) < passes_before:
            return translate(*arguments)
        raise error

    monkeypatch.setattr(pipeline, "translate", failing)
    inputs = [[torch.randn(3, requires_grad=True)]] * 2
    with pytest.warns(UserWarning, match=said) as caught:
        agrees(torch.sin, *inputs, options={"fallback": True})
    assert sum("tiledialect" in str(each.message) for each in caught) == 1
    torch.compiler.reset()
    with pytest.raises(Failed):
        compiled(torch.cos)(torch.randn(3))


def test_on_windows_a_graph_runs_in_pytorch_and_says_why(monkeypatch):
    monkeypatch.delattr(os, "sysconf")
    monkeypatch.delattr(os, "getuid")
    with pytest.warns(UserWarning, match="Windows is not supported"):
        agrees(torch.sin, [torch.randn(3)], options={"fallback": True})


def test_the_profiler_shows_each_part():
    ours = compiled(lambda x: (x @ x).sort().values.exp(), {"fallback": True})
    with pytest.warns(UserWarning, match="sort"):
        ours(torch.eye(4))
    with torch.profiler.profile() as profile:
        ours(torch.eye(4))
    names = [each.key for each in profile.key_averages() if "tiledialect" in each.key]
    assert [name.partition(":")[0] for name in names] == [
        f"tiledialect part {n} of 2 (test_torch_compile.py" for n in (1, 2)
    ]


def reshuffled(x):
    for _ in range(70):
        x = x.reshape(6, 20).T.reshape(8, 15) + 1
    return x


def viewed(x):
    for _ in range(550):
        x = x.permute(1, 0).permute(1, 0)
    return x, x + 1


def symmetric(a):
    m, top = a @ a.T, torch.stack([a, -a])[:, :, :8].amax(0)
    return (m + m.T) / 2, top * top.T


@pytest.mark.parametrize("function", [reshuffled, viewed, symmetric])
def test_long_chains_and_a_reduction_that_is_read_twice(function):
    agrees(function, [torch.randn(8, 15)])


def test_the_gradients_of_factorisations():
    def factors(x):
        return torch.linalg.cholesky(x), torch.linalg.qr(x)[1]

    with pytest.warns(UserWarning, match="linalg"):
        agrees(factors, [(torch.eye(3) * 2).requires_grad_()], options={"fallback": True})


def test_integers_may_be_negative():
    def function(x, n):
        return x + int(n * 0.5), x * (n // 2) + n % 3, x - math.floor(n * 0.25), x + (-n) // 4

    agrees(function, *[[torch.tensor([1, 2]), n] for n in (5, -3, -7, 0, -(2**53) - 3)], rtol=0)


def test_pythons_integers_do_not_wrap():
    def function(x, n):
        return x + n * n % 1000003, x + (len(x) * 6364136223846793005 + 1) % 1000

    agrees(function, *[[torch.arange(3), n] for n in (3, 2**32 + 15)], dynamic=True, rtol=0)


def test_sizes_may_be_one():
    with torch.fx.experimental._config.patch(backed_size_oblivious=True):
        calls = [[torch.randn(n, 3)] for n in (4, 1, 2)]
        agrees(lambda x: (x[-2:] * 2, x.softmax(0), x.cumsum(0), x[-1] + x), *calls, dynamic=True)


def test_a_size_that_depends_on_data():
    def positive(x):
        return (x[x > 0] * 2).sum(), x[x > 0].exp()

    calls = [[torch.randn(9)], [-torch.ones(9)]]
    with pytest.warns(UserWarning, match="aten.index"):
        agrees(positive, *calls, options={"fallback": True})


@pytest.mark.parametrize(
    ("options", "said"),
    [
        ({"bugdet": 1}, "no option 'bugdet'"),
        ({"budget": "1 mile"}, "budget must be a size"),
        ({"fallback": "no"}, "'fallback' cannot be 'no'; give True or False"),
        ({"dump": __file__}, "give the path of a folder"),
        ({"peak": 4}, "peak"),
    ],
)
def test_faulty_options(options, said):
    with pytest.raises(Failed, match=said):
        compiled(mlp(), options)(torch.randn(64, 8))


def test_a_mode_of_inductors_is_refused_by_name():
    with pytest.raises(Failed, match="leave out mode='max-autotune'"):
        torch.compile(mlp(), backend="tiledialect", mode="max-autotune")(torch.randn(64, 8))


@torch.no_grad()
def test_calls_with_changing_shapes_leak_nothing():
    ours = compiled(mlp(), dynamic=True)
    inputs = [torch.randn(2 + n % 7, 2 + n, 8) for n in range(0, 100, 2)]

    def held_after(rounds):
        for x in inputs * rounds:
            ours(x)
        gc.collect()
        return tracemalloc.get_traced_memory()[0]

    ours(inputs[1])
    tracemalloc.start()
    try:
        before, after = held_after(2), held_after(int(os.environ.get("TILE_ROUNDS", "20")))
    finally:
        tracemalloc.stop()
    assert after - before < 50_000


def test_a_dump_has_the_users_lines(tmp_path):
    def function(x):
        return (x @ x.T).exp().sum(1)

    agrees(function, [torch.randn(200, 8) / 4], options={"budget": "16KiB", "dump": tmp_path})
    text, line = (tmp_path / "part-0.mlir").read_text(), function.__code__.co_firstlineno + 1
    assert "scf.forall" in text and f'test_torch_compile.py":{line}:' in text
    assert f"test_torch_compile.py:{line}:1: remark" in (tmp_path / "part-0.txt").read_text()
    parse(text)


def test_an_export_is_upstream_linalg_for_any_batch_and_length(tmp_path):
    model, path, any_size = mlp(), tmp_path / "model.mlir", torch.export.Dim.DYNAMIC
    _, *weights = export(
        model, (torch.randn(2, 3, 8),), path, dynamic_shapes=[{0: any_size, 1: any_size}]
    )
    with pytest.raises(NotImplementedError, match="bernoulli"):
        export(torch.nn.Dropout(), (torch.randn(3),), tmp_path / "other.mlir")
    text, x = path.read_text(), torch.randn(5, 7, 8)
    assert "tile." not in text and "tensor<?x?x8xf32>" in text
    (found,) = backend.compile(parse(text))([x, *weights])
    torch.testing.assert_close(torch.from_numpy(found), model(x))


def test_an_export_computes_with_its_sizes(tmp_path):
    class Scaled(torch.nn.Upsample):
        def forward(self, x):
            return super().forward(x) * x.shape[2] ** -0.5 + x.shape[3] / 2

    model, any_size = Scaled(scale_factor=2), dict.fromkeys((2, 3), torch.export.Dim.DYNAMIC)
    export(model, (torch.randn(1, 2, 3, 4),), tmp_path / "model.mlir", dynamic_shapes=[any_size])
    program, x = (
        backend.compile(parse((tmp_path / "model.mlir").read_text())),
        torch.randn(1, 2, 7, 5),
    )
    torch.testing.assert_close(torch.from_numpy(program([x])[0]), model(x))


class Floats(torch.nn.Module):
    """A guard fixes `eps` and `slope`, while `gain` may vary and `unused` has no effect."""

    def __init__(self):
        super().__init__()
        self.eps, self.slope, self.gain, self.unused = 0.5, 0.25, 3.0, 2.0
        self.table = torch.nn.Parameter(torch.randn(9, 8))

    def forward(self, ids):
        x = torch.nn.functional.embedding(ids, self.table, norm_type=self.unused)
        x = torch.nn.functional.layer_norm(x, [8], eps=self.eps)
        return x.clamp(min=self.slope) * self.gain


@pytest.mark.parametrize("trains", [False, True])
def test_a_model_with_floats_is_traced_once_and_sees_them_change(trains, monkeypatch):
    traces, trace = [], private.aot_autograd

    def counting(**settings):
        return lambda *graph: traces.append(graph) or trace(**settings)(*graph)

    monkeypatch.setattr(private, "aot_autograd", counting)
    model, ids = Floats(), torch.randint(9, (3, 5))
    ours = compiled(model, dynamic=True)
    with torch.set_grad_enabled(trains):
        for changed, total in (("gain", 1), ("gain", 1), ("unused", 1), ("eps", 2), ("slope", 3)):
            setattr(model, changed, getattr(model, changed) * 1.5)
            torch.testing.assert_close(ours(ids), model(ids))
            assert len(traces) == total


@pytest.mark.parametrize("collects", [False, True])
def test_the_collector_is_left_as_it_was_found(collects):
    (gc.enable if collects else gc.disable)()
    try:
        compiled(mlp())(torch.randn(4, 8)).sum().backward()
        assert gc.isenabled() == collects
    finally:
        gc.enable()
