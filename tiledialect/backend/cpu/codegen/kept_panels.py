"""Panels of weights that never change. The first call packs them, and later calls find them."""

from collections.abc import Callable, Mapping
from typing import Any, NamedTuple

from tiledialect.backend.cpu.codegen.code import I1, I64, POINTER, VOID, Index, value_of
from tiledialect.backend.cpu.codegen.threads import change, exchanges, shared_word
from tiledialect.backend.cpu.codegen.vectors import Scope
from tiledialect.backend.cpu.processor import LINE_BYTES
from tiledialect.backend.kernels.normal_form import parameter
from tiledialect.symbolic.expr import Dim, ceildiv
from tiledialect.symbolic.products import product

# A panel begins with a line that holds its state. The memory starts as zeros.
_EMPTY, _CLAIMED, _READY = range(3)


class KeptPanels(NamedTuple):
    """The panels of one run of a kernel. Those of the same columns follow each other."""

    batch: Mapping[int, Dim]
    across: Dim
    steps: Dim
    """The whole sum has so many steps, and a panel a row for each of its own."""
    panel_steps: int
    row_bytes: int
    operand: int | None
    """This operand of the kernel has their address. Without one, no panel is kept."""

    @property
    def _column_bytes(self) -> Dim:
        return self.steps * self.row_bytes + ceildiv(self.steps, self.panel_steps) * LINE_BYTES

    @property
    def bytes(self) -> Dim:
        return product((*self.batch.values(), self.across, self._column_bytes))

    def panel(
        self, scope: Scope, across: Index, down: Index, scratch: Any, pack: Callable[[], None]
    ) -> tuple[Any, Any]:
        """Returns the address of a panel, and that of the next one. `pack` writes to `scratch`.

        No thread waits for another: until a panel is ready, each packs its own.
        """
        assert self.operand is not None
        code, builder = scope.code, scope.code.builder
        column: Index = 0
        for axis, length in self.batch.items():
            column = column * scope.number(length) + scope.position[axis]
        column = column * scope.number(self.across) + across
        offset = column * scope.number(self._column_bytes)
        offset += down * (self.panel_steps * self.row_bytes + LINE_BYTES)
        state = code.moved(scope.pointers[parameter(self.operand, "i8")], offset)
        kept = code.moved(state, LINE_BYTES)
        steps = code.least(scope.number(self.steps) - down * self.panel_steps, self.panel_steps)
        size = steps * self.row_bytes
        is_missing = code.compare(shared_word(code, state, 0), "!=", _READY)
        with builder.if_then(is_missing, likely=False):
            pack()
            with builder.if_then(exchanges(code, state, 0, _EMPTY, _CLAIMED)):
                types = POINTER, POINTER, I64
                code.intrinsic("memcpy", types, VOID, kept, scratch, value_of(size), I1(0))
                change(code, "xchg", state, 0, _READY)
        return builder.select(is_missing, scratch, kept), code.moved(kept, size + LINE_BYTES)
