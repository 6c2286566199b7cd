"""The reports give a number only where it is known."""

import re
from random import Random

import pytest

from support.checks import function_of, load, optimized
from support.tools import EXAMPLES, succeeds
from tiledialect.analysis.cost import cost_of
from tiledialect.analysis.stats import tile_stats
from tiledialect.symbolic.expr import evaluate
from tiledialect.symbolic.parser import parse_dim
from tiledialect.text import to_text

HALVES = """
func.func @f(%a: tensor<4xf32> {A}, %b: tensor<4xf32> {B}, %i: index) -> tensor<2xf32> {{
  %e = tensor.empty() : tensor<8xf32>
  %0 = tile.assemble %a into %e at [0] : tensor<4xf32> into tensor<8xf32>
  %1 = tile.assemble %b into %0 at [{written}] : tensor<4xf32> into tensor<8xf32>
  %v = tile.view %1 at [{read}] {valid} : tensor<8xf32> -> tensor<2xf32>
  return %v : tensor<2xf32>
}}"""


def halves(written=4, read=0, a=None, b=None, valid=None):
    first, second = (f"{{tile.valid = #tile.dims<[{n}]>}}" if n else "" for n in (a, b))
    valid = f"valid [{valid}]" if valid else ""
    return HALVES.format(A=first, B=second, written=written, read=read, valid=valid)


def pairs(text):
    (row,) = tile_stats(load(text))
    return row.true_pairs, row.false_dependencies


@pytest.mark.parametrize(
    "text",
    [
        halves(written="(n mod 2) * 4 - (n mod 2) * (n mod 2) * 4"),
        halves(read=3, b="min(max(n - 4, 0), 4)", valid="min(max(6 - n, 0), 2)"),
        halves(written=0, a="min(n, 4)", b="min(n, 4)"),
    ],
    ids=["hidden", "never-both", "same-length"],
)
def test_a_pair_that_no_binding_makes_true_is_not_counted_as_true(text):
    assert pairs(text) == (None, None)


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        (halves(read="n"), (2, 0)),
        (halves(read="%i"), (2, 0)),
        (halves(written="n"), (2, 0)),
        (halves(written=0, b="n"), (2, 0)),
        (halves(read="n mod 3"), (1, 1)),
        (halves(read="min(max(%i, 0), 2)"), (1, 1)),
        (halves(read="max(1 - k, 0) * 4 + (n floordiv k) mod 2"), (1, 1)),
        (halves(a="n", b="4 - n"), (1, 1)),
        (halves(a="min(max(n - k * 4, 0), 4)"), (1, 1)),
    ],
)
def test_symbols_leave_the_counts_known_where_bindings_show_each_pair(text, expected):
    assert pairs(text) == expected


def test_a_symbolic_offset_behind_a_reshape_does_not_make_every_pair_true():
    text = """func.func @f(%a: tensor<2x4xf32>, %b: tensor<2x4xf32>, %i: index) -> tensor<1xf32> {
      %e = tensor.empty() : tensor<4x4xf32>
      %0 = tile.assemble %a into %e at [0, 0] : tensor<2x4xf32> into tensor<4x4xf32>
      %1 = tile.assemble %b into %0 at [2, 0] : tensor<2x4xf32> into tensor<4x4xf32>
      %r = tile.reshape %1 : tensor<4x4xf32> -> tensor<16xf32>
      %v = tile.view %r at [n mod 8] : tensor<16xf32> -> tensor<1xf32>
      return %v : tensor<1xf32>
    }"""
    assert pairs(text) == (1, 1)
    assert pairs(text.replace("mod 8", "mod 9")) == (2, 0)


VIEW_AT_I = "%v = tile.view %1 at [%i]  : tensor<8xf32> -> tensor<2xf32>"
IS_LOW = "%two = arith.constant 2 : index %p = arith.cmpi ult, %i, %two : index"


@pytest.mark.parametrize(
    ("old", "new"),
    [
        ("func.func", "func.func private"),
        (VIEW_AT_I, f'{IS_LOW} cf.assert %p, "low" {VIEW_AT_I}'),
        (
            VIEW_AT_I,
            f"""{IS_LOW} %none = tensor.empty() : tensor<2xf32>
            %v = scf.if %p -> (tensor<2xf32>) {{
              {VIEW_AT_I.replace("%v", "%w")} scf.yield %w : tensor<2xf32>
            }} else {{ scf.yield %none : tensor<2xf32> }}""",
        ),
    ],
    ids=["caller", "assertion", "branch"],
)
def test_an_argument_that_something_narrows_shows_no_pair(old, new):
    assert pairs(halves(read="%i").replace(old, new)) == (None, None)


