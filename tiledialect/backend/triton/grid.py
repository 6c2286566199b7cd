"""Gives each program of a launch its iteration, in an order that suits the second-level cache."""

from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager

from tiledialect.backend.kernels.sizes import Counter, symbols_in
from tiledialect.backend.kernels.statements import Loop, Statement, Write, walk
from tiledialect.backend.kernels.terms import loads
from tiledialect.backend.triton.blocks import Blocks
from tiledialect.backend.triton.source import Operand
from tiledialect.backend.triton.values import Frame
from tiledialect.symbolic.expr import Dim, bounds, substitute
from tiledialect.symbolic.order import at_most
from tiledialect.symbolic.products import product

# Programs that run together take so many rows of a matmul's blocks, so that they share operands.
_GROUP_ROWS = 8


def programs_of(counters: Sequence[Counter]) -> Dim:
    return product(each.iterations for each in counters)


def _loops_in(body: list[Statement]) -> list[Loop]:
    return [each for each in walk(body) if isinstance(each, Loop)]


def _moving_loads(body: list[Statement]) -> set[str]:
    """Returns the symbols in the addresses that a program's loops read anew in each iteration."""
    found: set[str] = set()
    for loop in _loops_in(body):
        for write in (each for each in walk(loop.body) if isinstance(each, Write)):
            for names in (symbols_in(each.affine.dims) for each in loads(write.term)):
                found |= names if names & symbols_in(loop.counters) else set()
    return found


def _lengthens_loops(counter: Counter, body: list[Statement]) -> bool:
    """Whether later iterations have more to do, as under a causal mask."""
    ends = [each.end for loop in _loops_in(body) for each in loop.counters if each.first == 0]
    ends = [end for end in ends if counter.text in symbols_in([end])]

    def at(value: Dim, end: Dim) -> float:
        return bounds(substitute(end, lambda symbol: value if symbol == counter else symbol))[1]

    return any(at(counter.first, end) < bounds(end)[1] for end in ends)


def _count_dots(body: list[Statement]) -> int:
    writes = [each for each in walk(body) if isinstance(each, Write) and each.term.reduces]
    return sum(Blocks(each, is_tile=True).dot is not None for each in writes)


@contextmanager
def entered(
    frame: Frame, counters: Sequence[Counter], body: list[Statement], programs: int | None
) -> Iterator[Operand]:
    """Defines the counters, and gives the iteration's number. So many `programs` share them all."""
    source, integers, moving = frame.source, frame.integers, _moving_loads(body)
    for counter in (each for each in counters if each.iterations == 1):
        integers.define(
            counter, integers.code(counter.first), not integers.fits_32_bits(counter.first)
        )
    # Neighbouring programs then read the same blocks, as the queries of one head do.
    order = [each for each in counters if each.iterations != 1]
    dots = _count_dots(body)
    order.sort(key=lambda each: dots > 1 and each.text not in moving)
    # The operands of a matmul move with the last counter and with some other.
    is_matmul = dots > 0 and len(order) > 1 and symbols_in(order[-2:]) <= moving
    counts = [integers.int32(each.iterations, "blocks") for each in order]
    with ExitStack() as stack:
        number = source.code("tl.program_id(0)", hint="program")
        if programs is not None:
            template = f"tl.range({{}}, {{}}, {programs}, flatten=True)"
            total = integers.int32(programs_of(order), "tiles")
            number = stack.enter_context(source.loop("tile", (), template, number, total))
        rest, numbers = number, list[Operand]()
        if is_matmul and not at_most(order[-1].iterations, _GROUP_ROWS):
            rows = integers.int32(programs_of(order[:-1]), "rows")
            template = f"tl.swizzle2d({{0}} // {{1}}, {{0}} % {{1}}, {{2}}, {{1}}, {_GROUP_ROWS})"
            place = source.code(template, number, counts.pop(), rows, hint="place")
            rest, numbers = source.code("{}[0]", place, hint="row"), [source.code("{}[1]", place)]
        for count in reversed(counts[1:]):
            numbers.insert(0, source.code("{} % {}", rest, count, hint="block"))
            rest = source.code("{} // {}", rest, count, hint="rest")
        for name, counter, block in zip(_names(len(order)), order, [rest, *numbers], strict=False):
            if _lengthens_loops(counter, body):
                # The longest programs start first, so that the last ones to end are short.
                block = source.code("{} - {}", integers.int32(counter.iterations - 1), block)
            if is_wide := integers.is_wide(counter):
                block = source.code("tl.cast({}, tl.int64)", block)
            template = "{0}" + " * {1}" * (counter.step != 1) + " + {2}" * (counter.first != 0)
            ends = map(integers.code, (counter.step, counter.first))
            integers.define(
                counter, value := source.code(template, block, *ends, hint=name), is_wide
            )
            value.is_named = True
        yield number


def _names(count: int) -> list[str]:
    return [*[f"i{position}" for position in range(count - 2)], *"ij"[: min(count, 2)]]
