"""Pairs of programs that differ only where a careless check would not look."""

import pytest

from support.checks import load
from support.pairs import T, both, function
from tiledialect.checker import compare
from tiledialect.diagnostics import TileError

HUGE = "tensor<8192x8192xf32>"
COPY = "\n%r = tile.copy_out %a : $ -> $"
STORE, SEND = (f'tile.opaque "{name}"(%a) : ($) -> ()\n' for name in ("STORE", "SEND"))
BRANCH = """%r = scf.if %p -> ($) {{ scf.yield {} : $ }} else {{ scf.yield {} : $ }}"""
ON_DATA = "%z = arith.constant 0.0 : f32\n%p = arith.cmpf ogt, %x, %z : f32\n"
LOOP = """%c0 = arith.constant 0 : index
%c16 = arith.constant 16 : index
%r = scf.for %i = %c0 to %n step %c16 iter_args(%acc = %b) -> ($) {
  %t = tensor.extract_slice %a[<<%i|%c0>>] [16] [1] : $ to tensor<16xf32>
  %w = tensor.insert_slice %t into %acc[%i] [16] [1] : tensor<16xf32> into $
  scf.yield %w : $ }"""
NESTED = """%r = "x.outer"(%a) ({ ^bb0(%o: $):
  %s = "x.inner"(%a) ({ ^bb0(%i: $):
    %d = tile.sub {} : ($, $) -> $
    "x.{}"(%d) : ($) -> () }) : ($) -> $
  "x.yield"(%s) : ($) -> () }) : ($) -> $"""


def nested(operands, end):
    return function(NESTED.replace("{}", operands, 1).replace("{}", end))


def on_integer(test, kind="index"):
    return function(f"{test} : {kind}\n" + BRANCH.format("<<%a|%b>>", "%a"), f", %k: {kind}")


def head_of(source, size):
    """The sum of a `?` axis, or of its first elements."""
    part = f"tensor<{size}xf32>"
    return f"""<<%s = tile.reduce_sum {source} {{axes = array<i64: 0>}} : (tensor<?xf32>) -> tensor<f32>|
      %v = tile.view {source} at [0] : tensor<?xf32> -> {part}
      %s = tile.reduce_sum %v {{axes = array<i64: 0>}} : ({part}) -> tensor<f32>
      >>%r = tile.add %a, %s : ($, tensor<f32>) -> $"""


