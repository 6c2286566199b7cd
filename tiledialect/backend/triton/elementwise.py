"""The elementwise ops of formulas, as Triton's expressions."""

from collections.abc import Sequence
from math import e as euler
from math import isfinite, log2

import numpy as np

from tiledialect.backend.kernels.terms import Term, const, is_narrow_float, make, signed_value
from tiledialect.backend.triton.source import Source
from tiledialect.backend.triton.values import Block, Frame
from tiledialect.runtime.elements import dtype_named
from tiledialect.runtime.faults import Fault

_DTYPES = {
    **{f"i{bits}": f"int{bits}" for bits in (1, 8, 16, 32, 64)},
    **{f"f{bits}": f"float{bits}" for bits in (16, 32, 64)},
    "bf16": "bfloat16",
}
_OPERATORS = {
    **dict.fromkeys(("add", "fadd"), "+"),
    **dict.fromkeys(("sub", "fsub"), "-"),
    **dict.fromkeys(("mul", "fmul"), "*"),
    **{"and": "&", "or": "|", "xor": "^", "shl": "<<", "ashr": ">>", "sdiv": "//", "srem": "%"},
    "fdiv": "/",
}
_ON_BOOLEANS = {"add": "^", "sub": "^", "mul": "&", "smax": "&", "smin": "|", "umax": "|"}
_ON_BOOLEANS |= {"umin": "&"}
_UNSIGNED = {
    **{"udiv": "{} // {}", "urem": "{} % {}", "lshr": "{} >> {}"},
    **{"umax": "tl.maximum({}, {})", "umin": "tl.minimum({}, {})"},
}
_SIGNS = {"eq": "==", "ne": "!=", "lt": "<", "le": "<=", "gt": ">", "ge": ">="}
_OPPOSITES = {"lt": ">=", "le": ">", "gt": "<=", "ge": "<"}
_FUNCTIONS = {
    **{name: f"tl.{name}" for name in ("floor", "ceil", "fma", "erf", "sin", "cos", "log", "log2")},
    **{name: name for name in ("maximum", "minimum", "one_plus_tanh", "one_plus_erf")},
    **dict.fromkeys(("maximumnum", "smax"), "tl.maximum"),
    **dict.fromkeys(("minimumnum", "smin"), "tl.minimum"),
    **{"fabs": "tl.abs", "roundeven": "libdevice.rint", "ctpop": "count_ones"},
}


def dtype(type: str) -> str:
    """Raises Fault."""
    if type not in _DTYPES:
        raise Fault(f"the export to Triton has no type for {type}")
    return f"tl.{_DTYPES[type]}"


def torch_dtype(type: str) -> str:
    return "torch.bool" if type == "i1" else dtype(type).replace("tl.", "torch.")


def number_in(constant: Term) -> float:
    bits = np.array(constant.detail, f"uint{constant.bits}")
    with np.errstate(all="ignore"):
        return float(bits.view(dtype_named(constant.type)))


def literal(constant: Term) -> str | None:
    """Returns None where Triton would change the number, as it does -0 and subnormals of f32."""
    if not constant.is_float:
        return str(bool(constant.detail) if constant.bits == 1 else signed_value(constant))
    number = number_in(constant)
    if not isfinite(number):
        return f'float("{number}")'
    if constant.detail and abs(number) < np.finfo(np.float32).tiny:
        return None
    # The shortest text of the greatest f32 is above it, which Triton would take for an f64.
    is_short = constant.type != "f64" and abs(number) < float(np.finfo(np.float32).max)
    return str(np.float32(number)) if is_short else repr(number)


def typed_constant(source: Source, constant: Term) -> Block:
    type, text = dtype(constant.type), literal(constant)
    if text is None or constant.type == "bf16":
        integer = dtype(f"i{constant.bits}")
        code = f"tl.full([], {signed_value(constant)}, {integer}).to({type}, bitcast=True)"
        return Block(source.code(code, hint="number"))
    return Block(source.code(f"tl.full([], {text}, {type})", hint="number"))


def takes_literal(constant: Term) -> bool:
    """Whether a Python number beside a tensor of its type stands for it."""
    if constant.type in ("i32", "i64"):
        return abs(signed_value(constant)) < 2**31
    return constant.type == "f32" and literal(constant) is not None


def expanded(term: Term) -> Term | None:
    """Expresses an op that Triton lacks by other ops."""
    name = term.detail if term.op == "intrinsic" else term.op
    x = term.operands[0]
    if name == "copysign":
        sign, type = 1 << x.bits - 1, f"i{x.bits}"
        size, other = (each.cast("bitcast", type) for each in term.operands)
        return (size & sign - 1 | other & sign).cast("bitcast", x.type)
    if name == "round":
        half = float(np.nextafter(dtype_named(x.type).type(0.5), 0))
        return (x + x.like(half).call("copysign", x)).call("trunc")
    if name == "cttz":
        return (~x & (x - 1)).call("ctpop")
    if name == "ctlz":
        for step in range((x.bits - 1).bit_length()):
            x |= x.apply("lshr", 1 << step)
        return (~x).call("ctpop")
    if name == "fneg":
        # Triton's minus subtracts from 0, and so gives +0 for +0.
        return x * -1
    return None


