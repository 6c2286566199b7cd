"""The prover proves our rewrites, refutes planted faults, and never proves what a run refutes."""

import os
import re
import time
from collections import Counter
from dataclasses import dataclass
from itertools import count, islice
from random import Random

import pytest
from xdsl.passes import ModulePass

from support import control, generator, nests
from support.checks import EXACT, load, optimized
from support.graphs import Graph
from support.tools import EXAMPLES, tool
from tiledialect.checker import compare
from tiledialect.checker.child import within
from tiledialect.diagnostics import TileError
from tiledialect.interpreter.deadline import Deadline, OutOfTime
from tiledialect.passes.manager import run_passes
from tiledialect.text import to_text

PROGRAMS = int(os.environ.get("TILE_PROGRAMS", "30"))
FIRST = int(os.environ.get("TILE_FIRST_SEED", "0"))
HEADS = (EXAMPLES / "heads.mlir").read_text()
REGIONS = "convert-tensor-to-tile,tile-pipeline{budget=%d loops=true}"


def proof(first, second, **options):
    modules = [load(each) if isinstance(each, str) else each for each in (first, second)]
    return compare(*modules, prove=True, **options)


def test_exact_splits_of_random_symbolic_programs_are_proved():
    texts = ((seed, generator.random_program(seed)) for seed in count(FIRST))
    seconds, changed = [], 0
    for seed, text in islice((each for each in texts if re.search(r"\b[nm]\b", each[1])), PROGRAMS):
        split, start = optimized(text, EXACT)[0], time.perf_counter()
        outcome = proof(text, split)
        assert outcome.proved or "no element to compare" in str(outcome), f"seed {seed}: {outcome}"
        seconds.append(time.perf_counter() - start)
        changed += outcome.proved and outcome.sections != 0
    seconds.sort()
    print(f"\n{changed} changed; median {seconds[PROGRAMS // 2]:.2f} s, most {seconds[-1]:.2f} s")
    assert changed > PROGRAMS / 2


@pytest.mark.parametrize("seed", [1445, 5303])
def test_pieces_that_isl_cannot_merge(seed):
    text = generator.random_program(seed)
    assert proof(text, optimized(text, EXACT)[0]).proved


def with_one_number_changed(text, random):
    """In an offset, a size, a valid entry, a map or a constant, so that most still verify."""
    places = [
        number
        for part in re.finditer(r"\[[^\]\n]*\]|-> \([^)\n]*\)>|constant \d+ ", text)
        for number in re.compile(r"(?<![\w%.])\d+(?![\w.])").finditer(text, *part.span())
    ]
    at = random.choice(places)
    return f"{text[: at.start()]}{abs(int(at[0]) + random.choice([-1, 1]))}{text[at.end() :]}"


FAMILIES = {
    "moves": (generator.random_program, [EXACT]),
    "nests": (lambda seed: nests.random_program(seed).text(), [EXACT]),
    "graphs": (lambda seed: Graph(seed).text, [REGIONS % 300]),
    "control": (
        control.control_program,
        ["canonicalize", "expand-function{tile=2,3 loops=true}", "tile-pipeline{budget=48}"],
    ),
}


