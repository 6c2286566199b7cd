"""Seeded random programs: ranks 1 to 6, unit axes, ragged and padded tiles, holes, overlaps, any
order of writes, symbols, memory spaces, chains of reshapes, views of views, nested assembles."""

from math import prod
from random import Random
from typing import NamedTuple

from tiledialect.geometry import Box, tiling


class Value(NamedTuple):
    name: str
    shape: tuple
    space: str | None = None

    @property
    def type(self):
        encoding = f", #tile.mem<{self.space}>" if self.space else ""
        return f"tensor<{''.join(f'{n}x' for n in self.shape)}f32{encoding}>"


def dims(entries):
    return "[" + ", ".join(map(str, entries)) + "]"


class Builder:
    """Writes a function as text."""

    def __init__(self):
        self.arguments, self.lines = [], []

    def argument(self, shape, valid=None, space=None):
        value = Value(f"%a{len(self.arguments)}", tuple(shape), space)
        attribute = f" {{tile.valid = #tile.dims<{dims(valid)}>}}" if valid else ""
        self.arguments.append(f"{value.name}: {value.type}{attribute}")
        return value

    def _op(self, shape, space, text):
        value = Value(f"%{len(self.lines)}", tuple(shape), space)
        self.lines.append(f"  {value.name} = {text} {value.type}")
        return value

    def empty(self, shape, space=None):
        return self._op(shape, space, "tensor.empty() :")

    def exp(self, source):
        return self._op(source.shape, source.space, f"math.exp {source.name} :")

    def copy_out(self, source, space):
        return self._op(source.shape, space, f"tile.copy_out {source.name} : {source.type} ->")

    def view(self, source, box, valid=None, space=None):
        text = f"tile.view {source.name} at {dims(box.offset)}{_valid(valid)} : {source.type} ->"
        return self._op(box.size, space or source.space, text)

    def assemble(self, tile, into, offset, valid=None):
        text = f"tile.assemble {tile.name} into {into.name} at {dims(offset)}{_valid(valid)}"
        return self._op(into.shape, into.space, f"{text} : {tile.type} into")

    def reshape(self, source, shape, valid=None):
        text = f"tile.reshape {source.name}{_valid(valid)} : {source.type} ->"
        return self._op(shape, source.space, text)

    def finish(self, results):
        names, types = (
            ", ".join(each) for each in zip(*[(r.name, r.type) for r in results], strict=True)
        )
        head = f"func.func @main({', '.join(self.arguments)}) -> ({types}) {{"
        return "\n".join([head, *self.lines, f"  func.return {names} : {types}", "}", ""])


def _valid(valid):
    return f" valid {dims(valid)}" if valid else ""


def tiled_program(source, piece, result, view, valid=None, piece_valid=None):
    """Pieces tile the source, and views tile the result unless `view` lists boxes."""
    builder = Builder()
    tensor = builder.empty(source)
    for box in tiling(tuple(source), tuple(piece)):
        tensor = builder.assemble(builder.argument(box.size, piece_valid), tensor, box.offset)
    tensor = builder.reshape(tensor, result, valid)
    boxes = view if isinstance(view[0], Box) else tiling(tuple(result), tuple(view))
    return builder.finish([builder.view(tensor, box) for box in boxes])


def random_shape(random, factors):
    """Groups the factors, in their order, into 1 to 6 axes."""
    shape = []
    for factor in factors:
        if shape and random.random() < 0.5:
            shape[-1] *= factor
        else:
            shape.append(factor)
    while len(shape) < 6 and random.random() < 0.25:
        shape.insert(random.randint(0, len(shape)), 1)
    return tuple(shape) or (1,)


def random_reshape(random, aligned=None):
    factors = [random.choice([2, 2, 2, 3, 3, 4, 5]) for _ in range(random.randint(1, 6))]
    while prod(factors) > 300:
        factors.pop()
    source = random_shape(random, factors)
    if not (random.random() < 0.6 if aligned is None else aligned):
        random.shuffle(factors)
    return source, random_shape(random, factors)


