"""The prover's rules for offsets that are read from a tensor, as those of a page table are.

One fixed element of an argument is a parameter, like a symbol. An element that changes with the
iteration cannot be one. A view at such an offset is then an unknown function of its source and
that element, and how much of it is valid is unknown too. It is traced as if all were, and only
the ops that do not depend on that may use it.
"""

from collections.abc import Iterator, Sequence
from functools import cached_property

import islpy as isl
from xdsl.dialects import scf, tensor
from xdsl.ir import Operation, SSAValue

from tiledialect.analysis.loops import Loop
from tiledialect.analysis.nests import init_position
from tiledialect.analysis.walks import values_from_outside
from tiledialect.attributes import VALID
from tiledialect.checker.proof import moves
from tiledialect.checker.proof.computes import as_one
from tiledialect.checker.proof.integers import Unproved
from tiledialect.checker.proof.scalars import range_of
from tiledialect.checker.proof.tracer import ARGUMENT, Traced, Tracer, Value, maps_of, unmarked
from tiledialect.compute_ops import CastOp, ScalarOp, UnaryOp
from tiledialect.indices import IndexValue, values_in
from tiledialect.interfaces import Elementwise
from tiledialect.ops import AssembleOp, CopyOutOp, ParallelAssembleOp, PlacedOp, ReshapeOp, ViewOp
from tiledialect.symbolic.expr import Dim, Dims, Operand, clip, minimum, substitute
from tiledialect.tensors import static_shape
from tiledialect.upstream.traits import trait_of

VIEW_AT_DATA = "view at data"
_UNKNOWN_VALID = "it depends on the valid shape of a view whose offset is read from a tensor"


def _places_a_tile(index: SSAValue) -> bool:
    """Whether an offset, a size or a loop's bound is computed from it."""
    values = [index]
    for user in (use.operation for value in values for use in value.uses):
        if isinstance(user, PlacedOp | tensor.EmptyOp) or Loop.of(user) is not None:
            return True
        values += [v for v in user.results if v.type == index.type and v not in values]
    return False


