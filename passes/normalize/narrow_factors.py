"""Makes a contraction read its narrow tensors, and widen each element in its body."""

from collections.abc import Sequence
from typing import NamedTuple

from xdsl.ir import Block, Operation, SSAValue
from xdsl.rewriter import Rewriter

from tiledialect.analysis.structure import StructuredOp, structured
from tiledialect.analysis.valid_shapes import ValidShapes
from tiledialect.analysis.walks import all_ops
from tiledialect.attributes import VALID
from tiledialect.compute_ops import MatmulOp
from tiledialect.ops import ReshapeOp, ViewOp
from tiledialect.passes.emitter import Emitter
from tiledialect.passes.mutation import erase_unused, retype
from tiledialect.passes.normalize.replacing import (
    computed_in,
    filled,
    replace,
    result_shape,
    unpadded,
    with_same_loops,
)
from tiledialect.passes.normalize.zero_points import quantised_factors
from tiledialect.schedule.tileable import Tileable
from tiledialect.target.assignment import input_types
from tiledialect.target.description import Target
from tiledialect.tensors import (
    element_kind,
    element_of,
    is_tensor,
    running_element,
    shape_of,
    space_of,
    tensor_type,
)

_WIDENING_OF = {"float": "arith.extf", "signed": "arith.extsi", "unsigned": "arith.extui"}
# This op only drops or adds the signedness of an integer.
_RENAMING = "builtin.unrealized_conversion_cast"
_UPSTREAM_MOVES = (
    "tensor.cast",
    "tensor.collapse_shape",
    "tensor.expand_shape",
    "tensor.extract_slice",
)


class _Link(NamedTuple):
    """An op that moves or widens the elements of its first operand, and does nothing else."""

    op: Operation
    steps: Sequence[Operation]
    """These scalar ops widen an element."""
    moves: bool
    element_names: Sequence[str] = ()
    """If it widens, this has the narrow type as a target's description names it."""


def _link(value: SSAValue, valids: ValidShapes) -> _Link | None:
    if not isinstance(op := value.owner, Operation) or not is_tensor(value):
        return None
    if isinstance(op, ReshapeOp | ViewOp) or op.name in _UPSTREAM_MOVES:
        is_plain = VALID not in op.attributes and shape_of(op.operands[0]) is not None
        return _Link(op, (), True) if is_plain else None
    view, found = structured(op), unpadded(op, valids)
    if view is None or found is None or any(view.reducing):
        return None
    if len(view.inputs) != 1 or not is_tensor(view.inputs[0]):
        return None
    *steps, end = view.body.ops
    elements = [view.body.args[0], *[result for step in steps for result in step.results]]
    if [tuple(each.operands) for each in (*steps, end)] != [(each,) for each in elements]:
        return None
    if not all(step.name in (*_WIDENING_OF.values(), _RENAMING) for step in steps):
        return None
    moves = found.space.operands[0] != found.space.results[0] or found.shapes[0] != found.shapes[-1]
    # Only a generic can go on moving once its body no longer widens.
    if moves and steps and op.name != "linalg.generic":
        return None
    return _Link(op, steps, moves, input_types(op, found.space) if steps else ())


def _chain(value: SSAValue, valids: ValidShapes) -> list[_Link]:
    """Lists the ops from the first widening to the value. It is empty if nothing widens."""
    links = []
    while (link := _link(value, valids)) is not None:
        value = link.op.operands[0]
        if not valids.is_full(value):
            break
        links.append(link)
    while links and not any(step.name != _RENAMING for step in links[-1].steps):
        links.pop()
    # A move of the narrow tensor could not keep its type if that lay in another memory.
    if (
        any(link.moves for link in links)
        and len(
            {space_of(v) for v in (links[-1].op.operands[0], *[e.op.results[0] for e in links])}
        )
        > 1
    ):
        return []
    return links[::-1]


def _moved(op: Operation, source: SSAValue, valids: ValidShapes) -> SSAValue:
    """Repeats the op's move on a tensor of narrower elements."""
    emit, new, element, old = (
        Emitter(op, valids, None),
        op.clone(),
        element_of(source),
        op.results[0],
    )
    new.operands[0], narrow = source, tensor_type(shape_of(old), element, space_of(old))
    retype({new.results[0]: narrow})
    if new.regions:
        new.operands = [source, emit.empty_as(narrow, valids.shape(op.operands[-1]))]
        block = new.regions[0].block
        *steps, end = block.ops
        end.operands = block.args[:1]
        for step in reversed(steps):
            Rewriter.erase_op(step)
        retype(dict.fromkeys(block.args, element))
    return emit(new)


