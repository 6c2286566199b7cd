"""Interpreter functions for the structured ops of linalg, on whole arrays."""

from collections.abc import Sequence
from itertools import product
from math import prod
from typing import Any

import numpy as np
from xdsl.interpreter import Interpreter, PythonValues
from xdsl.ir import Block, Operation
from xdsl.ir.affine import AffineConstantExpr, AffineDimExpr, AffineMap

from tiledialect.geometry import Shape
from tiledialect.interpreter.bodies import Elements, VectorizedBody, all_defined, counters
from tiledialect.interpreter.deadline import PRODUCTS_PER_SECOND
from tiledialect.interpreter.machine import Machine, functions_for, machine_of
from tiledialect.interpreter.numbers import FOLDS, stretched
from tiledialect.runtime.elements import Array
from tiledialect.runtime.faults import Misfit
from tiledialect.runtime.tensors import Tensor
from tiledialect.tensors import element_bits, element_kind
from tiledialect.upstream.ops import class_of
from tiledialect.upstream.structured import STRUCTURED, count_outputs, is_on_tensors, structure_of
from tiledialect.upstream.traits import valid_results

_PRODUCTS = {"arith.addf": "arith.mulf", "arith.addi": "arith.muli"}


def _loop_sizes(maps: Sequence[AffineMap], shapes: Sequence[Shape]) -> Shape:
    sizes: dict[int, int] = {}
    for each, shape in zip(maps, shapes, strict=True):
        for expr, size in zip(each.results, shape, strict=True):
            if isinstance(expr, AffineDimExpr) and sizes.setdefault(expr.position, size) != size:
                raise Misfit(
                    f"operands of {' and '.join(str(list(s)) for s in shapes)} differ along a loop"
                )
    return tuple([size for _, size in sorted(sizes.items())])


def _loops_along(each: AffineMap, shape: Shape) -> list[int] | None:
    """Gives the loop along each axis longer than 1, if the map only permutes and broadcasts."""
    kept = [
        e for e, n in zip(each.results, shape, strict=True) if (e, n) != (AffineConstantExpr(0), 1)
    ]
    loops = [expr.position for expr in kept if isinstance(expr, AffineDimExpr)]
    return loops if len(set(loops)) == len(kept) else None


def _where(each: AffineMap, indices: Sequence[Any], shape: Shape) -> tuple[Array, ...]:
    where = tuple([np.asarray(expr.eval(indices, ())) for expr in each.results])
    for index, size in zip(where, shape, strict=True):
        if index.min() < 0 or index.max() >= size:
            raise Misfit(f"an indexing map leaves its operand of {list(shape)}")
    return where


def _on_loops(array: Array, each: AffineMap, sizes: Shape) -> Array:
    """Gathers the element that each iteration reads, with one axis for each loop."""
    if (loops := _loops_along(each, array.shape)) is None:
        array = np.asarray(array[_where(each, counters(sizes), array.shape)])
        return array.reshape(array.shape or (1,) * len(sizes))
    ordered = array.reshape([sizes[loop] for loop in loops]).transpose(np.argsort(loops))
    return ordered.reshape([size if loop in loops else 1 for loop, size in enumerate(sizes)])


def _off_loops(array: Array, loops: Sequence[int], sizes: Shape, shape: Shape) -> Array:
    spread = np.broadcast_to(
        array, [size if loop in loops else 1 for loop, size in enumerate(sizes)]
    )
    rest = [loop for loop in range(len(sizes)) if loop not in loops]
    return spread.transpose([*loops, *rest]).reshape(shape)


