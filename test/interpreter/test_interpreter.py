import ctypes
import tracemalloc

import ml_dtypes
import numpy as np
import pytest

from support.checks import load
from support.generator import Builder
from support.mlir import needs_clang
from support.tools import EXAMPLES, succeeds, tool
from tiledialect.diagnostics import TileError
from tiledialect.geometry import Box, tiling
from tiledialect.interpreter import run
from tiledialect.runtime.dlpack import _DLTensor

DTYPES = {
    "f32": np.float32,
    "f16": np.float16,
    "bf16": ml_dtypes.bfloat16,
    "i32": np.int32,
    "i8": np.int8,
    "ui8": np.uint8,
    "i1": np.bool_,
}
NAMES = {np.dtype(dtype): name for name, dtype in DTYPES.items()}
BLOCKS_OF_24 = """func.func @f(%a: tensor<?xf32>) -> tensor<?x24xf32> {
  %c0 = arith.constant 0 : index
  %c24 = arith.constant 24 : index
  %n = tensor.dim %a, %c0 : tensor<?xf32>
  %blocks = arith.divui %n, %c24 : index
  %0 = tensor.expand_shape %a [[0, 1]] output_shape [%blocks, 24] : tensor<?xf32> into tensor<?x24xf32>
  func.return %0 : tensor<?x24xf32> }"""


def one_op(op, *arrays, attributes="", element=None, valid=None):
    """Runs an op on arrays. `valid` is the first one's valid shape."""
    types = [f"tensor<{''.join(f'{n}x' for n in a.shape)}{NAMES[a.dtype]}>" for a in arrays]
    result, names = (
        f"tensor<*x{element or NAMES[arrays[-1].dtype]}>",
        [f"%a{i}" for i in range(len(arrays))],
    )
    arguments = [f"{name}: {type_}" for name, type_ in zip(names, types, strict=True)]
    arguments[0] += f" {{tile.valid = #tile.dims<{valid}>}}" if valid else ""
    text = f"""func.func @f({", ".join(arguments)}) -> {result} {{
      %r = tile.{op} {", ".join(names)} {{{attributes}}} : ({", ".join(types)}) -> {result}
      func.return %r : {result} }}"""
    return run(load(text), arrays)[0]


X = np.array([[0.5, 2, 3], [4, 0.25, 6]], np.float32)
ROW = np.array([1, -2, 3], np.float32)


@pytest.mark.parametrize(
    ("op", "operands", "attributes", "expected"),
    [
        *[(name, [X], "", getattr(np, name)(X)) for name in ("exp", "log", "sqrt", "tanh")],
        ("rsqrt", [X], "", X**-0.5),
        ("sigmoid", [ROW], "", 1 / (1 + np.exp(-ROW))),
        ("neg", [ROW], "", -ROW),
        ("abs", [ROW], "", abs(ROW)),
        ("relu", [ROW], "", [1, 0, 3]),
        ("add", [X, ROW], "", X + ROW),
        ("sub", [X, ROW], "", X - ROW),
        ("mul", [X, ROW], "", X * ROW),
        ("div", [X, ROW], "", X / ROW),
        ("pow", [X, ROW], "", X**ROW),
        ("maximum", [X, ROW], "", np.maximum(X, ROW)),
        ("minimum", [X, ROW], "", np.minimum(X, ROW)),
        ("adds", [X], "scalar = 2", X + 2),
        ("muls", [X], "scalar = 0.5", X / 2),
        ("select", [X > 1, X, ROW], "", np.where(X > 1, X, ROW)),
        ("reduce_max", [X], "axes = array<i64: -2>", X.max(0)),
        ("div", [np.array([-7, 7, 5], np.int8), np.array([2, -2, 0], np.int8)], "", [-3, -3, 0]),
        ("pow", [np.array([2, -1, 2], np.int32), np.array([5, -3, -1], np.int32)], "", [32, -1, 0]),
        ("adds", [np.array([250], np.uint8)], "scalar = 10", [4]),
    ],
)
def test_arithmetic(op, operands, attributes, expected):
    np.testing.assert_allclose(
        one_op(op, *operands, attributes=attributes).data, expected, rtol=1e-6
    )


def test_compare_and_cast():
    assert (
        one_op("compare", X, ROW, attributes='predicate = "ge"', element="i1").data.tolist()
        == (X >= ROW).tolist()
    )
    assert one_op("cast", X - 3, element="i8").data.tolist() == [[-2, -1, 0], [1, -2, 3]]


@pytest.mark.parametrize("name", DTYPES)
def test_addr(name):
    x, u, v = (np.array(a).astype(DTYPES[name]) for a in ([1, 0, 0], [0, 2], [1, 0, 3]))
    expected = [[1, 0, 0], [1, 0, 1]] if name == "i1" else [[2, 0, 0], [8, 0, 18]]
    result = one_op("addr", x, u, v, attributes="beta = 2, alpha = 3")
    assert (result.data.dtype, result.data.tolist()) == (DTYPES[name], expected)