def quicker(term: Term) -> Term | None:
    """Returns a faster formula that is off by a few ulps of f32, for a result that is rounded."""
    if term.type != "f32":
        return None
    if (term.op, term.detail) == ("math", "exp"):
        (power,), rate = term.operands, log2(euler)
        if power.op == "fmul" and (factor := power.operands[1]).op == "const":
            if abs(number_in(factor)) < 2**64:
                power, rate = power.operands[0], rate * number_in(factor)
        return make("math", "f32", (power * rate,), "exp2")
    if term.op == "fadd" and (one := const(1, "f32")) in term.operands:
        # A GELU has this sum. The function alone would need branches to be exact near 0.
        other = term.operands[term.operands[0] is one]
        if other.op == "math" and other.detail in ("tanh", "erf"):
            return make("math", "f32", other.operands, f"one_plus_{other.detail}")
    divisor = term.operands[-1]
    if term.op == "fdiv" and divisor.op == "const" and 2**-64 < abs(number_in(divisor)) < 2**64:
        return term.operands[0] * (1 / number_in(divisor))
    return None


def cast(frame: Frame, block: Block, type: str, options: str = "") -> Block:
    """A scalar may be a Python number, which has no methods."""
    if (type, options) == ("tl.bfloat16", ""):
        return frame.apply("to_bf16({})", block)
    template = (
        f"{{}}.to({type}{options})" if block.dimensions else f"tl.cast({{}}, {type}{options})"
    )
    return frame.apply(template, block)


def _unsigned(frame: Frame, block: Block, bits: int) -> Block:
    return block if bits == 1 else cast(frame, block, f"tl.uint{bits}")


def _converted(frame: Frame, term: Term, block: Block) -> Block:
    source, type = term.operands[0], dtype(term.type)
    if term.op == "bitcast":
        return cast(frame, block, type, ", bitcast=True")
    if term.op == "trunc" and term.bits == 1:
        return frame.apply("({} & 1) != 0", block)
    if source.type == "i1" and term.op in ("sext", "sitofp"):
        return frame.apply("-{}", cast(frame, block, type))
    if term.op in ("zext", "uitofp"):
        block = _unsigned(frame, block, source.bits)
    elif term.op == "fptoui":
        block = _unsigned(frame, block, term.bits)
    elif source.type == "f64" and is_narrow_float(term.type):
        block = cast(frame, block, "tl.float32")
    return cast(frame, block, type)


def _compared(frame: Frame, term: Term, blocks: Sequence[Block]) -> Block:
    predicate, bits = term.detail, term.operands[0].bits
    if term.op == "icmp":
        if bits == 1:
            negated = predicate[0] == "s"
            blocks = [cast(frame, each, "tl.int32") for each in blocks][:: -1 if negated else 1]
        elif predicate[0] == "u":
            blocks = [_unsigned(frame, each, bits) for each in blocks]
        return frame.apply(f"{{}} {_SIGNS[predicate[-2:]]} {{}}", *blocks, hint="holds")
    templates = {
        **{"ord": "({0} == {0}) & ({1} == {1})", "uno": "({0} != {0}) | ({1} != {1})"},
        **{"one": "({0} < {1}) | ({0} > {1})", "ueq": "(({0} < {1}) | ({0} > {1})) == 0"},
        **{"true": "({0} < {0}) == 0", "false": "{0} < {0}", "une": "{0} != {1}"},
        **{f"u{name}": f"({{0}} {sign} {{1}}) == 0" for name, sign in _OPPOSITES.items()},
    }
    template = templates.get(predicate) or f"{{}} {_SIGNS[predicate[1:]]} {{}}"
    if predicate == "uno" and blocks[0] == blocks[1]:
        template = "{0} != {0}"
    return frame.apply(template, *blocks, hint="holds")


def computed(frame: Frame, term: Term, blocks: Sequence[Block], is_quick: bool) -> Block:
    """Applies one op to the blocks of its operands. With `is_quick`, f32 may be a few ulps off."""
    name = term.detail if term.op in ("intrinsic", "math") else term.op
    if term.op == "select":
        return frame.apply("tl.where({}, {}, {})", *blocks)
    if term.op in ("icmp", "fcmp"):
        return _compared(frame, term, blocks)
    if term.op not in ("intrinsic", "math") and len(blocks) == 1:
        return _converted(frame, term, blocks[0])
    if term.type == "i1":
        if name in ("shl", "lshr", "ashr", "ctpop"):
            return blocks[0]
        return frame.logical(_ON_BOOLEANS.get(name) or _OPERATORS[name], blocks)
    if name in _UNSIGNED:
        unsigned = [_unsigned(frame, each, term.bits) for each in blocks]
        return cast(frame, frame.apply(_UNSIGNED[name], *unsigned), dtype(term.type))
    if name == "fdiv" and term.type == "f32" and not is_quick:
        return frame.apply("tl.div_rn({}, {})", *blocks)
    if name in _OPERATORS:
        return frame.apply(f"{{}} {_OPERATORS[name]} {{}}", *blocks)
    if name == "sqrt":
        function = "tl.sqrt_rn" if term.type == "f32" and not is_quick else "tl.sqrt"
    elif name == "exp2" and is_quick:
        function = "tl.exp2"
    else:
        function = _FUNCTIONS.get(name, f"libdevice.{name}")
    return frame.apply(f"{function}({', '.join(['{}'] * len(blocks))})", *blocks)
