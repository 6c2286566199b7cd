"""Seeded random programs of upstream MLIR. None reads an uninitialised element, or makes poison.

    text, inputs = upstream_program(seed)

They have ops of several results, permuted, reversed, strided and broadcast maps, `?` axes (of 0 and
1 elements too), reused `outs`, unused results, slices, pads, reshapes, loops and branches.
"""

from contextlib import contextmanager
from math import prod
from random import Random
from typing import NamedTuple

import numpy as np

from support.batches import DTYPES

WIDE = ("f32", "f64")
SIZES = (1, 2, 3, 3, 4, 4, 5, 6, 7, 8, 9, 12, 13, 17)
MOST_ELEMENTS = 400
TOLERANCE = 1e-4


def assert_same_bits(found, expected):
    """But for which NaN it is."""
    assert (found.shape, found.dtype) == (expected.shape, expected.dtype)
    bits = f"u{found.itemsize}"
    same = (found.view(bits) == expected.view(bits)) | ((found != found) & (expected != expected))
    assert same.all(), f"{found[~same][:4]} for {expected[~same][:4]} at {np.argwhere(~same)[0]}"


def assert_close(found, expected):
    """f32 and f64 may be off by TOLERANCE times the largest element, or 1. The rest is exact."""
    if expected.dtype not in (np.float32, np.float64):
        return assert_same_bits(found, expected)
    assert (found.shape, found.dtype) == (expected.shape, expected.dtype)
    scale = np.abs(expected[np.isfinite(expected)]).max(initial=1)
    np.testing.assert_allclose(found, expected, rtol=0, atol=TOLERANCE * scale)


class Axis(NamedTuple):
    size: int
    index: str | None = None
    """The value that holds its size, if it is a `?` axis."""


class Value(NamedTuple):
    name: str
    element: str
    axes: tuple[Axis, ...] | None = None
    """None for a scalar."""
    exact: bool = True
    """If not, it depends on the order of a sum or on libm, and must not be rounded or compared."""

    @property
    def type(self):
        return self.element if self.axes is None else tensor(self.axes, self.element)


def tensor(axes, element):
    return f"tensor<{''.join(('?' if a.index else str(a.size)) + 'x' for a in axes)}{element}>"


def listed(entries):
    return ", ".join(map(str, entries))


def typed(values):
    return f"{listed(v.name for v in values)} : {listed(v.type for v in values)}"


def count(axes):
    return prod(axis.size for axis in axes)


def lengths(axes):
    return [axis.index or axis.size for axis in axes]


def replaced(entries, position, entry):
    return (*entries[:position], entry, *entries[position + 1 :])


def is_float(element):
    return "f" in element


def bits_of(element):
    return int(element.lstrip("bfi"))