def test_addr_with_beta_0_ignores_x():
    result = one_op(
        "addr", np.full(3, np.nan, np.float32), ROW, ROW, attributes="beta = 0", valid=[0]
    )
    assert result.numpy().tolist() == np.outer(ROW, ROW).tolist()


def test_reductions_and_matmul_read_valid_elements_only():
    assert one_op(
        "reduce_sum", X, attributes="axes = array<i64: 1>", valid=[2, 2]
    ).numpy().tolist() == [2.5, 4.25]
    assert (
        one_op("reduce_max", X, attributes="axes = array<i64: 1>", valid=[2, 0]).numpy().tolist()
        == [-np.inf] * 2
    )
    result = one_op("matmul", X, ROW, valid=[1, 2])
    assert (result.valid, result.numpy().tolist()) == ((1,), [-3.5, 0])


def test_a_destination_with_two_users_stays_right():
    b = Builder()
    first, second = b.argument((2,)), b.argument((2,))
    shared = b.assemble(first, b.empty((4,)), (0,))
    early, flat = b.view(shared, Box((0,), (2,))), b.reshape(shared, (2, 2))
    text = b.finish(
        [b.assemble(second, shared, (2,)), b.assemble(second, shared, (0,)), early, flat]
    )
    results = run(load(text), [np.array([1, 2], np.float32), np.array([3, 4], np.float32)])
    assert [r.numpy().ravel().tolist() for r in results] == [
        [1, 2, 3, 4],
        [3, 4, 0, 0],
        [1, 2],
        [1, 2, 0, 0],
    ]


def test_a_chain_writes_in_place_but_not_into_an_input():
    b = Builder()
    tensor, tile = b.argument((1024, 1024)), b.argument((256, 256))
    for box in tiling((1024, 1024), (256, 256)):
        tensor = b.assemble(tile, tensor, box.offset)
    module, inputs = (
        load(b.finish([tensor])),
        [np.zeros((1024, 1024), np.float32), np.ones((256, 256), np.float32)],
    )
    tracemalloc.start()
    (result,) = run(module, inputs)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert result.data.all() and not inputs[0].any()
    assert peak < 1.5 * inputs[0].nbytes, "a second copy of the destination was made"


class Producer:
    """Speaks DLPack only. With `bfloat`, it labels its 16-bit integers as torch labels bfloat16."""

    def __init__(self, array, bfloat=False):
        self.array, self.bfloat = array, bfloat
        self.__dlpack_device__ = array.__dlpack_device__

    def __dlpack__(self, stream=None):
        capsule = self.array.__dlpack__()
        if self.bfloat:
            pointer = ctypes.PYFUNCTYPE(ctypes.c_void_p, ctypes.py_object, ctypes.c_char_p)
            _DLTensor.from_address(
                pointer(("PyCapsule_GetPointer", ctypes.pythonapi))(capsule, b"dltensor")
            ).code = 4
        return capsule


def identity(type_):
    return load(f"func.func @f(%a: {type_}) -> {type_} {{ func.return %a : {type_} }}")


def test_dlpack_producers_are_copied_only_if_strided():
    array = np.arange(12, dtype=np.float32).reshape(3, 4)
    assert np.shares_memory(run(identity("tensor<3x4xf32>"), [Producer(array)])[0].data, array)
    (result,) = run(identity("tensor<4x3xf32>"), [Producer(array.T)])
    assert result.data.flags.c_contiguous and result.data.tolist() == array.T.tolist()


def test_bfloat16_arrives_through_dlpack():
    array = np.array([1.5, -2], ml_dtypes.bfloat16)
    (result,) = run(identity("tensor<2xbf16>"), [Producer(array.view(np.uint16), bfloat=True)])
    assert result.data.tolist() == [1.5, -2] and np.shares_memory(result.data, array)


def test_calls_loops_and_branches():
    text = """
    func.func private @twice(%a: tensor<2xf32>) -> tensor<2xf32> {
      %0 = arith.addf %a, %a : tensor<2xf32>
      func.return %0 : tensor<2xf32>
    }
    func.func @f(%a: tensor<2xf32>, %n: index) -> tensor<2xf32> {
      %c0 = arith.constant 0 : index
      %c1 = arith.constant 1 : index
      %r = scf.for %i = %c0 to %n step %c1 iter_args(%x = %a) -> (tensor<2xf32>) {
        %first = arith.cmpi eq, %i, %c0 : index
        %y = scf.if %first -> (tensor<2xf32>) { scf.yield %x : tensor<2xf32> } else {
          %z = func.call @twice(%x) : (tensor<2xf32>) -> tensor<2xf32>
          scf.yield %z : tensor<2xf32>
        }
        scf.yield %y : tensor<2xf32>
      }
      func.return %r : tensor<2xf32>
    }"""
    assert run(load(text), [np.array([1, 3], np.float32), 4])[0].data.tolist() == [8, 24]


