"""PyTorch models as tile programs. docs/pytorch.md has the manual."""

from tiledialect.pytorch.exporting import export

__all__ = ["export"]
