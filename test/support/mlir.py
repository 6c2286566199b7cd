"""Compiles and runs a lowered function with upstream MLIR."""

import re
import shutil
import subprocess
from pathlib import Path

import numpy as np
import pytest

from support.checks import function_of, load, optimized
from tiledialect.interpreter import run
from tiledialect.interpreter.run import random_array
from tiledialect.tensors import element_kind, element_of, shape_of
from tiledialect.text import to_text

OPT, RUNNER = shutil.which("mlir-opt-22"), shutil.which("mlir-runner-22")
needs_mlir = pytest.mark.skipif(
    not (OPT and RUNNER), reason="mlir-opt-22 and mlir-runner-22 are absent (Debian: mlir-22-tools)"
)
needs_clang = pytest.mark.skipif(
    not (OPT and shutil.which("clang-22")),
    reason="mlir-opt-22 or clang-22 is absent (Debian: mlir-22-tools, clang-22)",
)
BUFFERIZE = "--one-shot-bufferize=bufferize-function-boundaries"
TO_LLVM = "--scf-forall-to-for --convert-bufferization-to-memref --convert-linalg-to-loops --expand-strided-metadata --lower-affine --convert-scf-to-cf --convert-math-to-libm --convert-to-llvm --reconcile-unrealized-casts"


def call(command, text):
    done = subprocess.run(command, input=text, capture_output=True, text=True, timeout=300)
    assert done.returncode == 0, done.stderr[:2000]
    return done.stdout


def _tensor(shape, element):
    return f"tensor<{''.join(f'{n}x' for n in shape)}{element}>"


def _constant(name, array, argument):
    static = _tensor(array.shape, element_of(argument))
    data = str(array.tolist()).lower() if array.dtype == bool else f'"0x{array.tobytes().hex()}"'
    data = data if array.size else ""
    return [
        f"%c{name} = arith.constant dense<{data}> : {static}",
        f"%{name} = tensor.cast %c{name} : {static} to {argument.type}",
    ]


def _printed(name, shape, result):
    """Prints each element as an i64. A float goes as the bits of its f32."""
    element, kind = element_of(result), element_kind(element_of(result))
    if kind == "float":
        widen = (
            f"arith.extf %e : {element} to f32"
            if str(element) != "f32"
            else "arith.select %true, %e, %e : f32"
        )
        steps = [
            f"%w = {widen}",
            "%b = arith.bitcast %w : f32 to i32",
            "%v = arith.extsi %b : i32 to i64",
        ]
    else:
        bits = f"i{element.bitwidth}"
        steps = [
            f"%b = builtin.unrealized_conversion_cast %e : {element} to {bits}",
            f"%v = arith.ext{'s' if kind == 'signed' else 'u'}i %b : {bits} to i64",
        ]
    static, wide, axes = (
        _tensor(shape, element),
        _tensor(shape, "i64"),
        ", ".join(f"d{i}" for i in range(len(shape))),
    )
    same, kinds = f"affine_map<({axes}) -> ({axes})>", ", ".join(['"parallel"'] * len(shape))
    return [
        f"%s{name} = tensor.cast %{name} : {result.type} to {static}",
        f"%o{name} = tensor.empty() : {wide}",
        f"%w{name} = linalg.generic {{indexing_maps = [{same}, {same}], iterator_types = [{kinds}]}} ins(%s{name} : {static}) outs(%o{name} : {wide}) {{",
        f"^bb0(%e: {element}, %unused: i64):",
        *steps,
        f"linalg.yield %v : i64 }} -> {wide}",
        f"%u{name} = tensor.cast %w{name} : {wide} to tensor<*xi64>",
        f"func.call @printMemrefI64(%u{name}) : (tensor<*xi64>) -> ()",
    ]


def run_lowered(module, inputs, symbols, expected):
    """`expected` gives the shapes and types of the results."""
    function = function_of(module)
    lines, names = ["%true = arith.constant true"], []
    for i, argument in enumerate(function.args):
        names.append(f"%in{i}")
        if i < len(inputs):
            lines += _constant(f"in{i}", inputs[i], argument)
        else:
            lines.append(f"%in{i} = arith.constant {symbols[argument.name_hint]} : index")
    results = function.get_return_op().operands
    outputs = ", ".join(f"%out{i}" for i in range(len(results)))
    lines.append(
        f"{outputs} = func.call @{function.sym_name.data}({', '.join(names)}) : {function.function_type}"
    )
    for i, result in enumerate(results):
        lines += _printed(f"out{i}", expected[i].shape, result)
    body = to_text(module).rstrip().removesuffix("}")
    text = "\n".join(
        [
            body,
            "func.func private @printMemrefI64(tensor<*xi64>)",
            "func.func @harness() {",
            *lines,
            "func.return } }",
        ]
    )
    folder = Path(RUNNER).resolve().parent.parent / "lib"
    libraries = [
        str(next(folder.glob(f"libmlir_{name}_utils.so*"))) for name in ("runner", "c_runner")
    ]
    command = [
        RUNNER,
        "-O2",
        "-e",
        "harness",
        "--entry-point-result=void",
        f"--shared-libs={','.join(libraries)}",
    ]
    printed = call(
        command, call([OPT, "--convert-elementwise-to-linalg", BUFFERIZE, *TO_LLVM.split()], text)
    )
    arrays = []
    for block, result, like in zip(
        printed.split("Unranked Memref")[1:], results, expected, strict=True
    ):
        numbers = np.array(re.findall(r"-?\d+", block.partition("data =")[2]), np.int64)
        numbers = numbers if like.data.size else numbers[:0]
        is_float = element_kind(element_of(result)) == "float"
        arrays.append(
            (numbers.astype(np.int32).view(np.float32) if is_float else numbers).reshape(like.shape)
        )
    return arrays


def assert_same_numbers(text, passes="", symbols=None, inputs=None, tolerance=1e-4):
    """Upstream gives tile-run's numbers, wherever those are defined."""
    module, random, symbols = load(text), np.random.default_rng(0), symbols or {}
    if inputs is None:
        inputs = [
            random_array(shape_of(a), element_of(a), random) for a in function_of(module).args
        ]
    expected = run(module, inputs, symbols)
    lowered, _ = optimized(text, f"{passes},convert-tile-to-tensor".lstrip(","))
    assert "tile." not in to_text(lowered)
    for found, wanted in zip(
        run_lowered(lowered, inputs, symbols, expected), expected, strict=True
    ):
        found, numbers = found[wanted.defined], wanted.data[wanted.defined].astype(found.dtype)
        if found.dtype.kind == "f":
            scale = (
                np.abs(numbers[np.isfinite(numbers)]).mean() if np.isfinite(numbers).any() else 0
            )
            np.testing.assert_allclose(found, numbers, rtol=tolerance, atol=tolerance * scale)
        else:
            np.testing.assert_array_equal(found, numbers)
