"""Cuts two programs that differ only in how they move data into small pairs of programs.

If the same other ops stand in the same order, and each is given the same operands, then by
induction the programs are equivalent. Only the moves behind operands that differ have to run.
"""

from collections.abc import Callable, Hashable, Iterable, Sequence
from math import prod
from typing import NamedTuple

from xdsl.dialects.builtin import ArrayAttr, DictionaryAttr, ModuleOp
from xdsl.dialects.func import FuncOp, ReturnOp
from xdsl.dialects.tensor import EmptyOp
from xdsl.ir import Block, Operation, SSAValue

from tiledialect.analysis.loops import Loop
from tiledialect.analysis.valid_shapes import ValidShapes
from tiledialect.analysis.walks import defined_values, solve
from tiledialect.attributes import VALID, DimsAttr
from tiledialect.checker.signatures import details, outline
from tiledialect.ops import AssembleOp, CopyOutOp, MoveOp, ViewOp
from tiledialect.symbolic.expr import constants
from tiledialect.tensors import static_shape

_LARGEST_TENSOR = 2**25


class Section(NamedTuple):
    """Two functions with the same signature. Result i stands for `outputs[i]`."""

    before: FuncOp
    after: FuncOp
    inputs: list[SSAValue]
    outputs: list[SSAValue]


def _moves(op: object) -> bool:
    return isinstance(op, MoveOp | CopyOutOp) or (isinstance(op, EmptyOp) and not op.operands)


def _behind(value: SSAValue) -> Sequence[SSAValue]:
    return (
        value.owner.operands if isinstance(value.owner, Operation) and _moves(value.owner) else ()
    )


def _signature(op: Operation) -> Hashable:
    return outline(op), details(op)


def _places(ops: Sequence[Operation]) -> dict[Operation, int]:
    """The number of each op's block."""
    blocks: dict[Block | None, int] = {}
    return {op: blocks.setdefault(op.parent, len(blocks)) for op in ops}


def _is_unwieldy(value: SSAValue) -> bool:
    """Whether a move touches a tensor that is huge or dynamic, or at a place that is symbolic."""
    op = value.owner
    if isinstance(op, AssembleOp | ViewOp) and constants(op.offset.data) is None:
        return True
    sizes = map(static_shape, (value, *_behind(value)))
    return any(shape is None or prod(shape) > _LARGEST_TENSOR for shape in sizes)


class _Matcher:
    """Numbers values so that two get the same number if the same ops make them."""

    def __init__(
        self, pairs: Sequence[tuple[Operation, Operation]], places: dict[Operation, int]
    ) -> None:
        self._places = places
        self._numbers: dict[SSAValue, int] = {}
        self._structures: dict[Hashable, int] = {}
        for position, pair in enumerate(pairs):
            for op in pair:
                for index, value in enumerate(defined_values(op)):
                    self._numbers[value] = self._intern((position, index))

    def _intern(self, structure: Hashable) -> int:
        return self._structures.setdefault(structure, len(self._structures))

    def _number(self, value: SSAValue) -> int:
        op = value.owner
        assert isinstance(op, Operation)
        operands = tuple([self._numbers[each] for each in op.operands])
        return self._intern((_signature(op), self._places[op], operands))

    def __getitem__(self, value: SSAValue) -> int:
        return solve(value, self._numbers, _behind, self._number)

    def by_number(self, values: Iterable[SSAValue]) -> dict[int, SSAValue]:
        return {self[value]: value for value in values}