class _Scalars:
    """Writes lines, and the arithmetic of one element."""

    def __init__(self, seed):
        self.random, self.lines, self.names = Random(seed), [], 0

    def chance(self, probability):
        return self.random.random() < probability

    def name(self):
        self.names += 1
        return f"%v{self.names}"

    def emit(self, text):
        self.lines.append(f"{(name := self.name())} = {text}")
        return name

    def index(self, number):
        return number if isinstance(number, str) else self.emit(f"arith.constant {number} : index")

    def number(self, number, element):
        text = float(number) if is_float(element) else int(number) % 2 ** bits_of(element)
        return Value(self.emit(f"arith.constant {text} : {element}"), element)

    def apply(self, op, *operands, exact=True):
        name = self.emit(f"{op} {listed(v.name for v in operands)} : {operands[0].type}")
        return operands[0]._replace(name=name, exact=exact and all(v.exact for v in operands))

    def cast(self, op, value, element):
        name = self.emit(f"arith.{op} {value.name} : {value.type} to {element}")
        return Value(name, element, exact=value.exact)

    def less(self, a, b):
        op = "arith.cmpf olt," if is_float(a.element) else "arith.cmpi slt,"
        return self.apply(op, a, b)._replace(element="i1")

    def select(self, condition, a, b):
        name = self.emit(f"arith.select {condition.name}, {a.name}, {b.name} : {a.type}")
        return a._replace(name=name, exact=a.exact and b.exact)

    def converted(self, value, to):
        if (element := value.element) == to:
            return value
        if to == "i1":
            return self.less(value, self.number(1, element))
        if is_float(element) and element != "f32":
            return self.converted(self.cast("truncf" if element == "f64" else "extf", value, "f32"), to)  # fmt: skip
        if is_float(element) and is_float(to):
            return self.cast("extf" if to == "f64" else "truncf", value, to)
        if is_float(element):
            value = self.apply("arith.maxnumf", value, self.number(-100, element))
            value = self.apply("arith.minnumf", value, self.number(100, element))
            return self.cast("fptosi", value, to)
        if is_float(to):
            return self.cast("sitofp", self.converted(value, "i8"), to)
        widen = "extui" if element == "i1" else "extsi"
        return self.cast(widen if bits_of(to) > bits_of(element) else "trunci", value, to)

    def binary_op(self, element):
        floats, integers = "addf addf subf mulf maximumf minimumf", "addi subi muli maxsi minui"
        names = floats if is_float(element) else "andi ori xori " + integers * (element != "i1")
        return f"arith.{self.random.choice(names.split())}"

    def accumulating_op(self, element):
        """No product of floats, which would leave their range."""
        return self.binary_op(element).replace("mulf", "addf")

    def unary(self, value):
        element = value.element
        if element in WIDE and self.chance(0.4):
            return self.apply("math.tanh", value, exact=False)
        if is_float(element) and self.chance(0.4):
            return self.apply(self.random.choice(["arith.negf", "math.absf"]), value)
        return self.apply(self.binary_op(element), value, self.number(self.random.randint(-2, 3), element))  # fmt: skip

    def term(self, scalars, element):
        """Of some of the scalars."""
        usable = [v for v in scalars if v.exact or element in WIDE]
        chosen = usable[:1] + [v for v in usable[1:] if self.chance(0.85)]
        term, *others = [self.converted(v, element) for v in chosen] or [self.number(1, element)]
        for other in others:
            if term.exact and other.exact and self.chance(0.15):
                term = self.select(self.less(term, other), other, term)
            else:
                term = self.apply(self.binary_op(element), term, other)
        return self.unary(term) if self.chance(0.4) else term


