"""Compiles a function to machine code for this processor. docs/backend.md has the design."""

from tiledialect.backend.program import Program, compile

__all__ = ["Program", "compile"]