def random_tile(random, shape, most=12):
    def size(length):
        divisors = [d for d in range(1, length + 1) if length % d == 0]
        return random.choice(divisors) if random.random() < 0.7 else random.randint(1, length)

    tile = list(map(size, shape))
    while prod(-(-n // t) for n, t in zip(shape, tile, strict=True)) > most:
        axis = random.randrange(len(shape))
        tile[axis] = min(tile[axis] * 2, shape[axis])
    return tuple(tile)


def random_box(random, shape):
    starts = [random.randrange(n) for n in shape]
    return Box.from_spans(
        [(lo, random.randint(lo + 1, n)) for lo, n in zip(starts, shape, strict=True)]
    )


def _prime_factors(number):
    factors = []
    for prime in range(2, number + 1):
        while number % prime == 0:
            factors, number = [*factors, prime], number // prime
    return factors


class _Generator(Builder):
    def __init__(self, seed, symbols, nesting):
        super().__init__()
        self.random = Random(seed)
        self.symbolic = symbols and self.chance(0.4)
        self.nesting = nesting and self.chance(0.4)
        self.spaces = self.chance(0.3)
        self.irregular = self.chance(0.5)

    def chance(self, probability):
        return self.random.random() < probability

    def space(self):
        return self.random.choice([None, "ub", "ddr"]) if self.spaces else None

    def partial(self, shape, probability):
        """A valid shape inside `shape`, or None."""
        if not self.chance(probability if self.irregular or self.symbolic else 0):
            return None
        valid, axis = list(shape), self.random.randrange(len(shape))
        if self.symbolic and self.chance(0.7):
            name, shift = self.random.choice("nm"), self.random.randint(0, 2)
            forms = [f"min(max({name} - {shift}, 0), {shape[axis]})"] * 3 + [name]
            valid[axis] = self.random.choice(forms)
        else:
            valid[axis] = self.random.randint(0, shape[axis])
        return valid

    def boxes(self, shape, most):
        """Each with the part of it that lies inside the tensor."""
        tile = random_tile(self.random, shape, most)
        boxes = list(tiling(shape, tile))
        if self.irregular:
            boxes = [box for box in boxes if not self.chance(0.1)] or boxes
            boxes += [
                random_box(self.random, shape) for _ in range(self.random.choice([0, 0, 1, 3]))
            ]
        self.random.shuffle(boxes)
        padded = self.chance(0.2)
        return [
            (Box(b.offset, tuple(map(max, b.size, tile))) if padded else b, b.size) for b in boxes
        ]

    def piece(self, shape, valid, depth):
        if self.nesting and depth and valid is None and self.chance(0.25):
            if self.chance(0.5):
                return self.assembled(shape, depth - 1, 3)
            factors = _prime_factors(prod(shape))
            self.random.shuffle(factors)
            other = random_shape(self.random, factors[:6] if len(factors) <= 6 else [prod(factors)])
            return self.reshape(self.assembled(other, depth - 1, 3), shape)
        tile = self.argument(shape, valid, self.space())
        return self.copy_out(tile, "ddr") if self.spaces and self.chance(0.3) else tile

    def assembled(self, shape, depth, most):
        holds_data = self.irregular and self.chance(0.2)
        space = self.space()
        tensor = (
            self.argument(shape, self.partial(shape, 0.2), space)
            if holds_data
            else self.empty(shape, space)
        )
        whole = None
        if self.symbolic and self.chance(0.5):
            whole = self.argument(shape, self.partial(shape, 1), self.space())
        for box, inside in self.boxes(shape, most):
            if whole is not None:
                tile, stated = self.exp(self.view(whole, box)), None
            else:
                valid = self.partial(inside, 0.2) or (inside if inside != box.size else None)
                on_tile = self.chance(0.5)
                tile = self.piece(box.size, valid if on_tile else None, depth)
                stated = None if on_tile else valid
            tensor = self.assemble(tile, tensor, box.offset, stated)
        return tensor

    def program(self):
        source, result = random_reshape(self.random)
        assembled = tensor = self.assembled(source, 1, 12)
        while self.nesting and self.chance(0.3):
            middle = random_shape(
                self.random, self.random.sample(f := _prime_factors(prod(source)), len(f))[:6]
            )
            if prod(middle) == prod(source):
                tensor = self.reshape(tensor, middle, self.partial(middle, 0.2))
        tensor = self.reshape(tensor, result, self.partial(result, 0.25))
        results = []
        for box, inside in self.boxes(result, 12):
            view = self.view(tensor, box, self.partial(inside, 0.15), self.space())
            if self.nesting and self.chance(0.3):
                view = self.view(view, random_box(self.random, view.shape), None, self.space())
            if self.nesting and self.chance(0.15):
                flat = self.reshape(view, (prod(view.shape),))
                view = self.view(flat, random_box(self.random, flat.shape))
            results.append(self.exp(view) if self.chance(0.3) else view)
        results += [tensor] * self.chance(0.1) + [assembled] * self.chance(0.05)
        return self.finish(results)


def random_program(seed, symbols=True, nesting=True):
    return _Generator(seed, symbols, nesting).program()
