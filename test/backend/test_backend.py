"""Calls of compiled programs: inputs, memory, run-time errors, threads and `tile-run --native`."""

import os
import shutil
import sys
import time
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

from support.checks import function_of, load, optimized
from support.compiled import assert_as_interpreted, compiled_results, finely_shared
from support.tools import ROOT, succeeds, tool
from support.upstream_programs import assert_same_bits
from tiledialect import backend
from tiledialect.diagnostics import TileError
from tiledialect.interpreter import run
from tiledialect.interpreter.run import arguments_for

EXAMPLES = ROOT / "examples"
FUSE = "convert-tensor-to-tile,tile-pipeline{budget=1048576 loops=true}"
TABLE = np.arange(4, dtype=np.float32)


def results(text, *inputs, **symbols):
    with finely_shared():
        found = compiled_results(
            backend.compile(load(text), 2), list(map(np.asarray, inputs)), symbols
        )
    return [each.data.tolist() for each in found]


def error_of(text, *inputs, **symbols):
    with pytest.raises(TileError) as raised:
        results(text, *inputs, **symbols)
    return str(raised.value).removeprefix("test.mlir:")


@pytest.fixture(scope="module")
def block():
    return optimized((EXAMPLES / "attention-block.mlir").read_text(), FUSE)[0]


def test_fused_loops_need_less_memory_and_each_thread_has_its_part(block):
    programs = [backend.compile(load((EXAMPLES / "attention-block.mlir").read_text()), 1)]
    programs += [backend.compile(block, threads) for threads in (1, 2, 64)]
    inputs = arguments_for(function_of(block), [], {}, 0)
    whole, *others = (program(inputs)[0] for program in programs)
    for other in others:
        assert_same_bits(other, whole)
    untiled, one, two, many = (program.peak_bytes for program in programs)
    scores = 4 * 512 * 512 * 4
    assert one < scores < untiled and one < two < many


def test_calls_from_several_threads_and_after_a_fork(block):
    program = backend.compile(block, 3)
    inputs = [arguments_for(function_of(block), [], {}, seed) for seed in range(4)]
    expected = [program(each)[0] for each in inputs]
    with ThreadPoolExecutor(4) as pool:
        for found, wanted in zip(
            pool.map(lambda each: program(each)[0], inputs), expected, strict=True
        ):
            assert_same_bits(found, wanted)
    if not (child := os.fork()):
        os._exit(program(inputs[1])[0].tobytes() != expected[1].tobytes())
    assert os.waitpid(child, 0)[1] == 0


@pytest.mark.skipif(sys.platform != "linux", reason="it reads /proc")
def test_threads_outlive_a_call_and_wake_for_the_next(block):
    program, inputs = backend.compile(block, 3), arguments_for(function_of(block), [], {}, 0)
    expected = program(inputs)[0]
    before = set(os.listdir("/proc/self/task"))
    for pause in (0, 0.05, 0, 0.05):
        time.sleep(pause)
        assert_same_bits(program(inputs)[0], expected)
    # A long run may have left one Python thread that is about to end.
    assert len(before ^ set(os.listdir("/proc/self/task"))) <= 2 < len(before)


@pytest.mark.skipif(sys.platform != "linux", reason="it relies on where Linux maps pages")
def test_code_finds_its_constants_when_the_free_pages_lie_gigabytes_apart():
    script = """
import ctypes, mmap, numpy
from llvmlite import ir
from tiledialect.backend.cpu.codegen.code import Code
from tiledialect.backend.cpu.processor import ObjectCode, Processor

(module := ir.Module()).triple = Processor.host().triple
Code(module, "number", (), ir.DoubleType()).finish(ir.DoubleType()(0.1))
(code := ObjectCode.of(module)).load(["number"])
reserved = mmap.mmap(-1, 2**38, mmap.MAP_PRIVATE, prot=mmap.PROT_READ)
filled = [mmap.mmap(-1, mmap.PAGESIZE) for _ in range(5000)]
start = numpy.frombuffer(reserved, numpy.uint8).ctypes.data
for hole in range(start, start + 2**38, 2**32):
    assert ctypes.CDLL(None).munmap(ctypes.c_void_p(hole), ctypes.c_size_t(mmap.PAGESIZE)) == 0
for library in [code.load(["number"]) for _ in range(8)]:
    assert ctypes.CFUNCTYPE(ctypes.c_double)(library["number"])() == 0.1
"""
    succeeds(sys.executable, "-c", script)


