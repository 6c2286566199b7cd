"""The cache of machine code, and functions that `aot_compile` saves."""

import os
import pty
import subprocess
import sys

import pytest

from support.pytorch import agrees, compiled, torch
from tiledialect.backend.cpu.processor import Processor
from tiledialect.diagnostics import TileError
from tiledialect.pytorch import pipeline, saving

pytestmark = pytest.mark.usefixtures("fresh_dynamo")


@pytest.fixture
def compilations(monkeypatch):
    """Runs a function as a new process would, and tells how many parts that compiled."""
    machine_code, made = pipeline.machine_code, []
    monkeypatch.setattr(pipeline, "machine_code", lambda *a: made.append(1) or machine_code(*a))

    def count(function, *calls, **settings):
        torch.compiler.reset()
        made.clear()
        agrees(function, *calls, **settings)
        return len(made)

    return count


@torch.no_grad()
def test_only_a_whole_and_private_entry_is_used(fresh_dynamo, compilations):
    model = torch.nn.Linear(8, 4)

    def work(**options):
        calls = [torch.randn(3, 8)], [torch.randn(50, 8)]
        return compilations(model, *calls, dynamic=True, options=options)

    assert (work(), work()) == (1, 0)
    (entry,) = fresh_dynamo.iterdir()
    assert {each.stat().st_mode & 0o077 for each in (fresh_dynamo, entry)} == {0}
    assert b"torch.fx" not in entry.read_bytes()
    entry.write_bytes(entry.read_bytes()[:-1])
    assert (work(), work()) == (1, 0)
    entry.chmod(0o666)
    assert (work(), work(budget=4096)) == (1, 1)
    fresh_dynamo.chmod(0o777)
    with pytest.warns(UserWarning, match="others could write"):
        assert work() == 1


def test_the_key_has_the_constants_and_the_strides(compilations):
    def scaled(x, factor):
        return x * factor

    x, next_float = torch.randn(4, 6).double(), 1 + 2**-52
    assert [compilations(scaled, [x, n], rtol=0) for n in (1.0, next_float, next_float)] == [
        1,
        1,
        0,
    ]
    assert compilations(scaled, [torch.randn(4, 12).double()[:, ::2], 1.0]) == 1