class DataOffsetTracer(Tracer):
    is_first = False
    """Whether it traces the first program, whose ops say which bindings are admissible."""

    @cached_property
    def short(self) -> dict[SSAValue, Traced | None]:
        """Tensors that may be less valid than traced. A scalar stands for how much, if any can."""
        return {}

    def apply(self, op: Operation, operands: Sequence[Value]) -> Sequence[Value]:
        if op.name == "arith.index_cast":
            if (parameter := self._as_parameter(op, operands[0])) is not None:
                return [parameter]
        if self.short and any(value in self.short for value in _uses_at_once(op)):
            return self._on_short_operands(op, operands)
        if isinstance(op, ViewOp) and any(map(self._is_data, op.offsets)):
            return [self._view_at_data(op, self.traced(operands[0]))]
        return super().apply(op, operands)

    def _as_parameter(self, op: Operation, value: Value) -> Dim | None:
        if not isinstance(value, Traced) or value.shape or op.results[0].type.name != "index":
            return None
        origins = maps_of(unmarked(value.elements).intersect_params(self.integers.where))
        name = origins[0].get_tuple_name(isl.dim_type.out) or "" if len(origins) == 1 else ""
        if not name.startswith(ARGUMENT) or not self.integers.holds(origins[0].params()):
            return None
        element = origins[0].range().project_out_all_params()
        if not element.is_singleton() or not _places_a_tile(op.results[0]):
            return None
        return self.integers.element(str(element.sample_point()), *range_of(op.operands[0].type))

    def _is_data(self, dim: Dim) -> bool:
        return any(isinstance(self.known(self.values[v]), Traced) for v in values_in([dim]))

    def _view_at_data(self, op: ViewOp, source: Traced) -> Traced:
        if (shape := static_shape(op.result)) is None:
            raise Unproved("its offset is read from a tensor, and its size is not static")
        forms, given = [], [as_one(self, op, source)]
        for dim in op.offsets:
            values = values_in([dim]) if self._is_data(dim) else []
            forms.append(_by_position(dim, values) if values else None)
            given += [self.values[value] for value in values] or self.numbers((dim,))
        valid = None if op.stated_valid is None else self.numbers(op.stated_valid)
        view = self.computed(op, (VIEW_AT_DATA, shape, *forms), [*given, *(valid or ())], False)
        (found,) = self.tabulated(
            shape, lambda index: [self.computed(op, "element of a view", [view, *index])]
        )
        if valid is None:
            self.short[op.result] = view
        return found if valid is None else self.limited(found, valid)

    def _on_short_operands(self, op: Operation, operands: Sequence[Value]) -> Sequence[Value]:
        if isinstance(op, AssembleOp | ParallelAssembleOp):
            self.short |= dict.fromkeys(op.results)
            return [self._assembled(op, self.traced(operands[0]), self.traced(operands[1]))]
        if isinstance(op, ViewOp | ReshapeOp) and not any(map(self._is_data, op.offsets)):
            # A derived valid shape covers the data, so a larger one defines no further element.
            self.short |= {} if op.stated_valid is not None else {op.result: None}
        elif _keeps_valid_shape(op):
            self.short[op.results[0]] = self.short[op.operands[0]]
        elif (loop := Loop.of(op)) is not None:
            for position, init in enumerate(loop.inits):
                if init in self.short:
                    self._carry_short(loop, position)
        elif not isinstance(op, tensor.DimOp):
            raise Unproved(_UNKNOWN_VALID)
        return super().apply(op, operands)

    def _assembled(self, op: PlacedOp, tile: Traced, target: Traced) -> Traced:
        if op.operands[0] not in self.short or op.stated_valid is not None:
            return moves.assemble(self, op, tile, target)
        if (how_much := self.short[op.operands[0]]) is None:
            raise Unproved(_UNKNOWN_VALID)
        if isinstance(op, ParallelAssembleOp) and (
            loop := Loop.of(op.operands[1].owner.parent_op())
        ):
            self._carry_short(loop, list(loop.arguments).index(op.operands[1]))
        offset, valid = self.numbers(op.offsets), tile.valid
        if self.is_first:
            # What hangs over the end may be just what is not valid.
            rooms = [
                clip(size - start, 0, None)
                for size, start in zip(target.shape, offset, strict=True)
            ]
            valid = tuple(map(self.integers.settled, map(minimum, valid, rooms)))

        def element(index: Dims) -> list[Traced]:
            place = tuple([start + i for start, i in zip(offset, index, strict=True)])
            choices = self.element(tile, index), self.element(target, place)
            return [self.computed(op, "written if valid", [how_much, *index, *choices], False)]

        (written,) = self.tabulated(valid, element)
        return moves.assemble(self, op, written._replace(shape=tile.shape), target)

    def leave(self, terminator: Operation) -> None:
        for position, value in enumerate(terminator.operands):
            if value in self.short:
                if (loop := Loop.of(terminator.parent_op())) is None:
                    raise Unproved(_UNKNOWN_VALID)
                self._carry_short(loop, position)

    def _carry_short(self, loop: Loop, position: int) -> None:
        """The body was traced before this was known, so it must only have written to the tensor."""
        if not all(_writes_only(loop.arguments[position])):
            raise Unproved(_UNKNOWN_VALID)
        self.short[loop.op.results[position]] = None


def _uses_at_once(op: Operation) -> list[SSAValue]:
    """The ops inside a loop or a branch have their own turn."""
    is_control = isinstance(op, scf.IfOp) or Loop.of(op) is not None
    return [*op.operands, *(values_from_outside(op) if op.regions and not is_control else ())]


def _writes_only(carried: SSAValue) -> Iterator[bool]:
    values = [carried]
    for use in (use for value in values for use in value.uses):
        user, position = use.operation, init_position(use)
        if position is not None and (loop := Loop.of(user)) is not None:
            values += [loop.arguments[position], user.results[position]]
        elif isinstance(user, AssembleOp | ParallelAssembleOp) and use.index == 1:
            values += user.results
        else:
            yield isinstance(user, scf.YieldOp) and isinstance(user.parent_op(), scf.ForOp)


def _keeps_valid_shape(op: Operation) -> bool:
    is_elementwise = isinstance(op, UnaryOp | ScalarOp | CastOp | CopyOutOp)
    is_elementwise = is_elementwise or trait_of(op, Elementwise) is not None
    return is_elementwise and len(op.operands) == 1 and VALID not in op.attributes


def _by_position(dim: Dim, values: Sequence[SSAValue]) -> Dim:
    """The same formula in both programs, whatever they call its values."""
    return substitute(
        dim, lambda n: Operand(values.index(n.value)) if isinstance(n, IndexValue) else n
    )
