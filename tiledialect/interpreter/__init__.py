"""Runs programs on numpy."""

from tiledialect.interpreter.run import run
from tiledialect.interpreter.values import Tensor

__all__ = ["Tensor", "run"]
