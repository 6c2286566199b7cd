"""Decides which contractions keep their packed weights from one call to the next."""

from collections.abc import Collection, Iterable
from functools import cache, partial
from math import inf

from tiledialect.backend.cpu.codegen.contractions import PackedContraction
from tiledialect.backend.cpu.codegen.depthwise import Depthwise
from tiledialect.backend.cpu.codegen.tasks import packed_form
from tiledialect.backend.cpu.processor import LINE_BYTES, Processor
from tiledialect.backend.kernels.normal_form import Address, Launch, launch_of
from tiledialect.backend.kernels.sizes import Counter
from tiledialect.backend.kernels.statements import Function, Write
from tiledialect.backend.kernels.terms import Buffer, affines, loads
from tiledialect.symbolic.expr import Dim, bounds, constants, leaves
from tiledialect.symbolic.order import UpperBounds


def _counters_in(dims: Iterable[Dim]) -> list[Counter] | None:
    """Returns None unless the numbers depend only on loops that all calls run alike."""
    found = dict.fromkeys(leaf for dim in dims for leaf in leaves(dim))
    counters = [each for each in found if isinstance(each, Counter)]
    is_static = all(constants((c.first, c.step, c.iterations)) is not None for c in counters)
    return counters if is_static and len(counters) == len(found) else None


class FrozenWeights:
    def __init__(self, function: Function, frozen: Collection[int], processor: Processor) -> None:
        self._frozen = {function.inputs[position].buffer for position in frozen}
        self._form = cache(partial(packed_form, processor=processor))
        self.panels: dict[Buffer, int] = {}
        """The memory for the packed weights of each write that keeps them, with its bytes."""

    def launch_of(self, write: Write) -> Launch:
        plain = launch_of(write)
        if not (write.term.reduces and self._frozen):
            return plain
        kernel = plain.kernel._replace(kept_panels=len(plain.operands))
        found = self._form(kernel)
        address = None if found is None else self._panels_for(found, plain)
        return plain if address is None else Launch(kernel, [*plain.operands, address])

    def _panels_for(self, found: Depthwise | PackedContraction, launch: Launch) -> Address | None:
        """Each iteration of a loop that reads other weights gets a place of its own."""
        right = found.right.term
        read = [each.detail[0].count for each in loads(right) if each.detail[0].constant is None]
        sources = [launch.operands[each.position] for each in read]
        if not all(isinstance(each, Address) and each.buffer in self._frozen for each in sources):
            return None
        # Memory limits a product with few rows, so weights that would be widened stay as they are.
        matrix = right.axes - found.kept.batch.keys()
        bits = sum(each.bits for each in loads(right) if each.axes >= matrix)
        if bits < right.bits and isinstance(found, PackedContraction):
            return None
        dims = [*read, *found.right_sizes, *[d for each in affines(right) for d in each.dims]]
        counters = _counters_in(map(launch.bound, dims))
        if counters is None or (most := UpperBounds()(launch.bound(found.kept.bytes), {})) == inf:
            return None
        offset: Dim = 0
        # Each place begins at a cache line.
        size = int(most) + -int(most) % LINE_BYTES
        for counter in counters:
            offset += (counter - counter.first) // counter.step * size
            size *= int(bounds(counter.iterations)[1])
        buffer = Buffer("i8", size)
        self.panels[buffer] = size
        return Address(buffer, offset)
