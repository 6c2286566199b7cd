"""The value of a scalar that is computed from constants alone, such as `1 << 9`."""

from collections.abc import Sequence
from contextlib import suppress

import numpy as np
from xdsl.dialects import arith
from xdsl.ir import OpResult, SSAValue

from tiledialect.analysis.walks import solve
from tiledialect.interpreter.scalars import upstream_kernel
from tiledialect.runtime.constants import stored
from tiledialect.runtime.elements import Array
from tiledialect.runtime.faults import Fault
from tiledialect.tensors import is_tensor


def _needs(value: SSAValue) -> Sequence[SSAValue]:
    if not isinstance(value, OpResult) or is_tensor(value):
        return ()
    return value.op.operands if value.op.name.startswith(("arith.", "math.")) else ()


class Constants:
    def __init__(self) -> None:
        self._known: dict[SSAValue, Array | None] = {}

    def __getitem__(self, value: SSAValue) -> Array | None:
        return solve(value, self._known, _needs, self._folded)

    def _folded(self, value: SSAValue) -> Array | None:
        if isinstance(value.owner, arith.ConstantOp) and not is_tensor(value):
            number = stored(value.owner)
            return number.reshape(()) if number is not None and number.size == 1 else None
        known = [self._known[each] for each in _needs(value)]
        operands = [each for each in known if each is not None]
        if operands and len(operands) == len(known) and isinstance(value, OpResult):
            with suppress(Fault), np.errstate(all="ignore"):
                if kernel := upstream_kernel(value.op):
                    return kernel(*operands)[value.index]
        return None
