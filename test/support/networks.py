"""Seeded random networks of the kinds that the scheduler fuses. MLIR is their judge.

Their numbers are small integers in f32 until a sum grows large, and each sum has one order.
"""

from math import prod
from random import Random
from typing import NamedTuple

import numpy as np


class Value(NamedTuple):
    name: str
    shape: tuple[int, ...]
    """At the length of this network's inputs."""
    dynamic: frozenset[int] = frozenset()

    @property
    def type(self):
        axes = ["?" if axis in self.dynamic else str(n) for axis, n in enumerate(self.shape)]
        return f"tensor<{'x'.join([*axes, 'f32'])}>"


def _map(rank, results):
    return f"affine_map<({', '.join(f'd{i}' for i in range(rank))}) -> ({', '.join(results)})>"


def _dims(axes):
    return [f"d{axis}" for axis in axes]


AS_PYTORCH_HALVES = """%two = arith.constant 2.0 : f32
    %last = arith.constant {last} : f32
    %integer = arith.index_cast %l2 : index to i64
    %float = arith.sitofp %integer : i64 to f32
    %half = arith.divf %float, %two : f32
    %floor = math.floor %half : f32
    %above = arith.maximumf %floor, %zero : f32
    %inside = arith.minimumf %above, %last : f32
    %row = arith.fptosi %inside : f32 to i64
    %h2 = arith.index_cast %row : i64 to index"""
IMAGE_STEPS = ["conv"] * 5 + ["pool", "upsample", "shuffle"]
TOKEN_STEPS = ["dense"] * 3 + ["attention", "gradient", "heads", "gather", "normalize", "qkv"]
OTHER_STEPS = ["unary", "residual", "residual", "slice", "concat", "shifted", "transposed"]


