"""Exports a block of attention from PyTorch as linalg on tensors. Needs torch and torch-mlir.

python examples/export.py > examples/attention-block.mlir
"""

import torch
from torch_mlir import fx


class Attention(torch.nn.Module):
    def __init__(self, width=256, heads=4):
        super().__init__()
        self.heads = heads
        self.norm = torch.nn.RMSNorm(width)
        self.query, self.key, self.value, self.out = (
            torch.nn.Linear(width, width, bias=False) for _ in range(4)
        )

    def forward(self, x):
        tokens, width = x.shape
        normed = self.norm(x)
        q, k, v = (
            linear(normed).view(tokens, self.heads, -1).transpose(0, 1)
            for linear in (self.query, self.key, self.value)
        )
        scores = q @ k.transpose(1, 2) * (width // self.heads) ** -0.5
        mixed = scores.softmax(-1) @ v
        return x + self.out(mixed.transpose(0, 1).reshape(tokens, width))


def export(model, x):
    """The text of a function that takes `x` and then the weights, so that it holds no data."""
    weights = {name: weight.detach() for name, weight in model.named_parameters()}

    class Stateless(torch.nn.Module):
        def forward(self, x, *given):
            return torch.func.functional_call(model, dict(zip(weights, given, strict=True)), x)

    program = torch.export.export(Stateless(), (x, *weights.values()))
    return str(fx.export_and_import(program, output_type="linalg-on-tensors"))


if __name__ == "__main__":
    print(export(Attention(), torch.zeros(512, 256)), end="")
