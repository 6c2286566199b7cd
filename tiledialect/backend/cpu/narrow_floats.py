"""Rewrites floats of less than 32 bits as integers of their bits, which is how a CPU holds them.

This is the last step before LLVM, whose builder has no such types. Kernels are chosen before it.
"""

from functools import cache

import numpy as np

from tiledialect.backend.cpu.extremes import rectified
from tiledialect.backend.cpu.processor import Processor
from tiledialect.backend.kernels.terms import (
    Buffer,
    Term,
    bits_of,
    is_narrow_float,
    load,
    make,
    nodes,
)
from tiledialect.runtime.elements import dtype_named
from tiledialect.symbolic.affine import Affine


@cache
def _tables(type: str) -> tuple[Buffer, Buffer]:
    """Lists the f32 of each code of an 8-bit float, and the code for each upper half of an f32."""
    dtype = dtype_named(type)
    with np.errstate(all="ignore"):
        values = np.arange(2**8, dtype=np.uint8).view(dtype).astype(np.float32)
        codes = (np.arange(2**16, dtype=np.uint32) << 16).view(np.float32).astype(dtype)
    return Buffer("f32", values.size, constant=values), Buffer("i8", codes.size, constant=codes)


def _half_widened(bits: Term) -> Term:
    """Widens an f16 without the instruction for it. A denormal is an integer times 2^-24."""
    whole = bits.cast("zext", "i32")
    size = whole & 0x7FFF
    tiny = (size.cast("sitofp", "f32") * 2.0**-24).cast("bitcast", "i32")
    moved = size.apply("shl", 13)
    large = size.compare("uge", 0x7C00).select(moved | 0x7F800000, moved + (112 << 23))
    sign = (whole & 0x8000).apply("shl", 16)
    return (size.compare("ult", 0x400).select(tiny, large) | sign).cast("bitcast", "f32")


def _half_narrowed(single: Term) -> Term:
    """Rounds to f16 without the instruction. Adding 0.5 makes a denormal a multiple of 2^-24."""
    bits = single.cast("bitcast", "i32")
    size = bits & 0x7FFFFFFF
    tiny = (single.call("fabs") + 0.5).cast("bitcast", "i32") - (126 << 23)
    normal = (size - (112 << 23) + 0xFFF + (size.apply("lshr", 13) & 1)).apply("lshr", 13)
    large = single.compare("uno", single).select(0x7E00, normal.call("umin", 0x7C00))
    sign = bits.apply("lshr", 16) & 0x8000
    return (size.compare("ult", 113 << 23).select(tiny, large) | sign).cast("trunc", "i16")


def _widened(bits: Term, type: str, converts_halves: bool) -> Term:
    if type == "f16" and not converts_halves:
        return _half_widened(bits)
    if type == "f16":
        return bits.cast("bitcast", "f16").cast("fpext", "f32")
    if type == "bf16":
        return bits.cast("zext", "i32").apply("shl", 16).cast("bitcast", "f32")
    return load(_tables(type)[0], Affine(), bits.cast("zext", "i64"))


def _rounded_to_odd(wide: Term) -> Term:
    """Rounds an f64 to an f32 that keeps ties apart, so that rounding it again is rounding once."""
    near = wide.cast("fptrunc", "f32")
    back, bits = near.cast("fpext", "f64"), near.cast("bitcast", "i32")
    toward_zero = bits - back.call("fabs").compare("ogt", wide.call("fabs")).cast("zext", "i32")
    return back.compare("one", wide).select(toward_zero | 1, bits).cast("bitcast", "f32")


def _narrowed(term: Term, type: str, converts_halves: bool) -> Term:
    single = term if term.type == "f32" else _rounded_to_odd(term)
    if type == "f16" and not converts_halves:
        return _half_narrowed(single)
    if type == "f16":
        # Without the fence, LLVM may round straight from f64, by a call that cannot be linked.
        return single.call("arithmetic.fence").cast("fptrunc", "f16").cast("bitcast", "i16")
    if type == "bf16":
        return rounded_to_bf16(single)
    bits = single.cast("bitcast", "i32")
    upper = bits.apply("lshr", 16)
    odd = upper | (bits & 0xFFFF).compare("ne", 0).cast("zext", "i32")
    return load(_tables(type)[1], Affine(), odd.cast("zext", "i64"))


def rounded_to_bf16(single: Term) -> Term:
    bits = single.cast("bitcast", "i32")
    nearest = bits + 0x7FFF + (bits.apply("lshr", 16) & 1)
    rounded = single.compare("uno", single).select(bits | 0x400000, nearest)
    return rounded.apply("lshr", 16).cast("trunc", "i16")


def _is_native(rounding: Term, processor: Processor) -> bool:
    """Only a result that is stored gains. One that is widened again is best rounded in place."""
    types = rounding.operands[0].type, rounding.type
    return types == ("f32", "bf16") and processor.rounds_to_bf16


def _is_relu(term: Term) -> bool:
    is_maximum = (term.op, term.detail) == ("intrinsic", "maximum")
    return is_maximum and term.operands[1] is term.like(0) and term.operands[0].op != "accumulator"


def _held_as(type: str) -> str:
    return f"i{bits_of(type)}" if is_narrow_float(type) else type


def as_integers(root: Term, processor: Processor) -> Term:
    """Returns the formula without narrow floats. The buffers that it loads keep their types.

    Since no kernel is chosen after this, a ReLU also gets the form that suits the processor.
    """
    new: dict[Term, Term] = {}
    converts_halves = processor.converts_halves
    for term in nodes(root):
        operands, type = tuple([new[each] for each in term.operands]), _held_as(term.type)
        if term.op == "fpext" and is_narrow_float(source := term.operands[0].type):
            new[term] = _widened(operands[0], source, converts_halves)
        elif term is root and term.op == "fptrunc" and _is_native(term, processor):
            new[term] = make("to_bf16", type, operands)
        elif term.op == "fptrunc" and is_narrow_float(term.type):
            new[term] = _narrowed(operands[0], term.type, converts_halves)
        elif processor.is_x86 and _is_relu(term):
            new[term] = rectified(operands[0])
        elif term.op == "bitcast":
            new[term] = operands[0].cast("bitcast", type)
        elif (type, operands) == (term.type, term.operands):
            new[term] = term
        else:
            new[term] = make(term.op, type, operands, term.detail)
    return new[root]