DIFFERENT = {
    "all stores dropped": function(f"<<{STORE}{SEND}|>>{COPY}"),
    "a store added": function(f"<<|{STORE}>>{COPY}"),
    "a store doubled": function(f"{STORE}<<|{STORE}>>{COPY}"),
    "an op with an unused result dropped": function(f'<<%u = "x.put"(%b) : ($) -> $|>>{COPY}'),
    "two calls merged": function(
        '%u = "x.random"() : () -> $\n%v = "x.random"() : () -> $\n%r = tile.sub %u, <<%v|%u>> : ($, $) -> $'
    ),
    "a load before a store": function(
        """%x = arith.constant 1.0 : f32
        <<memref.store %x, %m[] : memref<f32>
        %y = memref.load %m[] : memref<f32>|%y = memref.load %m[] : memref<f32>
        memref.store %x, %m[] : memref<f32> >>
        %r = tensor.splat %y : $""",
        ", %m: memref<f32>",
    ),
    "a function that an unknown op names": function(
        '%r = "x.apply"(%a) {callee = @g} : ($) -> $',
        outside="func.func private @g(%x: f32, %y: f32) -> f32 { func.return <<%x|%y>> : f32 }\nfunc.func private @h(%x: f32) -> f32 {\n%y = func.call @g(%x, %x) : (f32, f32) -> f32\nfunc.return %y : f32 }",
    ),
    "an assertion on an argument dropped": function(f'<<cf.assert %p, "no"|>>{COPY}', ", %p: i1"),
    "an assertion on data dropped": function(
        f'<<{ON_DATA}cf.assert %p, "no"|>>{COPY}', ", %x: f32"
    ),
    "the then side of a branch on data": function(
        ON_DATA + BRANCH.format("<<%a|%b>>", "%a"), ", %x: f32"
    ),
    "the else side of a branch on data": function(
        ON_DATA + BRANCH.format("%a", "<<%a|%b>>"), ", %x: f32"
    ),
    "a loop on an argument": function(LOOP, ", %n: index"),
    "a loop of blocks": function(
        """%c0 = arith.constant 0 : index
        %c1 = arith.constant 1 : index
        %c50 = arith.constant 50 : index
        cf.br ^head(%c0, %a : index, $)
        ^head(%i: index, %r: $):
        %more = arith.cmpi slt, %i, %n : index
        cf.cond_br %more, ^body, ^end
        ^body:
        %next = arith.addi %i, %c1 : index
        %late = arith.cmpi eq, %i, %c50 : index
        cf.cond_br %late, ^head(%next, <<%r|%b>> : index, $), ^head(%next, %r : index, $)
        ^end:""",
        ", %n: index",
    ),
    "a loop on data": function('%n = "x.count"() : () -> index\n' + LOOP),
    "one value of an argument": on_integer(
        "%c = arith.constant 700 : index\n%p = arith.cmpi eq, %k, %c"
    ),
    "a negative argument": on_integer(
        "%c = arith.constant 0 : i32\n%p = arith.cmpi slt, %k, %c", "i32"
    ),
    "a value that no constant names": on_integer(
        "%c = arith.constant 7 : index\n%j = affine.apply affine_map<(k) -> (k floordiv 13 - 101)>(%k)\n%p = arith.cmpi eq, %j, %c"
    ),
    "a select that no constant names": function(
        """%c = arith.constant 7 : index
        %j = affine.apply affine_map<(k) -> (k floordiv 13 - 101)>(%k)
        %p = arith.cmpi eq, %j, %c : index
        %r = arith.select %p, <<%a|%b>>, %a : $""",
        ", %k: index",
    ),
    "the memory that an unknown op reads": function(
        """<<%t = tile.copy_out %a : $ -> tensor<64xf32, #tile.mem<ub> >
        "x.put"(%t) : (tensor<64xf32, #tile.mem<ub> >) -> ()|"x.put"(%a) : ($) -> ()>>"""
        + COPY
    ),
    "a long axis behind one value of an argument": function(
        "%c = arith.constant 1 : index\n%p = arith.cmpi eq, %k, %c : index\n%q = scf.if %p -> ($) {\n"
        + head_of("%x", 65)
        + "\nscf.yield %r : $ } else { scf.yield %a : $ }\n"
        + "%r = tile.view %q at [0] valid [min(n * m, 64)] : $ -> $",
        ", %x: tensor<?xf32>, %k: index",
    )
    .replace("%r = tile.add", "%u = tile.add")
    .replace("yield %r", "yield %u"),
    "a remainder": function("%r = tile.view %a at [0] valid [n mod <<64|8>>] : $ -> $"),
    "a quotient": function(
        "%r = tile.view %a at [0] valid [min(n floordiv 1000, <<9|8>>)] : $ -> $"
    ),
    "a long axis": function(head_of("%x", 5000), ", %x: tensor<?xf32>"),
    "a long result of an unknown op": function(
        '%x = "x.read"() : () -> tensor<?xf32>\n' + head_of("%x", 99)
    ),
    "f8": function("%r = tile.<<abs|neg>> %a : ($) -> $", kind="tensor<64xf8E5M2>"),
    "bf16": function(
        "%r = tile.muls %a {scalar = <<1.0|1.05>>} : ($) -> $", kind="tensor<64xbf16>"
    ),
    "f64": function(
        "%r = tile.muls %a {scalar = <<1.0|1.000000001>>} : ($) -> $", kind="tensor<64xf64>"
    ),
    "a cap": function(
        "%c = arith.constant dense<6000.0> : $\n%r = tile.<<minimum %a, %c : ($, $)|copy_out %a : $ >> -> $"
    ),
    "a narrow integer": function(
        "<<%r = tile.copy_out %a : $ -> $|%n = tile.cast %a : ($) -> tensor<4xi16>\n%r = tile.cast %n : (tensor<4xi16>) -> $ >>",
        kind="tensor<4xi32>",
    ),
    "equal pairs": function(
        '%p = tile.compare %a, %b {predicate = "<<lt|le>>"} : ($, $) -> tensor<64xi1>\n%r = tile.cast %p : (tensor<64xi1>) -> $'
    ),
    "a scalar that equals one of many constants": function(
        "".join(f"%c{i} = arith.constant {i}.5 : f32\n" for i in range(20))
        + "%s = tile.reduce_sum %a {axes = array<i64: 0>} : ($) -> tensor<f32>\n"
        + "%p = arith.cmpf <<olt|ole>>, %x, %c17 : f32\n%r = arith.select %p, %a, %b : $",
        ", %x: f32",
        "tensor<4096xf32>",
    ),
    "not a number": function("%r = arith.<<maximumf|maxnumf>> %a, %b : $"),
    "the sign of a zero": function("%r = tile.muls %a {scalar = <<0.0|-0.0>>} : ($) -> $"),
    "the sign of a constant zero": function("%r = arith.constant dense< <<0.0|-0.0>> > : $"),
    "the sign of a zero on an unknown op": function(
        '%r = "x.op"(%a) {k = [<<0.0|-0.0>>]} : ($) -> $'
    ),
    "arguments of nested regions": nested("<<%o, %i|%i, %o>>", "yield"),
    "the end of a region": nested("%o, %i", "<<yield|break>>"),
}
UNDECIDED = {
    "a store moved out of a region": (
        function(
            f'<<"x.if"() ({{ {STORE} "x.end"() : () -> () }}) : () -> ()|{STORE} "x.if"() ({{ "x.end"() : () -> () }}) : () -> ()>>{COPY}'
        ),
        "changed its place",
    ),
    "stores in another order": (
        function(f"<<{STORE}{SEND}|{SEND}{STORE}>>{COPY}"),
        "changed its place",
    ),
    "other arithmetic before an unknown op": (
        function(
            '%t = tile.<<add %a, %a : ($, $)|muls %a {scalar = 2} : ($)>> -> $\n%r = "x.op"(%t) : ($) -> $'
        ),
        "computed differently",
    ),
    "a branch that no binding reaches": (
        on_integer(
            "%c = arith.constant 1522756 : index\n%j = arith.muli %k, %k : index\n%p = arith.cmpi eq, %j, %c"
        ),
        "runs each part of 'scf.if'",
    ),
    "a branch that no number reaches": (
        function(
            "%z = arith.constant 0.123 : f32\n%y = math.sin %x : f32\n%p = arith.cmpf oeq, %y, %z : f32\n"
            "%r = scf.if %p -> ($) {\n%t = tile.<<exp|neg>> %a : ($) -> $\nscf.yield %t : $ } else { scf.yield %a : $ }",
            ", %x: f32",
        ),
        "no numbers drawn led to",
    ),
}


