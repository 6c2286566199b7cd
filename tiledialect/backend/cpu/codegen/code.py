"""A function of LLVM IR while it is written: loops, addresses, and arithmetic on indices."""

from __future__ import annotations

import operator
from collections import defaultdict
from collections.abc import Callable, Hashable, Iterator, MutableMapping, Sequence
from contextlib import contextmanager
from hashlib import sha256
from math import inf, prod
from typing import Any, TypeAlias

from llvmlite import ir

from tiledialect.runtime.elements import Array
from tiledialect.symbolic.expr import Binary, Clip, Dim, Expr, Extreme, Sum, Symbol, bounds

I1, I8, I32, I64 = map(ir.IntType, (1, 8, 32, 64))
POINTER, VOID = ir.PointerType(), ir.VoidType()
_FLOATS = {"f16": ir.HalfType(), "f32": ir.FloatType(), "f64": ir.DoubleType()}


class BFloatType(ir.Type):  # type: ignore[misc]
    """LLVM has this type, and llvmlite's builder lacks it."""

    def __eq__(self, other: object) -> bool:
        return isinstance(other, BFloatType)

    def __hash__(self) -> int:
        return hash(BFloatType)

    def _to_string(self) -> str:
        return "bfloat"


def scalar_type(name: str) -> Any:
    return _FLOATS.get(name) or ir.IntType(int(name[1:]))


def splat(type: Any, bits: int) -> Any:
    """Returns a constant vector with these bits in each lane."""
    width = _width(type.element)
    text = f"splat (i{width} {bits - (bits >> width - 1 << width) if width > 1 else bits})"
    is_integer = isinstance(type.element, ir.IntType)
    constant = ir.FormattedConstant(
        I8, text if is_integer else f"bitcast (<{type.count} x i{width}> {text} to {type})"
    )
    # Given a vector's type at once, llvmlite would take the text for the value of each lane.
    constant.type = type
    return constant


def _width(type: Any) -> int:
    return int(name_of(type)[1:])


def name_of(type: Any) -> str:
    if isinstance(type, ir.VectorType):
        return f"v{type.count}{name_of(type.element)}"
    return (
        "p0" if type == POINTER else next((n for n, t in _FLOATS.items() if t == type), str(type))
    )


class Number:
    """An i64 at run time. Addresses of data are numbers too."""

    def __init__(self, code: Code, value: Any) -> None:
        self.code, self.value = code, value

    def _apply(self, instruction: str, other: Index) -> Number:
        builder = self.code.builder
        return Number(self.code, getattr(builder, instruction)(self.value, value_of(other)))

    def __add__(self, other: Index) -> Index:
        return self if other == 0 else self._apply("add", other)

    def __mul__(self, other: Index) -> Index:
        return self if other == 1 else 0 if other == 0 else self._apply("mul", other)

    __radd__, __rmul__ = __add__, __mul__

    def __sub__(self, other: Index) -> Index:
        return self if other == 0 else self._apply("sub", other)

    def __rsub__(self, other: int) -> Index:
        return Number(self.code, self.code.builder.sub(value_of(other), self.value))

    def __floordiv__(self, other: Index) -> Index:
        """Both numbers must be at least 0."""
        return self if other == 1 else self._apply("udiv", other)

    def __rfloordiv__(self, other: int) -> Index:
        return other and Number(self.code, I64(other)) // self

    def __mod__(self, other: Index) -> Index:
        return 0 if other == 1 else self._apply("urem", other)

    def __rmod__(self, other: int) -> Index:
        return other and Number(self.code, I64(other)) % self


Index: TypeAlias = int | Number


def value_of(index: Index) -> Any:
    return I64((index + 2**63) % 2**64 - 2**63) if isinstance(index, int) else index.value


