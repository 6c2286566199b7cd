"""Greedy generation with a key-value cache, beside eager PyTorch and Inductor.

python benchmarks/generation.py [MODEL] [--tokens N] [--threads N...] [--formats FORMAT...]

With formats, our frozen form runs beside eager alone. In int8 and int4, torchao quantises weights.
"""

import argparse
from collections.abc import Callable
from functools import partial

import torch
from networks import hf
from timing import fastest, print_row
from torch._inductor import config as inductor_config


def loaded(name: str, format: str) -> torch.nn.Module:
    dtype = torch.float32 if format == "f32" else torch.bfloat16
    model = hf.AutoModelForCausalLM.from_pretrained(name, dtype=dtype)
    if format.startswith("int"):
        from torchao.prototype.quantization.int4 import PrototypeInt4WeightOnlyConfig
        from torchao.quantization import Int8WeightOnlyConfig, quantize_

        is_int8 = format == "int8"
        quantize_(model, Int8WeightOnlyConfig() if is_int8 else PrototypeInt4WeightOnlyConfig(32))
    return model


def compare(format: str, options: argparse.Namespace) -> None:
    torch.compiler.reset()
    model, tokenizer = (
        loaded(options.model, format),
        hf.AutoTokenizer.from_pretrained(options.model),
    )
    prompt = tokenizer("A compiler for tiles has three jobs. The first is", return_tensors="pt")
    lengths = {"min_new_tokens": options.tokens, "max_new_tokens": options.tokens}

    def generate(forward: Callable[..., object]) -> torch.Tensor:
        model.forward = forward
        with inductor_config.patch(freezing=forward is forms.get("frozen")):
            return model.generate(**prompt, **lengths, do_sample=False)

    settings = {"fallback": format == "int4", "freeze": bool(options.formats)}
    forms = {
        "ours": torch.compile(model.forward, backend="tiledialect", options=settings),
        "eager": model.forward,
    }
    if not options.formats:
        forms["Inductor"] = torch.compile(model.forward)
        forms["frozen"] = torch.compile(model.forward, options={"freezing": True})
    calls = {name: partial(generate, forward) for name, forward in forms.items()}
    for threads in options.threads:
        torch.set_num_threads(threads)
        is_same = torch.equal(calls["ours"](), calls["eager"]())
        times = [f"{1000 * each / options.tokens:.1f}" for each in fastest(calls, 1).values()]
        print_row(format, threads, *times, "yes" if is_same else "no")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("model", nargs="?", default="HuggingFaceTB/SmolLM2-135M-Instruct")
    parser.add_argument("--tokens", type=int, default=32)
    parser.add_argument("--threads", type=int, nargs="+", default=[1, 2])
    parser.add_argument("--formats", nargs="+", choices=("f32", "bf16", "int8", "int4"))
    options = parser.parse_args()
    # Each back end compiles for the prompt, for a first token and for any, at each thread count.
    torch.compiler.config.recompile_limit = 64
    peers = ("eager",) if options.formats else ("eager", "Inductor", "frozen")
    print_row("format", "threads", "ms for a token: ours", *peers, "same tokens")
    print_row(*["---"] * (4 + len(peers)))
    for format in options.formats or ["f32"]:
        compare(format, options)


if __name__ == "__main__":
    main()
