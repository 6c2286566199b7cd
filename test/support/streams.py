"""Attention and its kin as plain linalg, written by index letters, with references in numpy."""

import re
from typing import NamedTuple

import numpy as np

LOWEST = float(np.finfo(np.float32).min)
_NUMBERS = {"ninf": "0xFF800000", "inf": "0x7F800000", "lowest": "-3.40282347E+38"}


class Value(NamedTuple):
    name: str
    axes: str
    element: str


class Program:
    """With `dynamic`, those letters are `?` axes."""

    def __init__(self, sizes, dynamic=""):
        self.sizes, self._dynamic, self._arguments, self._lines = sizes, dynamic, [], []

    def type(self, axes, element):
        sizes = ["?" if axis in self._dynamic else str(self.sizes[axis]) for axis in axes]
        return f"tensor<{'x'.join([*sizes, element])}>"

    def _op(self, text):
        self._lines.append(f"%v{len(self._lines)} = {text}")
        return f"%v{len(self._lines) - 1}"

    def argument(self, axes, element="f32"):
        self._arguments.append(Value(f"%arg{len(self._arguments)}", axes, element))
        return self._arguments[-1]

    def _size(self, axis):
        source = next(each for each in self._arguments if axis in each.axes)
        position = self._op(f"arith.constant {source.axes.index(axis)} : index")
        return self._op(f"tensor.dim {source.name}, {position} : {self.type(*source[1:])}")

    def generic(self, axes, body, *inputs, element="f32", start=None):
        """The inputs are `%a` to `%d`, the output is `%o`, and `%i` is the index along `i`.

        Each op of the body gives `%0`, `%1` and so on. `$1.0` is a constant of f32.
        """
        loops = "".join(dict.fromkeys(axes + "".join(each.axes for each in inputs)))
        sizes = ", ".join(self._size(axis) for axis in axes if axis in self._dynamic)
        output = self._op(f"tensor.empty({sizes}) : {self.type(axes, element)}")
        if isinstance(start, Value):
            output = start.name
        elif start is not None:
            number = self._op(f"arith.constant {_NUMBERS.get(start, start)} : {element}")
            type = self.type(axes, element)
            output = self._op(
                f"linalg.fill ins({number} : {element}) outs({output} : {type}) -> {type}"
            )
        body = re.sub(
            r"\$([-\w.]+)(?::(\w+))?",
            lambda m: self._op(f"arith.constant {_NUMBERS.get(m[1], m[1])} : {m[2] or 'f32'}"),
            body,
        )
        steps = [
            f"%{axis} = linalg.index {loops.index(axis)} : index"
            for axis in "ij"
            if re.search(rf"%{axis}\b", body)
        ]
        ops = [each.strip() for each in body.split(";")]
        steps += [f"%{n} = {each}{'' if ' : ' in each else ' : f32'}" for n, each in enumerate(ops)]
        maps = ", ".join(
            f"affine_map<({', '.join(loops)}) -> ({', '.join(each)})>"
            for each in [*[value.axes for value in inputs], axes]
        )
        kinds = ", ".join('"parallel"' if loop in axes else '"reduction"' for loop in loops)
        given = ", ".join(each.name for each in inputs)
        types = ", ".join(self.type(*each[1:]) for each in inputs)
        named = [f"%{name}: {each.element}" for name, each in zip("abcd", inputs, strict=False)]
        return Value(
            self._op(
                f"linalg.generic {{indexing_maps = [{maps}], iterator_types = [{kinds}]}} "
                + f"ins({given} : {types}) " * bool(inputs)
                + f"outs({output} : {self.type(axes, element)}) {{\n"
                + f"^bb0({', '.join([*named, f'%o: {element}'])}):\n"
                + "\n".join(steps)
                + f"\nlinalg.yield %{len(ops) - 1} : {element}\n}} -> {self.type(axes, element)}"
            ),
            axes,
            element,
        )

    def dot(self, axes, a, b, start="0.0"):
        body = f"arith.mulf %a, %b : {a.element}; arith.addf %o, %0 : {a.element}"
        return self.generic(axes, body, a, b, element=a.element, start=start)

    def maximum(self, value):
        return self.generic(value.axes[:-1], "arith.maximumf %a, %o", value, start="ninf")

    def sum(self, value):
        return self.generic(value.axes[:-1], "arith.addf %a, %o", value, start="0.0")

    def shifted(self, scores):
        """The maximum, the weights and their sum."""
        greatest = self.maximum(scores)
        weights = self.generic(scores.axes, "arith.subf %a, %b; math.exp %0", scores, greatest)
        return greatest, weights, self.sum(weights)

    def softmax(self, scores):
        return self.generic(scores.axes, "arith.divf %a, %b", *self.shifted(scores)[1:])

    def text(self, *results):
        arguments = ", ".join(f"{each.name}: {self.type(*each[1:])}" for each in self._arguments)
        types = ", ".join(self.type(*each[1:]) for each in results)
        end = f"return {', '.join(each.name for each in results)} : {types}"
        return "\n".join([f"func.func @main({arguments}) -> ({types}) {{", *self._lines, end, "}"])

    def inputs(self, random, **sizes):
        sizes = self.sizes | sizes
        return [
            random.standard_normal([sizes[axis] for axis in each.axes], np.float32)
            for each in self._arguments
        ]


