"""Random nests around reshapes, each written twice: as loops, and unrolled by this file."""

from dataclasses import dataclass, field
from itertools import count, product
from math import prod
from random import Random

import numpy as np
from xdsl.dialects.arith import ConstantOp
from xdsl.dialects.builtin import IndexType
from xdsl.rewriter import InsertPoint, Rewriter

from tiledialect.analysis.loops import Loop
from tiledialect.analysis.sizes import Sizes
from tiledialect.ops import AssembleOp, ViewOp


def type_of(shape):
    return "tensor<" + "".join(f"{n if isinstance(n, int) else '?'}x" for n in shape) + "f32>"


def listed(entries):
    return f"[{', '.join(map(str, entries))}]"


@dataclass
class Stage:
    """A nest that reads one tensor in tiles, and writes one of the same shape."""

    shape: tuple
    tile: tuple
    order: list
    """Of the loops: an axis, or "k" for a loop that adds to the same tile again."""
    source: int = -1
    """The stage whose result it reads, or -1 for the argument."""
    parallel: bool = False
    filled: bool = False
    padded: bool = False
    """Whether a ragged tile keeps its static size."""
    flaw: str = ""

    @property
    def reads_own_tile(self):
        return self.filled or self.flaw == "neighbour"


@dataclass
class Program:
    stages: list
    returned: list
    dynamic: bool = False
    lines: list = field(default_factory=list)

    def text(self, unrolled=False):
        self.lines, self.names, self.unrolled = [], count(), unrolled
        self.is_open = self.dynamic and not unrolled
        self.lines.append("%zero = arith.constant 0.5 : f32")
        results = []
        for stage in self.stages:
            value, shape = ("%x", self.stages[0].shape)
            if stage.source >= 0:
                value, shape = results[stage.source], self.stages[stage.source].shape
            if shape != stage.shape:
                value = self.op(
                    f"tile.reshape {value} : {self.whole(shape)} -> {self.whole(stage.shape)}"
                )
            results.append(self.nest(stage, value))
        types = ", ".join(self.whole(self.stages[i].shape) for i in self.returned)
        head = f"func.func @f(%x: {self.whole(self.stages[0].shape)}) -> ({types}) {{"
        end = f"func.return {', '.join(results[i] for i in self.returned)} : {types}"
        return "\n".join([head, *self.lines, end, "}", ""])

    def whole(self, shape):
        return type_of(("?", *shape[1:]) if self.is_open else shape)

    def op(self, text):
        self.lines.append(f"%v{(name := next(self.names))} = {text}")
        return f"%v{name}"

    def index(self, number):
        return self.op(f"arith.constant {number} : index")

    def iteration(self, stage, source, into, at, ends):
        """Returns the write, without its result."""
        size = [
            tile if stage.padded or (isinstance(end, int) and end % tile == 0)
            else min(end - start, tile) if isinstance(start, int) and isinstance(end, int)
            else f"min({end} - {start}, {tile})"
            for start, end, tile in zip(at, ends, stage.tile, strict=True)
        ]  # fmt: skip
        small, big = type_of(size), self.whole(stage.shape)
        sized = f" size {listed(size)}" if "?" in small else ""

        def view(tensor, offset):
            return self.op(f"tile.view {tensor} at {listed(offset)}{sized} : {big} -> {small}")

        value = self.op(f"math.sin {view(source, at)} : {small}")
        if stage.reads_own_tile:
            old = view(into, [0, *at[1:]] if stage.flaw == "neighbour" else at)
            value = self.op(f"arith.subf {value}, {old} : {small}")
        if stage.flaw == "effect":
            self.lines.append(f'"test.print"({value}) : ({small}) -> ()')
        return f"{value} into {into} at {listed(at)} : {small} into {big}"

    def nest(self, stage, source):
        big, ends = self.whole(stage.shape), list(stage.shape)
        if self.is_open:
            ends[0] = self.op(f"tensor.dim {source}, {self.index(0)} : {big}")
        value = self.op(f"tensor.empty({ends[0] if self.is_open else ''}) : {big}")
        if stage.reads_own_tile:
            value = self.op(f"linalg.fill ins(%zero : f32) outs({value} : {big}) -> {big}")
        ranges = {a: (2, 1) if a == "k" else (ends[a], stage.tile[a]) for a in stage.order}
        axes = range(len(ends))
        if self.unrolled:
            first = value
            for iteration in product(*[range(0, *each) for each in ranges.values()]):
                at = [dict(zip(ranges, iteration, strict=True)).get(axis, 0) for axis in axes]
                write = self.iteration(stage, source, first if stage.parallel else value, at, ends)
                value = self.op(
                    f"tile.assemble {write.replace(f'into {first} ', f'into {value} ')}"
                )
            return value
        name = f"%v{next(self.names)}"
        if stage.parallel:
            iterations = [
                -(-end // step) if isinstance(end, int)
                else self.op(f"affine.apply affine_map<(d0) -> (d0 ceildiv {step})>({end})")
                for end, step in ranges.values()
            ]  # fmt: skip
            counters = ", ".join(f"{name}i{axis}" for axis in ranges)
            self.lines.append(
                f"{name} = scf.forall ({counters}) in ({listed(iterations)[1:-1]}) shared_outs({name}o = {value}) -> ({big}) {{"
            )
            at = [f"{name}i{a} * {stage.tile[a]}" if a in ranges else 0 for a in axes]
            write = self.iteration(stage, source, f"{name}o", at, ends)
            self.lines.append(f"scf.forall.in_parallel {{ tile.parallel_assemble {write} }} }}")
            return name
        for axis, (end, step) in ranges.items():
            end = self.index(end) if isinstance(end, int) else end
            bounds = f"{self.index(0)} to {end} step {self.index(step)}"
            self.lines.append(
                f"{name}r{axis} = scf.for {name}i{axis} = {bounds} iter_args({name}o{axis} = {value}) -> ({big}) {{"
            )
            value = f"{name}o{axis}"
        at = [f"{name}i{axis}" if axis in ranges else 0 for axis in axes]
        value = self.op(f"tile.assemble {self.iteration(stage, source, value, at, ends)}")
        for axis in reversed(ranges):
            self.lines.append(f"scf.yield {value} : {big} }}")
            value = f"{name}r{axis}"
        return value


def _shape(random, factors, keeps_order):
    factors = list(factors) if keeps_order else random.sample(factors, len(factors))
    cuts = sorted(
        random.sample(range(1, len(factors)), random.randint(0, min(2, len(factors) - 1)))
    )
    shape = [prod(factors[a:b]) for a, b in zip([0, *cuts], [*cuts, None], strict=True)]
    if random.random() < 0.1:
        shape.insert(random.randint(1, len(shape)), 1)
    return tuple(shape)


def random_program(seed):
    random = Random(seed)
    factors = [random.choice([2, 2, 2, 3, 3, 5]) for _ in range(random.randint(3, 5))]
    stages, dynamic = [], random.random() < 0.2
    for position in range(random.choice([2, 2, 2, 3, 3, 4])):
        shape = _shape(random, factors, random.random() < 0.8)
        while True:
            tile = [
                random.choice(
                    [1, 1, n, random.randint(1, n), *[d for d in range(2, n) if n % d == 0]]
                )
                for n in shape
            ]
            if prod(-(-n // t) for n, t in zip(shape, tile, strict=True)) <= 24:
                break
        order = [a for a, n in enumerate(shape) if tile[a] < n or a == 0 or random.random() < 0.3]
        stage = Stage(
            shape, tuple(tile), order, random.choice([position - 1] * 3 + [min(position - 1, 0)])
        )
        stage.parallel, stage.filled, stage.padded = (random.random() < p for p in (0.3, 0.4, 0.15))
        if not stage.parallel:
            order += ["k"] * (stage.filled and random.random() < 0.5)
            stage.flaw = random.choice([""] * 16 + ["neighbour", "effect"])
        random.shuffle(order)
        stages.append(stage)
    read = {stage.source for stage in stages}
    return Program(
        stages, [i for i in range(len(stages)) if i not in read or random.random() < 0.15], dynamic
    )


def _partition(shape, block):
    """For each element in row-major order, the first element of its block."""
    firsts = [index // size * size for index, size in zip(np.indices(shape), block, strict=True)]
    return np.ravel_multi_index(firsts, shape).tobytes()


def brute_force_groups(one, other):
    """The most blocks, of all multiples of the tiles, that cut both sides into the same sets."""

    def blocks(stage):
        sizes = [[*range(t, n, t), n] for n, t in zip(stage.shape, stage.tile, strict=True)]
        return {_partition(stage.shape, block): block for block in product(*sizes)}

    ours, theirs = blocks(one), blocks(other)
    best = min(ours.keys() & theirs.keys(), key=lambda key: prod(ours[key]))
    return ours[best], theirs[best]


def unroll(module):
    """In place, for loops of constant bounds whose tiles have static shapes."""
    while loop := next(filter(None, map(Loop.of, module.walk())), None):
        values, sizes = list(loop.inits), Sizes()
        for iteration in product(*[range(*sizes.range_of(counter)) for counter in loop.counters]):
            ops = [ConstantOp.from_int_and_width(n, IndexType()) for n in iteration]
            given = [*[op.result for op in ops], *(loop.inits if loop.is_parallel else values)]
            renamed = dict(zip(loop.body.args, given, strict=True))
            *ops, end = ops + [op.clone(renamed) for op in loop.body.ops]
            values = values if loop.is_parallel else list(end.operands)
            for position in range(len(values)) if loop.is_parallel else ():
                for old in loop.parallel_writes(position):
                    tile, _, *indices = (renamed.get(v, v) for v in old.operands)
                    operands = [tile, values[position], *indices]
                    ops.append(
                        AssembleOp.create(
                            operands=operands,
                            result_types=[values[position].type],
                            properties=old.properties,
                        )
                    )
                    values[position] = ops[-1].result
            end.drop_all_references()
            Rewriter.insert_op(ops, InsertPoint.before(loop.op))
        Rewriter.replace_op(loop.op, [], values)
    sizes = Sizes()
    for op in module.walk():
        if isinstance(op, ViewOp | AssembleOp) and op.indices:
            valid = op.stated_valid and sizes.resolve(op.stated_valid)
            op.restate(op.tensors, sizes.offset(op), valid)
    return module
