"""Checks that two programs are equivalent."""

from tiledialect.checker.comparison import compare
from tiledialect.checker.verdict import Comparison

__all__ = ["Comparison", "compare"]
