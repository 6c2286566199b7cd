"""Instructions of AVX-512 that LLVM does not choose by itself. They take vectors of any length."""

from functools import reduce
from typing import Any

from llvmlite import ir

from tiledialect.backend.cpu.codegen.code import I1, I32, BFloatType, Code
from tiledialect.backend.cpu.codegen.memory import shuffled

_CURRENT_ROUNDING, _DENORMAL = 4, 0x20


def _registers(code: Code, vector: Any) -> list[Any]:
    """An instruction takes one whole register, so a vector is cut into several, or repeated."""
    count, width = vector.type.count, 16 if vector.type.element == ir.FloatType() else 8
    return [
        shuffled(code, vector, vector, [(first + i) % count for i in range(width)])
        for first in range(0, count, width)
    ]


def _joined(code: Code, parts: list[Any], count: int) -> Any:
    while parts[1:]:
        pairs = zip(parts[::2], [*parts[1::2], parts[-1]], strict=False)
        parts = [shuffled(code, a, b, range(2 * a.type.count)) for a, b in pairs]
    return shuffled(code, parts[0], parts[0], range(count))


def scaled(code: Code, x: Any, power: Any) -> Any:
    """Returns `x * 2**power`, rounded once."""

    def instruction(x: Any, power: Any) -> Any:
        name = f"llvm.x86.avx512.mask.scalef.{'ps' if x.type.count == 16 else 'pd'}.512"
        every = ir.IntType(x.type.count)(-1)
        return code.external(name, x.type, x, power, x, every, I32(_CURRENT_ROUNDING))

    parts = map(instruction, _registers(code, x), _registers(code, power))
    return _joined(code, list(parts), x.type.count)


def has_denormal(code: Code, singles: Any) -> Any:
    name, mask = "llvm.x86.avx512.fpclass.ps.512", ir.VectorType(I1, 16)
    masks = [code.external(name, mask, each, I32(_DENORMAL)) for each in _registers(code, singles)]
    return code.intrinsic("vector.reduce.or", [mask], I1, reduce(code.builder.or_, masks))


def to_bf16(code: Code, singles: Any) -> Any:
    """Rounds two registers at a time. It takes a denormal as 0."""
    count, name = singles.type.count, "llvm.x86.avx512bf16.cvtne2ps2bf16.512"
    if count % 32:
        return code.builder.fptrunc(singles, ir.VectorType(BFloatType(), count))
    registers, type = _registers(code, singles), ir.VectorType(BFloatType(), 32)
    pairs = zip(registers[1::2], registers[::2], strict=True)
    return _joined(code, [code.external(name, type, high, low) for high, low in pairs], count)
