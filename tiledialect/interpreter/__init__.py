"""Runs programs on numpy."""

from tiledialect.interpreter.run import run
from tiledialect.runtime.tensors import Tensor

__all__ = ["Tensor", "run"]
