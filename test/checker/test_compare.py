"""The equivalence check passes what is right, and can fail."""

from dataclasses import dataclass

import pytest
from xdsl.passes import ModulePass

from support.checks import EXACT, load, optimized
from support.tools import EXAMPLES, tool
from tiledialect.attributes import DimsAttr
from tiledialect.checker import compare
from tiledialect.diagnostics import TileError
from tiledialect.ops import ViewOp
from tiledialect.passes.manager import run_passes
from tiledialect.text import to_text

HEADS = (EXAMPLES / "heads.mlir").read_text()


def changed(text, *edits):
    for old, new in edits:
        assert old in text
        text = text.replace(old, new, 1)
    return text


@pytest.mark.parametrize("element", ["f32", "i1"])
@pytest.mark.parametrize(
    ("edits", "message"),
    [
        (
            [("at [0, 2, 0]", "at [0, 1, 0]")],
            "result 1 differs at index [0, 0, 0]: element [0, 0] of argument 1, then element [0, 8] of argument 0",
        ),
        (
            [("%a into", "%b into"), ("%b into %1", "%a into %1")],
            "result 0 differs at index [0, 0, 0]",
        ),
        ([("%b into %1", "%b into %0")], "element [0, 0] of argument 0, then undefined"),
        (
            [("at [0, 2, 0]", "at [0, 2, 0] valid [min(n, 3), 2, 8]")],
            "at n=4, result 1 has the valid shape [4, 2, 8], then [3, 2, 8]",
        ),
        (
            [("at [0, 2, 0]", "at [0, 2, 0] valid [max(n, 1), 2, 8]")],
            "at n=0, result 1 has the valid shape [0, 2, 8], then [1, 2, 8]",
        ),
        ([("at [0, 2, 0]", "at [0, 2, 0] valid [n + 1, 2, 8]")], "only the first program runs"),
    ],
    ids=[
        "wrong offset",
        "swapped pieces",
        "dropped write",
        "valid one less",
        "valid one more",
        "inadmissible",
    ],
)
def test_planted_faults_are_caught(edits, message, element):
    text = HEADS.replace("f32", element)
    assert message in compare(load(text), load(changed(text, *edits))).difference


def unary(body, size=4, valid=""):
    valid = f" {{tile.valid = #tile.dims<[{valid}]>}}" if valid else ""
    text = f"func.func @f(%a: T{valid}, %b: T) -> T {{\n{body}\nfunc.return %r : T }}"
    return load(text.replace("T", f"tensor<{size}xf32>"))


def test_a_fault_at_one_tile_edge_is_found():
    view = "%r = tile.view %a at [0] valid [{}] : T -> T"
    wrong = "n - min(max(n - 699, 0), 1) + min(max(n - 700, 0), 1)"
    outcome = compare(unary(view.format("n"), 1000, "n"), unary(view.format(wrong), 1000, "n"))
    assert outcome.difference.startswith("at n=700,")


def test_defining_more_is_allowed_but_not_less():
    holes = (
        "%h = tile.view %a at [0] valid [2] : T -> T\n%w = tile.view %h at [0] valid [4] : T -> T\n"
    )
    for last in ("%r = tile.copy_out %w : T -> T", '%r = "other.op"(%w) : (T) -> T'):
        less, more = unary(holes + last), unary(last.replace("%w", "%a"))
        assert compare(less, more).equivalent
        assert not compare(more, less).equivalent


def test_other_ops_are_unknown_functions():
    call = '%r = "other.op"(%a, %b) {k = 1} : (T, T) -> T'
    assert compare(unary(call), unary(call)).equivalent
    for edit in (("%a, %b", "%b, %a"), ("k = 1", "k = 2"), ("other.op", "other.po")):
        assert not compare(unary(call), unary(changed(call, edit))).equivalent


def test_what_an_op_without_results_is_given_counts():
    store = '"other.store"(%a) : (T) -> ()\n%r = tile.copy_out %b : T -> T'
    assert "'other.store'" in compare(unary(store), unary(store.replace("(%a)", "(%b)"))).difference


def test_other_arithmetic_is_compared_on_numbers():
    twice = unary("%r = tile.add %a, %a : (T, T) -> T")
    assert compare(twice, unary("%r = tile.muls %a {scalar = 2} : (T) -> T")).undecided
    for other in ("tile.muls %a {scalar = 3} : (T)", "tile.add %a, %b : (T, T)"):
        assert str(compare(twice, unary(f"%r = {other} -> T"))).startswith("not equivalent")


def test_swapped_operands_of_a_matmul_are_caught():
    product = "%r = tile.matmul %a, %b : (T, T) -> T"
    assert not compare(
        unary(product, "4x4"), unary(product.replace("%a, %b", "%b, %a"), "4x4")
    ).equivalent


def test_it_fails_without_an_admissible_binding():
    never = unary("%r = tile.view %a at [0] valid [n] : T -> T", 4, "n - 9")
    with pytest.raises(TileError, match="found no admissible binding"):
        compare(never, never)


def test_programs_too_large_to_run_are_checked_reshape_by_reshape():
    huge = "tensor<1048576x1048576xf32>"
    text = changed(
        HEADS,
        ("%b: tensor<4x16xf32> {tile.valid = #tile.dims<[n, 16]>}", f"%w: {huge}"),
        (
            "  %0 =",
            f"  %b = tile.view %w at [k, 0] valid [n, 16] : {huge} -> tensor<4x16xf32>\n  %0 =",
        ),
    )
    split = to_text(optimized(text, EXACT)[0])
    assert compare(load(text), load(split)).sections == 1
    outcome = compare(load(text), load(changed(split, ("tile.assemble %b", "tile.assemble %a"))))
    assert "%high at test.mlir:12:3 differs at index [0, 0, 0]" in outcome.difference


@dataclass(frozen=True)
class Sabotage(ModulePass):
    name = "sabotage"

    def apply(self, ctx, op):
        next(each for each in op.walk() if isinstance(each, ViewOp)).offset = DimsAttr([0, 1, 0])


def test_verify_equivalence_names_the_pass_at_fault():
    with pytest.raises(TileError, match="pass 'sabotage' changed the meaning of @heads: at n=4"):
        run_passes(load(HEADS), [Sabotage()], verify_equivalence=True)


def test_every_function_is_compared():
    second = HEADS.replace("@heads", "@second")
    wrong = changed(second, ("at [0, 2, 0]", "at [0, 1, 0]"))
    assert compare(load(HEADS + second), load(second + HEADS)).tried == 10
    assert compare(load(HEADS + second), load(HEADS + wrong)).difference.startswith(
        "in @second, at n=4"
    )
    assert compare(load(HEADS + second), load(HEADS + wrong), entry="heads").equivalent
    assert "has no @second" in compare(load(HEADS + second), load(HEADS)).difference


def test_exit_status(tmp_path):
    (tmp_path / "wrong.mlir").write_text(changed(HEADS, ("at [0, 2, 0]", "at [0, 1, 0]")))
    same = tool("tile-run", EXAMPLES / "heads.mlir", "--compare", EXAMPLES / "heads.mlir")
    wrong = tool("tile-run", EXAMPLES / "heads.mlir", "--compare", tmp_path / "wrong.mlir")
    assert (same.returncode, same.stdout) == (0, "equivalent: tested at 5 bindings\n")
    assert wrong.returncode == 1
    assert wrong.stdout.startswith("not equivalent: at n=4, result 1 differs at index [0, 0, 0]")