@pytest.mark.parametrize(
    "body",
    [
        """%zero = arith.constant 0 : index
        %one = arith.constant 1 : index
        %many = arith.constant 1000000000000000 : index
        %r = scf.for %i = %zero to %many step %one iter_args(%t = %x) -> tensor<f32> {
          %u = tile.sin %t : (tensor<f32>) -> tensor<f32>
          scf.yield %u : tensor<f32>
        }""",
        """%b = tile.broadcast %x {shape = array<i64: 1000000000000000>} : (tensor<f32>) -> tensor<1000000000000000xf32>
        %r = tile.reduce_sum %b {axes = array<i64: 0>} : (tensor<1000000000000000xf32>) -> tensor<f32>""",
    ],
    ids=["loop", "kernel"],
)
def test_an_interrupt_ends_a_long_run_and_its_threads(body):
    script = """
import signal, sys, threading
from tiledialect import backend
from tiledialect.text import parse
program = backend.compile(parse(sys.stdin.read(), "long.mlir"), 2)
signal.signal(signal.SIGALRM, signal.default_int_handler)
signal.setitimer(signal.ITIMER_REAL, 0.3)
try:
    program([0.5])
except KeyboardInterrupt:
    for thread in set(threading.enumerate()) - {threading.main_thread()}:
        thread.join()
    print("interrupted")
"""
    text = (
        f"func.func @main(%x: tensor<f32>) -> tensor<f32> {{\n{body}\nreturn %r : tensor<f32>\n}}"
    )
    assert tool(sys.executable, "-c", script, stdin=text).stdout == "interrupted\n"


def test_inputs_are_read_at_any_strides_and_never_written():
    text = """func.func @main(%a: tensor<?x?xf32> {bufferization.buffer_layout = strided<[1, 2]>}, %x: f32)
        -> (tensor<?x?xf32>, tensor<?x?xf32>, tensor<?x?xf32>) {
      %zero = arith.constant 0 : index
      %r = tensor.insert %x into %a[%zero, %zero] : tensor<?x?xf32>
      return %r, %a, %a : tensor<?x?xf32>, tensor<?x?xf32>, tensor<?x?xf32>
    }"""
    program, base = backend.compile(load(text)), np.arange(1200, dtype=np.float32).reshape(30, 40)
    base.setflags(write=False)
    record = np.zeros((3, 5), [("flag", np.int8), ("value", np.float32)])["value"]
    for a in (
        base,
        base.T,
        base[::-2, 3::3],
        base[2:9, 4:],
        np.broadcast_to(base[1], (3, 40)),
        record,
    ):
        changed, same, again = program([a, -1.0])
        assert changed[0, 0] == -1 and np.array_equal(changed.ravel()[1:], a.ravel()[1:])
        assert (
            np.array_equal(same, a)
            and not np.shares_memory(same, a)
            and not np.shares_memory(same, again)
        )
        assert program.peak_bytes == 0


def test_a_program_outlives_changes_to_its_module_and_takes_any_rank():
    module = load(
        "func.func @main(%a: tensor<*xf32>) -> tensor<*xf32> {\n%r = tile.neg %a : (tensor<*xf32>) -> tensor<*xf32>\nreturn %r : tensor<*xf32>\n}"
    )
    program = backend.compile(module)
    module.body.block.first_op.detach()
    for shape in ((), (4,), (2, 2)):
        assert np.array_equal(program([np.ones(shape, np.float32)])[0], -np.ones(shape))


