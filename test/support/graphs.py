"""Seeded random graphs of linalg ops, each with numpy's answer. All numbers are small integers."""

from math import prod
from random import Random
from typing import NamedTuple

import numpy as np

# The length of every `?` axis. No static axis has it, or a multiple.
LENGTH = 11


class Value(NamedTuple):
    name: str
    array: np.ndarray

    @property
    def shape(self):
        return self.array.shape

    @property
    def type(self):
        return type_of(self.shape)


def type_of(shape):
    return "tensor<" + "".join(f"{n if n % LENGTH else '?'}x" for n in shape) + "i32>"


def affine_map(loops, results):
    return f"affine_map<({', '.join(f'd{i}' for i in range(loops))}) -> ({', '.join(results)})>"


class Graph:
    def __init__(self, seed):
        self.random, self.numbers = Random(seed), np.random.default_rng(seed)
        self.arguments, self.lines, self.valids = [], [], {}
        self.is_dynamic, self.states_tiles = (self.random.random() < 0.2 for _ in range(2))
        shape = [self.size() for _ in range(self.random.randint(2, 3))]
        if self.is_dynamic:
            shape[self.random.randrange(len(shape))] = LENGTH
        self.values = [self.argument(shape)]
        if self.is_dynamic:
            self.lines += [
                f"%axis = arith.constant {shape.index(LENGTH)} : index",
                f"%length = tensor.dim %arg0, %axis : {self.values[0].type}",
            ]
        self.is_partial = not self.is_dynamic and self.random.random() < 0.2
        if self.is_partial:
            entries = list(map(str, shape))
            entries[self.random.randrange(len(shape))] = "n"
            self.valids["%arg0"] = f" {{tile.valid = #tile.dims<[{', '.join(entries)}]>}}"
        steps = [self.unary, self.binary, self.binary, self.reduce, self.matmul, self.matmul]
        steps += [self.transpose, self.merge, self.split, self.broadcast, self.slice, self.concat]
        for _ in range(self.random.randint(3, 14)):
            x = self.random.choice(self.values[-2:] * 4 + self.values)
            value = self.random.choice([*steps, self.effect, self.window])(x)
            self.values += [value] if value is not None else []
        results = [self.values[-1], *self.random.sample(self.values, self.random.random() < 0.3)]
        self.expected = [result.array for result in results]
        self.inputs = [argument.array for argument in self.arguments]
        types = ", ".join(result.type for result in results)
        signature = ", ".join(
            f"{a.name}: {a.type}{self.valids.get(a.name, '')}" for a in self.arguments
        )
        self.text = "\n".join(
            [
                f"func.func @f({signature}) -> ({types}) {{",
                "%zero = arith.constant 0 : i32",
                *self.lines,
                f"func.return {', '.join(result.name for result in results)} : {types}",
                "}",
            ]
        )

    def size(self):
        return self.random.choice([1, 2, 3, 4, 6, 7, 8, 12])

    def argument(self, shape):
        array = self.numbers.integers(-9, 9, shape).astype(np.int32)
        self.arguments.append(Value(f"%arg{len(self.arguments)}", array))
        return self.arguments[-1]

    def add(self, text, array=None):
        name = f"%v{len(self.lines)}x"
        self.lines.append(f"{name} = {text}")
        return name if array is None else Value(name, np.asarray(array, np.int32))

    def sizes(self, shape):
        def size(n):
            return self.add(f"affine.apply affine_map<(d0) -> (d0 * {n // LENGTH})>(%length)")

        return [str(n) if n % LENGTH else size(n) for n in shape]

    def empty(self, shape):
        dynamic = [size for size in self.sizes(shape) if size.startswith("%")]
        return self.add(f"tensor.empty({', '.join(dynamic)}) : {type_of(shape)}")

    def zeros(self, shape):
        kind = type_of(shape)
        return self.add(
            f"linalg.fill ins(%zero : i32) outs({self.empty(shape)} : {kind}) -> {kind}"
        )

    def tile(self, loops):
        if not self.states_tiles or self.random.random() < 0.6 or not loops:
            return ""
        sizes = [str(self.random.choice([1, 2, 3, 4, 16])) for _ in range(loops)]
        return f"tile.shape = array<i64: {', '.join(sizes)}>"

    def generic(self, inputs, maps, kinds, body, array):
        out = (self.zeros if "reduction" in kinds else self.empty)(array.shape)
        attributes = [
            f"indexing_maps = [{', '.join(affine_map(len(kinds), each) for each in maps)}]",
            f"iterator_types = {kinds}".replace("'", '"'),
            self.tile(len(kinds)),
        ]
        arguments = ", ".join(f"%{name}: i32" for name in [*"ab"[: len(inputs)], "out"])
        return self.add(
            f"linalg.generic {{{', '.join(filter(None, attributes))}}} "
            f"ins({', '.join(x.name for x in inputs)} : {', '.join(x.type for x in inputs)}) "
            f"outs({out} : {type_of(array.shape)}) {{ ^bb0({arguments}): {body} linalg.yield %r : i32 }} "
            f"-> {type_of(array.shape)}".replace(
                "linalg.yield %r", "linalg.yield " + ("%r" if body else "%a")
            ),
            array,
        )

    def unary(self, x):
        every = [f"d{i}" for i in range(len(x.shape))]
        if not every:
            return None
        axis = self.random.randrange(len(every))
        body = f"%i = linalg.index {axis} : index %j = arith.index_cast %i : index to i32 %r = arith.subi %j, %a : i32"
        array = np.indices(x.shape)[axis] - x.array
        return self.generic([x], [every, every], ["parallel"] * len(every), body, array)

    def binary(self, x):
        """With an earlier value, if one lies along some of its axes. That makes diamonds."""
        every, options = [f"d{i}" for i in range(len(x.shape))], []
        for y in [*self.values, *[None] * 3]:
            y = y or Value("", np.zeros(x.shape[self.random.randint(0, len(every)) :]))
            axes = self.random.sample(range(len(every)), min(len(y.shape), len(every)))
            for order in (axes, sorted(axes)):
                if tuple(x.shape[axis] for axis in order) == y.shape:
                    options += [(y, order)] * (4 if y.name else 1)
        if not options:
            return None
        y, axes = self.random.choice(options)
        y = y if y.name else self.argument(y.shape)
        other = y.array[tuple(np.indices(x.shape)[axis] for axis in axes)]
        maps, body = [every, [every[axis] for axis in axes], every], "%r = arith.subi %a, %b : i32"
        return self.generic([x, y], maps, ["parallel"] * len(every), body, x.array - other)

    def reduce(self, x):
        if len(x.shape) < 2:
            return None
        every, axis = [f"d{i}" for i in range(len(x.shape))], self.random.randrange(len(x.shape))
        kinds = ["reduction" if i == axis else "parallel" for i in range(len(every))]
        maps, body = [every, every[:axis] + every[axis + 1 :]], "%r = arith.addi %a, %out : i32"
        return self.generic([x], maps, kinds, body, x.array.sum(axis, dtype=np.int32))

    def window(self, x):
        if len(x.shape) != 2 or x.shape[0] < 3 or x.shape[0] % LENGTH < 2:
            return None
        taps = self.argument([2])
        array = x.array[:-1] * taps.array[0] + x.array[1:] * taps.array[1]
        body = "%m = arith.muli %a, %b : i32 %r = arith.addi %m, %out : i32"
        maps = [["d0 + d2", "d1"], ["d2"], ["d0", "d1"]]
        return self.generic([x, taps], maps, ["parallel", "parallel", "reduction"], body, array)

    def matmul(self, x):
        if len(x.shape) not in (2, 3):
            return self.merge(x)
        shape, rank = (*x.shape[:-2], self.size(), x.shape[-1]), len(x.shape)
        y = self.random.choice([self.argument(shape), x])
        y = self.transpose(y, [*range(rank - 2), rank - 1, rank - 2])
        array = x.array @ y.array
        out, kind = self.zeros(array.shape), type_of(array.shape)
        name = "matmul" if rank == 2 else "batch_matmul"
        return self.add(
            f"linalg.{name} {{{self.tile(rank + 1)}}} ins({x.name}, {y.name} : {x.type}, {y.type}) outs({out} : {kind}) -> {kind}",
            array,
        )

    def transpose(self, x, order=None):
        if not x.shape:
            return None
        order = order or self.random.sample(range(len(x.shape)), len(x.shape))
        array = x.array.transpose(order)
        out = f"{self.empty(array.shape)} : {type_of(array.shape)}"
        return self.add(
            f"linalg.transpose ins({x.name} : {x.type}) outs({out}) permutation = {order}", array
        )

    def broadcast(self, x):
        if len(x.shape) > 3 or x.array.size > 300:
            return None
        axis = self.random.randint(0, len(x.shape))
        array = np.stack([x.array] * self.random.randint(1, 3), axis)
        every = [f"d{i}" for i in range(array.ndim)]
        maps = [every[:axis] + every[axis + 1 :], every]
        return self.generic([x], maps, ["parallel"] * array.ndim, "", array)

    def groups(self, rank, axis):
        return (
            [[i] for i in range(axis)] + [[axis, axis + 1]] + [[i] for i in range(axis + 2, rank)]
        )

    def merge(self, x):
        if len(x.shape) < 2:
            return None
        axis = self.random.randrange(len(x.shape) - 1)
        if (size := prod(x.shape[axis : axis + 2])) % LENGTH**2 == 0 or size > 100:
            return None
        array = x.array.reshape(*x.shape[:axis], size, *x.shape[axis + 2 :])
        return self.add(
            f"tensor.collapse_shape {x.name} {self.groups(len(x.shape), axis)} : {x.type} into {type_of(array.shape)}",
            array,
        )

    def split(self, x):
        if not 0 < len(x.shape) < 4:
            return None
        size = x.shape[axis := self.random.randrange(len(x.shape))]
        part = self.random.choice([n for n in range(1, size + 1) if size % n == 0])
        array = x.array.reshape(*x.shape[:axis], part, size // part, *x.shape[axis + 1 :])
        sizes = ", ".join(self.sizes(array.shape))
        return self.add(
            f"tensor.expand_shape {x.name} {self.groups(array.ndim, axis)} output_shape [{sizes}] : {x.type} into {type_of(array.shape)}",
            array,
        )

    def static_axis(self, x):
        return self.random.choice([i for i, n in enumerate(x.shape) if n % LENGTH] or [None])

    def slice(self, x):
        if (axis := self.static_axis(x)) is None:
            return None
        start = self.random.randrange(x.shape[axis])
        size = self.random.randint(1, min(x.shape[axis] - start, LENGTH - 1))
        array = x.array.take(range(start, start + size), axis)
        offsets = [start * (i == axis) for i in range(array.ndim)]
        sizes = ", ".join(self.sizes(array.shape))
        return self.add(
            f"tensor.extract_slice {x.name}{offsets} [{sizes}] {[1] * array.ndim} : {x.type} to {type_of(array.shape)}",
            array,
        )

    def concat(self, x):
        if (axis := self.static_axis(x)) is None or x.array.size > 300:
            return None
        y = self.random.choice([y for y in self.values if y.shape == x.shape])
        array = np.concatenate([y.array, x.array], axis)
        return self.add(
            f"tensor.concat dim({axis}) {y.name}, {x.name} : ({y.type}, {x.type}) -> {type_of(array.shape)}",
            array,
        )

    def effect(self, x):
        """An op that cannot be tiled, and needs all of a tensor there and then."""
        return self.add(f"tile.copy_out {x.name} : {x.type} -> {x.type}", x.array)
