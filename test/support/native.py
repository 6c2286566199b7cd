"""The judge that shares no code with the back end: MLIR and clang compile a program, and it runs."""

import os
import re
import shutil
import signal
import subprocess
from collections.abc import Mapping, Sequence
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import NamedTuple

import numpy as np
from xdsl.dialects.builtin import ModuleOp, StringAttr, SymbolRefAttr
from xdsl.dialects.func import FuncOp
from xdsl.ir import Attribute, Block, Operation

from tiledialect.analysis.calls import callees, entry_function
from tiledialect.analysis.walks import all_ops
from tiledialect.diagnostics import TileError
from tiledialect.indices import argument_name
from tiledialect.passes.convert_tile_to_tensor import ConvertTileToTensorPass
from tiledialect.runtime.elements import Array, dtype_of
from tiledialect.runtime.faults import Fault
from tiledialect.tensors import element_of, is_tensor, shape_of
from tiledialect.text import make_context, to_text

_ENTRY = "tile_entry"
# Frees each buffer as early as it can be, so that the heap shows what the program needs.
TO_LLVM = (
    "--canonicalize",
    "--cse",
    "--eliminate-empty-tensors",
    "--convert-elementwise-to-linalg",
    "--one-shot-bufferize=bufferize-function-boundaries allow-return-allocs-from-loops"
    " function-boundary-type-conversion=identity-layout-map",
    "--canonicalize",
    "--cse",
    "--canonicalize",
    "--scf-forall-to-for",
    "--buffer-deallocation-pipeline",
    "--canonicalize",
    "--optimize-allocation-liveness",
    "--convert-bufferization-to-memref",
    "--convert-linalg-to-loops",
    "--expand-strided-metadata",
    "--lower-affine",
    "--convert-scf-to-cf",
    "--llvm-request-c-wrappers",
    "--arith-expand",
    "--convert-math-to-llvm",
    "--convert-math-to-libm",
    "--finalize-memref-to-llvm=use-generic-functions",
    "--convert-to-llvm",
    "--reconcile-unrealized-casts",
)
_PACKAGES = {"mlir-opt": "mlir-22-tools", "mlir-translate": "mlir-22-tools", "clang": "clang-22"}
_C_TYPES = {
    "float16": "_Float16",
    "bfloat16": "__bf16",
    "float32": "float",
    "float64": "double",
    "bool": "_Bool",
}


class Measured(NamedTuple):
    results: list[Array]
    seconds: float
    """Of the fastest run."""
    peak_bytes: int
    """The most heap bytes alive at once."""
    intermediate_bytes: int
    """The same, less the results."""


def find_tools(at: Operation) -> dict[str, str]:
    """The newest of each on the PATH, under its plain name or one like `mlir-opt-22`."""
    found = {}
    for name, package in _PACKAGES.items():
        versioned = [
            path for folder in os.get_exec_path() for path in Path(folder).glob(f"{name}-[0-9]*")
        ]
        versions = {
            int(m[1]): p
            for p in reversed(versioned)
            if (m := re.fullmatch(rf"{name}-(\d+)", p.name))
        }
        path = versions[max(versions)] if versions else shutil.which(name)
        if path is None:
            raise TileError.at(at, f"{name} is not on the PATH; Debian's package {package} has it")
        found[name] = str(path)
    return found


def _call(at: Operation, command: Sequence[str], text: str = "") -> str:
    done = subprocess.run(command, input=text, capture_output=True, text=True, errors="replace")
    if done.returncode:
        said = (done.stderr or done.stdout).splitlines()
        cause = next(
            (line for line in said if "error" in line or "undefined" in line), next(iter(said), "")
        )
        if done.returncode < 0:
            cause = f"{signal.Signals(-done.returncode).name} {cause}"
        raise TileError.at(at, f"{Path(command[0]).name} failed: {cause[:400]}")
    return done.stdout


def _c_type(value_type: Attribute) -> str:
    value = Block(arg_types=[value_type]).args[0]
    dtype = dtype_of(element_of(value))
    if is_tensor(value):
        if (shape := shape_of(value)) is None:
            raise Fault("a tensor of unknown rank cannot be passed")
        return f"MEMREF({len(shape)})"
    if dtype.kind in "iu":
        return f"{dtype.name}_t"
    if dtype.name not in _C_TYPES:
        raise Fault(f"C has no type for {value_type}")
    return _C_TYPES[dtype.name]