def test_names_collide_with_nothing():
    text = """func.func private @exp(%x: f64) -> f64 {
      %y = arith.negf %x : f64
      return %y : f64
    }
    func.func @run(%a: tensor<4xf32>, %x: f64) -> (tensor<1xf32>, tensor<1xf32>, f64, f64) {
      %p = tile.view %a at [n_1] : tensor<4xf32> -> tensor<1xf32>
      %q = tile.view %a at [n.1] : tensor<4xf32> -> tensor<1xf32>
      %own = func.call @exp(%x) : (f64) -> f64
      %theirs = math.exp %x : f64
      return %p, %q, %own, %theirs : tensor<1xf32>, tensor<1xf32>, f64, f64
    }"""
    assert results(text, TABLE, 1.0, n_1=1, **{"n.1": 3}) == [[1], [3], -1, pytest.approx(np.e)]


def test_narrow_results_hold_no_stray_bits_and_zeros_are_ordered():
    text = """func.func @main(%x: i8, %a: tensor<2xf32>, %b: tensor<2xf32>) -> (i1, i4, tensor<2xf32>) {
      %bit = arith.trunci %x : i8 to i1
      %nibble = arith.trunci %x : i8 to i4
      %r = tile.maximum %a, %b : (tensor<2xf32>, tensor<2xf32>) -> tensor<2xf32>
      return %bit, %nibble, %r : i1, i4, tensor<2xf32>
    }"""
    zeros = np.array([0.0, -0.0], np.float32)
    found = backend.compile(load(text))([np.int8(-2), zeros, -zeros])
    assert [each.tobytes() for each in found] == [b"\0", b"\x0e", bytes(8)]


def test_a_sum_leaves_out_padding():
    text = """func.func @main(%a: tensor<2x4xf32> {tile.valid = #tile.dims<[2, n]>}) -> (tensor<f32>, tensor<f32>) {
      %flat = tile.reshape %a : tensor<2x4xf32> -> tensor<8xf32>
      %ours = tile.reduce_sum %flat {axes = array<i64: 0>} : (tensor<8xf32>) -> tensor<f32>
      %zero = arith.constant dense<0.0> : tensor<f32>
      %theirs = linalg.reduce {arith.addf} ins(%a : tensor<2x4xf32>) outs(%zero : tensor<f32>) dimensions = [0, 1]
      return %ours, %theirs : tensor<f32>, tensor<f32>
    }"""
    assert results(text, np.array([[1, 1, 1, np.nan]] * 2, np.float32), n=3) == [6, 6]


SLICE = """func.func @main(%t: tensor<4xf32>, %at: index) -> tensor<4xf32> {
  %p = arith.constant dense<7.0> : tensor<3xf32>
  %r = tensor.insert_slice %p into %t[%at] [3] [1] : tensor<3xf32> into tensor<4xf32>
  return %r : tensor<4xf32>
}"""
EACH = """func.func @main(%t: tensor<?xf32>, %at: tensor<?xi64>) -> tensor<?xf32> {
  %c0 = arith.constant 0 : index
  %n = tensor.dim %at, %c0 : tensor<?xi64>
  %e = tensor.empty(%n) : tensor<?xf32>
  %r = linalg.map ins(%at : tensor<?xi64>) outs(%e : tensor<?xf32>) (%i: i64, %out: f32) {
    %zero = arith.constant 0 : i64
    %is_natural = arith.cmpi sge, %i, %zero : i64
    %k = arith.index_cast %i : i64 to index
    BODY
    linalg.yield %x : f32
  }
  return %r : tensor<?xf32>
}"""
GATHER = EACH.replace("BODY", "%x = tensor.extract %t[%k] : tensor<?xf32>")


