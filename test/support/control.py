"""Seeded random programs with loops, branches, selects on constants, `?` axes and empty tensors."""

from random import Random
from typing import NamedTuple

from support.generator import dims


class Value(NamedTuple):
    name: str
    shape: tuple
    hidden: tuple = ()
    """The axes that the type gives as `?`."""

    @property
    def type(self):
        sizes = ["?" if axis in self.hidden else n for axis, n in enumerate(self.shape)]
        return f"tensor<{''.join(f'{n}x' for n in sizes)}f32>"


class _Generator:
    def __init__(self, seed):
        self.random, self.count = Random(seed), 0
        self.arguments, self.lines, self.values = [], [], []
        self.sizes = [0, 1, 2, 3, 4] if self.chance(0.3) else [1, 2, 2, 3, 4, 4]

    def chance(self, probability):
        return self.random.random() < probability

    def name(self):
        self.count += 1
        return f"%v{self.count}"

    def shape(self):
        return tuple(self.random.choices(self.sizes, k=2))

    def valid(self, shape):
        entry = lambda n: self.random.choice([n, n, f"min(n, {n})", self.random.randint(0, n)])  # noqa: E731
        return dims(map(entry, shape))

    def argument(self, shape):
        value = Value(self.name(), shape)
        stated = f" {{tile.valid = #tile.dims<{self.valid(shape)}>}}" if self.chance(0.5) else ""
        self.arguments.append(f"{value.name}: {value.type}{stated}")
        return value

    def op(self, shape, text, hidden=()):
        value = Value(self.name(), shape, hidden)
        self.lines.append(f"{value.name} = {text} {value.type}")
        return value

    def index(self, number):
        self.lines.append(f"{(name := self.name())} = arith.constant {number} : index")
        return name

    def cast(self, value, hidden):
        if value.hidden == hidden:
            return value
        return self.op(value.shape, f"tensor.cast {value.name} : {value.type} to", hidden)

    def of_shape(self, shape, hidden=()):
        fitting = [value for value in self.values if value.shape == shape]
        if fitting and self.chance(0.6):
            return self.cast(self.random.choice(fitting), hidden)
        is_empty = self.chance(0.3)
        return self.cast(
            self.op(shape, "tensor.empty() :") if is_empty else self.argument(shape), hidden
        )

    def box(self, shape):
        starts = [self.random.randint(0, max(n - 1, 0)) for n in shape]
        return starts, tuple(
            self.random.randint(min(n, 1), n - s) for s, n in zip(starts, shape, strict=True)
        )

    def condition(self):
        if self.chance(0.3):
            return "%flag"
        self.lines.append(
            f"{(name := self.name())} = arith.constant {self.random.choice(['true', 'false'])}"
        )
        return name

    def region(self, like, depth, given=()):
        """Some steps, then a value of the type of `like`."""
        outer, self.values = self.values, [*self.values, *given]
        value = given[0] if given else self.of_shape(like.shape)
        for _ in range(self.random.randint(0, 2)):
            self.values.append(value := self.step(value, depth + 1))
        value = (
            self.cast(value, like.hidden)
            if value.shape == like.shape
            else self.of_shape(like.shape, like.hidden)
        )
        self.values = outer
        return value

    def loop(self, x, depth):
        result, carried, counter = (
            x._replace(name=self.name()),
            x._replace(name=self.name()),
            self.name(),
        )
        fills, rows = x.shape[0] and self.chance(0.5), self.random.choice([1, 2])
        end = self.index(
            self.random.randint(0, x.shape[0]) if fills else self.random.choice([0, 1, 1, 2])
        )
        end = (
            "%iterations"
            if not fills and self.chance(0.3)
            else self.index(x.shape[0])
            if fills and self.chance(0.6)
            else end
        )
        start, step, parallel = (
            self.index(0),
            self.index(rows if fills else 1),
            fills and self.chance(0.4),
        )
        if parallel:
            self.lines.append(
                f"{result.name} = scf.forall ({counter}) = (0) to ({end}) step ({rows}) shared_outs({carried.name} = {x.name}) -> ({x.type}) {{"
            )
        else:
            self.lines.append(
                f"{result.name} = scf.for {counter} = {start} to {end} step {step} iter_args({carried.name} = {x.name}) -> ({x.type}) {{"
            )
        if not fills:
            self.lines.append(f"scf.yield {self.region(x, depth, [carried]).name} : {x.type} }}")
            return result
        source = self.of_shape(x.shape)
        size = f"[min({x.shape[0]} - {counter}, {rows}), {x.shape[1]}]"
        tile = self.op(
            (rows, x.shape[1]),
            f"tile.view {source.name} at [{counter}, 0] size {size} : {source.type} ->",
            (0,),
        )
        write = f"assemble {tile.name} into {carried.name} at [{counter}, 0] : {tile.type} into"
        if parallel:
            self.lines.append(f"scf.forall.in_parallel {{ tile.parallel_{write} {x.type} }} }}")
        else:
            self.lines.append(
                f"scf.yield {self.op(x.shape, f'tile.{write}', x.hidden).name} : {x.type} }}"
            )
        return result

    def branch(self, x, depth):
        result, condition = x._replace(name=self.name()), self.condition()
        if self.chance(0.2):
            self.lines.append(
                f"{result.name} = scf.if {condition} -> ({x.type}) {{ scf.yield {x.name} : {x.type} }} else {{"
            )
        else:
            self.lines.append(f"{result.name} = scf.if {condition} -> ({x.type}) {{")
            self.lines.append(f"scf.yield {self.region(x, depth, [x]).name} : {x.type} }} else {{")
        self.lines.append(f"scf.yield {self.region(x, depth).name} : {x.type} }}")
        return result

    def step(self, x, depth):
        kinds = [
            "view",
            "assemble",
            "reshape",
            "exp",
            "add",
            "select",
            "cast",
            "sum",
            "slice",
            "insert",
            "linalg",
            "concat",
        ]
        kind = self.random.choice(kinds + ["loop", "loop", "branch"] * (depth < 2))
        (offset, size), (rows, columns) = self.box(x.shape), x.shape
        strides = f"{dims(offset)} {dims(size)} [1, 1]"
        if kind in ("loop", "branch"):
            return getattr(self, kind)(x, depth)
        if kind == "view":
            valid = f" valid {self.valid(size)}" if self.chance(0.3) else ""
            return self.op(size, f"tile.view {x.name} at {dims(offset)}{valid} : {x.type} ->")
        if kind == "assemble":
            tile = self.of_shape(size)
            return self.op(
                x.shape,
                f"tile.assemble {tile.name} into {x.name} at {dims(offset)} : {tile.type} into",
                x.hidden,
            )
        if kind == "reshape":
            shape = self.random.choice([(columns, rows), (1, rows * columns), (rows * columns, 1)])
            return self.op(shape, f"tile.reshape {x.name} : {x.type} ->")
        if kind == "exp":
            return self.op(x.shape, f"tile.tanh {x.name} : ({x.type}) ->", x.hidden)
        if kind == "cast":
            return self.cast(x, self.random.choice([(), (0,), (1,), (0, 1)]))
        if kind == "sum":
            return self.op(
                (rows, 1),
                f"tile.reduce_sum {x.name} {{axes = array<i64: 1>, keepdims = true}} : ({x.type}) ->",
                tuple(set(x.hidden) - {1}),
            )
        if kind == "slice" and 0 not in x.shape:
            return self.op(size, f"tensor.extract_slice {x.name}{strides} : {x.type} to")
        if kind == "insert" and 0 not in x.shape:
            tile = self.of_shape(size)
            return self.op(
                x.shape,
                f"tensor.insert_slice {tile.name} into {x.name}{strides} : {tile.type} into",
                x.hidden,
            )
        other = self.of_shape(x.shape, x.hidden)
        if kind == "select":
            return self.op(
                x.shape, f"arith.select {self.condition()}, {x.name}, {other.name} :", x.hidden
            )
        if kind == "linalg":
            return self.op(
                x.shape,
                f"linalg.mul ins({x.name}, {other.name} : {x.type}, {x.type}) outs({x.name} : {x.type}) ->",
                x.hidden,
            )
        if kind == "concat" and rows <= 4:
            text = f"tensor.concat dim(0) {x.name}, {other.name} : ({x.type}, {x.type}) ->"
            return self.op((2 * rows, columns), text, x.hidden)
        return self.op(x.shape, f"arith.addf {x.name}, {other.name} :", x.hidden)

    def program(self):
        self.values.append(self.of_shape(self.shape()))
        for _ in range(self.random.randint(2, 7)):
            source = self.values[-1] if self.chance(0.8) else self.random.choice(self.values)
            self.values.append(self.step(source, 0))
        results = [self.values[-1], self.random.choice(self.values)]
        names, types = (
            ", ".join(getattr(each, field) for each in results) for field in ("name", "type")
        )
        arguments = ", ".join(["%flag: i1", "%iterations: index", *self.arguments])
        return "\n".join(
            [
                f"func.func @main({arguments}) -> ({types}) {{",
                *self.lines,
                f"func.return {names} : {types}",
                "}",
                "",
            ]
        )


def control_program(seed):
    return _Generator(seed).program()
