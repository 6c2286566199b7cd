"""Defines the loops of each named op of `linalg`, and the body that its name stands for."""

import re
from collections.abc import Callable, Sequence
from typing import NamedTuple

from xdsl.dialects.builtin import (
    AnyFloat,
    ComplexType,
    FloatAttr,
    IndexType,
    IntegerAttr,
    IntegerType,
    f64,
    i1,
    i32,
    i64,
)
from xdsl.ir import Attribute, Block, Operation, SSAValue
from xdsl.ir.affine import AffineExpr, AffineMap


class Named(NamedTuple):
    """`axes` gives the loops in order, then those along each operand's axes. `-` is a scalar.

    `D`, `H` and `W` are windows: `H` is `h * stride + y * dilation`, and so on with `z` and `x`.
    Without `axes`, the op is elementwise.
    """

    body: str
    axes: str = ""


def _products(**axes: str) -> dict[str, Named]:
    return {name: Named("product", each) for name, each in axes.items()}


NAMED = _products(
    dot="k k k -",
    matvec="mk mk k m",
    vecmat="nk k kn n",
    matmul="mnk mk kn mn",
    batch_matvec="bmk bmk bk bm",
    batch_vecmat="bnk bk bkn bn",
    batch_matmul="bmnk bmk bkn bmn",
    batch_reduce_matmul="bmnk bmk bkn mn",
    mmt4d="mnkpqr mkpr nkqr mnpq",
    batch_mmt4d="bmnkpqr bmkpr bnkqr bmnpq",
    conv_1d="wx W x w",
    conv_2d="hwyx HW yx hw",
    conv_3d="dhwzyx DHW zyx dhw",
    conv_1d_nwc_wcf="nwfxc nWc xcf nwf",
    conv_1d_ncw_fcw="nfwcx ncW fcx nfw",
    conv_2d_nhwc_hwcf="nhwfyxc nHWc yxcf nhwf",
    conv_2d_nhwc_fhwc="nhwfyxc nHWc fyxc nhwf",
    conv_2d_nchw_fchw="nfhwcyx ncHW fcyx nfhw",
    conv_2d_ngchw_fgchw="ngfhwcyx ngcHW fgcyx ngfhw",
    conv_2d_ngchw_gfchw="ngfhwcyx ngcHW gfcyx ngfhw",
    conv_2d_nhwgc_gfhwc="nhwgfyxc nHWgc gfyxc nhwgf",
    conv_3d_ndhwc_dhwcf="ndhwfzyxc nDHWc zyxcf ndhwf",
    conv_3d_ncdhw_fcdhw="nfdhwczyx ncDHW fczyx nfdhw",
    depthwise_conv_1d_nwc_wc="nwcx nWc xc nwc",
    depthwise_conv_1d_ncw_cw="nwcx ncW cx ncw",
    depthwise_conv_1d_nwc_wcm="nwcmx nWc xcm nwcm",
    depthwise_conv_2d_nhwc_hwc="nhwcyx nHWc yxc nhwc",
    depthwise_conv_2d_nchw_chw="nhwcyx ncHW cyx nchw",
    depthwise_conv_2d_nhwc_hwcm="nhwcmyx nHWc yxcm nhwcm",
    depthwise_conv_3d_ndhwc_dhwc="ndhwzyxc nDHWc zyxc ndhwc",
    depthwise_conv_3d_ncdhw_cdhw="ndhwzyxc ncDHW czyx ncdhw",
    depthwise_conv_3d_ndhwc_dhwcm="ndhwmzyxc nDHWc zyxcm ndhwcm",
    contract="",
)
for _name in [
    "matmul",
    "batch_matmul",
    "conv_2d_nhwc_hwcf",
    "conv_2d_nhwc_fhwc",
    "conv_2d_nchw_fchw",
    "conv_2d_ngchw_gfchw",
    "conv_2d_nhwgc_gfhwc",
    "conv_3d_ndhwc_dhwcf",
    "depthwise_conv_2d_nhwc_hwc",
    "depthwise_conv_2d_nhwc_hwcm",
]:
    # The two zero points stand before the output.
    NAMED[f"quantized_{_name}" if "matmul" in _name else f"{_name}_q"] = Named(
        "quantized", " - - ".join(NAMED[_name].axes.rsplit(" ", 1))
    )
