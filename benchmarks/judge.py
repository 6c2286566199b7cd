"""Runs programs as MLIR and clang compile them, and times their proofs."""

import sys
import time
from pathlib import Path

from xdsl.dialects.builtin import ModuleOp

from tiledialect.checker import compare

# MLIR's compiler is the judge of the tests.
sys.path.append(str(Path(__file__).parents[1] / "test"))
from support.native import Measured, run_native

__all__ = ["Measured", "proof_seconds", "run_native", "same_bits"]
_TIME_LIMIT = 300


def same_bits(one: Measured, other: Measured) -> str:
    pairs = zip(one.results, other.results, strict=True)
    return "yes" if all(a.tobytes() == b.tobytes() for a, b in pairs) else "NO"


def proof_seconds(given: ModuleOp, rewritten: ModuleOp) -> str:
    start = time.perf_counter()
    verdict = compare(given, rewritten, prove=True, time_limit=_TIME_LIMIT)
    return (
        f"{time.perf_counter() - start:.1f}"
        if str(verdict).startswith("equivalent: proved")
        else "NO"
    )
