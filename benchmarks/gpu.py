"""Our Triton kernels in bf16, beside eager PyTorch, Inductor with max-autotune, and FlexAttention.

python benchmarks/gpu.py [CASE...] [--forms FORM...] [--rounds N] [--kernels]

Every form is captured in a CUDA graph, and the graphs are replayed in turns.
"""

import argparse
import time
from collections.abc import Callable
from functools import partial
from statistics import median
from typing import NamedTuple

import torch
from timing import print_row
from torch import Tensor, nn
from torch._inductor.lowering import make_pointwise, register_lowering
from torch._inductor.virtualized import ops
from torch.nn import functional
from torch.nn.attention.flex_attention import create_block_mask, flex_attention

FORMS = "ours", "eager", "inductor", "sdpa", "flex", "flex-approx"
MODE, MIB, REPLAYS = "max-autotune-no-cudagraphs", 2**20, 5
CAP, WINDOW = 50.0, 1024


@torch.library.custom_op("benchmark::tanh", mutates_args=())
def approximate_tanh(x: Tensor) -> Tensor:
    """Our kernels use this one instruction where a tanh is rounded to bf16, so the peer gets it."""
    return torch.tanh(x)


approximate_tanh.register_fake(torch.empty_like)
register_lowering(torch.ops.benchmark.tanh)(
    make_pointwise(lambda x: ops.inline_asm_elementwise(x, asm="tanh.approx.f32 $0, $1;"))
)


class Case(NamedTuple):
    function: Callable[..., Tensor]
    inputs: tuple[Tensor, ...]
    peers: dict[str, Callable[..., Tensor]]
    """Other ways to write it."""


class Llama(nn.Module):
    """RMS norms, rotary positions, grouped heads and a gated MLP."""

    def __init__(self, width: int, heads: int, shared: int, hidden: int) -> None:
        super().__init__()
        self.depth, linear = width // heads, partial(nn.Linear, bias=False)
        self.first, self.second = nn.RMSNorm(width), nn.RMSNorm(width)
        self.q, self.k, self.v = (linear(width, n * self.depth) for n in (heads, shared, shared))
        self.o, self.down = linear(width, width), linear(hidden, width)
        self.gate, self.up = linear(width, hidden), linear(width, hidden)

    def forward(self, x: Tensor, cos: Tensor, sin: Tensor) -> Tensor:
        def rotated(x: Tensor) -> Tensor:
            low, high = x.chunk(2, -1)
            return x * cos + torch.cat([-high, low], -1) * sin

        normed = self.first(x)
        q, k, v = (
            f(normed).unflatten(-1, (-1, self.depth)).transpose(1, 2)
            for f in (self.q, self.k, self.v)
        )
        mixed = functional.scaled_dot_product_attention(
            rotated(q), rotated(k), v, is_causal=True, enable_gqa=True
        )
        x = x + self.o(mixed.transpose(1, 2).flatten(2))
        normed = self.second(x)
        return x + self.down(functional.silu(self.gate(normed)) * self.up(normed))


class Classic(nn.Module):
    """The layer of GPT-2 and of ViT: layer norms, biases and a GELU."""

    def __init__(self, width: int, heads: int, is_causal: bool) -> None:
        super().__init__()
        self.heads, self.is_causal = heads, is_causal
        self.first, self.second = nn.LayerNorm(width), nn.LayerNorm(width)
        self.qkv, self.o = nn.Linear(width, 3 * width), nn.Linear(width, width)
        self.up, self.down = nn.Linear(width, 4 * width), nn.Linear(4 * width, width)

    def forward(self, x: Tensor) -> Tensor:
        q, k, v = self.qkv(self.first(x)).unflatten(-1, (3, self.heads, -1)).permute(2, 0, 3, 1, 4)
        mixed = functional.scaled_dot_product_attention(q, k, v, is_causal=self.is_causal)
        x = x + self.o(mixed.transpose(1, 2).flatten(2))
        hidden = self.up(self.second(x))
        return x + self.down(
            functional.gelu(hidden, approximate="tanh" if self.is_causal else "none")
        )


