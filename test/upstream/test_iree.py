"""IREE compiles fused programs that were lowered with `forall=false`."""

import shutil

import numpy as np
import pytest

from support.checks import function_of, load
from support.tools import EXAMPLES, ROOT, tool
from tiledialect import backend
from tiledialect.tensors import shape_of

pytestmark = pytest.mark.skipif(
    not (shutil.which("iree-compile") and shutil.which("iree-run-module")),
    reason="IREE is absent (PyPI: iree-base-compiler, iree-base-runtime)",
)
PIPELINE = "--convert-tensor-to-tile --tile-pipeline=budget=1048576,loops=true,reassociate={} --convert-tile-to-tensor=forall=false"
TARGET = "--iree-hal-target-device=local --iree-hal-local-target-device-backends=llvm-cpu --iree-llvmcpu-target-cpu=host"


@pytest.mark.parametrize(
    ("path", "reassociate"),
    [
        (ROOT / "test" / "programs" / "two-matmuls.mlir", "false"),
        (EXAMPLES / "attention-block.mlir", "false"),
        (EXAMPLES / "causal-attention.mlir", "true"),
    ],
    ids=lambda each: getattr(each, "stem", each),
)
def test_iree_gives_the_numbers_of_the_untiled_program(path, reassociate, tmp_path):
    module, random = load(path.read_text()), np.random.default_rng(0)
    inputs = [random.standard_normal(shape_of(a), np.float32) / 4 for a in function_of(module).args]
    for position, array in enumerate(inputs):
        np.save(tmp_path / f"{position}.npy", array)
    given = [f"--input=@{position}.npy" for position in range(len(inputs))]
    for command in (
        ["tile-opt", path, *PIPELINE.format(reassociate).split(), "-o", "fused.mlir"],
        ["iree-compile", "fused.mlir", *TARGET.split(), "-o", "fused.vmfb"],
        ["iree-run-module", "--module=fused.vmfb", "--function=main", *given, "--output=@y.npy"],
    ):
        done = tool(*command, cwd=tmp_path)
        assert done.returncode == 0, done.stderr[:2000]
    assert "scf.for " in (tmp_path / "fused.mlir").read_text()
    (expected,) = backend.compile(module)(inputs)
    error = np.abs(np.load(tmp_path / "y.npy") - expected).max()
    assert error <= 1e-4 * np.abs(expected).max()
