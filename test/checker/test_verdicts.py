"""`equivalent` comes from identities or a proof, and `close` from the user's tolerance alone."""

import pytest

from support.pairs import both, function, texts
from support.tools import tool
from tiledialect.checker import compare


def on_scalar(body, kind, result=None):
    return f"func.func @f(%x: {kind}) -> {result or kind} {{\n{body}\nreturn %r : {result or kind} }}".replace(
        "$", kind
    )


def each_element(body, kind):
    """`%y` from `%v`, and `#` stands for the element type."""
    return function(
        f"""%r = linalg.generic {{indexing_maps = [affine_map<(i) -> (i)>, affine_map<(i) -> (i)>], iterator_types = ["parallel"]}} ins(%a : $) outs(%b : $) {{
        ^bb0(%v: #, %o: #):
        {body}
        linalg.yield %y : # }} -> $""".replace("#", kind),
        kind=f"tensor<64x{kind}>",
    )


def flattened(width):
    return f"""func.func @f(%x: tensor<?x?x{width}xf32>, %y: tensor<?xf32>) -> tensor<?xf32> {{
      %f = tensor.collapse_shape %x [[0, 1, 2]] : tensor<?x?x{width}xf32> into tensor<?xf32>
      %r = arith.<<addf|mulf>> %f, %y : tensor<?xf32>
      return %r : tensor<?xf32> }}"""


def masked(least):
    return f"""func.func @f(%q: tensor<8x4xf32>, %k: tensor<4x8xf32>) -> $ {{
      %z = arith.constant dense<0.0> : $
      %s = linalg.matmul ins(%q, %k : tensor<8x4xf32>, tensor<4x8xf32>) outs(%z : $) -> $
      %r = linalg.generic {{indexing_maps = [affine_map<(i, j) -> (i, j)>, affine_map<(i, j) -> (i, j)>], iterator_types = ["parallel", "parallel"]}} ins(%s : $) outs(%z : $) {{
      ^bb0(%v: f32, %o: f32):
        %i = linalg.index 0 : index
        %j = linalg.index 1 : index
        %seen = arith.cmpi slt, %j, %i : index
        %least = arith.constant {least} : f32
        %scale = arith.constant 0.125 : f32
        %w = arith.mulf %v, %scale : f32
        %t = <<math.tanh %w|math.atan %v>> : f32
        %y = arith.select %seen, %t, %least : f32
        linalg.yield %y : f32 }} -> $
      return %r : $ }}""".replace("$", "tensor<8x8xf32>")


def scaled_sum(kind, scale):
    return f"""func.func @f(%x: tensor<4x4096x{kind}>) -> $ {{
      %s = tile.reduce_sum %x {{axes = array<i64: 1>}} : (tensor<4x4096x{kind}>) -> $
      <<return %s|%r = tile.muls %s {{scalar = {scale}}} : ($) -> $
      return %r>> : $ }}""".replace("$", f"tensor<4x{kind}>")


def threshold(step):
    return each_element(
        f"""%k = arith.constant 1000 : #
        %j = arith.constant 50257 : #
        %s = arith.{step} %v, %k : #
        %p = arith.cmpi <<sgt|sge>>, %s, %j : #
        %y = arith.select %p, %k, %v : #""",
        "i32",
    )


def there_and_back(kind, there="muli", back="floordivsi", by=2**20):
    return on_scalar(
        f"""%k = arith.constant {by} : $
        %zero = arith.constant 0 : $
        %m = arith.{there} %x, %k : $
        %r = <<arith.{back} %m, %k|arith.addi %x, %zero>> : $""",
        kind,
    )


def grows(flag, kind="i8", predicate="sgt"):
    return on_scalar(
        f"""%one = arith.constant 1 : $
        %y = arith.addi %x, %one <<|overflow<{flag}> >> : $
        %c = arith.cmpi {predicate}, %y, %x : $
        %r = arith.extui %c : i1 to $""",
        kind,
    )


def summed(combine, kind, flags=""):
    """The elements of `%a`, first forwards and then backwards."""
    return f"""func.func @f(%a: tensor<64x{kind}>, %b: tensor<{kind}>) -> tensor<{kind}> {{
      %r = linalg.generic {{indexing_maps = [affine_map<(i) -> (i)>, affine_map<(i) -> (<<i|63 - i>>)>, affine_map<(i) -> ()>], iterator_types = ["reduction"]}} ins(%a, %a : tensor<64x{kind}>, tensor<64x{kind}>) outs(%b : tensor<{kind}>) {{
      ^bb0(%unused: {kind}, %v: {kind}, %t: {kind}):
        %y = arith.{combine} %t, %v {flags} : {kind}
        linalg.yield %y : {kind} }} -> tensor<{kind}>
      return %r : tensor<{kind}> }}"""


