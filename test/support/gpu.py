"""Runs exported kernels, in Triton's interpreter, or on a GPU under TRITON_INTERPRET=0."""

import atexit
import importlib.util
import itertools
import json
import os
import re
import subprocess
import sys
import tempfile
from functools import cache
from pathlib import Path
from unittest.mock import patch

import ml_dtypes
import numpy as np
import pytest

torch = pytest.importorskip("torch", reason="the triton extra is absent")
if not importlib.util.find_spec("triton"):
    pytest.skip("the triton extra is absent", allow_module_level=True)

from tiledialect.backend.triton import export_triton  # noqa: E402
from tiledialect.passes.manager import run_passes  # noqa: E402
from tiledialect.text import parse  # noqa: E402

DEVICE = "cpu" if os.environ["TRITON_INTERPRET"] == "1" else "cuda"
SHARED_BYTES = 227 * 1024
PIPELINE = "convert-tensor-to-tile,tile-pipeline{target=h100 reassociate=true}"
_FOLDER = tempfile.TemporaryDirectory()
_SERIALS = itertools.count()
atexit.register(_FOLDER.cleanup)


def planned(text, pipeline=PIPELINE):
    module = parse(text, "in.mlir")
    run_passes(module, pipeline)
    return module


def tensor_of(array):
    array = np.array(array)
    if array.dtype == ml_dtypes.bfloat16:
        return torch.from_numpy(array.view(np.int16)).view(torch.bfloat16).to(DEVICE)
    return torch.from_numpy(array).to(DEVICE)


def array_of(tensor):
    if tensor.dtype == torch.bfloat16:
        return tensor.cpu().view(torch.int16).numpy().view(ml_dtypes.bfloat16)
    return tensor.cpu().numpy()


@cache
def _compiler():
    """Triton compiles or interprets, as its import has found the environment, and never both."""
    environment = {**os.environ, "TRITON_INTERPRET": "0", "TRITON_CACHE_DIR": _FOLDER.name}
    script = Path(__file__).with_name("sm90.py")
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
    process = subprocess.Popen([sys.executable, "-P", script], env=environment, text=True, **pipes)
    atexit.register(process.communicate)
    return process


def _described(argument):
    if isinstance(argument, torch.Tensor):
        return {"dtype": str(argument.dtype), "is_aligned": argument.data_ptr() % 16 == 0}
    return (
        argument
        if isinstance(argument, int)
        else {key: getattr(argument, key) for key in ("shape", "strides", "block_shape")}
        | {"base": _described(argument.base)}
    )


class _Recorder:
    def __init__(self, name, kernel, file):
        self._name, self._kernel, self._file = name, kernel, file

    def __getitem__(self, grid):
        def launch(*arguments, **options):
            self._file.grids.append(grid[0])
            self._file.launched[
                json.dumps([self._name, list(map(_described, arguments)), options])
            ] = None
            if not self._file.is_dry:
                self._kernel[grid](*arguments, **options)

        return launch


class Kernels:
    """An exported file, which notes its launches, and the elements of the tensors that it makes."""

    is_dry = False

    def __init__(self, text):
        self.text, self.launched, self.grids, self.allocated = text, {}, [], []
        self.path = Path(_FOLDER.name, f"kernels{next(_SERIALS)}.py")
        self.path.write_text(text, "utf-8")
        spec = importlib.util.spec_from_file_location(self.path.stem, self.path)
        spec.loader.exec_module(module := importlib.util.module_from_spec(spec))
        self.names = re.findall(r"(?m)^def ([a-z]+_kernel\w*)\(", text)
        for name in self.names:
            setattr(module, name, _Recorder(name, getattr(module, name), self))
        self.function = getattr(module, re.findall(r"(?m)^def (\w+)\(", text)[-1])

    @staticmethod
    def of(module, entry=None):
        return Kernels(export_triton(module, entry))

    def __call__(self, *arguments, **symbols):
        self.grids = []
        empty = torch.empty

        def noting(*shape, **options):
            self.allocated.append((made := empty(*shape, **options)).numel())
            return made

        with np.errstate(all="ignore"), patch.object(torch, "empty", noting):
            return self.function(*arguments, **symbols)

    def on_arrays(self, inputs, symbols=None):
        return list(map(array_of, self(*map(tensor_of, inputs), **symbols or {})))

    @staticmethod
    def dry():
        """A context in which launches are noted, and no kernel runs."""
        return patch.object(Kernels, "is_dry", True)

    def compiled(self):
        """For sm_90, as they have been launched so far. A row for each."""
        request = [str(self.path), list(map(json.loads, self.launched))]
        print(json.dumps(request), file=_compiler().stdin, flush=True)
        rows = json.loads(_compiler().stdout.readline())
        assert isinstance(rows, list), rows
        return rows

    def assert_fits(self):
        for row in (rows := self.compiled()):
            assert row["shared"] <= SHARED_BYTES and not row["spilled"], row
        return rows
