"""Runs programs on numpy, and checks that two of them are equivalent."""

from tiledialect.interpreter.compare import Comparison, compare
from tiledialect.interpreter.run import run
from tiledialect.interpreter.values import Tensor

__all__ = ["Comparison", "Tensor", "compare", "run"]