class _Program(_Scalars):
    def __init__(self, seed):
        super().__init__(seed)
        self.data = np.random.default_rng(seed)
        self.element = self.random.choice(["f32"] * 6 + ["i32"] + list(DTYPES))
        self.dynamic = self.random.choice([0, 0, 0.3, 0.7])
        self.arguments, self.inputs, self.values, self.empties = [], [], [], {}
        self.depth = 0

    def argument(self, axes, element):
        shape = [axis.size for axis in axes]
        if is_float(element):
            data = self.data.standard_normal(shape) * (self.data.random(shape) < 0.9)
        else:
            data = self.data.integers(*((0, 2) if element == "i1" else (-100, 100)), shape)
        self.inputs.append(np.asarray(data).astype(DTYPES[element]))
        self.arguments.append(Value(f"%a{len(self.arguments)}", element, tuple(axes)))
        return self.arguments[-1]

    def new_axis(self, most=MOST_ELEMENTS):
        size = self.random.choice([n for n in SIZES if n <= max(most, 1)])
        if not self.chance(self.dynamic):
            return Axis(size)
        size = 0 if self.chance(0.06) else size
        sized = self.argument([Axis(size, "?")], "i8")
        return Axis(size, self.emit(f"tensor.dim {sized.name}, {self.index(0)} : {sized.type}"))

    def first_argument(self):
        axes = []
        for _ in range(self.random.choice([1, 2, 2, 2, 3, 3])):
            size = self.random.choice([n for n in SIZES if n * count(axes) <= MOST_ELEMENTS])
            is_dynamic = self.chance(self.dynamic)
            axes.append(Axis(0 if is_dynamic and self.chance(0.05) else size, "?" * is_dynamic))
        self.values.append(self.measured(self.argument(axes, self.element)))

    def measured(self, value):
        """With a `tensor.dim` for each `?` axis whose size has no name yet."""
        axes = [
            Axis(size, self.emit(f"tensor.dim {value.name}, {self.index(i)} : {value.type}"))
            if index == "?"
            else Axis(size, index or None)
            for i, (size, index) in enumerate(value.axes)
        ]
        return value._replace(axes=tuple(axes))

    def result(self, text, axes, *sources, element=None, exact=True):
        """`text` ends where the result's type goes."""
        element, exact = element or sources[0].element, exact and all(v.exact for v in sources)
        name = self.emit(f"{text} {tensor(axes, element)}")
        return self.measured(Value(name, element, tuple(axes), exact))

    def pick(self):
        return self.values[-1] if self.chance(0.65) else self.random.choice(self.values)

    def like(self, axes, element):
        """An earlier value of that shape, or a new argument. Without elements, any will do."""
        if not count(axes) and self.chance(0.5):
            return self.empty(axes, element)
        found = [v for v in self.values if (v.axes, v.element) == (tuple(axes), element)]
        if found and self.chance(0.7):
            return self.random.choice(found)
        return self.argument(axes, element)

    def empty(self, axes, element):
        if (key := (tuple(axes), element)) not in self.empties or self.chance(0.2):
            sizes = listed(axis.index for axis in axes if axis.index)
            self.empties[key] = self.result(f"tensor.empty({sizes}) :", axes, element=element)
        return self.empties[key]

    def scratch(self, axes, element):
        """An `outs` that is overwritten."""
        return self.like(axes, element) if self.chance(0.2) else self.empty(axes, element)

    def start(self, axes, element):
        """An `outs` that is read."""
        if self.chance(0.35):
            return self.like(axes, element)
        number = self.number(self.random.choice([0, 0, 1, -2]), element)
        return self.named("fill", [number], self.scratch(axes, element))

    def named(self, op, ins, out, exact=True):
        text = f"linalg.{op} ins({typed(ins)}) outs({typed([out])}) ->"
        return self.result(text, out.axes, out, *ins, exact=exact)

    @contextmanager
    def region(self):
        values, empties = list(self.values), dict(self.empties)
        self.depth += 1
        yield
        self.values, self.empties, self.depth = values, empties, self.depth - 1

    def shuffled(self, entries):
        entries = list(entries)
        return self.random.sample(entries, len(entries)) if self.chance(0.35) else entries

    def access(self, loops, chosen, is_plain=False):
        """The indices and the axes of an operand along these loops."""
        pairs = [
            (f"{loops[i].size - 1} - d{i}", loops[i])
            if not is_plain and not loops[i].index and self.chance(0.07)
            else (f"d{i}", loops[i])
            for i in self.shuffled(chosen)
        ]
        if self.chance(0.1):
            pairs.insert(self.random.randint(0, len(pairs)), ("0", Axis(1)))
        return [index for index, _ in pairs], tuple(axis for _, axis in pairs)

    def structured(self, loops, ins, outs, body):
        """Operands are pairs of a value and its indices. `body` gives what to yield."""
        dims = [f"d{i}" for i in range(loops)]
        maps = listed(f"affine_map<({listed(dims)}) -> ({listed(at)})>" for _, at in ins + outs)
        kinds = listed(
            '"parallel"' if all(any(d in i for i in at) for _, at in outs) else '"reduction"'
            for d in dims
        )
        names = [self.name() for _ in outs]
        scalars = [Value(self.name(), v.element, exact=v.exact) for v, _ in ins + outs]
        self.lines += [
            f"{listed(names)} = linalg.generic {{indexing_maps = [{maps}], iterator_types = [{kinds}]}}"
            f" ins({typed([v for v, _ in ins])}) outs({typed([v for v, _ in outs])}) {{",
            f"^bb0({listed(f'{v.name}: {v.type}' for v in scalars)}):",
        ]
        yielded = body(scalars[: len(ins)], scalars[len(ins) :])
        self.lines += [
            f"linalg.yield {typed(yielded)}",
            f"}} -> ({listed(v.type for v, _ in outs)})",
        ]
        return [
            out._replace(name=name, exact=scalar.exact and out.exact)
            for name, scalar, (out, _) in zip(names, yielded, outs, strict=True)
        ]

    def is_first(self, loops):
        """Whether all of these loops are at their first iteration."""
        steps = Value(self.index(0), "index")
        for loop in loops:
            counter = Value(self.emit(f"linalg.index {loop} : index"), "index")
            steps = self.apply("arith.addi", steps, counter)
        return self.less(steps, Value(self.index(1), "index"))

    def generic(self, source):
        order = self.shuffled(range(len(source.axes)))
        loops = [source.axes[i] for i in order]
        ins = [(source, [f"d{order.index(i)}" for i in range(len(loops))])]
        if len(loops) < 3 and self.chance(0.3):
            loops.append(self.new_axis(MOST_ELEMENTS // max(count(loops), 1)))
        every = range(len(loops))
        for extra in range(self.random.choice([0, 1, 1, 2]) or len(loops) - len(order)):
            chosen = [i for i in every if i >= len(order) or self.chance(0.75)]
            indices, axes = self.access(loops, chosen, len(loops) > len(order) and not extra)
            element = source.element if self.chance(0.85) else self.random.choice(list(DTYPES))
            ins.append((self.like(axes, element), indices))

        kept = [i for i in every if self.chance(0.5)] if self.chance(0.5) else every
        outs, roles = [], []
        for _ in range(self.random.choice([1, 1, 1, 2, 2, 3])):
            chosen = kept if self.chance(0.65) else [i for i in every if self.chance(0.8)]
            indices, axes = self.access(loops, chosen)
            element = source.element if self.chance(0.8) else self.random.choice(list(DTYPES))
            reduced = [i for i in every if i not in chosen]
            role = "accumulate" if self.chance(0.85 if reduced else 0.15) else "overwrite"
            role = "restart" if reduced and self.chance(0.15) else role
            # Without an iteration the result is its `outs`, which MLIR keeps only if the body reads it.
            is_skipped = not count(loops[i] for i in reduced)
            role = "accumulate" if is_skipped and role == "overwrite" else role
            is_read = role == "accumulate" or is_skipped
            outs.append(((self.start if is_read else self.scratch)(axes, element), indices))
            roles.append((role, reduced))

        def body(scalars, accumulators):
            if loops and self.chance(0.15):
                index = self.emit(f"linalg.index {self.random.choice(every)} : index")
                scalars.append(self.cast("index_cast", Value(index, "index"), "i32"))
            yielded = []
            for accumulator, (role, reduced) in zip(accumulators, roles, strict=True):
                term = self.term(scalars, element := accumulator.element)
                if role != "overwrite":
                    op = self.accumulating_op(element)
                    is_sum = reduced and element in WIDE and op == "arith.addf"
                    total = self.apply(op, accumulator, term, exact=not is_sum)
                    is_first = role == "restart" and self.is_first(reduced)
                    term = self.select(is_first, term, total) if is_first else total
                yielded.append(term)
                if self.chance(0.25):
                    scalars.insert(0, term)
            return yielded

        return self.random.sample(results := self.structured(len(loops), ins, outs, body), len(results))  # fmt: skip

    def window(self, source):
        """A convolution or a pooling along one axis."""
        if not (long := [i for i, a in enumerate(source.axes) if a.size > 2 and not a.index]):
            return []
        axis, rank, element = self.random.choice(long), len(source.axes), source.element
        taps, stride = self.random.randint(2, 3), self.random.randint(1, 2)
        axes = replaced(source.axes, axis, Axis((source.axes[axis].size - taps) // stride + 1))
        dims, pools = [f"d{i}" for i in range(rank)], self.chance(0.5)
        weights = (self.empty if pools else self.like)([Axis(taps)], element)
        ins = [(source, replaced(dims, axis, f"d{axis} * {stride} + d{rank}")), (weights, [f"d{rank}"])]  # fmt: skip

        def body(scalars, accumulators):
            term = self.term(scalars[: 2 - pools], element)
            op = self.accumulating_op(element)
            return [self.apply(op, *accumulators, term, exact=element not in WIDE)]

        return self.structured(rank + 1, ins, [(self.start(axes, element), dims)], body)

    def spread(self, source):
        """Updates every other element of an axis."""
        if not (static := [i for i, a in enumerate(source.axes) if not a.index]):
            return []
        axis, dims = self.random.choice(static), [f"d{i}" for i in range(len(source.axes))]
        axes = replaced(source.axes, axis, Axis(2 * source.axes[axis].size))
        at = replaced(dims, axis, f"d{axis} * 2 + {self.random.randint(0, 1)}")
        outs = [(self.start(axes, source.element), at)]

        # MLIR keeps the other elements only if the body reads its `outs`.
        def body(scalars, accumulators):
            return [self.apply(self.binary_op(source.element), *accumulators, *scalars)]

        return self.structured(len(dims), [(source, dims)], outs, body)

    def elementwise(self, source):
        axes, element = source.axes, source.element
        if element in WIDE and self.chance(0.3):
            return [self.named("tanh", [source], self.scratch(axes, element), exact=False)]
        other = self.like(axes, element)
        if self.chance(0.3):
            op = self.binary_op(element)
            # MLIR folds these of equal operands to a constant, and crashes if that has a `?` axis.
            if op not in ("arith.xori", "arith.subi") or "?" not in source.type:
                return [self.apply(op, source, other)]
        op = self.random.choice(["add", "mul"] + ["sub", "max"] * (element != "i1"))
        return [self.named(op, [source, other], self.scratch(axes, element))]

    def matmul(self, source):
        if len(source.axes) not in (2, 3) or source.element == "i1":
            return []
        *batch, rows, inner = source.axes
        columns = self.new_axis(MOST_ELEMENTS // max(count([*batch, rows]), 1))
        element = source.element
        ins = [source, self.like([*batch, inner, columns], element)]
        out = self.start([*batch, rows, columns], element)
        return [self.named("batch_matmul" if batch else "matmul", ins, out, element not in WIDE)]

    def rearrange(self, source):
        rank, element = len(source.axes), source.element
        if rank > 1 and self.chance(0.6):
            order = self.random.sample(range(rank), rank)
            op, axes, how = "transpose", [source.axes[i] for i in order], f"permutation = {order}"
        else:
            axes, position = list(source.axes), self.random.randint(0, rank)
            axes.insert(position, self.new_axis(MOST_ELEMENTS // max(count(axes), 1)))
            op, how = "broadcast", f"dimensions = [{position}]"
        out = self.scratch(axes, element)
        name = self.emit(f"linalg.{op} ins({typed([source])}) outs({typed([out])}) {how}")
        return [out._replace(name=name, exact=source.exact)]

    def reduce(self, source):
        if not (reduced := [i for i in range(len(source.axes)) if self.chance(0.5)]):
            return []
        out = self.start([a for i, a in enumerate(source.axes) if i not in reduced], source.element)
        op = self.accumulating_op(source.element)
        name = self.emit(
            f"linalg.reduce {{ {op} }} ins({typed([source])}) outs({typed([out])}) dimensions = {reduced}"
        )
        return [out._replace(name=name, exact=source.element not in WIDE)]

    def box(self, axes):
        """Offsets, axes and strides of a slice."""
        spans = []
        for axis in axes:
            if axis.size < 2 or self.chance(0.4):
                spans.append((0, axis, 1))
                continue
            offset, stride = self.random.randrange(axis.size), 1 + self.chance(0.15)
            size = self.random.randint(1, (axis.size - offset - 1) // stride + 1)
            if axis.index and stride == 1:
                rest = self.emit(f"arith.subi {axis.index}, {self.index(axis.size - size)} : index")
                spans.append((offset, Axis(size, rest), 1))
            else:
                spans.append((self.index(offset) if self.chance(0.1) else offset, Axis(size), stride))  # fmt: skip
        return [[span[i] for span in spans] for i in range(3)]

    def place(self, offsets, axes, strides=None):
        return f"[{listed(offsets)}] [{listed(lengths(axes))}] [{listed(strides or [1] * len(axes))}]"  # fmt: skip

    def extracted(self, source, box, drops_units=False):
        text = f"tensor.extract_slice {source.name}{self.place(*box)} : {source.type} to"
        return self.result(text, [a for a in box[1] if a != Axis(1) or not drops_units], source)

    def inserted(self, tile, into, box):
        text = f"tensor.insert_slice {tile.name} into {into.name}{self.place(*box)} : {tile.type} into"  # fmt: skip
        return self.result(text, into.axes, into, tile)

    def slice(self, source):
        return [self.extracted(source, self.box(source.axes), self.chance(0.5))]

    def update(self, source):
        box = self.box(source.axes)
        tile = self.changed(self.extracted(source, box))
        if self.chance(0.2):
            # Only what has been written is read.
            partial = self.inserted(tile, self.empty(source.axes, source.element), box)
            return [self.extracted(partial, box)]
        return [self.inserted(tile, self.like(source.axes, source.element), box)]

    def concat(self, source):
        if not source.axes:
            return []
        axis, origin = self.random.randrange(len(source.axes)), [0] * len(source.axes)
        first = source.axes[axis]
        second = first if self.chance(0.5) else self.new_axis(5)
        other = self.like(replaced(source.axes, axis, second), source.element)
        joined = Axis(first.size + second.size)
        if first.index or second.index:
            terms = listed(map(self.index, lengths([first, second])))
            joined = joined._replace(index=self.emit(f"arith.addi {terms} : index"))
        axes = replaced(source.axes, axis, joined)
        if self.chance(0.5):
            text = f"tensor.concat dim({axis}) {source.name}, {other.name} : ({source.type}, {other.type}) ->"
            return [self.result(text, axes, source, other)]
        if not count(axes) or not second.size:
            return []
        whole = self.empty(axes, source.element)
        for tile, start in self.shuffled([(source, 0), (other, first.index or first.size)]):
            whole = self.inserted(tile, whole, (replaced(origin, axis, start), tile.axes))
        return [whole]

    def pad(self, source):
        if not source.axes:
            return []
        low, high = ([self.random.choice([0, 0, 1, 2]) for _ in source.axes] for _ in range(2))
        axes = [
            Axis(before + axis.size + after, axis.index and "?")
            for before, axis, after in zip(low, source.axes, high, strict=True)
        ]
        number = self.number(self.random.randint(-1, 1), source.element)
        indices = listed(f"{self.name()}: index" for _ in axes)
        body = f"{{\n^bb0({indices}):\ntensor.yield {typed([number])}\n}}"
        text = f"tensor.pad {source.name} low{low} high{high} {body} : {source.type} to"
        return [self.result(text, axes, source)]

    def reshape(self, source):
        axes, rank = source.axes, len(source.axes)
        if not rank:
            return []
        if rank > 1 and self.chance(0.5):
            i = self.random.randrange(rank - 1)
            merged = Axis(count(axes[i : i + 2]), "?" * any(a.index for a in axes[i : i + 2]))
            op, new, sizes = "collapse", (*axes[:i], merged, *axes[i + 2 :]), ""
        else:
            size, index = axes[i := self.random.randrange(rank)]
            inner = self.random.choice([n for n in range(2, size) if size % n == 0] or [1])
            index = index and self.emit(f"arith.divui {index}, {self.index(inner)} : index")
            new = (*axes[:i], *self.shuffled([Axis(size // inner, index), Axis(inner)]), *axes[i + 1 :])  # fmt: skip
            op, sizes = "expand", f"output_shape [{listed(lengths(new))}]"
        groups = [[j + (j > i), *[j + 1] * (j == i)] for j in range(min(rank, len(new)))]
        text = f"tensor.{op}_shape {source.name} {groups} {sizes} : {source.type} into"
        return [self.result(text, new, source)]

    def retype(self, source):
        axes = [Axis(a.size, "?" * (not a.size or self.chance(self.dynamic))) for a in source.axes]
        return [self.result(f"tensor.cast {source.name} : {source.type} to", axes, source)]

    def changed(self, source):
        """Another value of the same type."""
        self.values.append(source)
        if self.chance(0.3):
            self.step(source)
        found = self.values[-1]
        if found is source or (found.axes, found.element) != (source.axes, source.element):
            (found,) = self.elementwise(source)
        return found

    def repeat(self, source):
        """A loop that carries whole tensors, some of which start empty."""
        iterations, name, counter = self.random.randint(0, 3), self.name(), self.name()
        inits = [source] + [self.scratch(source.axes, source.element)] * (iterations == 2)
        carried = [v._replace(name=self.name(), exact=v.element not in WIDE) for v in inits]
        lower, upper, step = map(self.index, (0, iterations, 1))
        pairs = listed(f"{a.name} = {b.name}" for a, b in zip(carried, inits, strict=True))
        self.lines.append(
            f"{name}:{len(inits)} = scf.for {counter} = {lower} to {upper} step {step}"
            f" iter_args({pairs}) -> ({listed(v.type for v in inits)}) {{"
        )
        with self.region():
            new = self.changed(carried[0])
            # MLIR bufferizes a loop only if it leaves each tensor where it was.
            copies = [self.named("copy", [new], into) for into in carried]
            self.lines += [f"scf.yield {typed(copies)}", "}"]
        return [v._replace(name=f"{name}#{i}") for i, v in enumerate(carried)]

    def tiled(self, source):
        """A loop over the tiles of one axis."""
        if not source.axes:
            return []
        axis, step = self.random.randrange(len(source.axes)), self.random.randint(1, 4)
        whole, init = source.axes[axis], self.scratch(source.axes, source.element)
        name, counter, out = self.name(), self.name(), init._replace(name=self.name())
        lower, upper, stride = map(self.index, (0, whole.index or whole.size, step))
        is_parallel = self.chance(0.4)
        head = (
            f"scf.forall ({counter}) = (0) to ({whole.index or whole.size}) step ({step}) shared_outs"
            if is_parallel
            else f"scf.for {counter} = {lower} to {upper} step {stride} iter_args"
        )
        self.lines.append(f"{name} = {head}({out.name} = {init.name}) -> ({init.type}) {{")
        with self.region():
            part = Axis(step)
            if whole.index or whole.size % step:
                rest = f"affine.min affine_map<(i)[n] -> (n - i, {step})>({counter})[{upper}]"
                part = Axis(step, self.emit(rest))
            offsets = replaced([0] * len(source.axes), axis, counter)
            box = offsets, replaced(source.axes, axis, part)
            ins = [self.extracted(v, box) for v in (source, self.like(source.axes, source.element))]
            into = self.extracted(out, box) if self.chance(0.5) else self.empty(box[1], out.element)
            tile = self.named(self.random.choice(["add", "mul"]), ins, into)
            if is_parallel:
                write = f"{tile.name} into {out.name}{self.place(*box)} : {tile.type} into {out.type}"  # fmt: skip
                self.lines.append(f"scf.forall.in_parallel {{ tensor.parallel_insert_slice {write} }}")  # fmt: skip
            else:
                self.lines.append(f"scf.yield {typed([self.inserted(tile, out, box)])}")
            self.lines.append("}")
        return [init._replace(name=name, exact=tile.exact)]

    def branch(self, source):
        flag = self.argument([], "i1")
        condition, name = self.emit(f"tensor.extract {flag.name}[] : {flag.type}"), self.name()
        if self.chance(0.25):
            choices = [source, self.scratch(source.axes, source.element)]
            self.inputs[-1][...] = is_first = self.chance(0.5)
            names = listed(v.name for v in choices[:: 1 if is_first else -1])
            return [self.result(f"arith.select {condition}, {names} :", source.axes, source)]
        self.lines.append(f"{name} = scf.if {condition} -> ({source.type}) {{")
        for end in ("} else {", "}"):
            with self.region():
                chosen = self.changed(source) if self.chance(0.7) else source
                self.lines += [f"scf.yield {typed([chosen])}", end]
        return [source._replace(name=name, exact=source.element not in WIDE)]

    def step(self, source):
        kinds = [self.generic] * 7 + [self.elementwise, self.reshape] * 3
        kinds += [self.matmul, self.slice] * 2 + [self.reduce, self.window, self.retype]
        if count(source.axes) <= MOST_ELEMENTS // 2 and len(source.axes) < 4:
            kinds += [self.rearrange, self.rearrange, self.pad, self.concat, self.spread]
        if self.depth < 2:
            kinds += [self.update, self.repeat, self.tiled, self.branch]
        results = self.random.choice(kinds)(source)
        self.values += results

    def text(self):
        self.first_argument()
        wanted = self.random.randint(3, 7)
        while len(self.values) < wanted:
            self.step(self.pick())
        results = [self.values[-1], *[v for v in self.values[1:-1] if self.chance(0.25)]]
        arguments = listed(f"{v.name}: {v.type}" for v in self.arguments)
        head = f"func.func @main({arguments}) -> ({listed(v.type for v in results)}) {{"
        return "\n  ".join([head, *self.lines, f"return {typed(results)}"]) + "\n}\n"


def upstream_program(seed):
    """The text of a function `@main`, and an array for each argument. All are tensors."""
    program = _Program(seed)
    return program.text(), program.inputs
