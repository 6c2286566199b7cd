"""Proofs for programs that read an offset from a tensor, as a paged cache does."""

import pytest

from support.checks import EXACT, load, optimized
from support.tools import ROOT
from tiledialect.analysis.stats import tile_stats
from tiledialect.checker import compare
from tiledialect.passes.manager import run_passes
from tiledialect.text import to_text

PAGES = (ROOT / "test/filecheck/passes/split-reshape-pages.mlir").read_text()
SLOTS = """
func.func @f(%a: tensor<2x4xf32>, %b: tensor<2x4xf32>, %table: tensor<2xi32>) -> (tensor<2x1x4xf32>, tensor<2x1x4xf32>) {
  %c0 = arith.constant 0 : index
  %c1 = arith.constant 1 : index
  %entry = tensor.extract %table[%c0] : tensor<2xi32>
  %slot = arith.index_cast %entry : i32 to index
  %e = tensor.empty() : tensor<16x8xf32>
  %0 = tile.assemble %a into %e at [%slot * 2, 0] : tensor<2x4xf32> into tensor<16x8xf32>
  %1 = tile.assemble %b into %0 at [%slot * 2, 4] : tensor<2x4xf32> into tensor<16x8xf32>
  %r = tile.reshape %1 : tensor<16x8xf32> -> tensor<16x2x4xf32>
  %other_entry = tensor.extract %table[%c1] : tensor<2xi32>
  %other = arith.index_cast %other_entry : i32 to index
  %v = tile.view %r at [%slot * 2, 0, 0] : tensor<16x2x4xf32> -> tensor<2x1x4xf32>
  %w = tile.view %r at [%other * 2, 1, 0] : tensor<16x2x4xf32> -> tensor<2x1x4xf32>
  func.return %v, %w : tensor<2x1x4xf32>, tensor<2x1x4xf32>
}"""


@pytest.mark.parametrize("passes", ["split-reshape", EXACT])
def test_a_split_at_entries_of_a_table_is_counted_and_proved(passes):
    split = optimized(SLOTS, passes)[0]
    assert [row[3:5] for row in tile_stats(load(SLOTS))] == [(2, 2)]
    assert [row[3:5] for row in tile_stats(split)] == [(1, 0), (1, 0)]
    assert (outcome := compare(load(SLOTS), split, prove=True)).proved, outcome


@pytest.mark.parametrize(
    ("text", "old", "new"),
    [
        (SLOTS, "%table[%c1]", "%table[%c0]"),
        (PAGES, "at [%slot * 16, 0]", "at [%slot * 16 + 1, 0]"),
        (PAGES, "at [%slot * 16, 0]", "at [%slot * 8, 0]"),
        (PAGES, "(d0 * 4 + d1)", "(d0 + d1)"),
        (PAGES, "at [%page * 16, 0]", "at [48 - %page * 16, 0]"),
        (PAGES, "d1 * -4, 4)", "d1 * -4, 3)"),
        (PAGES, "(d0 ceildiv 4)", "(d0 floordiv 4)"),
        (PAGES, "at [%slot * 16, 0]", "at [%slot * 16, 0] valid [15, 256]"),
    ],
    ids=["entry", "shift", "stride", "page", "order", "trips", "groups", "valid"],
)
def test_a_planted_fault_is_not_proved(text, old, new):
    split = to_text(optimized(text, EXACT)[0])
    assert old in split
    assert not compare(
        load(text), load(split.replace(old, new)), prove=True, time_limit=5
    ).equivalent


def test_what_is_computed_from_a_table_entry_follows_that_entry():
    lowered = load(SLOTS)
    assert run_passes(lowered, "convert-tile-to-tensor", verify_equivalence=True)


def branches(first, second):
    return f"""
    func.func @f(%a: tensor<2xf32>, %b: tensor<2xf32>, %table: tensor<1xi32>) -> tensor<2xf32> {{
      %c0 = arith.constant 0 : index
      %n = tensor.extract %table[%c0] : tensor<1xi32>
      %bound = arith.constant {second} : i32
      %is_large = arith.cmpi {first}, %n, %bound : i32
      %r = scf.if %is_large -> (tensor<2xf32>) {{ scf.yield %a : tensor<2xf32> }} else {{ scf.yield %b : tensor<2xf32> }}
      func.return %r : tensor<2xf32>
    }}"""


def test_a_path_that_no_data_takes_refutes_nothing():
    original = load(branches("sgt", 4))
    assert not str(compare(original, load(branches("sge", 5)))).startswith("not equivalent")
    assert str(compare(original, load(branches("sge", 4)))).startswith("not equivalent")


def divided(op, divisor, shift=0):
    return f"""
    func.func @f(%x: tensor<16xf32>, %t: index) -> tensor<1xf32> {{
      %divisor = arith.constant {divisor} : index
      %slot = arith.{op} %t, %divisor : index
      %v = tile.view %x at [%slot + {shift}] : tensor<16xf32> -> tensor<1xf32>
      func.return %v : tensor<1xf32>
    }}"""


@pytest.mark.parametrize("op", ["remsi", "remui", "divsi", "divui"])
def test_an_offset_that_divides_an_argument_of_either_sign_is_proved(op):
    text = divided(op, 6, 2)
    assert compare(load(text), load(text.replace("%slot + 2", "2 + %slot")), prove=True).proved
    assert not compare(load(text), load(divided(op, 5, 2)), prove=True).equivalent


@pytest.mark.parametrize(("signed", "unsigned"), [("remsi", "remui"), ("divsi", "divui")])
def test_signed_and_unsigned_division_differ_below_zero(signed, unsigned):
    outcome = compare(load(divided(signed, 6, 5)), load(divided(unsigned, 6, 5)), prove=True)
    assert not outcome.proved
