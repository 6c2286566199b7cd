"""Under torch.compile, the back end is told nothing that `backend.compile` does not know."""

import pytest

from support.checks import load
from support.pytorch import torch
from tiledialect import backend
from tiledialect.backend.cpu import binary

pytestmark = pytest.mark.usefixtures("fresh_dynamo")


def layer(x, first, second):
    hidden = torch.cat([x, x.tanh()]) @ first
    return torch.softmax(hidden @ hidden.T, -1) @ hidden @ second


@pytest.mark.parametrize("dynamic", [False, True])
def test_the_dumped_ir_compiles_to_the_same_code_and_has_no_mask(dynamic, tmp_path, monkeypatch):
    hosts, generate = [], binary.generate

    def noting(function, *others):
        hosts.append(generate(function, *others))
        return hosts[-1]

    monkeypatch.setattr(binary, "generate", noting)
    inputs = torch.randn(301, 40), torch.randn(40, 72) / 9, torch.randn(72, 24)
    options = {"dump": tmp_path, "budget": "32KiB"}
    found = torch.compile(layer, backend="tiledialect", dynamic=dynamic, options=options)(*inputs)
    torch.testing.assert_close(found, layer(*inputs), rtol=1e-3, atol=1e-3)
    text = (tmp_path / "part-0.mlir").read_text()
    backend.compile(load(text))
    under_torch, alone = hosts
    assert "scf.forall" in text and str(alone.module) == str(under_torch.module)
    assert all(buffer.type != "i1" for buffer in alone.storages.of)