DIFFERENT = {
    "only empty tensors fit at first": flattened(768),
    "only empty tensors fit, of an odd width": flattened(1009),
    "most results are the least number": masked("-3.40282347E+38"),
    "most results are large": masked("1.0E+9"),
    "a sum in bf16 scaled": scaled_sum("bf16", 1.0625),
    "a sum in f32 scaled by one place": scaled_sum("f32", 1.0000001192092896),
    "a threshold behind a sum": threshold("addi"),
    "a threshold behind a xor": threshold("xori"),
    "an index overflows": there_and_back("index"),
    "an overflow decides a condition": on_scalar(
        """%k = arith.constant 1048576 : $
        %m = arith.muli %x, %k : $
        %q = arith.floordivsi %m, %k : $
        %r = arith.cmpi eq, <<%q|%x>>, %x : $""",
        "index",
        "i1",
    ),
    "an i64 overflows": there_and_back("i64", by=2),
    "a sum in another order": summed("addf", "f32"),
}
UNDECIDED = {
    "nsw": grows("nsw"),
    "nuw": grows("nuw", predicate="ugt"),
    "nsw on i64": grows("nsw", "i64"),
    "nsw on elements": each_element("%y = arith.muli %v, %v <<|overflow<nsw> >> : #", "i32"),
    "nsw in another order": summed("addi", "i32", "overflow<nsw>"),
    "nsw on a length": """func.func @f(%a: tensor<?xf32>) -> i32 {
      %c0 = arith.constant 0 : index
      %n = tensor.dim %a, %c0 : tensor<?xf32>
      %i = arith.index_cast %n : index to i32
      %r = arith.muli %i, %i <<|overflow<nsw> >> : i32
      return %r : i32 }""",
    "nnan": function("%r = arith.addf %a, %b <<|fastmath<nnan> >> : $"),
    "fast on a math op": function("%r = math.exp %a <<|fastmath<fast> >> : $"),
    "nnan on a comparison": function(
        "%p = arith.cmpf olt, %a, %b <<|fastmath<nnan> >> : $\n"
        "%r = arith.select %p, %a, %b : tensor<64xi1>, $"
    ),
}
NO_ELEMENT = {
    "a sum over padding, and a copy of it": """func.func @f(%a: tensor<2x4xf32> {tile.valid = #tile.dims<[2, 3]>}) -> tensor<f32> {
      %f = tile.reshape %a : tensor<2x4xf32> -> tensor<8xf32>
      %s = tile.reduce_sum %f {axes = array<i64: 0>} : (tensor<8xf32>) -> tensor<f32>
      %r = tile.copy_out %s : tensor<f32> -> tensor<f32>
      return <<%s|%r>> : tensor<f32> }""",
    "nothing is written": function("%r = tensor.empty() : $<<|\n%u = math.exp %a : $ >>"),
    "nothing is valid": function("%r = tile.view <<%a|%b>> at [0] valid [0] : $ -> $"),
    "an axis of 0": function("%r = arith.<<addf|mulf>> %a, %b : $", kind="tensor<0x4xf32>"),
}
# Each differs at one number that no draw meets.
RARE = {
    "an element": each_element(
        """%k = arith.constant 40503 : #
        %j = arith.constant 1234567891 : #
        %m = arith.muli %v, %k : #
        %p = arith.cmpi eq, %m, %j : #
        %y = arith.select %p, <<%v|%k>>, %v : #""",
        "i32",
    ),
    "results in another order": """func.func @f(%x: i32, %y: i32) -> (i32, i32) {
      %k = arith.constant 123456789 : i32
      %square = arith.muli %x, %x : i32
      %cube = arith.muli %square, %x : i32
      %p = arith.cmpi eq, %cube, %k : i32
      %z = arith.select %p, %x, %y : i32
      return <<%z, %y|%y, %z>> : i32, i32 }""",
    "an argument": on_scalar(
        """%k = arith.constant 1522756 : $
        %m = arith.muli %x, %x : $
        %s = arith.xori %m, %x : $
        %p = arith.cmpi eq, %s, %k : $
        %r = arith.select %p, <<%x|%k>>, %x : $""",
        "i32",
    ),
}