@pytest.mark.parametrize("at", [2, -1, 2**63 - 1, -(2**63)])
def test_a_slice_outside_its_tensor(at):
    assert results(SLICE, TABLE, 1) == [[0, 7, 7, 7]]
    problem = f"the slice [{at}] + [3] leaves the tensor [4]" if abs(at) < 9 else ""
    assert error_of(SLICE, TABLE, at).startswith(f"3:3: error: 'tensor.insert_slice' op: {problem}")


@pytest.mark.parametrize(
    ("table", "index"), [(TABLE, 4), (TABLE, -1), (TABLE, 2**62), (TABLE[:0], 0)]
)
def test_a_gathered_index_outside_its_tensor(table, index):
    assert results(GATHER, TABLE, [3, 0, 3]) == [[3, 0, 3]]
    expected = "9:5: error: 'tensor.extract' op: an index lies outside the tensor"
    assert error_of(GATHER, table, [0] * 99 + [index]) == expected


def test_a_gather_that_a_select_leaves_aside_is_no_error():
    body = "%y = tensor.extract %t[%k] : tensor<?xf32>\n%z = arith.constant 9.0 : f32\n%x = arith.select %is_natural, %y, %z : f32"
    assert results(EACH.replace("BODY", body), TABLE, [-100, 2]) == [[9, 2]]


@pytest.mark.parametrize("name", ["divsi", "divui", "remsi", "remui", "floordivsi", "ceildivsi"])
def test_an_integer_division_by_zero(name):
    body = f"%least = arith.constant {-(2**63)} : i64\n%q = arith.{name} %least, %i : i64\n%x = arith.sitofp %q : i64 to f32"
    text = EACH.replace("BODY", body)
    # The processor traps on the least integer by -1, too.
    assert len(results(text, TABLE, [-1, 2])[0]) == 2
    assert (
        error_of(text, TABLE, [1, 0])
        == f"10:1: error: 'arith.{name}' op: an integer is divided by zero"
    )


def test_a_division_of_tensors_fails_at_its_own_line():
    text = """func.func @main(%a: tensor<*xi32>, %b: tensor<*xi32>) -> tensor<*xi32> {
      %r = arith.divsi %a, %b : tensor<*xi32>
      return %r : tensor<*xi32>
    }"""
    assert results(text, np.int32([[7, -9]]), np.int32([[2, 3]])) == [[[3, -3]]]
    problem = error_of(text, np.int32([7, 9]), np.int32([2, 0]))
    assert problem == "2:7: error: 'arith.divsi' op: an integer is divided by zero"


@pytest.mark.parametrize("element", ["f8E4M3FN", "f8E5M2", "bf16"])
def test_compute_ops_round_narrow_floats_as_the_interpreter_does(element):
    a, wide = f"tensor<9x9x{element}>", "tensor<9x9xf64>"
    module = load(f"""func.func @main(%a: {a}, %w: {wide}) -> ({a}, {a}, {a}) {{
      %c = tile.cast %w : ({wide}) -> {a}
      %s = tile.add %a, %c : ({a}, {a}) -> {a}
      %t = tile.transpose %s {{perm = array<i64: 1, 0>}} : ({a}) -> {a}
      %p = tile.matmul %t, %a : ({a}, {a}) -> {a}
      return %c, %t, %p : {a}, {a}, {a}
    }}""")
    narrow, other = arguments_for(function_of(module), [], {}, 0)
    # Products of such short numbers have an exact sum in any order.
    inputs = [
        np.round(narrow.astype(np.float32) * 2).astype(narrow.dtype),
        np.round(other * 99) / 64,
    ]
    for found, expected in zip(backend.compile(module)(inputs), run(module, inputs), strict=True):
        assert found.tobytes() == expected.data.tobytes()


def test_a_failed_assertion():
    text = EACH.replace(
        "BODY", 'cf.assert %is_natural, "100% {natural} %s"\n%x = arith.sitofp %i : i64 to f32'
    )
    assert results(text, TABLE, [1, 2]) == [[1, 2]]
    expected = "9:5: error: 'cf.assert' op: an assertion fails: \"100% {natural} %s\""
    assert error_of(text, TABLE, [1, -2]) == expected