@pytest.mark.parametrize("name", DIFFERENT)
def test_the_difference_is_found(name):
    first, second = both(DIFFERENT[name])
    outcome = compare(first, second, entry="f")
    assert str(outcome).startswith("not equivalent"), outcome
    assert not compare(first, second, entry="f", prove=True).equivalent
    assert compare(first, first.clone(), entry="f").equivalent


@pytest.mark.parametrize("name", UNDECIDED)
def test_what_was_not_seen_is_not_equal(name):
    text, reason = UNDECIDED[name]
    outcome = compare(*both(text))
    assert str(outcome).startswith("cannot tell") and reason in str(outcome), outcome
    assert not outcome.equivalent and not compare(*both(text), prove=True).equivalent


def test_successors_count_in_a_program_too_large_to_run():
    body = "cf.cond_br %c, <<^x, ^y|^y, ^x>>\n^x:\nfunc.return %b : $\n^y:" + COPY
    first, second = both(function(body, ", %c: i1", HUGE))
    assert compare(first, first.clone()).proved
    assert compare(first, second, prove=True).undecided
    assert compare(first, second).difference.startswith("at argument 2=0, result 0 differs")


def test_an_unused_move_that_does_not_fit_counts_in_a_large_program():
    unused = "%u = tile.view %b at [0, 0] valid [n, 1] : $ -> tensor<1x1xf32> "
    text = function(f"<<|{unused}>>\n%r = tile.view %a at [0, 0] valid [n, 1] : $ -> $", kind=HUGE)
    assert "only the first program runs" in compare(*both(text)).difference


def test_a_fixed_symbol_stays_fixed():
    module = load(function("%r = tile.view %a at [0] valid [min(n, 99)] : $ -> $"))
    assert compare(module, module, symbols={"n": 40}).tried == 1
    with pytest.raises(TileError, match="no admissible binding among 1: at n=65"):
        compare(module, module, symbols={"n": 65})


def test_each_of_many_symbols_takes_each_value():
    count, tile = 40, "tensor<3xf32>"

    def program(last):
        entries = [f"n{i}" for i in range(count - 1)] + [last]
        views = [
            f"%v{i} = tile.view %a at [{i}] valid [{n}] : {T} -> {tile}"
            for i, n in enumerate(entries)
        ]
        names, types = ", ".join(f"%v{i}" for i in range(count)), ", ".join([tile] * count)
        return load(
            "\n".join(
                [
                    f"func.func @f(%a: {T}) -> ({types}) {{",
                    *views,
                    f"func.return {names} : {types} }}",
                ]
            )
        )

    assert (
        "last=2, "
        in compare(program("last"), program("last - min(last mod 3 floordiv 2, 1)")).difference
    )


def test_the_verdict_says_what_was_established():
    first, second = both(
        function("%r = tile.<<add %a, %a : ($, $)|muls %a {scalar = 2} : ($)>> -> $")
    )
    assert str(compare(first, first)) == "equivalent: tested at 1 binding"
    assert str(compare(first, second)) == (
        "cannot tell: the arithmetic of result 0 differs. The numbers drawn agree, but others may "
        "not; --tolerance would judge by the drawn ones alone, as `close`"
    )
    assert str(compare(first, second, tolerance=1e-6)) == (
        "close: other arithmetic, within rtol 1e-06 and atol 0 on drawn numbers at 1 binding"
    )
    assert str(compare(first, first, prove=True)).startswith("equivalent: proved")


def test_operands_that_commute_may_be_swapped():
    assert compare(*both(function("%r = arith.addf <<%a, %b|%b, %a>> : $"))).equivalent
    assert not compare(*both(function("%r = arith.subf <<%a, %b|%b, %a>> : $"))).equivalent


def test_a_function_that_ends_otherwise_does_not_return():
    first, second = both(
        f'func.func @f(%a: {T}) -> {T} {{\n"<<func.return|x.throw>>"(%a) : ({T}) -> () }}'
    )
    assert compare(first, second).undecided and compare(first, second, prove=True).undecided