@pytest.mark.parametrize("name", DIFFERENT)
def test_a_difference_is_found(name):
    first, second = both(DIFFERENT[name])
    assert str(outcome := compare(first, second)).startswith("not equivalent"), outcome
    assert not compare(first, second, prove=True).passed


@pytest.mark.parametrize("name", UNDECIDED)
def test_a_flag_is_part_of_an_op(name):
    first, second = both(UNDECIDED[name])
    assert compare(first, second).undecided and compare(first, second, prove=True).undecided
    assert compare(second, second.clone()).equivalent
    if "order" not in name:
        assert compare(first, second, tolerance=0.1).undecided


@pytest.mark.parametrize("name", NO_ELEMENT)
def test_without_an_element_it_cannot_tell(name):
    first, second = both(NO_ELEMENT[name])
    for tolerance in (None, 1.0):
        outcome = compare(first, second, tolerance=tolerance)
        assert str(outcome).startswith("cannot tell: no element was compared"), outcome
    assert "a copy" in name or compare(first, second, prove=True).undecided


@pytest.mark.parametrize("name", RARE)
def test_numbers_that_agree_establish_nothing(name):
    assert not compare(*both(RARE[name])).passed


def test_a_sum_of_integers_has_no_order():
    assert compare(*both(summed("addi", "i32"))).equivalent


def test_a_proof_names_the_bound_that_it_assumes():
    text = """func.func @f(%a: tensor<?xf32>) -> tensor<?xf32> {
      %c0 = arith.constant 0 : index
      %k = arith.constant 1024 : index
      %n = tensor.dim %a, %c0 : tensor<?xf32>
      %m = arith.muli %n, %k : index
      %s = arith.floordivsi %m, %k : index
      %r = tensor.extract_slice %a[0] [<<%s|%n>>] [1] : tensor<?xf32> to tensor<?xf32>
      return %r : tensor<?xf32> }"""
    outcome = compare(*both(text), prove=True)
    assert str(outcome) == "equivalent: proved for every binding up to 2^40"


SCALED = function("%r = tile.muls %a {scalar = <<0.5|0.5001>>} : ($) -> $")


def test_the_tolerance_is_the_users():
    first, second = both(SCALED)
    assert str(compare(first, second, tolerance=1e-4)).startswith("not equivalent")
    close = compare(first, second, tolerance=(1e-3, 1e-30))
    assert close.passed and not close.equivalent
    assert compare(first, first.clone(), tolerance=0.1).equivalent
    for wrong in (-1, float("nan"), (1, 2, 3)):
        with pytest.raises(ValueError, match="a tolerance is"):
            compare(first, second, tolerance=wrong)


def test_a_sum_in_another_order_is_close():
    assert str(compare(*both(summed("addf", "f32")), tolerance=(1e-3, 1e-2))).startswith("close")


def test_no_tolerance_excuses_another_movement_or_another_integer():
    moved = function("%r = tile.copy_out <<%a|%b>> : $ -> $")
    counted = function(
        "%r = tile.adds %a {scalar = <<1000|1001>>} : ($) -> $", kind="tensor<4xi32>"
    )
    for text in (moved, counted):
        assert str(compare(*both(text), tolerance=(1e9, 1e9))).startswith("not equivalent")


def test_exit_statuses(tmp_path):
    paths = tmp_path / "first.mlir", tmp_path / "second.mlir"
    for path, text in zip(paths, texts(SCALED), strict=True):
        path.write_text(text)
    done = tool("tile-run", paths[0], "--compare", paths[1], "--tolerance", "1e-3,1e-30")
    assert done.returncode == 0 and done.stdout.startswith("close: "), done.stdout
    for flags in (["--tolerance=1"], ["--verify-equivalence", "--tolerance=-1"]):
        assert tool("tile-opt", paths[0], *flags).returncode == 2
    opaque = function('%e = tile.exp %a : ($) -> $\n%r = tile.opaque "F"(%e) : ($) -> ($)')
    done = tool("tile-opt", "--convert-tile-to-tensor", "--verify-equivalence", stdin=opaque)
    assert (done.returncode, done.stdout) == (1, "")
    assert "error: cannot check pass 'convert-tile-to-tensor'" in done.stderr