class Network:
    """With `length`, one axis of the input is `?` and that long. The text is the same for all.

    `steps` are methods that each add to the network, in place of `ops` random ones.
    """

    def __init__(self, seed, length=None, ops=None, shape=None, steps=()):
        self.random, self.numbers = Random(seed), np.random.default_rng(seed)
        self.lines, self.arguments, self.inputs, self.kinds = [], [], [], []
        random, choice = self.random, self.random.choice
        if shape is None and random.random() < 0.45:
            shape = 1, choice([1, 2, 3]), choice([24, 31, 40, 64]), choice([4, 9, 12])
        shape = list(shape or [choice([12, 24, 31, 40]), choice([4, 6, 8])])
        axis, names = (2, IMAGE_STEPS) if len(shape) == 4 else (0, TOKEN_STEPS)
        shape[axis] = shape[axis] if length is None else length
        self.values = [self.argument(shape, frozenset(() if length is None else [axis]))]
        for name in steps or (choice(names + OTHER_STEPS) for _ in range(50)):
            if (made := getattr(self, name)(self.values[-1])) is not None:
                self.values.append(made)
                self.kinds.append(name)
            if not steps and len(self.values) > (ops or 2 + seed % 5):
                break
        has_second = not steps and random.random() < 0.25 and len(self.values) > 2
        results = [self.values[-1], *random.sample(self.values[1:-1], has_second)]
        types = ", ".join(value.type for value in results)
        body = "\n  ".join(self.lines)
        self.text = f"""func.func @main({", ".join(f"{a.name}: {a.type}" for a in self.arguments)}) -> ({types}) {{
  %zero = arith.constant 0.0 : f32
  {body}
  return {", ".join(value.name for value in results)} : {types}
}}"""

    def argument(self, shape, dynamic=frozenset()):
        self.arguments.append(Value(f"%a{len(self.arguments)}", tuple(shape), dynamic))
        self.inputs.append(self.numbers.integers(-3, 4, shape).astype(np.float32))
        return self.arguments[-1]

    def emit(self, text):
        self.lines.append(f"%{len(self.lines)} = {text}")
        return f"%{len(self.lines) - 1}"

    def index(self, number):
        return self.emit(f"arith.constant {number} : index")

    def size(self, x, axis, formula="d0"):
        size = self.emit(f"tensor.dim {x.name}, {self.index(axis)} : {x.type}")
        return size if formula == "d0" else self.emit(f"affine.apply {_map(1, [formula])}({size})")

    def empty(self, shape, sizes={}):  # noqa: B006
        """`sizes` has an index value for each `?` axis."""
        value = Value("", tuple(shape), frozenset(sizes))
        listed = ", ".join(sizes[axis] for axis in sorted(sizes))
        return value._replace(name=self.emit(f"tensor.empty({listed}) : {value.type}"))

    def like(self, x):
        return self.empty(x.shape, {axis: self.size(x, axis) for axis in x.dynamic})

    def zeros(self, empty):
        filled = f"linalg.fill ins(%zero : f32) outs({empty.name} : {empty.type}) -> {empty.type}"
        return empty._replace(name=self.emit(filled))

    def named(self, op, inputs, out, after=None):
        names, types = ", ".join(x.name for x in inputs), ", ".join(x.type for x in inputs)
        ins = f"ins({names} : {types})" if inputs else ""
        after = f"-> {out.type}" if after is None else after
        return out._replace(
            name=self.emit(f"linalg.{op} {ins} outs({out.name} : {out.type}) {after}")
        )

    def generic(self, inputs, out, indices, body, reduced=()):
        """The body reads %x0, %x1 and so on, the last of which is the output's, and gives %r."""
        rank = len(out.shape) + len(reduced) - indices[-1].count("0")
        maps = ", ".join(_map(rank, each) for each in indices)
        kinds = ", ".join('"reduction"' if i in reduced else '"parallel"' for i in range(rank))
        arguments = ", ".join(f"%x{i}: f32" for i in range(len(inputs) + 1))
        region = (
            f"{{\n  ^bb0({arguments}):\n    {body}\n    linalg.yield %r : f32\n  }} -> {out.type}"
        )
        return self.named(
            f"generic {{indexing_maps = [{maps}], iterator_types = [{kinds}]}}", inputs, out, region
        )

    def unary(self, x):
        body = self.random.choice(["arith.maximumf %x0, %zero", "arith.negf %x0", "math.absf %x0"])
        return self.generic(
            [x], self.like(x), [_dims(range(len(x.shape)))] * 2, f"%r = {body} : f32"
        )

    def residual(self, x):
        alike = [
            y for y in self.values[:-1] if y[1:] == x[1:] and y.dynamic <= self.values[0].dynamic
        ]
        alike = [
            y
            for y in alike
            if not y.dynamic or not {"slice", "concat", "shifted", "upsample"} & {*self.kinds}
        ]
        return self.named("add", [x, self.random.choice(alike)], self.like(x)) if alike else None

    def padded(self, x, low, high):
        out = x._replace(shape=tuple(map(sum, zip(x.shape, low, high, strict=True))))
        indices = ", ".join(f"%i{axis}: index" for axis in range(len(low)))
        region = f"{{\n  ^bb0({indices}):\n    tensor.yield %zero : f32\n  }}"
        return out._replace(
            name=self.emit(
                f"tensor.pad {x.name} low{low} high{high} {region} : {x.type} to {out.type}"
            )
        )

    def windowed(self, x, op, channels, weight, taps):
        stride, dilation = self.random.choice([1, 1, 1, 2]), self.random.choice([1, 1, 1, 2])
        reach = (taps - 1) * dilation
        low = self.random.choice([reach // 2, reach // 2, reach, 0])
        high = self.random.choice([reach - low, reach - low, 0])
        if x.dynamic:
            stride, high = 1, reach - low
        sizes = [(n + low + high - reach - 1) // stride + 1 for n in x.shape[2:]]
        if min(n for axis, n in enumerate(sizes, 2) if axis not in x.dynamic) < 2:
            return None
        out = self.zeros(
            self.empty([1, channels, *sizes], {axis: self.size(x, axis) for axis in x.dynamic})
        )
        x = self.padded(x, [0, 0, low, low], [0, 0, high, high]) if low or high else x
        steps = f"dilations = dense<{dilation}> : vector<2xi64>, strides = dense<{stride}> : vector<2xi64>"
        return self.named(f"{op} {{{steps}}}", [x, self.argument(weight)], out)

    def conv(self, x):
        taps, channels = self.random.choice([1, 2, 3, 3, 3]), self.random.choice([1, 2, 4])
        if len(x.shape) < 4 or x.shape[0] > 1 or x.dynamic - {2, 3}:
            return None
        if self.random.random() < 0.3:
            return self.windowed(
                x, "depthwise_conv_2d_nchw_chw", x.shape[1], [x.shape[1], taps, taps], taps
            )
        return self.windowed(
            x, "conv_2d_nchw_fchw", channels, [channels, x.shape[1], taps, taps], taps
        )

    def pool(self, x):
        op, taps = (
            self.random.choice(["pooling_nchw_max", "pooling_nchw_sum"]),
            self.random.choice([2, 3]),
        )
        return self.windowed(x, op, x.shape[1], [taps, taps], taps)

    def upsample(self, x):
        if any(n > 40 for axis, n in enumerate(x.shape) if axis not in x.dynamic):
            return None
        sizes = {axis: self.size(x, axis, "d0 * 2") for axis in x.dynamic}
        out = self.empty([*x.shape[:2], 2 * x.shape[2], 2 * x.shape[3]], sizes)
        body = [f"%l{axis} = linalg.index {axis} : index" for axis in range(4)]
        body.append(f"%h3 = affine.apply {_map(1, ['d0 floordiv 2'])}(%l3)")
        if 2 in x.dynamic:
            body.append(f"%h2 = affine.apply {_map(1, ['d0 floordiv 2'])}(%l2)")
        else:
            body.append(AS_PYTORCH_HALVES.format(last=float(x.shape[2] - 1)))
        body.append(f"%r = tensor.extract {x.name}[%l0, %l1, %h2, %h3] : {x.type}")
        return self.generic([], out, [_dims(range(4))], "\n    ".join(body))

    def reshaped(self, x, groups, shape):
        out = Value("", tuple(shape))
        if len(shape) < len(x.shape):
            return out._replace(
                name=self.emit(
                    f"tensor.collapse_shape {x.name} {groups} : {x.type} into {out.type}"
                )
            )
        return out._replace(
            name=self.emit(
                f"tensor.expand_shape {x.name} {groups} output_shape {list(shape)} : {x.type} into {out.type}"
            )
        )

    def permuted(self, x, order):
        sizes = {order.index(axis): self.size(x, axis) for axis in x.dynamic}
        out = self.empty([x.shape[axis] for axis in order], sizes)
        return self.named("transpose", [x], out, f"permutation = {order}")

    def transposed(self, x):
        rank = len(x.shape)
        return (
            self.permuted(x, [*range(rank - 2), rank - 1, rank - 2])
            if self.random.random() < 0.4
            else None
        )

    def shuffle(self, x):
        _, channels, rows, columns = x.shape
        if x.dynamic or channels % 2:
            return None
        x = self.reshaped(x, [[0], [1, 2], [3], [4]], [1, channels // 2, 2, rows, columns])
        x = self.permuted(x, [0, 1, 3, 2, 4])
        return self.reshaped(x, [[0], [1], [2, 3], [4]], [1, channels // 2, 2 * rows, columns])

    def sliced(self, x, axis, start, size):
        out, rank = x._replace(shape=(*x.shape[:axis], size, *x.shape[axis + 1 :])), len(x.shape)
        sizes = [self.size(x, i) if i in x.dynamic else str(n) for i, n in enumerate(out.shape)]
        box = f"{[start * (i == axis) for i in range(rank)]} [{', '.join(sizes)}] {[1] * rank}"
        return out._replace(
            name=self.emit(f"tensor.extract_slice {x.name}{box} : {x.type} to {out.type}")
        )

    def static_axis(self, x):
        axes = [axis for axis, n in enumerate(x.shape) if axis not in x.dynamic and n > 3]
        return self.random.choice(axes) if axes else None

    def slice(self, x):
        if (axis := self.static_axis(x)) is None:
            return None
        start = self.random.randrange(3)
        return self.sliced(x, axis, start, self.random.randint(2, x.shape[axis] - start))

    def concat(self, x):
        if (axis := self.static_axis(x)) is None or x.shape[axis] > 40:
            return None
        pieces = self.random.sample(
            [x, self.unary(x), self.sliced(x, axis, 1, 2)], self.random.randint(2, 3)
        )
        size = sum(each.shape[axis] for each in pieces)
        out = x._replace(shape=(*x.shape[:axis], size, *x.shape[axis + 1 :]))
        names, types = ", ".join(p.name for p in pieces), ", ".join(p.type for p in pieces)
        return out._replace(
            name=self.emit(f"tensor.concat dim({axis}) {names} : ({types}) -> {out.type}")
        )

    def shifted(self, x):
        """Adds to each element another of its axis, by an indexing map."""
        if (axis := self.static_axis(x)) is None:
            return None
        plain, size = _dims(range(len(x.shape))), x.shape[axis]
        forms = [
            f"{size - 1} - d{axis}",
            f"(d{axis} + 2) mod 3",
            f"d{axis} floordiv 2",
            f"d{axis} + 2",
        ]
        other = [*plain[:axis], index := self.random.choice(forms), *plain[axis + 1 :]]
        first = self.sliced(x, axis, 0, size - 2) if index == forms[-1] else x
        return self.generic(
            [first, x], self.like(first), [plain, other, plain], "%r = arith.subf %x0, %x1 : f32"
        )

    def product(self, x, y):
        sizes = {axis: self.size(z, axis) for axis, z in enumerate((x, y)) if axis in z.dynamic}
        return self.named("matmul", [x, y], self.zeros(self.empty([x.shape[0], y.shape[1]], sizes)))

    def dense(self, x):
        if 1 not in x.dynamic:
            return self.product(x, self.argument([x.shape[1], self.random.choice([4, 6, 8, 24])]))

    def qkv(self, x):
        if 1 in x.dynamic:
            return None
        fused = self.product(x, self.argument([x.shape[1], 12]))
        q, k, v = (self.sliced(fused, 1, 4 * i, 4) for i in range(3))
        return self.product(self.product(q, self.permuted(k, [1, 0])), v)

    def normalize(self, x):
        sums = self.zeros(self.empty([x.shape[0]], {0: self.size(x, 0)} if 0 in x.dynamic else {}))
        sums = self.generic(
            [x], sums, [["d0", "d1"], ["d0"]], "%r = arith.addf %x0, %x1 : f32", [1]
        )
        indices = [["d0", "d1"], ["d0"], ["d0", "d1"]]
        return self.generic([x, sums], self.like(x), indices, "%r = arith.subf %x0, %x1 : f32")

    def attention(self, x):
        scores = self.product(x, self.permuted(x, [1, 0]))
        causal = "%i = linalg.index 0 : index\n    %j = linalg.index 1 : index\n    %seen = arith.cmpi sle, %j, %i : index"
        mask = self.generic(
            [],
            self.like(scores),
            [["d0", "d1"]],
            f"{causal}\n    %r = arith.uitofp %seen : i1 to f32",
        )
        return self.product(self.normalize(self.named("mul", [scores, mask], self.like(scores))), x)

    def gradient(self, x):
        """A sum over all rows, of two tensors that are made row by row."""
        return self.product(self.permuted(self.unary(x), [1, 0]), x) if x.dynamic <= {0} else None

    def heads(self, x):
        rows, columns = x.shape
        if x.dynamic or columns % 2:
            return None
        x = self.permuted(self.reshaped(x, [[0], [1, 2]], [rows, 2, columns // 2]), [1, 0, 2])
        return self.reshaped(self.unary(x), [[0, 1], [2]], [2 * rows, columns // 2])

    def gather(self, x):
        """Picks one element of each row, where its first element says."""
        if 1 in x.dynamic or prod(x.shape[1:]) < 2:
            return None
        body = f"""%positive = arith.cmpf ogt, %x0, %zero : f32
    %at = arith.index_castui %positive : i1 to index
    %row = linalg.index 0 : index
    %r = tensor.extract {x.name}[%row, %at] : {x.type}"""
        return self.generic([x], self.like(x), [["d0", "d1"]] * 2, body)
