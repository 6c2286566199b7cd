"""Compiles many upstream programs with MLIR at once, and runs them. Our code has no part in it.

    results = mlir_results([upstream_program(seed) for seed in range(100)])

Each program is one function `@main` on ranked tensors.
"""

import ctypes
import pickle
import re
import shutil
import subprocess
import sys
from functools import cache
from pathlib import Path
from tempfile import TemporaryDirectory

import ml_dtypes
import numpy as np

DTYPES = {
    "f32": np.float32,
    "f64": np.float64,
    "f16": np.float16,
    "bf16": ml_dtypes.bfloat16,
    "i1": np.bool_,
    "i8": np.int8,
    "i16": np.int16,
    "i32": np.int32,
    "i64": np.int64,
}

_BUFFERIZE = (
    "--one-shot-bufferize=bufferize-function-boundaries allow-return-allocs-from-loops"
    " function-boundary-type-conversion=identity-layout-map"
)
# Ways to buffers. The first shares none, so no mistake of MLIR's analysis can reach a result.
COPYING = ("--convert-elementwise-to-linalg", f"{_BUFFERIZE} copy-before-write")
IN_PLACE = ("--convert-elementwise-to-linalg", _BUFFERIZE)
OPTIMIZING = ("--canonicalize", "--cse", "--eliminate-empty-tensors", *IN_PLACE, "--canonicalize")
# Without --arith-expand, whose `maximumf` does not order signed zeros.
_TO_LLVM = (
    "--scf-forall-to-for --convert-bufferization-to-memref --convert-linalg-to-loops"
    " --expand-strided-metadata --lower-affine --convert-scf-to-cf --llvm-request-c-wrappers"
    " --convert-math-to-llvm --convert-math-to-libm --finalize-memref-to-llvm=use-generic-functions"
    " --convert-to-llvm --reconcile-unrealized-casts"
)

# Memory starts as a pattern, so that an element which nothing wrote cannot be right by chance.
_ALLOCATOR = """
void *malloc(unsigned long), *memset(void *, int, unsigned long);
void *_mlir_memref_to_llvm_alloc(unsigned long bytes) { return memset(malloc(bytes), 0x55, bytes); }
void _mlir_memref_to_llvm_free(void *memory) {}
"""


class Failure(str):
    """In place of the results of a program that MLIR refuses, or whose code crashes."""


@cache
def _memref(rank):
    fields = [("allocated", ctypes.c_void_p), ("data", ctypes.c_void_p)]
    fields.append(("layout", ctypes.c_int64 * (1 + 2 * rank)))
    return type("MemRef", (ctypes.Structure,), {"_fields_": fields})


def _result_types(text):
    """The rank and the dtype of each."""
    results = re.search(r"@main\(.*\) -> (.*) \{\n", text)[1]
    types = re.findall(r"tensor<((?:[\d?]+x)*)(\w+)>", results)
    return [(axes.count("x"), np.dtype(DTYPES[element])) for axes, element in types]


def _call(function, text, inputs):
    arrays, results = [np.array(array, order="C") for array in inputs], _result_types(text)
    arguments = [
        _memref(a.ndim)(
            a.ctypes.data,
            a.ctypes.data,
            (0, *a.shape, *[int(np.prod(a.shape[i + 1 :])) for i in range(a.ndim)]),
        )
        for a in arrays
    ]
    fields = [(f"r{i}", _memref(rank)) for i, (rank, _) in enumerate(results)]
    returned = type("Results", (ctypes.Structure,), {"_fields_": fields})()
    function(*map(ctypes.byref, [returned, *arguments]))
    found = []
    for i, (rank, dtype) in enumerate(results):
        memref = getattr(returned, f"r{i}")
        offset, shape, steps = memref.layout[0], memref.layout[1:][:rank], memref.layout[1 + rank :]
        # A slice with a `?` axis comes back with the strides of its source, whatever its type says.
        places = np.tensordot(np.array(steps, int), np.indices(shape), 1)
        size = int(places.max(initial=-1) + 1) * dtype.itemsize
        data = ctypes.string_at((memref.data or 0) + offset * dtype.itemsize, size)
        array = np.asarray(np.frombuffer(data, dtype)[places])
        found.append(np.asarray(array.view(np.uint8) % 2 == 1) if dtype == np.bool_ else array)
    return found


def _as_one_module(texts):
    """Each `@main` gets its program's number."""
    bodies = [re.sub(r"(?s)\A\s*builtin.module \{(.*)\}\s*\Z", r"\1", text) for text in texts]
    return "\n".join(body.replace("@main", f"@program{i}") for i, body in enumerate(bodies))


def _commands(folder, bufferize):
    libraries = Path(shutil.which("mlir-opt-22")).resolve().parent.parent / "lib"
    runtime = next(libraries.glob("libmlir_c_runner_utils.so*"))
    link = [f"{folder}/allocator.c", runtime, f"-Wl,-rpath,{libraries}", "-lm"]
    yield ["mlir-opt-22", "--disable-symbolication", "--mlir-disable-threading", "--verify-each=0", *bufferize, *_TO_LLVM.split(), "--emit-bytecode"]  # fmt: skip
    yield ["mlir-translate-22", "--mlir-disable-threading", "--mlir-to-llvmir"]
    yield ["clang-22", "-O0", "-w", "-shared", "-fPIC", *link, "-x", "ir", "-", "-o", f"{folder}/programs.so"]  # fmt: skip
    # In a process of its own, since wrong code may crash.
    yield [sys.executable, "-P", __file__, folder]


def mlir_results(programs, bufferize=COPYING):
    """For each pair of a text and its inputs: a list of arrays, or a `Failure`."""
    piped = _as_one_module([text for text, _ in programs]).encode()
    with TemporaryDirectory() as folder:
        Path(folder, "allocator.c").write_text(_ALLOCATOR)
        Path(folder, "calls").write_bytes(pickle.dumps(programs))
        for command in _commands(folder, bufferize):
            done = subprocess.run(command, input=piped, capture_output=True, timeout=1200)
            if done.returncode:
                break
            piped = done.stdout
        else:
            return pickle.loads(piped)
    if len(programs) == 1:
        said = done.stderr.decode(errors="replace")[:600]
        return [Failure(f"{Path(command[0]).name} ends with {done.returncode}: {said}")]
    half = len(programs) // 2
    return mlir_results(programs[:half], bufferize) + mlir_results(programs[half:], bufferize)


if __name__ == "__main__":
    library = ctypes.CDLL(f"{sys.argv[1]}/programs.so")
    calls = pickle.loads(Path(sys.argv[1], "calls").read_bytes())
    found = [_call(library[f"_mlir_ciface_program{i}"], *call) for i, call in enumerate(calls)]
    sys.stdout.buffer.write(pickle.dumps(found))