def _main(function: FuncOp, inputs: Sequence[Array]) -> str:
    """The part of the C program that knows the function's signature."""
    outputs = list(map(_c_type, function.function_type.outputs))
    fields = " ".join(f"{kind} r{i};" for i, kind in enumerate(outputs))
    is_returned = len(outputs) == 1 and "MEMREF" not in outputs[0]
    parameters, given = (["void *"], ["&results"]) if outputs and not is_returned else ([], [])
    load, release, save = [], [], []
    for i, (argument, array) in enumerate(zip(function.args, inputs, strict=True)):
        kind = _c_type(argument.type)
        data = f"load({i}, {array.nbytes})"
        if is_tensor(argument):
            strides = [stride // array.itemsize for stride in array.strides]
            layout = "".join(f", {n}" for n in (*array.shape, *strides))
            load.append(f"void *d{i} = {data}; {kind} a{i} = {{d{i}, d{i}, {{0{layout}}}}};")
        else:
            load.append(f"void *d{i} = {data}; {kind} a{i} = *({kind} *)d{i};")
        parameters.append("void *" if is_tensor(argument) else kind)
        given.append(f"&a{i}" if is_tensor(argument) else f"a{i}")
        release.append(f"free(d{i});")
    for i, (kind, result) in enumerate(zip(outputs, function.function_type.outputs, strict=True)):
        value = Block(arg_types=[result]).args[0]
        rank, width = len(shape_of(value) or ()), dtype_of(element_of(value)).itemsize
        where = (
            f"results.r{i}.data, results.r{i}.layout"
            if "MEMREF" in kind
            else f"&results.r{i}, (int64_t[]){{0}}"
        )
        save.append(f"save({i}, {where}, {rank}, {width});")
    call = f"_mlir_ciface_{_ENTRY}({', '.join(given)});"
    return "\n".join(
        [
            f"{outputs[0] if is_returned else 'void'} "
            f"_mlir_ciface_{_ENTRY}({', '.join(parameters) or 'void'});",
            f"static void run_once(void) {{ struct {{ {fields} }} results;",
            *load,
            f"start(); {'results.r0 = ' if is_returned else ''}{call} stop();",
            *save,
            *release,
            "}",
        ]
    )


def _lowered(module: ModuleOp, entry: str | None) -> tuple[ModuleOp, FuncOp]:
    """Under names that C can call, and that no function of its library has."""
    lowered = module.clone()
    function = entry_function(lowered, entry)
    ConvertTileToTensorPass().apply(make_context(), lowered)
    for call, callee in callees(lowered).items():
        if callee is function:
            call.callee = SymbolRefAttr(_ENTRY)
    for other in all_ops(lowered):
        if isinstance(other, FuncOp) and other is not function:
            other.sym_visibility = StringAttr("private")
    function.sym_name, function.sym_visibility = StringAttr(_ENTRY), None
    return lowered, function


def run_native(
    module: ModuleOp,
    inputs: Sequence[Array],
    symbols: Mapping[str, int] = {},
    *,
    entry: str | None = None,
    runs: int = 1,
    before: Sequence[str] = (),
    optimization: str = "-O2",
) -> Measured:
    """Takes all inputs. `before` are flags of mlir-opt to apply first. Raises TileError."""
    at = entry_function(module, entry)
    tools, (lowered, function) = find_tools(at), _lowered(module, entry)
    values = {argument_name(name): np.array(value, np.int64) for name, value in symbols.items()}
    arrays = [np.array(array, order="C") for array in inputs]
    arrays += [values[argument.name_hint or ""] for argument in function.args[len(inputs) :]]
    try:
        source = Path(__file__).with_name("harness.c").read_text() + _main(function, arrays)
    except Fault as fault:
        raise TileError.at(at, str(fault)) from None
    text = _call(at, [tools["mlir-opt"], *before, "--symbol-dce", *TO_LLVM], to_text(lowered))
    with TemporaryDirectory() as name:
        folder = Path(name)
        (folder / "program.ll").write_text(
            _call(at, [tools["mlir-translate"], "--mlir-to-llvmir"], text)
        )
        (folder / "harness.c").write_text(source)
        sources = [str(folder / "program.ll"), str(folder / "harness.c")]
        _call(
            at, [tools["clang"], optimization, "-w", *sources, "-lm", "-o", str(folder / "program")]
        )
        for position, array in enumerate(arrays):
            (folder / f"in{position}").write_bytes(array.tobytes())
        seconds, peak, kept = _call(at, [str(folder / "program"), name, str(runs)]).split()[-3:]
        results = []
        for position, result in enumerate(function.function_type.outputs):
            value, raw = Block(arg_types=[result]).args[0], (folder / f"out{position}").read_bytes()
            rank = len(shape_of(value) or ())
            shape = np.frombuffer(raw, np.int64, rank)
            results.append(
                np.frombuffer(raw[8 * rank :], dtype_of(element_of(value))).reshape(shape)
            )
    return Measured(results, float(seconds), int(peak), int(peak) - int(kept))
