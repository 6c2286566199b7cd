"""Time of a training step under our back end for `torch.compile`, beside eager PyTorch.

python benchmarks/training.py [NAME...] [--threads N...] [--rounds N]

A step is the forward pass, the loss and the backward pass. Any op that falls back is an error.
"""

import argparse
from collections.abc import Callable
from functools import partial

import torch
import transformers as hf
from timing import fastest, print_row
from torch import Tensor, nn

_Case = tuple[nn.Module, Callable[[], Tensor]]


def cnn() -> _Case:
    def block(before: int, after: int) -> list[nn.Module]:
        return [nn.Conv2d(before, after, 3, padding=1), nn.BatchNorm2d(after), nn.ReLU()]

    model = nn.Sequential(
        *(*block(3, 32), *block(32, 32), nn.MaxPool2d(2)),
        *(*block(32, 64), *block(64, 64), nn.MaxPool2d(2)),
        *(*block(64, 128), nn.AdaptiveAvgPool2d(1), nn.Flatten(), nn.Linear(128, 10)),
    )
    images, labels = torch.randn(32, 3, 32, 32), torch.randint(10, (32,))
    return model, lambda: nn.functional.cross_entropy(model(images), labels)


def language_model() -> _Case:
    sizes = {"hidden_size": 256, "intermediate_size": 768, "num_attention_heads": 4}
    config = hf.LlamaConfig(vocab_size=4096, num_hidden_layers=2, use_cache=False, **sizes)
    model, tokens = hf.LlamaForCausalLM(config), torch.randint(4096, (4, 128))
    return model, lambda: model(tokens, labels=tokens).loss


CASES = {"cnn": cnn, "language-model": language_model}


def step(model: nn.Module, loss: Callable[[], Tensor]) -> Tensor:
    return torch.autograd.grad(loss(), list(model.parameters()))[0]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("names", nargs="*", default=list(CASES), help=", ".join(CASES))
    parser.add_argument("--threads", type=int, nargs="+", default=[1, 2])
    parser.add_argument("--rounds", type=int, default=3)
    options = parser.parse_args()
    print_row("model", "threads", "ms: ours", "eager", "ratio", "error of the first gradient")
    print_row(*["---"] * 6)
    for name in options.names:
        torch.manual_seed(0)
        model, loss = CASES[name]()
        ours = torch.compile(loss, backend="tiledialect", options={"fallback": False})
        calls = {"ours": partial(step, model, ours), "eager": partial(step, model, loss)}
        for threads in options.threads:
            torch.set_num_threads(threads)
            found, expected = (call() for call in calls.values())
            error, seconds = (
                (found - expected).norm() / expected.norm(),
                fastest(calls, options.rounds),
            )
            times = [f"{1000 * each:.1f}" for each in seconds.values()]
            ratio = seconds["ours"] / seconds["eager"]
            print_row(name, threads, *times, f"{ratio:.2f}", f"{error:.0e}")


if __name__ == "__main__":
    main()