def normal(*shape: int) -> Tensor:
    return torch.randn(shape, dtype=torch.bfloat16)


def llama(batch: int, tokens: int, *sizes: int) -> Case:
    layer = Llama(*sizes).bfloat16()
    angles = torch.outer(torch.arange(tokens), 1e4 ** -torch.linspace(0, 1, layer.depth // 2))
    cos, sin = (f(angles).repeat(1, 2).bfloat16() for f in (torch.cos, torch.sin))
    return Case(layer, (normal(batch, tokens, sizes[0]), cos, sin), {})


def classic(batch: int, tokens: int, width: int, heads: int, is_causal: bool) -> Case:
    return Case(Classic(width, heads, is_causal).bfloat16(), (normal(batch, tokens, width),), {})


def attention(is_capped: bool, has_window: bool, *shape: int) -> Case:
    """From plain ops."""
    tokens, depth = shape[-2:]

    def is_seen(row: Tensor, key: Tensor) -> Tensor:
        return (key <= row) & (row - key < WINDOW) if has_window else key <= row

    def capped(scores: Tensor, tanh: Callable[[Tensor], Tensor] = torch.tanh) -> Tensor:
        return tanh(scores / CAP) * CAP

    def plain(q: Tensor, k: Tensor, v: Tensor) -> Tensor:
        scores, positions = q @ k.mT * depth**-0.5, torch.arange(tokens, device=q.device)
        scores = capped(scores) if is_capped else scores
        return (
            torch.where(is_seen(positions[:, None], positions), scores, -torch.inf).softmax(-1) @ v
        )

    positions = torch.arange(tokens)
    blocks = create_block_mask(
        lambda batch, head, row, key: is_seen(row, key),
        None,
        None,
        tokens,
        tokens,
        positions.device,
    )

    def flex(tanh: Callable[[Tensor], Tensor]) -> Callable[..., Tensor]:
        change = (lambda score, batch, head, row, key: capped(score, tanh)) if is_capped else None
        call = partial(flex_attention, score_mod=change, block_mask=blocks)
        return torch.compile(call, mode=MODE, dynamic=False)

    peers = {"flex": flex(torch.tanh)}
    if is_capped:
        peers["flex-approx"] = flex(torch.ops.benchmark.tanh)
    else:
        mask = (
            {"attn_mask": is_seen(positions[:, None], positions)}
            if has_window
            else {"is_causal": True}
        )
        peers["sdpa"] = partial(functional.scaled_dot_product_attention, **mask)
    return Case(plain, tuple(normal(*shape) for _ in "qkv"), peers)


def loss(tokens: int, width: int, vocabulary: int) -> Case:
    def function(x: Tensor, weight: Tensor, labels: Tensor) -> Tensor:
        return functional.cross_entropy(functional.linear(x, weight).float(), labels)

    weight, labels = normal(vocabulary, width) * width**-0.5, torch.randint(vocabulary, (tokens,))
    return Case(function, (normal(tokens, width), weight, labels), {})


CASES: dict[str, Callable[[], Case]] = {
    "llama-8b": partial(llama, 1, 4096, 4096, 32, 8, 14336),
    "llama-1b": partial(llama, 4, 1024, 2048, 32, 8, 8192),
    "llama-1b-short": partial(llama, 1, 128, 2048, 32, 8, 8192),
    "gpt2": partial(classic, 8, 1024, 768, 12, True),
    "vit": partial(classic, 64, 197, 768, 12, False),
    "causal": partial(attention, False, False, 2, 16, 4096, 128),
    "capped": partial(attention, True, False, 2, 16, 4096, 128),
    "window": partial(attention, False, True, 2, 16, 4096, 64),
    "capped-window": partial(attention, True, True, 1, 16, 8192, 128),
    "loss-4k": partial(loss, 4096, 2048, 128256),
    "loss-16k": partial(loss, 16384, 768, 50257),
}


def forms_of(case: Case) -> dict[str, Callable[..., Tensor]]:
    options = {"fallback": False}
    return {
        "ours": torch.compile(case.function, backend="tiledialect", options=options, dynamic=False),
        "eager": case.function,
        # For attention, FlexAttention is Inductor's form.
        **(
            {}
            if case.peers
            else {"inductor": torch.compile(case.function, mode=MODE, dynamic=False)}
        ),
        **case.peers,
    }


def reference(case: Case) -> Tensor:
    """Eager in f32."""
    inputs = [each.float() if each.is_floating_point() else each for each in case.inputs]
    if not isinstance(case.function, nn.Module):
        return case.function(*inputs)
    weights = {name: each.float() for name, each in case.function.named_parameters()}
    return torch.func.functional_call(case.function, weights, tuple(inputs))


def peak_bytes(call: Callable[[], Tensor]) -> int:
    """Beyond the inputs, the weights and the result."""
    torch.cuda.reset_peak_memory_stats()
    before, result = torch.cuda.memory_allocated(), call()
    return torch.cuda.max_memory_allocated() - before - result.nbytes


def captured(call: Callable[[], Tensor]) -> torch.cuda.CUDAGraph:
    with torch.cuda.graph(graph := torch.cuda.CUDAGraph()):
        call()
    return graph


def microseconds(graph: torch.cuda.CUDAGraph) -> float:
    start, end = torch.cuda.Event(enable_timing=True), torch.cuda.Event(enable_timing=True)
    graph.replay()
    start.record()
    for _ in range(REPLAYS):
        graph.replay()
    end.record()
    end.synchronize()
    return 1000 * start.elapsed_time(end) / REPLAYS


def print_kernels(graph: torch.cuda.CUDAGraph) -> None:
    with torch.profiler.profile(
        activities=[torch.profiler.ProfilerActivity.CUDA], acc_events=True
    ) as profile:
        microseconds(graph)
    times = [
        (each.key[:40], each.device_time_total / (REPLAYS + 1)) for each in profile.key_averages()
    ]
    print("   ", ", ".join(f"{name} {time:.1f}" for name, time in times if time), flush=True)


def measure(name: str, options: argparse.Namespace) -> None:
    torch.manual_seed(0)
    torch.compiler.reset()
    with torch.device("cuda"):
        case = CASES[name]()
    expected, graphs, cells = reference(case), {}, {}
    for form, function in forms_of(case).items():
        if form in options.forms:
            call, start = partial(function, *case.inputs), time.perf_counter()
            error = float((call().float() - expected).norm() / expected.norm())
            seconds = time.perf_counter() - start
            cells[form] = f"{peak_bytes(call) / MIB:.1f}", f"{error:.1e}", f"{seconds:.1f}"
            graphs[form] = captured(call)
    rounds = [list(map(microseconds, graphs.values())) for _ in range(options.rounds)]
    for form, times in zip(graphs, zip(*rounds, strict=True), strict=True):
        print_row(name, form, f"{median(times):.1f}", *cells[form])
        if options.kernels:
            print_kernels(graphs[form])


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("cases", nargs="*", default=list(CASES), help=", ".join(CASES))
    parser.add_argument("--forms", nargs="+", choices=FORMS, default=FORMS)
    parser.add_argument("--rounds", type=int, default=15)
    parser.add_argument("--kernels", action="store_true", help="also prints each kernel's time")
    options = parser.parse_args()
    if not torch.cuda.is_available():
        parser.error("it needs a GPU")
    print(torch.cuda.get_device_name(), "with PyTorch", torch.__version__)
    print_row("case", "form", "microseconds", "MiB", "error", "first call, s")
    print_row(*["---"] * 6)
    with torch.no_grad():
        for name in options.cases:
            measure(name, options)


if __name__ == "__main__":
    main()
