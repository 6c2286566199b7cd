"""Runs exported kernels, in Triton's interpreter, or on a GPU under TRITON_INTERPRET=0."""

import atexit
import importlib.util
import itertools
import json
import os
import subprocess
import sys
import tempfile
from functools import cache
from pathlib import Path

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


class Kernels:
    """An exported file."""

    def __init__(self, text, entry="main"):
        self.text, self.entry = text, entry
        self.path = Path(_FOLDER.name, f"kernels{next(_SERIALS)}.py")
        self.path.write_text(text, "utf-8")

    @staticmethod
    def of(module, entry=None):
        text = export_triton(module, entry)
        return Kernels(text, text.rpartition("\ndef ")[2].partition("(")[0])

    @property
    def launches(self):
        return self.text.count("num_warps=")

    def __call__(self, *arguments, **symbols):
        if self.path.stem not in sys.modules:
            spec = importlib.util.spec_from_file_location(self.path.stem, self.path)
            sys.modules[spec.name] = module = importlib.util.module_from_spec(spec)
            spec.loader.exec_module(module)
        with np.errstate(all="ignore"):
            return getattr(sys.modules[self.path.stem], self.entry)(*arguments, **symbols)

    def on_arrays(self, inputs, symbols=None):
        return list(map(array_of, self(*map(tensor_of, inputs), **symbols or {})))

    def compiled(self, *arguments, **symbols):
        """For sm_90, with the shapes of these arguments. A row for each kernel."""
        shapes = [
            [list(each.shape), str(each.dtype)]
            if getattr(each, "ndim", 0)
            else getattr(each, "item", lambda e=each: e)()
            for each in arguments
        ]
        print(
            json.dumps([str(self.path), self.entry, shapes, symbols]),
            file=_compiler().stdin,
            flush=True,
        )
        rows = json.loads(_compiler().stdout.readline())
        assert isinstance(rows, list), rows
        return rows

    def assert_fits(self, *arguments, **symbols):
        for row in (rows := self.compiled(*arguments, **symbols)):
            assert row["shared"] <= SHARED_BYTES and not row["spilled"], row
        return rows
