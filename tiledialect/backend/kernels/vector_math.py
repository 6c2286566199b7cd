"""Elementary functions as formulas without branches, within 4 units of the last place."""

from collections.abc import Callable
from decimal import Decimal
from functools import cache, partial
from math import inf

from tiledialect.backend.kernels import angles, error_functions, exponentials
from tiledialect.backend.kernels.approximations import LOG2_E, LOG10_E
from tiledialect.backend.kernels.terms import Term, const, make, nodes


def _fmod(x: Term, y: Term) -> Term:
    """Exact in f64, as long as rounding adds at most 1 to the quotient."""
    a, b = (each.call("fabs").cast("fpext", "f64") for each in (x, y))
    quotient = (a / b).call("trunc")
    rest = quotient.call("fma", -b, a)
    value = rest.compare("olt", 0).select(rest + b, rest).cast("fptrunc", x.type)
    is_plain = quotient.compare("olt", 2**52) & b.compare("olt", inf)
    return make("libm_where", x.type, (~is_plain, x, y, value.call("copysign", x)), "fmod")


def _logarithm(scale: Decimal, x: Term) -> Term:
    """It is computed with more bits than its type has, so that whole powers come out exact."""
    if x.type == "f64":
        return exponentials.scaled_log(x, scale)
    return (exponentials.log(x.cast("fpext", "f64")) * float(scale)).cast("fptrunc", "f32")


_FORMULAS: dict[str, Callable[..., Term]] = {
    "exp": exponentials.exp,
    "exp2": exponentials.exp2,
    "expm1": exponentials.expm1,
    "log": exponentials.log,
    "log1p": exponentials.log1p,
    "log2": partial(_logarithm, LOG2_E),
    "log10": partial(_logarithm, LOG10_E),
    "pow": exponentials.power,
    "sinh": exponentials.sinh,
    "cosh": exponentials.cosh,
    "tanh": exponentials.tanh,
    "asinh": exponentials.asinh,
    "acosh": exponentials.acosh,
    "atanh": exponentials.atanh,
    **{name: partial(angles.circular, name) for name in ("sin", "cos", "tan")},
    "asin": lambda x: angles.atan2(x, angles.other_leg(x)),
    "acos": lambda x: angles.atan2(angles.other_leg(x), x),
    "atan": lambda x: angles.atan2(x, x.like(1)),
    "atan2": angles.atan2,
    "erf": error_functions.erf,
    "erfc": error_functions.erfc,
    "fmod": _fmod,
}


@cache
def formula(name: str, type: str, arity: int) -> tuple[list[Term], list[Term]]:
    """Stand-ins for the operands, and the nodes that follow from them, with the result last.

    `libm` calls that function for each lane, in f64. `libm_where` does so if a lane asks for it.
    `scaled` is its first operand times two to the power of its second, and equals its third.
    """
    operands = [make("operand", type, (), position) for position in range(arity)]
    own = _FORMULAS.get(name)
    root = own(*operands) if own else make("libm", type, tuple(operands), name)
    return operands, [term for term in nodes(root) if term.op != "operand"]


def integer_power(x: Term, exponent: int) -> Term:
    """For an exponent from 0 to 4, where a few roundings do no harm."""
    if exponent < 2:
        return x if exponent else const(1, x.type)
    return integer_power(x, exponent // 2) * integer_power(x, exponent - exponent // 2)
