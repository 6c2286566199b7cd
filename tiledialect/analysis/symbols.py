"""The symbols that a program names, and whether a binding of them is well formed."""

from collections.abc import Mapping, Sequence
from numbers import Integral

from xdsl.ir import Operation

from tiledialect.analysis.valid_shapes import stated_valid
from tiledialect.analysis.walks import defined_values
from tiledialect.diagnostics import TileError
from tiledialect.ops import PlacedOp
from tiledialect.symbolic.expr import Binding, Dim, Symbol, leaves


def stated_dims(op: Operation) -> list[Dim]:
    """Each offset, size and valid entry that the op spells out."""
    if isinstance(op, PlacedOp):
        return [*(op.stated_valid or ()), *op.offsets, *(op.stated_size or ())]
    return [dim for value in defined_values(op) for dim in stated_valid(value) or ()]


def named_symbols(dim: Dim) -> set[str]:
    """Returns the symbols that a run has to be given."""
    return {leaf.text for leaf in leaves(dim) if type(leaf) is Symbol}


def check_known(ops: Sequence[Operation], binding: Binding) -> dict[str, Operation]:
    """Returns the first user of each symbol."""
    used: dict[str, Operation] = {}
    for op in ops:
        for dim in stated_dims(op):
            used |= {name: op for name in sorted(named_symbols(dim)) if name not in used}
    check_values(ops[0], used, binding)
    return used


def check_values(root: Operation, used: Mapping[str, Operation], binding: Binding) -> None:
    for name, value in binding.items():
        if name not in used:
            known = f"; its symbols are {', '.join(used)}" if used else ""
            raise TileError.at(root, f"the program has no symbol '{name}'{known}")
        if not isinstance(value, Integral):
            raise TileError.at(used[name], f"symbol '{name}' must be an integer, not {value!r}")
        if value < 0:
            raise TileError.at(used[name], f"symbol '{name}' cannot be negative, but it is {value}")
