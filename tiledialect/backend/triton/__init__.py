"""Exports a function as Triton kernels. docs/triton.md has the manual and the design."""

from tiledialect.backend.triton.module import export_triton

__all__ = ["export_triton"]
