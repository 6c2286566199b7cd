"""Attention from plain ops with `reassociate=true`, beside PyTorch's kernels.

python benchmarks/attention.py [KIND...] [--tokens N...] [--heads N] [--budget BYTES] [--rounds N]
"""

import argparse
from collections.abc import Callable, Hashable
from functools import partial

import torch
from timing import fastest, print_row, resident_bytes
from torch.nn.attention.flex_attention import create_block_mask, flex_attention
from torch.nn.functional import scaled_dot_product_attention

WIDTH, WINDOW, CAP = 64, 512, 30.0
MIB, THREADS = 2**20, (1, 2)
KINDS = "causal", "capped", "window"


def is_seen(kind: str, row: torch.Tensor, key: torch.Tensor) -> torch.Tensor:
    return (key <= row) & (row - key < WINDOW) if kind == "window" else key <= row


def capped(scores: torch.Tensor, *indices: torch.Tensor) -> torch.Tensor:
    return torch.tanh(scores / CAP) * CAP


class Plain(torch.nn.Module):
    def __init__(self, kind: str) -> None:
        super().__init__()
        self.kind = kind

    def forward(self, q: torch.Tensor, k: torch.Tensor, v: torch.Tensor) -> torch.Tensor:
        scores, positions = q @ k.mT * WIDTH**-0.5, torch.arange(q.shape[-2])
        scores = capped(scores) if self.kind == "capped" else scores
        seen = is_seen(self.kind, positions[:, None], positions)
        return torch.where(seen, scores, -torch.inf).softmax(-1) @ v


def peers(kind: str, tokens: int, threads: int) -> dict[str, Callable[..., torch.Tensor]]:
    """Masks are made once, outside of what is timed."""
    torch.set_num_threads(threads)
    torch.compiler.reset()
    blocks = create_block_mask(
        lambda b, h, i, j: is_seen(kind, i, j), None, None, tokens, tokens, "cpu"
    )
    flex = torch.compile(flex_attention, dynamic=False)
    found = {
        "flex": partial(flex, score_mod=capped if kind == "capped" else None, block_mask=blocks)
    }
    if kind == "causal":
        found["sdpa"] = partial(scaled_dot_product_attention, is_causal=True)
    elif kind == "window":
        positions = torch.arange(tokens)
        seen = is_seen(kind, positions[:, None], positions)
        mask = torch.where(seen, 0.0, -torch.inf)
        found["sdpa"] = partial(scaled_dot_product_attention, attn_mask=mask)
    return found


def compare(kind: str, tokens: int, options: argparse.Namespace) -> None:
    torch.manual_seed(0)
    inputs = tuple(torch.randn(1, options.heads, tokens, WIDTH) for _ in range(3))
    settings = {"budget": options.budget, "fallback": False}
    for threads in THREADS:
        others = peers(kind, tokens, threads)
        program = torch.compile(Plain(kind), backend="tiledialect", options=settings, dynamic=False)
        calls: dict[Hashable, Callable[[], object]] = {"ours": partial(program, *inputs)}
        for name, peer in others.items():
            calls[name] = partial(peer, *inputs)
            torch.testing.assert_close(calls["ours"](), calls[name](), atol=1e-5, rtol=1e-5)
        seconds = fastest(calls, options.rounds)
        ours = seconds.pop("ours")
        times = [f"{1000 * seconds[n]:.1f}" if n in seconds else "" for n in ("sdpa", "flex")]
        ratio, memory = ours / min(seconds.values()), resident_bytes(calls["ours"]) / MIB
        print_row(
            kind, tokens, threads, f"{1000 * ours:.1f}", *times, f"{ratio:.2f}", f"{memory:.2f}"
        )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("kinds", nargs="*", default=KINDS, help=", ".join(KINDS))
    parser.add_argument("--tokens", type=int, nargs="+", default=[2048, 8192])
    parser.add_argument("--heads", type=int, default=4)
    parser.add_argument("--budget", type=int, default=MIB)
    parser.add_argument("--rounds", type=int, default=3)
    options = parser.parse_args()
    torch.set_grad_enabled(False)
    print_row(
        "kind", "tokens", "threads", "ms: ours", "SDPA", "FlexAttention", "ratio", "MiB: ours"
    )
    print_row(*["---"] * 8)
    for kind in options.kinds:
        for tokens in options.tokens:
            compare(kind, tokens, options)


if __name__ == "__main__":
    main()