def sections(before: Sequence[Operation], after: Sequence[Operation]) -> list[Section] | None:
    """Takes all ops of each program. None if they differ in more than their moves."""
    if any(Loop.of(op) or (isinstance(op, MoveOp) and op.indices) for op in (*before, *after)):
        return None
    fixed = [[op for op in ops if not _moves(op)] for ops in (before, after)]
    places = _places(before) | _places(after)
    old, new = ([(_signature(op), places[op]) for op in ops] for ops in fixed)
    if old != new:
        return None
    pairs = list(zip(*fixed, strict=True))
    match = _Matcher(pairs, places)
    pending = [
        both for one, other in pairs for both in zip(one.operands, other.operands, strict=True)
    ]
    originals = match.by_number(value for op in before for value in (*op.operands, *op.results))
    # A new move that nothing uses is in no section, yet it may not fit some binding.
    unused = [op.results[0] for op in after if _moves(op) and op.results[0].first_use is None]
    if any(match[value] not in originals for value in unused):
        return None

    differing = []
    for one, other in (unique := list(dict.fromkeys(pending))):
        if match[one] == match[other]:
            continue
        ops = [v.owner for v in (one, other) if isinstance(v.owner, Operation) and _moves(v.owner)]
        if ops[1:] and _is_unwieldy(one) and _signature(ops[0]) == _signature(ops[1]):
            unique += zip(_behind(one), _behind(other), strict=True)
        else:
            differing.append((one, other))

    valids = ValidShapes()
    return [_section(group, match, originals, valids) for group in _connected(differing)]


def _connected(pairs: Iterable[tuple[SSAValue, SSAValue]]) -> list[list[tuple[SSAValue, SSAValue]]]:
    """Puts each pair with the first other one that it shares a move with."""
    groups: list[list[tuple[SSAValue, SSAValue]]] = []
    claimed: dict[SSAValue, int] = {}
    for pair in dict.fromkeys(pairs):
        cone, pending, group = set[SSAValue](), [pair[0]], len(groups)
        while pending:
            value = pending.pop()
            if value in claimed:
                group = min(group, claimed[value])
            elif value not in cone and _behind(value) and not _is_unwieldy(value):
                cone.add(value)
                pending += _behind(value)
        claimed |= dict.fromkeys(cone, group)
        groups += [[]] if group == len(groups) else []
        groups[group].append(pair)
    return groups


def _section(
    pairs: Sequence[tuple[SSAValue, SSAValue]],
    match: _Matcher,
    originals: dict[int, SSAValue],
    valids: ValidShapes,
) -> Section:
    def is_input(value: SSAValue) -> bool:
        if not _moves(value.owner) or not _is_unwieldy(value):
            return not _moves(value.owner)
        # A tile of a huge tensor may have been dropped, if it was not needed.
        is_tile = isinstance(value.owner, ViewOp) and not _moves(value.owner.source.owner)
        return match[value] in shared or (is_tile and not cuts_differently)

    def cone(outputs: Iterable[SSAValue], stop: Callable[[SSAValue], bool]) -> list[SSAValue]:
        ordered: dict[SSAValue, None] = {}
        for output in outputs:
            solve(output, ordered, lambda v: () if stop(v) else _behind(v), lambda _: None)
        return list(ordered)

    sides = list(zip(*pairs, strict=True))
    old, new = (match.by_number(cone(side, lambda _: False)) for side in sides)
    shared = old.keys() & new.keys()
    cuts_differently = any(
        n not in originals and _moves(v.owner) and _is_unwieldy(v) for n, v in new.items()
    )
    cones = [cone(side, is_input) for side in sides]
    inputs = [
        originals.get(n, v)
        for n, v in match.by_number(filter(is_input, cones[0] + cones[1])).items()
    ]

    def function(outputs: Sequence[SSAValue], values: Sequence[SSAValue]) -> FuncOp:
        stated = [DictionaryAttr({VALID: DimsAttr(valids[value])}) for value in inputs]
        types = [value.type for value in inputs], [value.type for value in outputs]
        result = FuncOp("section", types, arg_attrs=ArrayAttr(stated))
        arguments = {match[value]: arg for value, arg in zip(inputs, result.args, strict=True)}
        mapping: dict[SSAValue, SSAValue] = {v: arguments[match[v]] for v in values if is_input(v)}
        for value in values:
            if value not in mapping and isinstance(op := value.owner, Operation):
                result.body.block.add_op(op.clone(mapping))
        result.body.block.add_op(ReturnOp(*[mapping[output] for output in outputs]))
        result.location = getattr(pairs[0][0].owner, "location", result.location)
        ModuleOp([result])
        return result

    before, after = map(function, sides, cones)
    return Section(before, after, inputs, list(sides[0]))
