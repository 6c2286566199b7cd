"""Instructions of AVX-512 that LLVM does not choose by itself. They take vectors of any length."""

from collections.abc import Callable
from typing import Any

from llvmlite import ir

from tiledialect.backend.cpu.codegen.code import I1, I32, Code
from tiledialect.backend.cpu.codegen.memory import shuffled

_CURRENT_ROUNDING, _DENORMAL = 4, 0x20


def _by_registers(code: Code, instruction: Callable[..., Any], *vectors: Any) -> Any:
    """An instruction takes one whole register, so a vector is cut into several, or repeated."""
    count = vectors[0].type.count
    width = 16 if vectors[0].type.element == ir.FloatType() else 8
    parts = []
    for first in range(0, count, width):
        lanes = [(first + i) % count for i in range(width)]
        parts.append(instruction(*[shuffled(code, each, each, lanes) for each in vectors]))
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

    return _by_registers(code, instruction, x, power)


def has_denormal(code: Code, singles: Any) -> Any:
    def instruction(x: Any) -> Any:
        name = "llvm.x86.avx512.fpclass.ps.512"
        return code.external(name, ir.VectorType(I1, x.type.count), x, I32(_DENORMAL))

    found = _by_registers(code, instruction, singles)
    return code.intrinsic("vector.reduce.or", [found.type], I1, found)