def test_a_dynamic_argument_is_made_large_enough():
    text = """func.func @f(%a: tensor<?x4xf32>) -> tensor<2x4xf32> {
      %0 = tile.view %a at [i * 2, 0] valid [2, 4] : tensor<?x4xf32> -> tensor<2x4xf32>
      func.return %0 : tensor<2x4xf32> }"""
    assert run(load(text), symbols={"i": 50})[0].defined.all()
    with pytest.raises(
        TileError, match=r"2:7: .* \[100, 0\] \+ \[2, 4\] leaves the tensor \[8, 4\]"
    ):
        run(load(text), [np.zeros((8, 4), np.float32)], {"i": 50})


def test_made_up_lengths_fit_a_reshape():
    fixed = """func.func @f(%a: tensor<?xf32>) -> tensor<?x?xf32> {
      %x = arith.constant 5 : index
      %y = arith.constant 7 : index
      %0 = tensor.expand_shape %a [[0, 1]] output_shape [%x, %y] : tensor<?xf32> into tensor<?x?xf32>
      func.return %0 : tensor<?x?xf32> }"""
    assert run(load(fixed))[0].shape == (5, 7)
    assert run(load(BLOCKS_OF_24))[0].shape == (1, 24)
    with pytest.raises(TileError, match=r"\[4\] and \[5, 7\] differ"):
        run(load(fixed), [np.zeros(4, np.float32)])


def test_made_up_lengths_match_the_given_ones():
    text = """func.func @f(%a: tensor<?x?xf32>, %b: tensor<?x?xf32>, %c: tensor<?x?xf32>) -> tensor<?x?xf32> {
      %0 = arith.addf %a, %b : tensor<?x?xf32>
      %1 = arith.addf %0, %c : tensor<?x?xf32>
      func.return %1 : tensor<?x?xf32> }"""
    for shape in (37, 37), (37, 11):
        assert run(load(text), [np.zeros(shape, np.float32)])[0].shape == shape


@needs_clang
def test_compiled_code_gets_only_lengths_that_fit(tmp_path):
    (path := tmp_path / "a.mlir").write_text(BLOCKS_OF_24)
    assert "shape [1, 24]" in succeeds("tile-run", path, "--native").stdout
    np.save(tmp_path / "a.npy", np.zeros(25, np.float32))
    done = tool("tile-run", path, "--native", "--input", tmp_path / "a.npy")
    assert done.returncode == 1 and "[25] and [1, 24] differ" in done.stderr


def test_tile_run_prints_and_saves(tmp_path):
    a = np.arange(64, dtype=np.float32).reshape(4, 16)
    np.save(tmp_path / "a.npy", a)
    done = succeeds(
        "tile-run",
        EXAMPLES / "heads.mlir",
        "--sym",
        "n=3",
        "--input",
        tmp_path / "a.npy",
        "-o",
        tmp_path / "out.npz",
    )
    assert "result 0: float32, shape [4, 2, 8], valid [3, 2, 8]" in done.stdout
    a[3] = 0
    assert np.load(tmp_path / "out.npz")["result0"].tolist() == a.reshape(4, 2, 8).tolist()


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ([], "heads.mlir:3:1: error: symbol 'n' is not bound"),
        (["--sym", "n=5"], "the valid shape [5, 16] does not fit the shape [4, 16]"),
        (["--sym", "n=1", "k=1"], "no symbol 'k'; its symbols are n"),
        (["--sym", "n=1", "--entry", "g"], "there is no function 'g'"),
        (
            ["--sym", "n=1", "--input", "shape.npy"],
            "input 0 does not fit tensor<4x16xf32>: its shape is [3]",
        ),
        (["--sym", "n=1", "--input", "type.npy"], "its elements are float64"),
        (
            ["--sym", "n=1", "--input", "cut.npy"],
            "cut.npy: error: cannot read: it is no complete .npy file",
        ),
        (["--sym", "n=1", "--input", *["shape.npy"] * 3], "takes 2 inputs, but got 3"),
    ],
)
def test_tile_run_errors(options, message, tmp_path):
    np.save(tmp_path / "shape.npy", ROW)
    np.save(tmp_path / "type.npy", np.zeros((4, 16)))
    (tmp_path / "cut.npy").write_bytes((tmp_path / "type.npy").read_bytes()[:200])
    done = tool("tile-run", EXAMPLES / "heads.mlir", *options, cwd=tmp_path)
    assert (done.returncode, done.stdout) == (1, "")
    assert message in done.stderr
