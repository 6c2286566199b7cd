"""Which updates go in place."""

import pytest

from support.checks import function_of, load
from tiledialect.analysis.memory import Lengths, Lifetimes
from tiledialect.analysis.sizes import Sizes

CASES = {
    "a dead tensor is overwritten": (
        "%new = linalg.add ins(%x, %x : T, T) outs(%old : T) -> T",
        True,
    ),
    "a view keeps its source's data": (
        """%half = tile.view %old at [0] : T -> H
        %new = linalg.add ins(%x, %x : T, T) outs(%old : T) -> T
        %later = math.exp %half : H""",
        False,
    ),
    "a tile is updated where it is written back": (
        """%half = tile.view %old at [32] : T -> H
        %new = linalg.abs ins(%half : H) outs(%half : H) -> H
        %whole = tile.assemble %new into %old at [32] : H into T""",
        True,
    ),
    "a tile that is written elsewhere is not": (
        """%half = tile.view %old at [32] : T -> H
        %new = linalg.abs ins(%half : H) outs(%half : H) -> H
        %whole = tile.assemble %new into %old at [0] : H into T""",
        False,
    ),
    "the next iteration needs a tensor from outside": (
        """scf.for %i = %n to %n step %n {
          %new = linalg.add ins(%x, %x : T, T) outs(%old : T) -> T
        }""",
        False,
    ),
    "the other side of a branch does not run": (
        """scf.if %flag {
          %new = linalg.add ins(%x, %x : T, T) outs(%old : T) -> T
        } else {
          %other = math.exp %old : T
        }""",
        True,
    ),
}


@pytest.mark.parametrize("name", CASES)
def test_an_update_is_in_place_unless_the_old_data_is_needed(name):
    body, is_in_place = CASES[name]
    text = f"""func.func @main(%x: T, %n: index, %flag: i1) {{
      %old = math.exp %x : T
      {body}
      return
    }}"""
    module = load(text.replace("T", "tensor<64xf32>").replace("H", "tensor<32xf32>"))
    memory = Lifetimes(function_of(module), Lengths(Sizes(), None))
    buffers = {value.name_hint: buffer for value, buffer in memory.buffer_of.items()}
    assert (buffers["new"] is buffers["old"]) == is_in_place