def test_the_least_recently_used_entries_go_first(fresh_dynamo, compilations, monkeypatch):
    def work(n):
        return compilations(lambda x: x * n, [torch.ones(3)])

    assert [work(n) for n in (2, 3, 2)] == [1, 1, 0]
    size = max(each.stat().st_size for each in fresh_dynamo.iterdir())
    old, users = fresh_dynamo / ("0" * 64), fresh_dynamo / "notes.txt"
    for each in (old, users):
        each.write_bytes(bytes(size))
        os.utime(each, (0, 0))
    monkeypatch.setenv("TILEDIALECT_CACHE_SIZE", str(5 * size // 2))
    assert [work(n) for n in (4, 2, 3)] == [1, 0, 1]
    assert users.exists() and not old.exists()
    monkeypatch.setenv("TILEDIALECT_CACHE_SIZE", "much")
    with pytest.raises(Exception, match="TILEDIALECT_CACHE_SIZE must be a size"):
        compiled(torch.sin, {"fallback": True})(torch.ones(3))


def test_what_tracing_assumed_of_the_sizes_is_guarded(compilations):
    def function(x):
        return x[:6].reshape(-1) * 2, torch.tensor([1.0, 2.0]) + x.sum()

    for order in ([9, 4], [4, 9]):
        compilations(function, *[[torch.randn(n, 2)] for n in order], dynamic=True)


def test_each_call_has_its_own_float(compilations):
    calls = [[torch.linspace(-4, 4, 9), limit] for limit in (1.0, 2.0, 3.0, 0.5)]
    assert [bool(compilations(lambda x, n: x.clamp(-n, n) / n, *calls)) for _ in "12"] == [1, 0]


@pytest.mark.filterwarnings("ignore:tiledialect leaves")
def test_a_warm_cache_keeps_gradients_noise_and_conjugates():
    def squares(x):
        with torch.enable_grad():
            return (x * x).sum()

    z = torch.tensor([1 + 2j, 3 - 1j])
    for _ in range(2):
        torch.compiler.reset()
        with torch.no_grad():
            assert compiled(squares)(torch.ones(3, requires_grad=True)).requires_grad
        noisy = compiled(lambda x: x + torch.randn(3), {"fallback": True})
        assert not torch.equal(noisy(torch.zeros(3)), noisy(torch.zeros(3)))
        agrees(lambda z: z.real * 2, [z], [z.conj()], options={"fallback": True})


def noisy_layer(x, weights):
    hidden = torch.nn.functional.gelu(x @ weights) + torch.tensor([1.0, 2.0, 3.0, 4.0])
    return hidden.sort().values * 2, torch.randn(3) + 1


def save(path, backend, *inputs):
    torch.compiler.reset()
    # PyTorch 2.11 has it off by default.
    with torch._dynamo.config.patch(enable_aot_compile=True):
        function = torch.compile(noisy_layer, backend=backend, fullgraph=True)
        function.aot_compile((inputs, {})).save_compiled_function(str(path))


def load(path):
    with path.open("rb") as file:
        return torch.compiler.load_compiled_function(file, f_globals=globals())


@pytest.mark.filterwarnings("ignore:tiledialect leaves")
def test_a_saved_function_runs_without_tracing(tmp_path, monkeypatch):
    monkeypatch.setenv("TORCHINDUCTOR_CACHE_DIR", str(tmp_path / "inductor"))
    x, weights = torch.randn(8, 16), torch.randn(16, 4, requires_grad=True)
    torch._dynamo.mark_dynamic(x, 0)
    # What another back end has saved is not taken for ours. Before 2.13, that one cannot save.
    for backend in ("aot_eager", "tiledialect")[torch.__version__ < "2.13" :]:
        save(path := tmp_path / backend, backend, x, weights)
    monkeypatch.setattr(pipeline, "machine_code", None)
    loaded, x = load(path), torch.randn(5, 16)
    with torch.profiler.profile() as profile:
        results = [each(x, weights) for each in (loaded, noisy_layer, loaded)]
    assert any("tiledialect part" in each.key for each in profile.key_averages())
    gradients = [torch.autograd.grad(each[0][:, 0].sum(), weights) for each in results]
    torch.testing.assert_close((results[0][0], gradients[0]), (results[1][0], gradients[1]))
    assert not torch.equal(results[0][1], results[2][1])

    older = Processor.host()._replace(cpu="older", features="")
    monkeypatch.setattr(Processor, "host", lambda: older)
    with pytest.raises(TileError, match="was made for the processor"):
        load(path)
    monkeypatch.setattr(saving, "sources_digest", str)
    with pytest.raises(RuntimeError, match="another version of tiledialect"):
        load(path)


SCRIPT = """
import sys, torch
f = torch.compile(lambda x: (x @ x).softmax(-1), backend="tiledialect")
assert torch.allclose(f(torch.eye(3)), torch.eye(3).softmax(-1))
print("tiledialect.pytorch.pipeline" in sys.modules)
"""


def test_a_first_process_shows_progress_and_a_second_compiles_nothing():
    reader, terminal = pty.openpty()
    command = [sys.executable, "-c", SCRIPT]
    compiles = [
        subprocess.run(command, stdout=subprocess.PIPE, stderr=terminal, check=True).stdout
        for _ in range(2)
    ]
    assert compiles == [b"True\n", b"False\n"]
    assert os.read(reader, 2**16).count(b"tiledialect: scheduling") == 1


@pytest.mark.filterwarnings("ignore:tiledialect leaves")
def test_equal_layers_between_ops_of_pytorchs_are_compiled_once(compilations):
    def layers(x, *weights):
        x = x.sort().values
        for weight in weights:
            x = (x @ weight).relu().sort().values
        return x

    assert (
        compilations(layers, [torch.randn(8, 8) for _ in range(4)], options={"fallback": True}) == 1
    )