def _folding(block: Block, first: int) -> list[list[Operation]] | None:
    """Finds for each output the op that folds a term into it, and the term's product if any.

    None unless that is all that the body does with its outputs, and the order does not matter.
    """
    assert block.last_op is not None
    found = []
    for total, yielded in zip(block.args[first:], block.last_op.operands, strict=True):
        op = total.get_user_of_unique_use()
        if (
            op is None
            or op.name not in FOLDS
            or op is not yielded.owner
            or not yielded.has_one_use()
        ):
            return None
        # Narrow floats are rounded at each step, and narrow integers are not numpy's.
        if element_bits(total.type) < (32 if element_kind(total.type) == "float" else 8):
            if op.name not in ("arith.andi", "arith.ori", "arith.maximumf", "arith.minimumf"):
                return None
        term = next(operand for operand in op.operands if operand is not total)
        inner = term.owner
        is_product = isinstance(inner, Operation) and inner.name == _PRODUCTS.get(op.name)
        is_own = is_product and inner.parent is block and term.has_one_use()
        found.append([op, inner] if is_own and isinstance(inner, Operation) else [op])
    return found


class _Run:
    def __init__(self, machine: Machine, op: Operation, operands: Sequence[Tensor]) -> None:
        self._machine, self._op, self._block = machine, op, op.regions[0].block
        self._maps, self._operands = structure_of(op).maps, operands
        self._sizes = _loop_sizes(self._maps, [operand.shape for operand in operands])
        self._first = len(operands) - count_outputs(op)

    def _read(self, position: int) -> Elements:
        operand, each = self._operands[position], self._maps[position]
        mask = None if operand.mask is None else _on_loops(operand.mask, each, self._sizes)
        return Elements(_on_loops(operand.data, each, self._sizes), mask)

    def _body(self, indices: Sequence[Array], given: dict[int, Elements]) -> VectorizedBody:
        body = VectorizedBody(self._machine, indices)
        body.values = {self._block.args[position]: each for position, each in given.items()}
        return body

    def results(self) -> list[Elements]:
        outputs = self._operands[self._first :]
        if 0 in self._sizes:
            return [Elements(output.data, output.mask) for output in outputs]
        along = list(map(_loops_along, self._maps[self._first :], [each.shape for each in outputs]))
        regular = [loops for loops in along if loops is not None]
        if len(regular) < len(along) or len({frozenset(loops) for loops in regular}) != 1:
            return self._scattered()
        lengths = {loop: n for loop, n in enumerate(self._sizes) if loop not in regular[0]}
        given = {a.index: self._read(a.index) for a in self._block.args if a.first_use is not None}
        if not lengths:
            self._machine.reserve(self._op, self._sizes)
            found = self._body(counters(self._sizes), given).run(self._block.ops)
        elif (folding := _folding(self._block, self._first)) is not None:
            found = self._folded(folding, given, lengths)
        else:
            found = self._in_order(given, lengths)
        return [
            Elements(
                _off_loops(
                    self._machine.domain.constant(data, True), loops, self._sizes, output.shape
                ),
                None if mask is None else _off_loops(mask, loops, self._sizes, output.shape),
            )
            for (data, mask), loops, output in zip(found, regular, outputs, strict=True)
        ]

    def _ranked(self, array: Array) -> Array:
        return array.reshape(array.shape or (1,) * len(self._sizes))

    def _folded(
        self,
        folding: Sequence[Sequence[Operation]],
        given: dict[int, Elements],
        lengths: dict[int, int],
    ) -> list[Elements]:
        self._machine.deadline.check(prod(self._sizes) / PRODUCTS_PER_SECOND)
        if not all(ops[1:] for ops in folding):
            self._machine.reserve(self._op, self._sizes)
        body, found = self._body(counters(self._sizes), given), []
        skipped = {self._block.last_op, *[op for ops in folding for op in ops]}
        body.run(op for op in self._block.ops if op not in skipped)
        for total, ops in zip(self._block.args[self._first :], folding, strict=True):
            terms = [body[value] for value in ops[-1].operands if value is not total]
            arrays = [self._ranked(term.data) for term in terms]
            masks = [
                np.asarray(self._ranked(term.mask).all(tuple(lengths), keepdims=True))
                for term in terms
                if term.mask is not None
            ]
            data = self._machine.domain.fold(ops, body[total].data, arrays, lengths)
            found.append(Elements(data, all_defined([body[total].mask, *masks])))
        return found

    def _steps(self, lengths: dict[int, int]) -> Any:
        """Yields each iteration of these loops in order: every loop's value, and where to read."""
        self._machine.count_iterations(prod(lengths.values()))
        every = counters(self._sizes)
        for iteration in product(*map(range, lengths.values())):
            at = dict(zip(lengths, iteration, strict=True))
            where = tuple(
                [slice(at[i], at[i] + 1) if i in at else slice(None) for i in range(len(every))]
            )
            yield [np.array(at[i], np.int64) if i in at else n for i, n in enumerate(every)], where

    def _at(
        self, given: dict[int, Elements], where: tuple[slice, ...], lengths: dict[int, int]
    ) -> dict[int, Elements]:
        return {
            position: Elements(
                stretched(data, lengths)[where],
                None if mask is None else stretched(mask, lengths)[where],
            )
            for position, (data, mask) in given.items()
            if position < self._first
        }

    def _in_order(self, given: dict[int, Elements], lengths: dict[int, int]) -> list[Elements]:
        totals = {position: each for position, each in given.items() if position >= self._first}
        for indices, where in self._steps(lengths):
            found = self._body(indices, self._at(given, where, lengths) | totals).run(
                self._block.ops
            )
            # The totals take the form that they would have in a tensor between two tiles.
            stored = [
                Elements(self._machine.domain.constant(data, True), mask) for data, mask in found
            ]
            totals = dict(enumerate(stored, self._first))
        return list(totals.values())

    def _scattered(self) -> list[Elements]:
        """Handles outputs whose elements several iterations may write, or none."""
        outputs, maps = self._operands[self._first :], self._maps[self._first :]
        found = [(output.data.copy(), output.defined.copy()) for output in outputs]
        own = [{e.position for e in each.results if isinstance(e, AffineDimExpr)} for each in maps]
        lengths = {i: n for i, n in enumerate(self._sizes) if not all(i in loops for loops in own)}
        given = {
            a.index: self._read(a.index) for a in self._block.args[: self._first] if a.first_use
        }
        for indices, where in self._steps(lengths):
            places = [_where(m, indices, each.shape) for m, each in zip(maps, outputs, strict=True)]
            old = [
                Elements(*[np.asarray(a[at]) for a in each])
                for each, at in zip(found, places, strict=True)
            ]
            values = self._at(given, where, lengths) | dict(enumerate(old, self._first))
            for (data, mask), at, new in zip(
                found, places, self._body(indices, values).run(self._block.ops), strict=True
            ):
                shape = np.broadcast_shapes(*[index.shape for index in at])
                for target, source in (
                    (data, self._machine.domain.constant(new.data, True)),
                    (mask, np.asarray(True if new.mask is None else new.mask)),
                ):
                    target[at] = source if shape else source.reshape(())
        return [Elements(*each) for each in found]


def _structured(interpreter: Interpreter, op: Operation, args: PythonValues) -> PythonValues:
    machine = machine_of(interpreter)
    if not is_on_tensors(op):
        return machine.run_unknown(op, args)
    for value in (*args, *[machine.environment.get(v) for v in machine.captured(op)]):
        if value is not None:
            value.owned = False
    found = _Run(machine, op, args).results()
    shapes, results = [each.shape for each in args], [data.shape for data, _ in found]
    valids = valid_results(op, [each.valid for each in args], shapes, results)
    return tuple(
        machine.restated(
            result,
            Tensor(data, data.shape, None if mask is None or mask.all() else mask).limited_to(
                machine.numbers(valid)
            ),
        )
        for result, (data, mask), valid in zip(op.results, found, valids, strict=True)
    )


StructuredFunctions = functions_for({class_of(name): _structured for name in sorted(STRUCTURED)})