@pytest.mark.parametrize(
    "op",
    [
        "arith.addf %a, %b : T",
        "tile.add %a, %b : (T, T) -> T",
        "linalg.add ins(%a, %b : T, T) outs(%a : T) -> T",
    ],
)
def test_inputs_whose_shapes_disagree(op):
    text = f"func.func @main(%a: T, %b: T) -> T {{\n%r = {op}\nreturn %r : T\n}}".replace(
        "T", "tensor<?xf32>"
    )
    assert results(text, TABLE, TABLE) == [[0, 2, 4, 6]]
    assert (error := error_of(text, TABLE, TABLE[:3])).startswith(
        "2:1: error"
    ) and "[4] and [3]" in error


def test_an_error_in_one_of_many_parallel_iterations():
    text = """func.func @main(%t: tensor<?xf32>) -> tensor<99xf32> {
      %e = tensor.empty() : tensor<99xf32>
      %r = scf.forall (%i) in (99) shared_outs(%o = %e) -> tensor<99xf32> {
        %x = tensor.extract_slice %t[%i] [1] [1] : tensor<?xf32> to tensor<1xf32>
        scf.forall.in_parallel {
          tensor.parallel_insert_slice %x into %o[%i] [1] [1] : tensor<1xf32> into tensor<99xf32>
        }
      }
      return %r : tensor<99xf32>
    }"""
    assert "the slice [98] + [1] leaves the tensor [98]" in error_of(text, np.ones(98, np.float32))


SPLAT = """func.func @main(%n: index, %x: f32) -> tensor<?x?xf32> {
  %r = tensor.splat %x[%n, %n] : tensor<?x?xf32>
  return %r : tensor<?x?xf32>
}"""


@pytest.mark.parametrize(
    ("size", "problem"), [(2**25, "cannot be had"), (2**40, "past 2^63"), (-1, "below 0")]
)
def test_memory_that_cannot_be_had(size, problem):
    assert results(SPLAT, 2, np.float32(5)) == [[[5, 5], [5, 5]]]
    error = error_of(SPLAT, size, np.float32(5))
    assert error[:2] in ("2:", "3:") and problem in error


def test_an_overflow_and_a_divisor_have_their_own_errors():
    text = """func.func @main(%a: tensor<4xf32>, %i: index, %j: index) -> tensor<1xf32> {
      %r = tile.view %a at [(%i * %i) floordiv %j] : tensor<4xf32> -> tensor<1xf32>
      return %r : tensor<1xf32> }"""
    assert error_of(text, TABLE, 2**40, 1).endswith("is past 2^63 - 1")
    assert error_of(text, TABLE, 1, 0).endswith("op: a divisor is not positive")


def test_a_huge_tensor_costs_nothing_in_a_branch_that_is_not_taken():
    text = """func.func @main(%is_taken: i1, %at: index, %x: f32) -> f32 {
      %r = scf.if %is_taken -> f32 {
        %e = tensor.empty() : tensor<10000000000000xf32>
        %t = tensor.insert %x into %e[%at] : tensor<10000000000000xf32>
        %y = tensor.extract %t[%at] : tensor<10000000000000xf32>
        scf.yield %y : f32
      } else {
        scf.yield %x : f32
      }
      return %r : f32
    }"""
    assert results(text, False, 0, np.float32(2)) == [2]
    assert error_of(text, True, 0, np.float32(2)).startswith(
        "4:9: error: 'tensor.insert' op: the run needs"
    )


