"""Greedy generation with a key-value cache, beside eager PyTorch and Inductor.

python benchmarks/generation.py [MODEL] [--tokens N] [--threads N...]
"""

import argparse
from collections.abc import Callable
from functools import partial

import torch
from networks import hf
from timing import fastest, print_row
from torch._inductor import config as inductor_config


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("model", nargs="?", default="HuggingFaceTB/SmolLM2-135M-Instruct")
    parser.add_argument("--tokens", type=int, default=32)
    parser.add_argument("--threads", type=int, nargs="+", default=[1, 2])
    options = parser.parse_args()
    # Each back end compiles for the prompt, for a first token and for any, at each thread count.
    torch.compiler.config.recompile_limit = 64
    model = hf.AutoModelForCausalLM.from_pretrained(options.model, dtype=torch.float32)
    tokenizer = hf.AutoTokenizer.from_pretrained(options.model)
    prompt = tokenizer("A compiler for tiles has three jobs. The first is", return_tensors="pt")
    lengths = {"min_new_tokens": options.tokens, "max_new_tokens": options.tokens}

    def generate(forward: Callable[..., object]) -> torch.Tensor:
        model.forward = forward
        with inductor_config.patch(freezing=forward is forms["frozen"]):
            return model.generate(**prompt, **lengths, do_sample=False)

    forms = {
        "ours": torch.compile(model.forward, backend="tiledialect", options={"fallback": False}),
        "eager": model.forward,
        "Inductor": torch.compile(model.forward),
        "frozen": torch.compile(model.forward, options={"freezing": True}),
    }
    calls = {name: partial(generate, forward) for name, forward in forms.items()}
    print_row("threads", "ms for a token: ours", "eager", "Inductor", "frozen", "same tokens")
    print_row(*["---"] * 6)
    for threads in options.threads:
        torch.set_num_threads(threads)
        is_same = torch.equal(calls["ours"](), calls["eager"]())
        times = [f"{1000 * each / options.tokens:.1f}" for each in fastest(calls, 1).values()]
        print_row(threads, *times, "yes" if is_same else "NO")


if __name__ == "__main__":
    main()
