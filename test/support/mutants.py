"""Seeded random programs and their mutants, with an evaluator that shares no code with the product.

A program is a list of steps, each a dict. A step makes one tensor from earlier ones. It is spelled
as MLIR by `Text`, and run on numpy by `Run`.
"""

import operator
from copy import deepcopy
from random import Random

import numpy as np

ROWS = 12
T = f"tensor<{ROWS}x2xf32>"
LENGTHS = {
    "{c}": lambda n, c: c,
    "min(n, {c})": min,
    "n mod {c}": lambda n, c: n % c,
    "min(n floordiv {c}, 3)": lambda n, c: min(n // c, 3),
    "min(max(n - 40, 0), {c})": lambda n, c: min(max(n - 40, 0), c),
}
TESTS = {"slt": operator.lt, "sle": operator.le, "sgt": operator.gt, "eq": operator.eq}
FLOAT_TESTS = {"slt": "olt", "sle": "ole", "sgt": "ogt", "eq": "oeq"}
UNARY = {"neg": np.negative, "abs": np.abs, "tanh": np.tanh}
BINARY = {"add": np.add, "sub": np.subtract, "minimum": np.minimum, "div": np.divide}
SCALARS = [0.0, -0.0, 1.0, 1.01, 2.0, 6.0, 100.0]
# The choices for each field of each kind of step. Its two operands count back from the latest tensor.
KINDS = {
    "window": {"start": range(7), "to": range(7), "length": list(LENGTHS), "c": range(1, 7)},
    "reshape": {"start": range(13), "to": range(13), "transposed": [False, True]},
    "head": {"rows": [8, 20, 64, 65, 100]},
    "loop": {
        "lower": range(3),
        "upper": [4, 8, 10, "k"],
        "step": [1, 2, 3],
        "rows": [1, 2],
        "factor": [1, 1, 0],
        "parallel": [False, True],
        "reads_carried": [False, False, True],
        "stores": [False, False, True],
    },
    "branch": {
        "on": ["k", "data", "flag", "k mod"],
        "test": list(TESTS),
        "c": [1, 2, 5, 33, 64, 100],
        "swapped": [False, True],
    },
    "store": {"opcode": ["PUT", "SEND"], "tag": [0.0, -0.0, 1.0]},
    "call": {"tag": [1, 2, 3]},
    "region": {"swapped": [False, True], "end": ["yield", "negate"]},
    "unary": {"name": list(UNARY)},
    "binary": {"name": list(BINARY)},
    "scale": {"scalar": SCALARS},
    "clamp": {"scalar": SCALARS},
    "narrow": {"through": ["f64", "f16"]},
}
OPERANDS = {"first": [0, 0, 0, 1, 2], "second": [0, 1, 1, 2]}
_WEIGHTED = [*KINDS, "window", "window", "loop", "loop", "branch", "branch", "store"]


def _step(random, depth):
    kind = random.choice([k for k in _WEIGHTED if k != "branch" or depth < 2])
    step = {name: random.choice(choices) for name, choices in (KINDS[kind] | OPERANDS).items()}
    if kind == "branch":
        step["sides"] = [
            [_step(random, depth + 1)],
            [_step(random, depth + 1)] * random.randint(0, 1),
        ]
    return step | {"kind": kind}


def program(seed):
    random = Random(seed)
    return [_step(random, 0) for _ in range(random.randint(1, 3))]


def _lists(steps):
    yield steps
    for step in steps:
        for side in step.get("sides", ()):
            yield from _lists(side)


def mutant(steps, seed):
    """One field changed, or one step dropped, doubled or moved. Also the kind of that step."""
    random, steps = Random(-seed - 1), deepcopy(steps)
    around = random.choice([each for each in _lists(steps) if each])
    step, chance = around[at := random.randrange(len(around))], random.random()
    if chance < 0.07:
        del around[at]
    elif chance < 0.14:
        around.insert(at, deepcopy(step))
    elif chance < 0.2:
        around.insert(0, around.pop())
    else:
        fields = KINDS[step["kind"]] | (OPERANDS if chance < 0.4 else {})
        name = random.choice(list(fields))
        step[name] = random.choice([c for c in fields[name] if repr(c) != repr(step[name])])
    return steps, step["kind"]


def _walk(machine, steps, values):
    for step in steps:
        x, y = (values[-1 - step[name] % len(values)] for name in OPERANDS)
        values = [*values, getattr(machine, step["kind"])(x, y, values=values, **step)]
    return values[-1]


class Text:
    def __init__(self, steps):
        self.lines, self.count = [], 0
        result = _walk(self, steps, ["%a", "%b"])
        arguments = f"%a: {T}, %b: {T}, %long: tensor<?xf32>, %k: index, %flag: i1, %data: f32"
        body = "\n".join(self.lines)
        self.text = f"func.func @f({arguments}) -> {T} {{\n{body}\nfunc.return {result} : {T}\n}}"

    def name(self):
        self.count += 1
        return f"%v{self.count}"

    def op(self, text):
        self.lines.append(f"{(name := self.name())} = {text}")
        return name

    def index(self, number):
        return self.op(f"arith.constant {number} : index")

    def window(self, x, y, start, to, length, c, **_):
        part, valid = "tensor<6x2xf32>", length.format(c=c)
        tile = self.op(f"tile.view {x} at [{start}, 0] valid [{valid}, 2] : {T} -> {part}")
        return self.op(f"tile.assemble {tile} into {y} at [{to}, 0] : {part} into {T}")

    def reshape(self, x, y, start, to, transposed, **_):
        flat, half, turned = (
            f"tensor<{2 * ROWS}xf32>",
            f"tensor<{ROWS}xf32>",
            f"tensor<2x{ROWS}xf32>",
        )
        if transposed:
            x = self.op(f"tile.transpose {x} {{perm = array<i64: 1, 0>}} : ({T}) -> {turned}")
        x = self.op(f"tile.reshape {x} : {turned if transposed else T} -> {flat}")
        y = self.op(f"tile.reshape {y} : {T} -> {flat}")
        tile = self.op(f"tile.view {x} at [{start}] : {flat} -> {half}")
        both = self.op(f"tile.assemble {tile} into {y} at [{to}] : {half} into {flat}")
        return self.op(f"tile.reshape {both} : {flat} -> {T}")

    def head(self, x, y, rows, **_):
        part = f"tensor<{rows}xf32>"
        tile = self.op(f"tile.view %long at [0] : tensor<?xf32> -> {part}")
        total = self.op(
            f"tile.reduce_sum {tile} {{axes = array<i64: 0>}} : ({part}) -> tensor<f32>"
        )
        return self.op(f"tile.add {x}, {total} : ({T}, tensor<f32>) -> {T}")

    def loop(self, x, y, lower, upper, step, rows, factor, parallel, reads_carried, stores, **_):
        end = (
            self.op("affine.min affine_map<(k) -> (k floordiv 8, 10)>(%k)")
            if upper == "k"
            else self.index(upper)
        )
        first, stride, i, carried = self.index(lower), self.index(step), self.name(), self.name()
        parallel, part = parallel and rows <= step and not stores, f"tensor<{rows}x2xf32>"
        result = self.op(
            f"scf.forall ({i}) = ({first}) to ({end}) step ({stride}) shared_outs({carried} = {y}) -> ({T}) {{"
            if parallel
            else f"scf.for {i} = {first} to {end} step {stride} iter_args({carried} = {y}) -> ({T}) {{"
        )
        at = self.op(f"affine.apply affine_map<(i) -> (i * {factor})>({i})")
        source = carried if reads_carried and not parallel else x
        tile = self.op(f"tensor.extract_slice {source}[{at}, 0] [{rows}, 2] [1, 1] : {T} to {part}")
        tile = self.op(f"math.sin {tile} : {part}")
        self.lines += [f'tile.opaque "PUT"({tile}) : ({part}) -> ()'] * stores
        write = f"insert_slice {tile} into {carried}[{i}, 0] [{rows}, 2] [1, 1] : {part} into {T}"
        if parallel:
            self.lines.append(f"scf.forall.in_parallel {{ tensor.parallel_{write} }} }}")
        else:
            self.lines.append(f"scf.yield {self.op(f'tensor.{write}')} : {T} }}")
        return result

    def branch(self, x, y, values, on, test, c, swapped, sides, **_):
        condition = "%flag"
        if on == "data":
            bound = self.op(f"arith.constant {c}.0 : f32")
            condition = self.op(f"arith.cmpf {FLOAT_TESTS[test]}, %data, {bound} : f32")
        elif on != "flag":
            k = "%k" if on == "k" else self.op("affine.apply affine_map<(k) -> (k mod 70)>(%k)")
            condition = self.op(f"arith.cmpi {test}, {k}, {self.index(c)} : index")
        result = self.op(f"scf.if {condition} -> ({T}) {{")
        for side, end in zip(sides[:: -1 if swapped else 1], ("} else {", "}"), strict=True):
            self.lines.append(f"scf.yield {_walk(self, side, values)} : {T} {end}")
        return result

    def store(self, x, y, opcode, tag, **_):
        self.lines.append(f'tile.opaque "{opcode}"({x}) {{tag = {tag}}} : ({T}) -> ()')
        return y

    def call(self, x, y, tag, **_):
        return self.op(f'"other.next"({x}) {{tag = {tag}}} : ({T}) -> {T}')

    def region(self, x, y, swapped, end, **_):
        outer, inner = self.name(), self.name()
        result = self.op(f'"other.with"({x}) ({{ ^bb0({outer}: {T}):')
        nested = self.op(f'"other.with"({y}) ({{ ^bb0({inner}: {T}):')
        difference = self.binary(*(outer, inner)[:: -1 if swapped else 1], "sub")
        for value, name in ((difference, end), (nested, "yield")):
            self.lines.append(f'"other.{name}"({value}) : ({T}) -> () }}) : ({T}) -> {T}')
        return result

    def unary(self, x, y, name, **_):
        return self.op(f"tile.{name} {x} : ({T}) -> {T}")

    def binary(self, x, y, name, **_):
        return self.op(f"tile.{name} {x}, {y} : ({T}, {T}) -> {T}")

    def scale(self, x, y, scalar, **_):
        return self.binary(y, self.op(f"tile.muls {x} {{scalar = {scalar}}} : ({T}) -> {T}"), "div")

    def clamp(self, x, y, scalar, **_):
        return self.binary(x, self.op(f"arith.constant dense<{scalar}> : {T}"), "minimum")

    def narrow(self, x, y, through, **_):
        other = T.replace("f32", through)
        return self.op(
            f"tile.cast {self.op(f'tile.cast {x} : ({T}) -> {other}')} : ({other}) -> {T}"
        )


class Run:
    """Every tensor here is defined and valid throughout, and no binding is inadmissible."""

    def __init__(self, steps, a, b, long, **scalars):
        self.long, self.scalars, self.log = long, scalars, []
        with np.errstate(all="ignore"):
            self.result = _walk(self, steps, [a, b])

    def window(self, x, y, start, to, length, c, **_):
        rows, y = LENGTHS[length](self.scalars["n"], c), y.copy()
        y[to : to + rows] = x[start : start + rows]
        return y

    def reshape(self, x, y, start, to, transposed, **_):
        flat = y.flatten()
        flat[to : to + ROWS] = (x.T if transposed else x).flatten()[start : start + ROWS]
        return flat.reshape(y.shape)

    def head(self, x, y, rows, **_):
        return x + self.long[:rows].sum()

    def loop(self, x, y, lower, upper, step, rows, factor, parallel, reads_carried, stores, **_):
        y, parallel = y.copy(), parallel and rows <= step and not stores
        for i in range(lower, min(self.scalars["k"] // 8, 10) if upper == "k" else upper, step):
            source = y if reads_carried and not parallel else x
            y[i : i + rows] = tile = np.sin(source[i * factor : i * factor + rows])
            self.log += [("PUT", tile)] * stores
        return y

    def branch(self, x, y, values, on, test, c, swapped, sides, **_):
        number = self.scalars["k"] % 70 if on == "k mod" else self.scalars[on]
        taken = number if on == "flag" else TESTS[test](number, c)
        return _walk(self, sides[int(bool(taken) == swapped)], values)

    def store(self, x, y, opcode, tag, **_):
        self.log.append((f"{opcode} {tag}", x))
        return y

    def call(self, x, y, tag, **_):
        self.log.append((f"next {tag}", x))
        return x[::-1] * tag + len(self.log)

    def region(self, x, y, swapped, end, **_):
        return (x - y) * (-1 if swapped else 1) * (-1 if end == "negate" else 1)

    def unary(self, x, y, name, **_):
        return UNARY[name](x)

    def binary(self, x, y, name, **_):
        return BINARY[name](x, y)

    def scale(self, x, y, scalar, **_):
        return y / (x * np.float32(scalar))

    def clamp(self, x, y, scalar, **_):
        return np.minimum(x, np.float32(scalar))

    def narrow(self, x, y, through, **_):
        return x.astype(f"float{through[1:]}").astype(np.float32)


def differ(steps, others, seed):
    """Whether any of many seeded inputs shows a difference that is more than rounding."""
    random = np.random.default_rng(seed)
    for _ in range(80):
        scale = random.choice([1, 1, 50, 1e5])
        a, b = random.standard_normal((2, ROWS, 2), np.float32) * np.float32(scale)
        n, k = map(int, random.integers((0, -3), random.choice([8, 140], 2)))
        k = random.choice([k, k, 5, 33, 64, 100])
        data = random.choice([random.normal(0, 80), *KINDS["branch"]["c"]])
        long = random.standard_normal(random.integers(130), np.float32)
        given = {
            "a": a,
            "b": b,
            "long": long,
            "n": n,
            "k": k,
            "data": data,
            "flag": random.integers(2),
        }
        one, other = (
            [*run.log, ("result", run.result)]
            for run in (Run(each, **given) for each in (steps, others))
        )
        if [(name, x.shape) for name, x in one] != [(name, x.shape) for name, x in other]:
            return True
        if not all(
            np.allclose(x, y, 1e-4, 1e-4, True) for (_, x), (_, y) in zip(one, other, strict=True)
        ):
            return True
    return False