@pytest.mark.parametrize(
    "between",
    [
        "%r = tensor.cast %1 : tensor<8xf32> to tensor<8xf32>",
        "%r = tile.reshape %1 : tensor<8xf32> -> tensor<8xf32>",
    ],
)
def test_a_slice_that_is_not_converted_does_not_count_as_reading_all(between):
    sliced = f"{between} %v = tensor.extract_slice %r[0] [2] [1] : tensor<8xf32> to tensor<2xf32>"
    assert pairs(halves(read="%i").replace(VIEW_AT_I, sliced)) == (None, None)


def test_an_upstream_barrier_is_unknown_until_it_is_converted():
    text = (EXAMPLES / "upstream.mlir").read_text()
    assert pairs(text) == (None, None)
    assert pairs(to_text(optimized(text, "convert-tensor-to-tile")[0])) == (2, 2)


def test_a_count_is_that_of_brute_force_or_unknown():
    random, known = Random(0), 0
    for _ in range(120):
        written, read = (
            random.choice([f"{k}", f"min(n, {k})", f"max({k} - n, 0)", f"(n * 2) mod {k + 1}"])
            for k in (random.randint(0, 4), random.randint(0, 6))
        )
        length = random.choice(["4", "min(n, 4)", "max(4 - n, 0)"])
        text = halves(written, read, b=length)
        op = function_of(load(text)).get_return_op().prev_op
        true = set()
        for n in range(12):
            start, first = (evaluate(each.offset.data[0], {"n": n}) for each in (op.prev_op, op))
            owners = [*"aaaa", *[None] * 4]
            count = evaluate(parse_dim(length), {"n": n})
            owners[start : start + count] = "b" * count
            true |= set(owners[first : first + 2]) - {None}
        assert pairs(text) in ((len(true), 2 - len(true)), (None, None)), text
        known += pairs(text)[0] is not None
    assert known > 80


def test_the_table_and_the_graph_say_unknown():
    text = halves(read=3, b="min(max(n - 4, 0), 4)", valid="min(max(6 - n, 0), 2)")
    done = succeeds("tile-opt", "--print-tile-stats", "--view-tile-graph", stdin=text)
    assert done.stderr.splitlines()[1].split()[1:] == ["2", "1", "unknown", "unknown", "32", "32"]
    assert re.findall(r"_p(\d) -> .*(penwidth|dotted|dashed)", done.stderr) == [
        ("0", "penwidth"),
        ("1", "dotted"),
    ]


GROWING = """
func.func @f(%a: tensor<?xf32>, %b: tensor<4xf32>, %t: tensor<?xf32>) -> tensor<2xf32> {
  %0 = tile.assemble %a into %t at [4] : tensor<?xf32> into tensor<?xf32>
  %1 = tile.assemble %b into %0 at [0] : tensor<4xf32> into tensor<?xf32>
  %v = tile.view %1 at [0] : tensor<?xf32> -> tensor<2xf32>
  return %v : tensor<2xf32>
}"""


def test_the_bytes_of_a_dynamic_axis_are_not_zero():
    module = load(GROWING)
    assert [row[1:] for row in tile_stats(module)] == [(3, 1, 1, 2, None, None)]
    assert cost_of(function_of(module))[0].shortest_run_bytes is None


def test_a_barrier_in_a_loop_of_blocks_does_not_count_once():
    text = halves().replace("%e =", "cf.br ^again ^again: %e =").replace("%i: index", "%go: i1")
    assert pairs(text.replace("return", "cf.cond_br %go, ^again, ^end ^end: return")) == (
        None,
        None,
    )


def test_a_barrier_in_a_while_loop_does_not_count_once():
    module = load(
        """func.func @f(%a: tensor<4xf32>, %go: i1) {
          scf.while : () -> () {
            %e = tensor.empty() : tensor<8xf32>
            %0 = tile.assemble %a into %e at [0] : tensor<4xf32> into tensor<8xf32>
            %v = tile.view %0 at [0] : tensor<8xf32> -> tensor<2xf32>
            scf.condition(%go)
          } do {
            scf.yield
          }
          return
        }"""
    )
    assert [row[1:] for row in tile_stats(module)] == [(None, None, None, None, 32, None)]
    assert cost_of(function_of(module))[0].copied_bytes is None