def _best_rate(target: Target, elements: Sequence[str]) -> float:
    able = [unit.on(elements) for unit in target.units if unit.lacks(elements) is None]
    return max([unit.per_cycle * unit.instances for unit in able], default=0)


def _is_slower(found: Tileable, chains: Sequence[Sequence[_Link]], target: Target) -> bool:
    """A matrix unit may run f32 and have no rate for bf16."""
    wide = input_types(found.op, found.space)[:2]
    narrow = [
        chain[0].element_names[0] if chain else name
        for chain, name in zip(chains, wide, strict=False)
    ]
    return _best_rate(target, narrow) < _best_rate(target, wide)


def _widens_alike(op: Operation, chains: Sequence[Sequence[_Link]]) -> bool:
    """Tells whether a `tile.matmul` of the narrow tensors would take the very same steps."""
    if not isinstance(op, MatmulOp) or not all(chains):
        return False
    wide, (narrow, other) = element_of(op.result), [element_of(c[0].op.operands[0]) for c in chains]
    if narrow != other or element_of(op.operands[0]) != wide or not op.may_give(narrow, wide):
        return False
    names = [[s.name for link in c for s in link.steps if s.name != _RENAMING] for c in chains]
    is_one_step = running_element(narrow) in (narrow, wide)
    return is_one_step and names == [[_WIDENING_OF.get(element_kind(narrow))]] * 2


def _may_be_generic(view: StructuredOp, found: Tileable, steps: Sequence[Operation]) -> bool:
    """A generic broadcasts no `?` axis, and is no contraction if its body changes a signedness."""
    is_renaming = any(each.name == _RENAMING for each in (*steps, *view.body.ops))
    rounds = view.accumulator_types != view.result_types
    return not (is_renaming or rounds or "whole" in found.space.kinds)


class _Narrowing:
    def __init__(self, valids: ValidShapes, target: Target | None) -> None:
        self._valids, self._target = valids, target
        self._moved: dict[tuple[Operation, SSAValue], SSAValue] = {}

    def _narrow(self, value: SSAValue, chain: Sequence[_Link]) -> SSAValue:
        """Contractions that read the same move share its narrow copy."""
        value = chain[0].op.operands[0] if chain else value
        for op in [link.op for link in chain if link.moves]:
            if (op, value) not in self._moved:
                self._moved[op, value] = _moved(op, value, self._valids)
            value = self._moved[op, value]
        return value

    def rewrite(self, view: StructuredOp, found: Tileable) -> bool:
        op, chains = view.op, [_chain(value, self._valids) for value in view.inputs[:2]]
        if not any(chains) or (self._target and _is_slower(found, chains, self._target)):
            return False
        steps = [[step for link in chain for step in link.steps] for chain in chains]
        stays = _widens_alike(op, chains)
        if not stays and not _may_be_generic(view, found, steps[0] + steps[1]):
            return False
        inputs = [*map(self._narrow, view.inputs, chains), *view.inputs[2:]]
        if stays:
            op.operands = [*inputs, *view.inits]
            return True
        emit, (element,) = Emitter(op, self._valids, None), view.result_types
        start = view.inits[0] if view.inits else filled(emit, result_shape(found), element, 0)
        block = Block(arg_types=[*map(element_of, inputs), element])
        known = dict[SSAValue, SSAValue](zip(view.body.args, block.args, strict=True))
        for argument, own in zip(view.body.args, steps, strict=False):
            for step in own:
                block.add_op(widening := step.clone({step.operands[0]: known[argument]}))
                known[argument] = widening.results[0]
        result = computed_in(block, view.yielded[0], view.body, known)
        replace(emit, op, with_same_loops(emit, view, [*inputs, start], block, result))
        return True


def read_narrow_factors(root: Operation, valids: ValidShapes, target: Target | None) -> None:
    """`matmul(transpose(extsi(x)), extsi(w))` becomes a contraction of `transpose(x)` and `w`.

    Each element is widened by the same scalar ops as before, so the result keeps its bits.
    """
    narrowing, has_changed = _Narrowing(valids, target), False
    for op in all_ops(root):
        view = structured(op)
        if (
            view
            and (view.contraction or quantised_factors(view))
            and (found := unpadded(op, valids))
        ):
            has_changed |= narrowing.rewrite(view, found)
    if has_changed:
        erase_unused(root)
