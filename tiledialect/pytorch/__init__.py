"""PyTorch models as tile programs. docs/pytorch.md has the manual."""

from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from tiledialect.pytorch.exporting import export

__all__ = ["export"]


def __getattr__(name: str) -> Any:
    """`torch.compile` shares this package, and has no use for the passes that `export` imports."""
    if name != "export":
        raise AttributeError(name)
    from tiledialect.pytorch.exporting import export

    return export