WINDOW = 40
MASKS = {
    "none": ("arith.constant 1 : i1", lambda i, j: np.True_),
    "causal": ("arith.cmpi sle, %j, %i : index", lambda i, j: j <= i),
    "window": (
        f"arith.subi %i, %j : index; arith.cmpi slt, %0, ${WINDOW}:index : index; "
        "arith.cmpi sle, %j, %i : index; arith.andi %1, %2 : i1",
        lambda i, j: (j <= i) & (i - j < WINDOW),
    ),
    "chunks": (
        "arith.divsi %i, $48:index : index; arith.divsi %j, $48:index : index; arith.cmpi eq, %0, %1 : index",
        lambda i, j: i // 48 == j // 48,
    ),
}


class Attention(NamedTuple):
    """Takes Q, K, V, a bias for each key, and a number for each key that is negative for padding."""

    mask: str = "none"
    hidden: str = "ninf"
    is_added: bool = True
    is_capped: bool = False
    dynamic: str = ""

    def program(self, rows=150, keys=150, width=8, groups=2, heads=2):
        p = Program(
            {"g": groups, "h": heads, "i": rows, "j": keys, "k": width, "e": width}, self.dynamic
        )
        q, k, v, bias, padding = map(p.argument, ("ghik", "gjk", "gje", "j", "j"))
        scores = p.generic("ghij", "arith.addf %a, %b", p.dot("ghij", q, k), bias)
        if self.is_capped:
            scores = p.generic(
                "ghij", "arith.divf %a, $30.0; math.tanh %0; arith.mulf %1, $30.0", scores
            )
        seen = p.generic("ij", MASKS[self.mask][0], element="i1")
        seen = p.generic(
            "ij", "arith.cmpf oge, %b, $0.0; arith.andi %a, %0 : i1", seen, padding, element="i1"
        )
        if self.is_added:
            mask = p.generic("ij", f"arith.select %a, $0.0, ${self.hidden}", seen)
            scores = p.generic("ghij", "arith.addf %a, %b", scores, mask)
        else:
            scores = p.generic("ghij", f"arith.select %a, %b, ${self.hidden}", seen, scores)
        return p, p.text(p.dot("ghie", p.softmax(scores), v))

    def reference(self, *inputs):
        q, k, v, bias, padding = (each.astype(np.float64) for each in inputs)
        scores = np.einsum("ghik,gjk->ghij", q, k) + bias
        scores = np.tanh(scores / 30) * 30 if self.is_capped else scores
        seen = MASKS[self.mask][1](*np.indices(scores.shape[2:])) & (padding >= 0)
        hidden = {"ninf": -np.inf, "lowest": LOWEST}.get(self.hidden) or float(self.hidden)
        scores = np.where(seen, scores, hidden + scores * self.is_added)
        with np.errstate(all="ignore"):
            weights = np.exp(scores - scores.max(-1, keepdims=True, initial=-np.inf))
            return np.einsum("ghij,gje->ghie", weights / weights.sum(-1, keepdims=True), v)
