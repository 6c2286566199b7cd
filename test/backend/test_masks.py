"""Tiles that fill a tensor need no mask, whichever loops the scheduler writes."""

from random import Random

import numpy as np
import pytest

from support.checks import load, optimized
from support.networks import Network
from support.streams import Attention
from support.tools import ROOT
from tiledialect import backend
from tiledialect.analysis.calls import entry_function
from tiledialect.backend.kernels.pruning import prune
from tiledialect.backend.kernels.statements import Write, walk
from tiledialect.backend.kernels.translation.function import translate
from tiledialect.diagnostics import TileError
from tiledialect.text import to_text


def scheduled(text, options):
    return optimized(text, f"convert-tensor-to-tile,tile-pipeline{{{options}}}")[0]


def masks_in(module):
    """These programs have no boolean tensors of their own."""
    main = entry_function(module, None)
    function = translate(main, [("dense",) * len(a.type.get_shape()) for a in main.args], {})
    prune(function)
    writes = [each for each in walk(function.body) if isinstance(each, Write)]
    return [each for each in writes if each.target.type == "i1" and each.sizes]


def test_an_exported_model_with_ragged_tiles_has_no_mask():
    text = (ROOT / "examples" / "attention-block.mlir").read_text().replace("512", "1531")
    module = scheduled(text, "target=host reassociate=true")
    assert "scf.forall" in to_text(module) and not masks_in(module)


@pytest.mark.parametrize("seed", [*range(8), 14, 52])
def test_networks_in_loops_have_no_mask(seed):
    network, budget = (
        Network(seed, None if seed % 2 else 33),
        Random(seed).choice([512, 1024, 4096]),
    )
    assert not masks_in(scheduled(network.text, f"loops=true budget={budget}"))


@pytest.mark.parametrize("length", [None, 250])
def test_sliding_windows_have_no_mask(length):
    steps = ["conv", "unary", "conv", "unary", "conv"]
    network = Network(1, length, shape=(1, 4, 251, 32), steps=steps)
    module = scheduled(network.text, "loops=true budget=8KiB peak=40KiB")
    assert "_tail" in to_text(module) and not masks_in(module)


def test_a_stream_over_keys_of_any_length_has_no_mask():
    text = Attention("causal", dynamic="ij").program()[1]
    module = scheduled(text, "loops=true budget=8KiB reassociate=true")
    assert "%repair" in to_text(module) and not masks_in(module)


def test_tiles_that_leave_a_gap_keep_their_mask():
    module = load("""func.func @main(%x: tensor<2xf32>) -> tensor<8xf32> {
      %e = tensor.empty() : tensor<8xf32>
      %r = scf.forall (%i) = (0) to (8) step (3) shared_outs(%o = %e) -> (tensor<8xf32>) {
        scf.forall.in_parallel {
          tile.parallel_assemble %x into %o at [%i] : tensor<2xf32> into tensor<8xf32>
        }
      }
      return %r : tensor<8xf32>
    }""")
    (result,) = backend.compile(module).run([np.float32([1, 2])])
    assert masks_in(module) and result.data.tolist() == [1, 2, 0, 1, 2, 0, 1, 2]
    assert result.defined.tolist() == [True, True, False] * 2 + [True, True]


def test_sizes_that_must_be_equal_are_reported_at_the_op_that_needs_them():
    t = "tensor<?x?xf32>"
    program = backend.compile(
        load(f"""func.func @main(%a: {t}, %b: {t}) -> {t} {{
          %e = tile.exp %a : ({t}) -> {t}
          %r = tile.matmul %e, %b : ({t}, {t}) -> {t}
          return %r : {t}
        }}""")
    )
    problem = r"3:11: .* \[2, 3\] and \[4, 5\] do not fit: axis 0 of argument 1 must equal axis 1"
    with pytest.raises(TileError, match=problem):
        program([np.ones((2, 3), np.float32), np.ones((4, 5), np.float32)])
