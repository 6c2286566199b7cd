"""PyTorch models as tile programs. docs/pytorch.md has the manual."""

from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from tiledialect.pytorch.exporting import export

__all__ = ["export"]


def __getattr__(name: str) -> Any:
    """A process that finds its graphs in the cache never imports the compiler."""
    if name != "export":
        raise AttributeError(name)
    from tiledialect.pytorch.exporting import export

    return export