def test_a_carried_tensor_may_grow_and_two_may_swap():
    text = """func.func @main(%n: index, %a: tensor<?xi32>, %b: tensor<?xi32>) -> (tensor<?xi32>, tensor<?xi32>) {
      %c0 = arith.constant 0 : index
      %c1 = arith.constant 1 : index
      %r:2 = scf.for %i = %c0 to %n step %c1 iter_args(%x = %a, %y = %b) -> (tensor<?xi32>, tensor<?xi32>) {
        %z = tensor.concat dim(0) %x, %y : (tensor<?xi32>, tensor<?xi32>) -> tensor<?xi32>
        scf.yield %z, %x : tensor<?xi32>, tensor<?xi32>
      }
      return %r#0, %r#1 : tensor<?xi32>, tensor<?xi32>
    }"""
    words = np.int32([1]), np.int32([0])
    assert all(assert_as_interpreted(load(text), [((n, *words), {}) for n in (0, 1, 12)]))


def test_blocks_and_recursion():
    text = """func.func @factorial(%n: i64) -> i64 {
      %one = arith.constant 1 : i64
      %ends = arith.cmpi sle, %n, %one : i64
      %r = scf.if %ends -> i64 {
        scf.yield %one : i64
      } else {
        %m = arith.subi %n, %one : i64
        %f = func.call @factorial(%m) : (i64) -> i64
        %p = arith.muli %f, %n : i64
        scf.yield %p : i64
      }
      return %r : i64
    }
    func.func @main(%n: i64, %t: tensor<4xf32>) -> (i64, tensor<4xf32>) {
      %one = arith.constant 1 : i64
      cf.br ^test(%one, %t : i64, tensor<4xf32>)
    ^test(%i: i64, %x: tensor<4xf32>):
      %next = arith.addi %i, %one : i64
      %goes_on = arith.cmpi slt, %i, %n : i64
      cf.cond_br %goes_on, ^double, ^end
    ^double:
      %y = arith.addf %x, %x : tensor<4xf32>
      cf.br ^test(%next, %y : i64, tensor<4xf32>)
    ^end:
      %f = func.call @factorial(%i) : (i64) -> i64
      return %f, %x : i64, tensor<4xf32>
    }"""
    assert results(text, 5, TABLE) == [120, [0, 16, 32, 48]]
    assert "8:9: error: 'func.call' op: calls are nested past the limit" in error_of(
        text, 40, TABLE
    )


@pytest.mark.parametrize(
    ("line", "problem"),
    [
        ('%r = "test.op"(%a) : (f32) -> f32', "'test.op' op: the back end cannot compile it"),
        ("%r = func.call @outside(%a) : (f32) -> f32", "'func.call' op: @outside has no body"),
    ],
)
def test_what_cannot_be_compiled_is_located(line, problem):
    text = f"func.func @main(%a: f32) -> f32 {{\n{line}\nreturn %r : f32\n}}\nfunc.func private @outside(f32) -> f32"
    with pytest.raises(TileError, match=f"test.mlir:2:1: error: {problem}"):
        backend.compile(load(text))


@pytest.mark.parametrize("threads", [0, -1, 10**6, 1.5])
def test_a_bad_number_of_threads(threads):
    with pytest.raises(ValueError, match="threads must be an integer from 1 to"):
        backend.compile(load(SLICE), threads)


def test_tile_run_needs_no_other_compiler_and_prints_what_the_interpreter_does(tmp_path):
    command = shutil.which("tile-run"), EXAMPLES / "heads.mlir", "--sym", "n=2"
    native = tool(*command, "--native", "--threads", "3", env=os.environ | {"PATH": str(tmp_path)})
    assert native.stdout.startswith(tool(*command).stdout) and "peak heap" in native.stdout


def test_tile_run_tells_programs_apart(tmp_path):
    heads = EXAMPLES / "heads.mlir"
    (tmp_path / "b.mlir").write_text(heads.read_text().replace("assemble %a", "assemble %b"))
    done = tool("tile-run", heads, "--sym", "n=2", "--native", "--compare", tmp_path / "b.mlir")
    assert done.returncode == 1 and "result 0 differs" in done.stdout


