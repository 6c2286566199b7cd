"""Loops that differ only in their tensors are compiled once."""

from unittest.mock import patch

import numpy as np
import pytest

from support.checks import load
from support.compiled import assert_as_interpreted
from tiledialect import backend
from tiledialect.analysis.calls import entry_function
from tiledialect.backend.cpu.binary import generate
from tiledialect.backend.cpu.processor import Processor
from tiledialect.backend.kernels.translation.control import Translator
from tiledialect.backend.kernels.translation.function import translate
from tiledialect.diagnostics import TileError

T = "tensor<?x4xf32>"
SIZE = "[min(%rows - %i, 3), 4]"


def layer(number, weights):
    """Five lines that add a window of the weights, from `%at{number}` on, to each row."""
    return f"""%x{number + 1} = scf.forall (%i) = (0) to (%rows) step (3) shared_outs(%o = %e) -> ({T}) {{
      %t = tile.view %x{number} at [%i, 0] size {SIZE} valid {SIZE} : {T} -> {T}
      %w = tensor.extract_slice {weights}[%at{number}] [4] [1] : tensor<9xf32> to tensor<4xf32>
      %s = tile.add %t, %w : ({T}, tensor<4xf32>) -> {T}
      scf.forall.in_parallel {{ tile.parallel_assemble %s into %o at [%i, 0] : {T} into {T} }} }}"""


def network(depth, is_nested):
    """With `is_nested`, all layers lie in one more parallel loop, as they do over a batch."""
    arguments = "".join(f", %w{i}: tensor<9xf32>, %at{i}: index" for i in range(depth))
    layers, result = "\n".join(layer(i, f"%w{i}") for i in range(depth)), f"%x{depth}"
    if is_nested:
        layers = f"""%r = scf.forall (%b) = (0) to (2) step (1) shared_outs(%all = %both) -> ({T}) {{ {layers}
          scf.forall.in_parallel {{ tile.parallel_assemble {result} into %all at [%b * %rows, 0] : {T} into {T} }} }}"""
    return load(f"""func.func @main(%x0: {T}{arguments}) -> {T} {{
      %c0 = arith.constant 0 : index
      %rows = tensor.dim %x0, %c0 : {T}
      %e = tensor.empty(%rows) : {T}
      %twice = arith.addi %rows, %rows : index
      %both = tensor.empty(%twice) : {T}
      {layers}
      return {"%r" if is_nested else result} : {T}
    }}""")


def inputs(starts):
    random = np.random.default_rng(0)
    given = [(np.float32(random.integers(9, size=9)), start) for start in starts]
    return [np.float32(random.integers(9, size=(8, 4))), *sum(given, ())]


@pytest.mark.parametrize("is_nested", [False, True])
def test_more_layers_need_no_more_functions(is_nested):
    def functions(depth):
        main = entry_function(network(depth, is_nested), None)
        layouts = [("dense", "dense"), *[("dense",), ()] * depth]
        return len(generate(translate(main, layouts, {}), Processor.host()).module.functions)

    assert functions(7) == functions(4)


@pytest.mark.parametrize("is_nested", [False, True])
def test_each_layer_has_its_own_tensors_and_reports_its_own_errors(is_nested):
    module = network(5, is_nested)
    assert all(assert_as_interpreted(module, [(inputs([0, 5, 2, 3, 1]), {})]))
    program = backend.compile(module, 2)
    for wrong in range(5):
        with pytest.raises(TileError, match=rf"mlir:{9 + 5 * wrong}:\d+: .* slice \[6\] \+ \[4\]"):
            program(inputs([6 * (i == wrong) for i in range(5)]))


def calls(depth):
    """The callee has a loop, a branch and a check, and reads a number from its weights."""
    arguments = "".join(f", %w{i}: tensor<9xf32>, %at{i}: tensor<i64>" for i in range(depth))
    types = f"({T}, tensor<9xf32>, tensor<i64>) -> {T}"
    lines = [f"%x{i + 1} = func.call @f(%x{i}, %w{i}, %at{i}) : {types}" for i in range(depth)]
    return load(f"""func.func private @f(%x0: {T}, %weights: tensor<9xf32>, %start: tensor<i64>) -> {T} {{
      %c0 = arith.constant 0 : index
      %rows = tensor.dim %x0, %c0 : {T}
      %e = tensor.empty(%rows) : {T}
      %number = tensor.extract %start[] : tensor<i64>
      %at0 = arith.index_cast %number : i64 to index
      {layer(0, "%weights")}
      %is_first = arith.cmpi eq, %at0, %c0 : index
      %r = scf.if %is_first -> {T} {{ scf.yield %x1 : {T} }} else {{
        %more = tile.add %x1, %x0 : ({T}, {T}) -> {T}
        scf.yield %more : {T}
      }}
      return %r : {T}
    }}
    func.func @main(%x0: {T}{arguments}) -> {T} {{
      {" ".join(lines)}
      return %x{depth} : {T}
    }}""")


def test_equal_calls_are_translated_once_and_keep_their_own_numbers():
    real, seen = Translator.function, []
    with patch.object(Translator, "function", lambda *a: seen.append(a[1]) or real(*a)):
        given = [inputs(starts) for starts in ([0, 3, 0, 5, 1], [2, 0, 4, 4, 0], [1, 1, 1, 6, 1])]
        arrays = [[np.asarray(each) for each in call] for call in given]
        results = assert_as_interpreted(calls(5), [(each, {}) for each in arrays])
    assert [each is None for each in results] == [False, False, True]
    assert len(seen) <= 3
