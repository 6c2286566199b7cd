"""Entries of offsets, sizes and valid shapes that name `index` values.

The values are an op's trailing operands, and its attributes hold their positions, as `operand(0)`.
Everything else sees `IndexValue` symbols: read entries through `Placed`, and set them by `bound`.
"""

import re
from collections.abc import Iterable, Mapping, Sequence
from functools import lru_cache
from itertools import count
from math import inf
from typing import Any
from weakref import WeakKeyDictionary

from xdsl.dialects.builtin import ModuleOp
from xdsl.ir import Attribute, SSAValue
from xdsl.utils.exceptions import VerifyException

from tiledialect.attributes import DimsAttr
from tiledialect.symbolic.expr import Dim, Dims, Expr, Operand, Signed, leaves, substitute

# The property, named so that it cannot be taken for an attribute of the user's.
SIZE = "tile.size"
_SERIALS: WeakKeyDictionary[SSAValue, int] = WeakKeyDictionary()
_NEXT_SERIAL = count()
OPERAND = re.compile(r"operand\((\d+)\)")


class IndexValue(Signed):
    """The value of an `index`, which an analysis may know bounds of."""

    __slots__ = ("value",)

    def __init__(self, value: SSAValue, lo: float = -inf, hi: float = inf) -> None:
        if value not in _SERIALS:
            _SERIALS[value] = next(_NEXT_SERIAL)
        self.value = value
        known = "" if (lo, hi) == (-inf, inf) else f"<{lo}..{hi}>"
        super().__init__(f"%{_SERIALS[value]:09}{known}", lo, hi)


def values_in(dims: Iterable[Dim]) -> list[SSAValue]:
    found = [leaf.value for dim in dims for leaf in leaves(dim) if isinstance(leaf, IndexValue)]
    return list(dict.fromkeys(found))


def names_values(dims: Iterable[Dim]) -> bool:
    return any(isinstance(dim, Expr) and "%" in dim.text for dim in dims)


def are_alive(dims: Iterable[Dim]) -> bool:
    """Whether no value that they name has been erased since they were worked out."""
    return all(isinstance(v.owner.get_toplevel_object(), ModuleOp) for v in values_in(dims))


def readable(dims: Iterable[Dim]) -> str:
    """For a message: with the names of values, and `?` for a size that has no name."""
    names = {
        leaf.text: leaf for dim in dims for leaf in leaves(dim) if isinstance(leaf, IndexValue)
    }

    def name(match: re.Match[str]) -> str:
        return f"%{names[match[0]].value.name_hint or 'index'}" if match[0] in names else "?"

    return re.sub(r"%\d+(<.*?>)?|\?\d+", name, f"[{', '.join(map(str, dims))}]")


def bound(
    entries: Mapping[str, Sequence[Dim] | None], written: Sequence[SSAValue] = ()
) -> tuple[dict[str, Attribute], list[SSAValue]]:
    """The properties and the trailing operands that state these entries.

    `written` has the values in the order of the text that the entries were read from.
    """
    stated = {name: tuple(dims) for name, dims in entries.items() if dims is not None}
    every = [dim for dims in stated.values() for dim in dims]
    if not names_values(every):
        return {name: DimsAttr(dims) for name, dims in stated.items()}, []
    named = values_in(every)
    order = [value for value in dict.fromkeys([*written, *named]) if value in named]
    # Terms are sorted by position, and the parser numbers values as they come. Settle on both.
    for _ in range(len(order)):
        values = order
        operands = {value: Operand(position) for position, value in enumerate(values)}

        def placed(symbol: Dim, operands: Mapping[SSAValue, Dim] = operands) -> Dim:
            return operands[symbol.value] if isinstance(symbol, IndexValue) else symbol

        numbered = {
            name: [substitute(dim, placed) for dim in dims] for name, dims in stated.items()
        }
        order = [
            values[int(n)] for n in dict.fromkeys(OPERAND.findall(str(list(numbered.values()))))
        ]
        if order == values:
            break
    return {name: DimsAttr(dims) for name, dims in numbered.items()}, values


# Tiles repeat a few entries. The cache is small, since it keeps the values alive.
@lru_cache(maxsize=1024)
def _named(entry: Dim, values: tuple[SSAValue, ...]) -> Dim:
    def named(symbol: Dim) -> Dim:
        if isinstance(symbol, Operand) and symbol.position >= len(values):
            raise VerifyException(f"it has no {symbol} among its {len(values)} index operands")
        return IndexValue(values[symbol.position]) if isinstance(symbol, Operand) else symbol

    return substitute(entry, named)


class Placed:
    """An op with entries. They are None, or for the offset empty, where the op states none."""

    @property
    def indices(self) -> Sequence[SSAValue]:
        raise NotImplementedError

    def _entries(self: Any, name: str) -> Dims | None:
        stated = self.properties.get(name)
        if type(stated) is not DimsAttr:
            return None
        if not stated.names_operands:
            return stated.data
        values = tuple(self.indices)
        return tuple([dim if isinstance(dim, int) else _named(dim, values) for dim in stated.data])

    @property
    def offsets(self) -> Dims:
        return self._entries("offset") or ()

    @property
    def stated_size(self) -> Dims | None:
        return self._entries(SIZE)

    @property
    def stated_valid(self) -> Dims | None:
        return self._entries("valid")


def argument_name(symbol: str) -> str:
    """Of the `index` argument that stands for a symbol once a function is lowered."""
    # xDSL drops a trailing `_1` from a name.
    return re.sub(r"_(?=\d)", ".", symbol)