SLIDING = """func.func @f(%x: tensor<300xf32>) -> tensor<300xf32> {
  %first = arith.constant -3 : index
  %end = arith.constant 300 : index
  %step = arith.constant 3 : index
  %empty = tensor.empty() : tensor<300xf32>
  %r = scf.for %j = %first to %end step %step iter_args(%out = %empty) -> (tensor<300xf32>) {
    %tile = tile.view %x at [max(%j, 0)] size [max(%j + 3, 0) - max(%j, 0)] valid [max(%j + 3, 0) - max(%j, 0)] : tensor<300xf32> -> tensor<?xf32>
    %new = tile.assemble %tile into %out at [max(%j, 0)] : tensor<?xf32> into tensor<300xf32>
    scf.yield %new : tensor<300xf32>
  }
  return %r : tensor<300xf32>
}"""
JOINED = """func.func @f(%x: tensor<?x4xf32>) -> tensor<?x8xf32> {
  %zero = arith.constant 0 : index
  %rows = tensor.dim %x, %zero : tensor<?x4xf32>
  %count = affine.min affine_map<(n) -> (n - 1, 32)>(%rows)
  %tile = tile.view %x at [0, 0] size [%count, 4] valid [%count, 4] : tensor<?x4xf32> -> tensor<?x4xf32>
  %empty = tensor.empty(%count) : tensor<?x8xf32>
  %half = tile.assemble %tile into %empty at [0, 0] : tensor<?x4xf32> into tensor<?x8xf32>
  %both = tile.assemble %tile into %half at [0, 4] : tensor<?x4xf32> into tensor<?x8xf32>
  return %both : tensor<?x8xf32>
}"""


@pytest.mark.parametrize(("text", "shape", "copies"), [(SLIDING, (300,), 1), (JOINED, (40, 4), 2)])
def test_tiles_that_fill_a_tensor_leave_it_no_mask(text, shape, copies):
    x = np.random.default_rng(0).standard_normal(shape, np.float32)
    (result,) = backend.compile(load(text)).run([x])
    assert result.mask is None and (result.data == np.tile(x, copies)[: len(result.data)]).all()


def test_a_loop_inside_a_sum_updates_the_result_where_it_lies():
    program = backend.compile(
        load("""func.func @f(%x: tensor<8x4096xf32>) -> tensor<8x4096xf32> {
          %c0 = arith.constant 0 : index
          %c1 = arith.constant 1 : index
          %c3 = arith.constant 3 : index
          %empty = tensor.empty() : tensor<8x4096xf32>
          %r = scf.forall (%i) = (0) to (8) step (4) shared_outs(%out = %empty) -> (tensor<8x4096xf32>) {
            %rows = tile.view %x at [%i, 0] : tensor<8x4096xf32> -> tensor<4x4096xf32>
            %sum = scf.for %k = %c0 to %c3 step %c1 iter_args(%so_far = %rows) -> (tensor<4x4096xf32>) {
              %new = scf.forall (%j) = (0) to (4096) step (64) shared_outs(%part = %so_far) -> (tensor<4x4096xf32>) {
                %old = tile.view %part at [0, %j] : tensor<4x4096xf32> -> tensor<4x64xf32>
                %twice = arith.addf %old, %old : tensor<4x64xf32>
                scf.forall.in_parallel {
                  tile.parallel_assemble %twice into %part at [0, %j] : tensor<4x64xf32> into tensor<4x4096xf32>
                }
              }
              scf.yield %new : tensor<4x4096xf32>
            }
            scf.forall.in_parallel {
              tile.parallel_assemble %sum into %out at [%i, 0] : tensor<4x4096xf32> into tensor<8x4096xf32>
            }
          }
          return %r : tensor<8x4096xf32>
        }""")
    )
    x = np.random.default_rng(0).standard_normal((8, 4096), np.float32)
    assert (program([x])[0] == 8 * x).all() and program.peak_bytes < 4096