for _layout, _axes, _kinds in (
    ("nwc", "nwcx nWc x nwc", "sum max min max_unsigned min_unsigned"),
    ("ncw", "ncwx ncW x ncw", "sum max"),
    ("nhwc", "nhwcyx nHWc yx nhwc", "sum max min max_unsigned min_unsigned"),
    ("nchw", "nchwyx ncHW yx nchw", "sum max"),
    ("ndhwc", "ndhwczyx nDHWc zyx ndhwc", "sum max min"),
):
    NAMED |= {f"pooling_{_layout}_{kind}": Named(f"pool {kind}", _axes) for kind in _kinds.split()}
_UNARY = "abs ceil erf exp floor log negf reciprocal round rsqrt sqrt square tanh"
_OTHER_ELEMENTWISE = "add sub mul div div_unsigned max min powf select copy fill elementwise"
NAMED |= {name: Named(name) for name in f"{_UNARY} {_OTHER_ELEMENTWISE}".split()}
NAMED["fill_rng_2d"] = Named("random", "mn - - - mn")

_WINDOWS = {"D": "dz", "H": "hy", "W": "wx"}


def takes_steps(named: Named) -> bool:
    """Tells whether it has `strides` and `dilations`. Convolutions without a batch do not."""
    return bool(count_windows(named)) and "n" in named.axes


def count_windows(named: Named) -> int:
    return len(re.findall("[DHW]", named.axes))


def maps_of(named: Named, strides: Sequence[int], dilations: Sequence[int]) -> list[AffineMap]:
    loops, *operands = named.axes.split()
    steps = iter(zip(strides, dilations, strict=True))

    def expr(letter: str) -> AffineExpr:
        if letter not in _WINDOWS:
            return AffineExpr.dimension(loops.index(letter))
        position, offset = map(expr, _WINDOWS[letter])
        stride, dilation = next(steps)
        return position * stride + offset * dilation

    return [AffineMap(len(loops), 0, tuple(map(expr, axes.strip("-")))) for axes in operands]


# Each entry has the op for floats, for integers, for i1 and for complex numbers.
_BINARY = {
    "add": ("arith.addf", "arith.addi", "arith.ori", "complex.add"),
    "sub": ("arith.subf", "arith.subi", None, "complex.sub"),
    "mul": ("arith.mulf", "arith.muli", "arith.andi", "complex.mul"),
    "div": ("arith.divf", "arith.divsi", None, "complex.div"),
    "div_unsigned": (None, "arith.divui", None, None),
    "max": ("arith.maximumf", "arith.maxsi", "arith.maxsi", None),
    "min": ("arith.minimumf", "arith.minsi", "arith.minsi", None),
    "max_unsigned": ("arith.maximumf", "arith.maxui", "arith.maxui", None),
    "min_unsigned": ("arith.minimumf", "arith.minui", "arith.minui", None),
    "powf": ("math.powf", None, None, None),
}


