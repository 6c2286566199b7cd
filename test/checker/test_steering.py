"""Where the bindings cannot cover the arithmetic on an integer, only a proof passes."""

import pytest

from support.checks import load, optimized
from support.pairs import both
from tiledialect.checker import compare

V = "tensor<?xf32>"


def sliced(body):
    """The first `%m` elements, where `%n` is the length and `%k` an argument."""
    return f"""func.func @f(%x: {V}, %k: index) -> {V} {{
      %c0 = arith.constant 0 : index
      %c1 = arith.constant 1 : index
      %n = tensor.dim %x, %c0 : {V}
      {body}
      %r = tensor.extract_slice %x[0] [%m] [1] : {V} to {V}
      return %r : {V} }}"""


def unless_square_is(value, numbers):
    return sliced(f"""%c = arith.constant {numbers} : index
      %square = arith.muli {value}, {value} : index
      %p = arith.cmpi eq, %square, %c : index
      %m = arith.select %p, %c0, %n : index""")


def positions(body):
    """`%y` from the position `%i`."""
    return f"""func.func @f(%x: {V}) -> {V} {{
      %r = linalg.generic {{indexing_maps = [affine_map<(i) -> (i)>], iterator_types = ["parallel"]}} outs(%x : {V}) {{
      ^bb0(%o: f32):
        %i = linalg.index 0 : index
        {body}
        linalg.yield %y : f32 }} -> {V}
      return %r : {V} }}"""


def at_offset(entry):
    return f"""func.func @f(%x: {V}, %k: index) -> tensor<1xf32> {{
      %r = tile.view %x at [<<0|{entry}>>] : {V} -> tensor<1xf32>
      return %r : tensor<1xf32> }}"""


NARROWED = "%t = arith.index_cast %i : index to {0}\n%y = arith.sitofp %t : {0} to f32"
UNEQUAL = {
    "a narrow position": positions(NARROWED.format("<<i64|i16>>")),
    "a narrow length": sliced(
        "%t = arith.index_castui %n : index to <<i64|i16>>\n"
        "%m = arith.index_castui %t : <<i64|i16>> to index"
    ),
    "a length as a float": sliced("""%t = arith.index_cast %n : index to i64
      %f = arith.sitofp %t : i64 to <<f64|bf16>>
      %u = arith.fptosi %f : <<f64|bf16>> to i64
      %m = arith.index_cast %u : i64 to index"""),
    "a mask": sliced("""%c = arith.constant -65537 : index
      %masked = arith.andi %k, %c : index
      %m = arith.minsi %n, <<%k|%masked>> : index"""),
    "a mask in a callee": sliced(
        "%j = func.call @g(%k) : (index) -> index\n%m = arith.minsi %n, %j : index"
    )
    + """func.func private @g(%k: index) -> index {
      %c = arith.constant -65537 : index
      %masked = arith.andi %k, %c : index
      return <<%k|%masked>> : index }""",
    "the square of an argument": unless_square_is("%k", "<<1369|1370>>"),
    "the square of a length": unless_square_is("%n", "<<1369|1370>>"),
    "a square in an entry": at_offset("max(0, 1 - max(%k * %k - 1369, 1369 - %k * %k))"),
    "a product of symbols": at_offset(
        "max(0, 1 - max(n * m - 1517, 1517 - n * m)) * min(max(min(n, m) - 30, 0), 1)"
    ),
}


@pytest.mark.parametrize("name", UNEQUAL)
def test_arithmetic_of_one_program_alone_does_not_pass(name):
    first, second = both(UNEQUAL[name])
    assert not compare(first, second, tolerance=1e-3).passed
    assert not compare(second, first).passed
    assert compare(second, second.clone()).equivalent


def test_a_constant_that_is_computed_is_a_binding_to_try():
    text = sliced("""%c9 = arith.constant 9 : index
      %cap = arith.shli %c1, %c9 : index
      %m = arith.minui %n, <<%n|%cap>> : index""")
    assert "not equivalent: at axis 0 of argument 0=513" in str(compare(*both(text)))


def test_a_proof_stands_in():
    text = sliced("""%low = arith.minui %n, %c1 : index
      %t = arith.index_cast %low : index to <<i64|i8>>
      %m = arith.index_cast %t : <<i64|i8>> to index""")
    assert compare(*both(text)).proved


def test_floats_of_a_position_may_be_close():
    halved = """%t = arith.index_cast %i : index to i64
      %f = arith.sitofp %t : i64 to f32
      %c = arith.constant <<0.5|2.0>> : f32
      %y = arith.<<mulf|divf>> %f, %c : f32"""
    first, second = both(positions(halved))
    assert not compare(first, second).passed
    assert str(compare(first, second, tolerance=1e-6)).startswith("close")


def test_a_tile_with_the_arithmetic_of_the_whole_takes_a_proof(monkeypatch):
    text = positions(NARROWED.format("i32"))
    tiled, _ = optimized(text, "expand-function{tile=4 loops=true}")
    assert "scf.for" in str(tiled) and compare(load(text), tiled).proved
    monkeypatch.setattr("tiledialect.checker.comparison.find_spec", lambda name: None)
    assert compare(load(text), tiled).undecided


@pytest.mark.parametrize(
    ("step", "number"), [("xori %k, %a", 74565), ("muli %k, %k", 1369), ("andi %k, %a", 4096 * 80)]
)
def test_a_step_that_both_programs_have_may_be_used_in_different_places(step, number):
    text = f"""func.func @f(%x: tensor<4xf32>, %k: index) -> (tensor<1xf32>, tensor<1xf32>) {{
      %c0 = arith.constant 0 : index
      %c1 = arith.constant 1 : index
      %a = arith.constant 370085 : index
      %b = arith.constant {number} : index
      %h = arith.{step} : index
      %c = arith.cmpi eq, %h, %b : index
      %at = arith.select %c, %c1, %c0 : index
      %p = tensor.extract_slice %x[%at] [1] [1] : tensor<4xf32> to tensor<1xf32>
      %q = tensor.extract_slice %x[0] [1] [1] : tensor<4xf32> to tensor<1xf32>
      return <<%p, %q|%q, %p>> : tensor<1xf32>, tensor<1xf32> }}"""
    assert not compare(*both(text)).passed