@pytest.mark.parametrize("family", FAMILIES)
def test_a_proof_and_a_test_never_contradict(family):
    (make, pipelines), found = FAMILIES[family], Counter()
    for seed in range(FIRST, FIRST + PROGRAMS // 2):
        text, random = make(seed), Random(seed)
        right = to_text(optimized(text, random.choice(pipelines))[0])
        outcome = proof(text, right)
        assert outcome.proved or outcome.undecided, f"seed {seed}: {outcome}"
        found["proved" if outcome.proved else re.sub(r".*:\d+: |at .*", "", str(outcome))] += 1
        try:
            wrong = load(with_one_number_changed(right, random))
        except (TileError, IndexError):
            continue
        outcome = proof(text, wrong)
        found[f"changed: {str(outcome).partition(':')[0]}"] += 1
        if outcome.proved:
            tested = compare(load(text), wrong)
            assert tested.equivalent or tested.undecided, f"seed {seed}: {tested}"
    print(f"\n{family}: {dict(found)}")
    assert found["proved"] > PROGRAMS / 4 and found["changed: not equivalent"]


@pytest.mark.parametrize(
    ("name", "passes"),
    [
        ("loops", "split-reshape"),
        ("nests", "convert-tensor-to-tile,split-reshape,convert-tile-to-tensor"),
        ("ragged", "split-reshape{mode=exact}"),
        ("attention-block", REGIONS % 2**20 + ",convert-tile-to-tensor"),
    ],
)
def test_each_pass_on_an_example_is_proved(name, passes):
    text = (EXAMPLES / f"{name}.mlir").read_text()
    run_passes(module := load(text), passes, verify_equivalence="prove")
    assert to_text(module) != to_text(load(text))


def tiled_rows(rows, step=64, at="%i", end="%n"):
    """The exponential of `rows` rows, tile by tile."""
    whole, tile = f"tensor<{rows}x8xf32>", "tensor<?x8xf32>"
    return f"""func.func @f(%a: {whole}) -> {whole} {{
      %c0 = arith.constant 0 : index
      %step = arith.constant {step} : index
      %n = tensor.dim %a, %c0 : {whole}
      %limit = affine.min affine_map<(n) -> (n, 5000000000)>(%n)
      %r = scf.for %i = %c0 to {end} step %step iter_args(%acc = %a) -> ({whole}) {{
        %t = tile.view %a at [{at}, 0] size [min(%n - %i, {step}), 8] : {whole} -> {tile}
        %e = math.exp %t : {tile}
        %w = tile.assemble %e into %acc at [%i, 0] : {tile} into {whole}
        scf.yield %w : {whole}
      }}
      func.return %r : {whole} }}"""


@pytest.mark.parametrize("rows", ["?", 1000, 10**15])
def test_a_proof_holds_for_any_trip_count(rows):
    assert (
        str(proof(tiled_rows(rows), tiled_rows(rows, 96))) == "equivalent: proved for every binding"
    )


def test_a_proof_stands_in_for_a_run_of_many_iterations():
    assert compare(load(tiled_rows(400_000, 1)), load(tiled_rows(400_000, 2))).proved


def test_a_fault_is_confirmed_where_the_size_allows():
    where = "result 0 differs at index [64, 0]"
    small = str(proof(tiled_rows("?"), tiled_rows("?", at="0")))
    assert small.startswith(f"not equivalent: at axis 0 of argument 0=65, {where}")
    assert small.endswith("(confirmed by running)")
    huge = str(proof(tiled_rows(10**15), tiled_rows(10**15, at="0")))
    assert huge.startswith(f"not equivalent: {where}: 'math.exp' at test.mlir:8:9 reads")
    assert "element [64, 0] of argument 0, then element [0, 0] of argument 0 (too large" in huge


@pytest.mark.parametrize("prove", [False, True])
def test_a_fault_beyond_any_run_is_found(prove):
    outcome = compare(load(tiled_rows("?")), load(tiled_rows("?", end="%limit")), prove=prove)
    assert not outcome.equivalent and "axis 0 of argument 0=5000000001" in outcome.difference


def test_a_sum_may_be_cut_but_not_reordered():
    text = """func.func @f(%a: tensor<8x4096xf32>, %b: tensor<4096x8xf32>, %c: tensor<8x8xf32>) -> tensor<8x8xf32> {
      %r = linalg.matmul ins(%a, %b : tensor<8x4096xf32>, tensor<4096x8xf32>) outs(%c : tensor<8x8xf32>) -> tensor<8x8xf32>
      func.return %r : tensor<8x8xf32> }"""
    for passes in ("expand-function{tile=4,4,100 loops=true}", "expand-function{tile=8,4,2048}"):
        cut = to_text(optimized(text, passes)[0])
        assert proof(text, cut).proved
    swapped = re.sub(
        r"(at \[0, |at \[)(0|2048)(\]|, \d\])(.*4096)",
        lambda m: f"{m[1]}{2048 - int(m[2])}{m[3]}{m[4]}",
        cut,
    )
    assert swapped != cut and not proof(text, swapped).equivalent


def on_vectors(body, arguments=""):
    text = f"func.func @f(%a: T, %b: T{arguments}) -> T {{\n{body}\nfunc.return %r : T }}"
    return text.replace("T", "tensor<4096xf32>")


@pytest.mark.parametrize(
    ("body", "reason"),
    [
        (
            "%t = tile.view %a at [0] size [n] : T -> tensor<?xf32>\n"
            "%u = tile.broadcast %t {shape = array<i64: 4096>} : (tensor<?xf32>) -> T\n"
            "%r = tensor.extract_slice %u[0] [4096] [%k] : T to T",
            "a stride",
        ),
        (
            """%x = "other.index"() : () -> index
            %r = tile.view %a at [%x] : T -> T""",
            "whose offset is read from a tensor",
        ),
        (
            """%x = "other.index"() : () -> index
            %t = tile.view %a at [0] : T -> tensor<4xf32>
            %r = tile.assemble %t into %a at [%x] : tensor<4xf32> into T""",
            "steered by data",
        ),
        (
            """%c0 = arith.constant 0 : index
            %c1 = arith.constant 1 : index
            %r = scf.for %i = %c0 to %k step %c1 iter_args(%acc = %a) -> (T) {
              %t = tile.view %acc at [1] : T -> tensor<9xf32>
              %w = tile.assemble %t into %acc at [0] : tensor<9xf32> into T
              scf.yield %w : T }""",
            "an earlier iteration may have moved",
        ),
        (
            """%r = scf.forall (%i) in (4) shared_outs(%out = %a) -> (T) {
              %t = tile.view %b at [%i] : T -> tensor<9xf32>
              scf.forall.in_parallel { tile.parallel_assemble %t into %out at [%i] : tensor<9xf32> into T } }""",
            "may run at once",
        ),
    ],
)
def test_what_it_cannot_prove_it_says(body, reason):
    other = body + "\n%unused = tile.exp %b : (T) -> T"
    outcome = proof(on_vectors(body, ", %k: index"), on_vectors(other, ", %k: index"))
    assert outcome.undecided and not outcome.equivalent
    assert str(outcome).startswith("cannot tell: cannot prove it: '") and reason in str(outcome)


def test_a_product_of_symbols_is_a_further_symbol():
    view = "%r = tile.view %a at [0] valid [{}] : T -> T"
    first, copied = view.format("n * m"), view.format("n * m").replace("%r", "%t")
    assert proof(on_vectors(first), on_vectors(copied + "\n%r = tile.copy_out %t : T -> T")).proved
    outcome = proof(on_vectors(first), on_vectors(view.format("n * (m + 1) - n")))
    assert outcome.undecided and "m * n, a product or quotient of symbols" in outcome.difference
    assert not proof(
        on_vectors(view.format("0")), on_vectors(view.format("min(n floordiv m, 1)"))
    ).equivalent


@pytest.mark.parametrize(("start", "verdict"), [("%k", "equivalent"), ("0", "not equivalent")])
def test_a_ragged_tile_of_merged_axes_is_proved(start, verdict):
    head = "func.func @f(%x: tensor<256x9x64xf32>) -> tensor<256x576xf32> {"
    whole = f"""{head}
      %y = tile.reshape %x : tensor<256x9x64xf32> -> tensor<256x576xf32>
      func.return %y : tensor<256x576xf32>
    }}"""
    tiled = f"""{head}
      %empty = tensor.empty() : tensor<256x576xf32>
      %y = scf.forall (%k) = (0) to (9) step (5) shared_outs(%out = %empty) -> (tensor<256x576xf32>) {{
        %heads = tile.view %x at [0, {start}, 0] size [256, min(9 - %k, 5), 64] : tensor<256x9x64xf32> -> tensor<256x?x64xf32>
        %rows = tile.reshape %heads size [256, min(576 - %k * 64, 320)] : tensor<256x?x64xf32> -> tensor<256x?xf32>
        scf.forall.in_parallel {{
          tile.parallel_assemble %rows into %out at [0, %k * 64] : tensor<256x?xf32> into tensor<256x576xf32>
        }}
      }}
      func.return %y : tensor<256x576xf32>
    }}"""
    assert str(proof(whole, tiled)).startswith(verdict)


def test_other_arithmetic_is_not_proved():
    twice = on_vectors("%r = tile.add %a, %a : (T, T) -> T")
    outcome = proof(twice, on_vectors("%r = tile.muls %a {scalar = 2} : (T) -> T"))
    assert outcome.undecided and "a run there agrees" in outcome.difference


def test_narrow_integers_wrap():
    def chosen(condition):
        head = "%one = arith.constant 1 : i8\n%next = arith.addi %k, %one : i8\n"
        return on_vectors(f"{head}%p = {condition}\n%r = arith.select %p, %a, %b : T", ", %k: i8")

    outcome = proof(chosen("arith.cmpi sgt, %next, %k : i8"), chosen("arith.constant true"))
    assert outcome.difference.startswith("at argument 2=127,")


def test_a_fixed_symbol_narrows_the_proof():
    less = HEADS.replace("at [0, 2, 0]", "at [0, 2, 0] valid [min(n, 3), 2, 8]")
    assert proof(HEADS, less).difference.startswith("at n=4,")
    assert proof(HEADS, less, symbols={"n": 3}).proved
    with pytest.raises(TileError, match="no admissible binding"):
        proof(HEADS, less, symbols={"n": 5})


@dataclass(frozen=True)
class Doubling(ModulePass):
    name = "doubling"

    def apply(self, ctx, op):
        other = load(on_vectors("%r = tile.muls %a {scalar = 2} : (T) -> T"))
        op.body.block.erase_op(op.body.block.first_op)
        op.body.block.add_op(other.body.block.first_op.clone())


def test_other_arithmetic_passes_only_within_a_tolerance():
    twice = on_vectors("%r = tile.add %a, %a : (T, T) -> T")
    (said,) = run_passes(load(twice), [Doubling()], verify_equivalence=True, tolerance=0)
    assert said.message.startswith("after pass 'doubling', @f is close: ")
    with pytest.raises(TileError, match="cannot check pass 'doubling' on @f: the arithmetic"):
        run_passes(load(twice), [Doubling()], verify_equivalence=True)
    with pytest.raises(TileError, match="cannot check pass 'doubling' on @f: cannot prove it"):
        run_passes(load(twice), [Doubling()], verify_equivalence="prove")


def test_work_that_never_returns_is_stopped():
    with pytest.raises(OutOfTime):
        within(Deadline(0.2), lambda report: sum(count()))
    with pytest.raises(ChildProcessError):
        within(Deadline(), lambda report: os._exit(1))
    reported = []
    assert within(Deadline(60, reported.append), lambda report: report(0.5) or 7) == 7
    assert reported == [0.5]


def test_the_tools(tmp_path):
    given, split = EXAMPLES / "heads.mlir", tmp_path / "split.mlir"
    done = tool("tile-opt", "--split-reshape", "--verify-equivalence=prove", given, "-o", split)
    assert (done.returncode, done.stderr) == (0, "")
    environment = os.environ | {"PYTHONPROFILEIMPORTTIME": "1"}
    done = tool("tile-run", given, "--compare", split, "--prove", env=environment)
    assert (done.returncode, done.stdout) == (0, "equivalent: proved for every binding\n")
    assert "islpy" in done.stderr
    assert "islpy" not in tool("tile-run", given, "--compare", split, env=environment).stderr
    assert tool("tile-opt", "--split-reshape", "--verify-equivalence", given).returncode == 0
    for flags in ([], ["--prove"]):
        done = tool("tile-run", given, "--compare", split, "--time-limit", "0.000001", *flags)
        assert done.returncode == 1 and done.stdout.startswith("cannot tell: the ")
    for flags in (["--prove"], ["--compare", split, "--time-limit=0"], ["--time-limit=nan"]):
        assert tool("tile-run", given, *flags).returncode == 2


@pytest.mark.parametrize(
    ("op", "other", "said"),
    [
        ("addi %three, %x", "addi %x, %three", "equivalent: proved"),
        ("muli %one, %x", "addi %x, %zero", "equivalent: proved"),
        ("subi %three, %x", "subi %x, %three", "not equivalent"),
        ("subi %zero, %x", "subi %x, %zero", "not equivalent"),
    ],
)
def test_a_constant_operand_may_move_or_go_as_in_canonicalize(op, other, said):
    def program(op):
        return load(f"""func.func @f(%t: tensor<4xi32>) -> tensor<4xi32> {{
          %r = linalg.map ins(%t : tensor<4xi32>) outs(%t : tensor<4xi32>) (%x: i32, %old: i32) {{
            %zero = arith.constant 0 : i32
            %one = arith.constant 1 : i32
            %three = arith.constant 3 : i32
            %y = arith.{op} : i32
            linalg.yield %y : i32
          }}
          return %r : tensor<4xi32>
        }}""")

    assert str(compare(program(op), program(other), prove=True)).startswith(said)


def with_row_sums(stored="%next", start="%sums", width="?"):
    """One op writes a matrix and the sums of its rows, so its outputs run along different loops."""
    matrix = f"tensor<8x{width}xf32>"
    return f"""
    #all = affine_map<(i, j) -> (i, j)>
    func.func @main(%x: {matrix}, %sums: tensor<8xf32>, %other: tensor<8xf32>)
        -> ({matrix}, tensor<8xf32>) {{
      %r:2 = linalg.generic {{indexing_maps = [#all, #all, affine_map<(i, j) -> (i)>],
                             iterator_types = ["parallel", "reduction"]}}
          ins(%x : {matrix}) outs(%x, {start} : {matrix}, tensor<8xf32>) {{
      ^bb0(%element: f32, %unread: f32, %sum: f32):
        %twice = arith.addf %element, %element : f32
        %next = arith.addf %sum, %element : f32
        linalg.yield {stored}, %next : f32, f32
      }} -> ({matrix}, tensor<8xf32>)
      return %r#0, %r#1 : {matrix}, tensor<8xf32>
    }}"""


@pytest.mark.parametrize("stored", ["%twice", "%next"], ids=["independent", "running sums"])
@pytest.mark.parametrize("width", ["5", "?"])
def test_tiles_of_outputs_along_different_loops_are_proved(stored, width):
    text = with_row_sums(stored, width=width)
    tiled = optimized(text, "expand-function{tile=3 loops=true}")[0]
    assert "scf.for" in to_text(tiled) and proof(text, tiled).proved


def test_outputs_along_different_loops_are_proved_equal_to_two_ops():
    apart = """
    func.func @main(%x: tensor<8x?xf32>, %sums: tensor<8xf32>, %other: tensor<8xf32>)
        -> (tensor<8x?xf32>, tensor<8xf32>) {
      %twice = arith.addf %x, %x : tensor<8x?xf32>
      %r = tile.reduce_sum %x, %sums {axes = array<i64: 1>}
          : (tensor<8x?xf32>, tensor<8xf32>) -> tensor<8xf32>
      return %twice, %r : tensor<8x?xf32>, tensor<8xf32>
    }"""
    assert proof(with_row_sums("%twice"), apart).proved


@pytest.mark.parametrize("fault", [{"stored": "%sum"}, {"stored": "%twice"}, {"start": "%other"}])
def test_a_fault_in_outputs_along_different_loops_is_refuted(fault):
    outcome = proof(with_row_sums(), with_row_sums(**fault))
    assert not outcome.equivalent and "confirmed by running" in str(outcome)


def test_an_output_that_several_iterations_update_is_proved_in_their_order():
    def scattered(read, written):
        return f"""
        func.func @main(%x: tensor<4x3xf32>, %sums: tensor<6xf32>) -> tensor<6xf32> {{
          %r = linalg.generic {{
              indexing_maps = [affine_map<(i, j) -> ({read})>, affine_map<(i, j) -> ({written})>],
              iterator_types = ["reduction", "reduction"]}}
              ins(%x : tensor<4x3xf32>) outs(%sums : tensor<6xf32>) {{
          ^bb0(%element: f32, %sum: f32):
            %next = arith.addf %sum, %element : f32
            linalg.yield %next : f32
          }} -> tensor<6xf32>
          return %r : tensor<6xf32>
        }}"""

    diagonals = scattered("i, j", "i + j")
    assert proof(diagonals, scattered("i, j", "j + i")).proved
    assert "confirmed by running" in str(proof(diagonals, scattered("j, i", "i + j")))