class Code:
    def __init__(
        self, module: Any, name: str, arguments: Sequence[Any], result: Any = VOID
    ) -> None:
        self.module = module
        self.function = ir.Function(module, ir.FunctionType(result, arguments), name)
        self.function.attributes.add("nounwind")
        self.function.attributes.add("noinline")
        self._entry = ir.IRBuilder(self.function.append_basic_block())
        self.builder = ir.IRBuilder(self.function.append_basic_block())
        self._entry.position_before(self._entry.branch(self.builder.block))
        self.arguments: list[Any] = [
            Number(self, each) if each.type == I64 else each for each in self.function.args
        ]

    def call(self, function: Any, *arguments: Any) -> Any:
        given = [value_of(each) if isinstance(each, int | Number) else each for each in arguments]
        return self.builder.call(function, given)

    def call_address(self, address: Any, result: Any, *arguments: Any) -> Any:
        given = [value_of(each) if isinstance(each, int | Number) else each for each in arguments]
        callee = ir.FormattedConstant(POINTER, address.get_reference())
        callee.function_type = ir.FunctionType(result, [each.type for each in given])
        return self.builder.call(callee, given)

    def external(self, name: str, result: Any, *arguments: Any) -> Any:
        type = ir.FunctionType(result, [each.type for each in arguments])
        function = self.module.globals.get(name) or ir.Function(self.module, type, name)
        return self.builder.call(function, arguments)

    def intrinsic(self, name: str, overloads: Sequence[Any], result: Any, *arguments: Any) -> Any:
        return self.external(".".join(["llvm", name, *map(name_of, overloads)]), result, *arguments)

    def prefetch(self, pointer: Any) -> None:
        """Fetches a line into the second cache, for reading. Any address will do."""
        self.intrinsic("prefetch", [POINTER], ir.VoidType(), pointer, I32(0), I32(2), I32(1))

    def local(self, type: Any, count: int | None = None) -> Any:
        """Allocates memory on the stack."""
        slot = self._entry.alloca(type if count is None else ir.ArrayType(type, count))
        slot.type, slot.align = POINTER, 64 if count else None
        return slot

    def constant(self, array: Array) -> Any:
        """Returns the address of a copy in the module's read-only data."""
        content = array.tobytes()
        name = f"data.{sha256(content).hexdigest()}"
        if (data := self.module.globals.get(name)) is None:
            data = ir.GlobalVariable(self.module, ir.ArrayType(I8, len(content)), name)
            data.initializer = ir.Constant(data.value_type, bytearray(content))
            data.global_constant, data.linkage, data.align = True, "private", 8
        return ir.FormattedConstant(POINTER, data.get_reference())

    def moved(self, pointer: Any, bytes: Index) -> Any:
        return (
            pointer if bytes == 0 else self.builder.gep(pointer, [value_of(bytes)], source_etype=I8)
        )

    def word(self, words: Any, position: Index) -> Number:
        return Number(self, self.builder.load(self.moved(words, position * 8), typ=I64, align=1))

    def pointer(self, words: Any, position: Index) -> Any:
        return self.builder.load(self.moved(words, position * 8), typ=POINTER)

    def set_word(self, words: Any, position: Index, value: Any) -> None:
        given = value_of(value) if isinstance(value, int | Number) else value
        self.builder.store(given, self.moved(words, position * 8))

    def compare(self, left: Index, sign: str, right: Index) -> Any:
        return self.builder.icmp_signed(sign, value_of(left), value_of(right))

    def select(self, condition: Any, then: Index, otherwise: Index) -> Number:
        return Number(self, self.builder.select(condition, value_of(then), value_of(otherwise)))

    def least(self, a: Index, b: Index) -> Index:
        if isinstance(a, int) and isinstance(b, int):
            return min(a, b)
        return self.select(self.compare(a, "<", b), a, b)

    def greatest(self, a: Index, b: Index) -> Index:
        return self.select(self.compare(a, ">", b), a, b)

    @contextmanager
    def repeat(self, goes_on: Callable[[], Any] = lambda: I1(1)) -> Iterator[None]:
        builder = self.builder
        head, body, after = (builder.append_basic_block() for _ in range(3))
        builder.branch(head)
        builder.position_at_end(head)
        builder.cbranch(goes_on(), body, after)
        builder.position_at_end(body)
        yield
        builder.branch(head)
        builder.position_at_end(after)

    @contextmanager
    def count(self, first: Index, end: Index, step: Index = 1) -> Iterator[Index]:
        if isinstance(first, int) and isinstance(end, int) and isinstance(step, int):
            if first < end <= first + step:
                yield first
                return
        counter = self.local(I64)
        self.set_word(counter, 0, first)
        with self.repeat(lambda: self.compare(self.word(counter, 0), "<", end)):
            index = self.word(counter, 0)
            yield index
            self.builder.store(
                self.builder.add(index.value, value_of(step), flags=["nsw"]), counter
            )

    def return_if(self, condition: Any) -> None:
        with self.builder.if_then(condition, likely=False):
            self.builder.ret_void()

    def finish(self, result: Any = None) -> Any:
        if result is None:
            self.builder.ret_void()
        else:
            self.builder.ret(result)
        return self.function


