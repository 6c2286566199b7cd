"""Compiles a function to machine code for this processor. docs/backend.md has the design."""

from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from tiledialect.backend.cpu.program import Program, compile

__all__ = ["Program", "compile"]


def __getattr__(name: str) -> Any:
    """The export to Triton shares this package, and must not import llvmlite."""
    if name not in __all__:
        raise AttributeError(name)
    from tiledialect.backend.cpu import program

    return getattr(program, name)