class NamedOpBody:
    """Builds the block of a named op. Raises ValueError for types that MLIR refuses too."""

    def __init__(
        self, types: Sequence[Attribute], class_of: Callable[[str], type[Operation]], unsigned: bool
    ) -> None:
        self.block, self._class_of, self._unsigned = Block(arg_types=types), class_of, unsigned

    def _add(
        self, name: str, result: Attribute, *operands: SSAValue, **properties: Attribute
    ) -> SSAValue:
        op = self._class_of(name).create(
            operands=operands, result_types=[result], properties=properties
        )
        self.block.add_op(op)
        return op.results[0]

    def _cast(self, value: SSAValue, to: Attribute) -> SSAValue:
        source, sign = value.type, "u" if self._unsigned else "s"
        if source == to:
            return value
        if isinstance(source, IndexType) != isinstance(to, IndexType):
            if isinstance(source, IntegerType) or isinstance(to, IntegerType):
                return self._add("arith.index_cast", to, value)
        if isinstance(source, IntegerType) and isinstance(to, AnyFloat):
            return self._add(f"arith.{sign}itofp", to, value)
        if isinstance(source, AnyFloat) and isinstance(to, IntegerType):
            return self._add(f"arith.fpto{sign}i", to, value)
        if (
            isinstance(source, AnyFloat)
            and isinstance(to, AnyFloat)
            and source.bitwidth != to.bitwidth
        ):
            return self._add(
                "arith.extf" if to.bitwidth > source.bitwidth else "arith.truncf", to, value
            )
        if (
            isinstance(source, IntegerType)
            and isinstance(to, IntegerType)
            and source.bitwidth != to.bitwidth
        ):
            return self._add(
                f"arith.ext{sign}i" if to.bitwidth > source.bitwidth else "arith.trunci", to, value
            )
        if isinstance(to, ComplexType):
            return self._complex(value, to)
        raise ValueError(f"elements of {source} cannot be cast to {to}")

    def _complex(self, value: SSAValue, to: ComplexType) -> SSAValue:
        part = to.element_type
        assert isinstance(part, AnyFloat), "expected complex floats"
        if isinstance(source := value.type, ComplexType):
            halves = [
                self._add(f"complex.{half}", source.element_type, value) for half in ("re", "im")
            ]
        else:
            halves = [value, self._add("arith.constant", part, value=FloatAttr(0, part))]
        return self._add("complex.create", to, *[self._cast(half, part) for half in halves])

    def _binary(self, name: str, a: SSAValue, b: SSAValue) -> SSAValue:
        element = a.type
        kinds = (
            isinstance(element, AnyFloat),
            element != i1 and isinstance(element, IntegerType | IndexType),
            element == i1,
            isinstance(element, ComplexType),
        )
        chosen = next((op for op, fits in zip(_BINARY[name], kinds, strict=True) if fits), None)
        if chosen is None:
            raise ValueError(f"elements of {element} have no '{name}'")
        return self._add(chosen, element, a, b)

    def _unary(self, name: str, a: SSAValue) -> SSAValue:
        if not isinstance(a.type, AnyFloat):
            raise ValueError(f"elements of {a.type} have no '{name}'")
        if name == "square":
            return self._binary("mul", a, a)
        if name == "reciprocal":
            return self._binary(
                "div", self._add("arith.constant", a.type, value=FloatAttr(1, a.type)), a
            )
        return self._add(
            {"abs": "math.absf", "negf": "arith.negf"}.get(name, f"math.{name}"), a.type, a
        )

    def _random(self, low: SSAValue, high: SSAValue, seed: SSAValue) -> SSAValue:
        def constant(number: int, to: Attribute) -> SSAValue:
            return self._cast(self._add("arith.constant", i64, value=IntegerAttr(number, i64)), to)

        def index(loop: int) -> SSAValue:
            return self._cast(
                self._add("linalg.index", IndexType(), dim=IntegerAttr(loop, i64)), i32
            )

        middle, column, row = constant(2**31 - 1, f64), index(1), index(0)
        for position in (row, column):
            seed = self._binary(
                "mul", self._binary("add", position, seed), constant(1103515245, i32)
            )
            seed = self._binary("add", seed, constant(12345, i32))
        shifted, width = (
            self._binary("add", middle, self._cast(seed, f64)),
            self._binary("sub", high, low),
        )
        scale = self._add("arith.constant", f64, value=FloatAttr(2.3283064e-10, f64))
        return self._binary(
            "add", self._binary("mul", shifted, self._binary("mul", width, scale)), low
        )

    def result(self, body: str) -> SSAValue:
        *inputs, output = self.block.args
        kind, _, combiner = body.removesuffix("_signed").partition(" ")
        if kind in ("copy", "fill"):
            return self._cast(inputs[0], output.type)
        if kind == "random":
            return self._cast(self._random(*inputs), output.type)
        if kind == "select":
            return self._add("arith.select", output.type, *inputs)
        if kind == "pool":
            self._unsigned = combiner.endswith("unsigned")
            return self._binary(
                combiner.replace("sum", "add"), output, self._cast(inputs[0], output.type)
            )
        if kind in ("product", "quantized"):
            factors = []
            for operand in (inputs[0::2], inputs[1::2]):
                value, *zero_point = (self._cast(each, output.type) for each in operand)
                factors.append(self._binary("sub", value, *zero_point) if zero_point else value)
            return self._binary("add", output, self._binary("mul", *factors))
        return self._binary(kind, *inputs) if kind in _BINARY else self._unary(kind, *inputs)


def count_inputs(body: str) -> int:
    kind = body.removesuffix("_signed").partition(" ")[0]
    others = {"random": 3, "select": 3, "quantized": 4, "product": 2, "pool": 2}
    return 2 if kind in _BINARY else others.get(kind, 1)