_OVERFLOW = "a size or an offset is past 2^63 - 1"


def _may_overflow(dim: Expr) -> bool:
    """Whether the bounds of its operands let a sum or a product, or a part of one, overflow."""
    sizes = [max(map(abs, bounds(each))) for each in dim.operands]
    if not isinstance(dim, Sum):
        return prod(sizes) >= 2**63 or inf in sizes
    terms = zip(sizes, dim.coefficients, strict=True)
    return abs(dim.constant) + sum(size * abs(factor) for size, factor in terms) >= 2**63


class Evaluator:
    """Computes sizes and offsets, each once.

    With `checks`, `faults` collects for each message the conditions under which one has no value.
    `known` has the values of earlier evaluators whose code always runs before this one's.
    """

    def __init__(
        self,
        code: Code,
        symbol: Callable[[Symbol], Index],
        checks: bool = False,
        known: MutableMapping[Hashable, Index] | None = None,
    ) -> None:
        self._code, self._symbol, self._checks = code, symbol, checks
        self._known = {} if known is None else known
        self.faults: dict[str, list[Any]] = defaultdict(list)

    def __call__(self, dim: Dim) -> Index:
        if isinstance(dim, int):
            if self._checks and abs(dim) >= 2**63:
                self.faults[_OVERFLOW].append(I1(1))
            return dim
        if dim not in self._known:
            self._known[dim] = self._symbol(dim) if isinstance(dim, Symbol) else self._computed(dim)
        return self._known[dim]

    def _arithmetic(self, name: str, a: Index, b: Index, dim: Expr) -> Index:
        code = self._code
        is_trivial = name != "sub" and {a, b} & {int(name == "mul")}
        if not self._checks or is_trivial or not _may_overflow(dim):
            result: Index = getattr(operator, name)(a, b)
            return result
        pair = ir.LiteralStructType([I64, I1])
        both = code.intrinsic(f"s{name}.with.overflow", [I64], pair, value_of(a), value_of(b))
        self.faults[_OVERFLOW].append(code.builder.extract_value(both, 1))
        return Number(code, code.builder.extract_value(both, 0))

    def _computed(self, dim: Any) -> Index:
        code, (total, *others) = self._code, map(self, dim.operands)
        if isinstance(dim, Sum):
            terms, total = [total, *others], dim.constant
            for term, coefficient in zip(terms, dim.coefficients, strict=True):
                if coefficient == -1:
                    total = self._arithmetic("sub", total, term, dim)
                else:
                    scaled = self._arithmetic("mul", term, coefficient, dim)
                    total = self._arithmetic("add", total, scaled, dim)
        elif isinstance(dim, Clip):
            total = total if dim.floor is None else code.greatest(total, dim.floor)
            total = total if dim.cap is None else code.least(total, dim.cap)
        elif isinstance(dim, Extreme):
            for other in others:
                total = (code.greatest if dim.greatest else code.least)(total, other)
        elif dim.operator == "*":
            total = self._arithmetic("mul", total, others[0], dim)
        else:
            total = self._divided(dim, total, others[0])
        return total

    def _divided(self, dim: Binary, dividend: Index, divisor: Index) -> Index:
        code = self._code
        if bounds(dim.operands[1])[0] < 1:
            self.faults["a divisor is not positive"].append(code.compare(divisor, "<", 1))
            divisor = code.greatest(divisor, 1)
        if bounds(dim.operands[0])[0] >= 0:
            if dim.operator == "mod":
                return dividend % divisor
            # Two naturals below 2^63 cannot overflow an unsigned sum.
            return (dividend + (divisor - 1) if dim.operator == "ceildiv" else dividend) // divisor
        quotient = Number(code, code.builder.sdiv(value_of(dividend), value_of(divisor)))
        rest = dividend - quotient * divisor
        if dim.operator == "ceildiv":
            return quotient + code.select(code.compare(rest, ">", 0), 1, 0)
        is_below = code.select(code.compare(rest, "<", 0), 1, 0)
        return rest + is_below * divisor if dim.operator == "mod" else quotient - is_below
