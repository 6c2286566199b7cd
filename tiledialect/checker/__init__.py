"""Checks that two programs are equivalent."""

from tiledialect.checker.comparison import Comparison, compare

__all__ = ["Comparison", "compare"]
