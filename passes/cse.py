"""`--cse`: merges equal ops that have no effect.

xDSL's pass copies all that it knows for each region, and overlooks the types inside a region.
"""

from collections.abc import Callable, Hashable

from xdsl.context import Context
from xdsl.dialects.builtin import DenseResourceAttr, ModuleOp, UnregisteredOp
from xdsl.ir import Block, Operation, SSAValue
from xdsl.traits import ConstantLike, IsolatedFromAbove, IsTerminator
from xdsl.transforms.common_subexpression_elimination import CommonSubexpressionElimination

from tiledialect.analysis.aliasing import aliased
from tiledialect.analysis.walks import all_ops, defined_values
from tiledialect.passes.mutation import replace_values
from tiledialect.tensors import is_tensor, type_text
from tiledialect.upstream.attributes import blob_of, elided_resources
from tiledialect.upstream.effects import is_side_effect_free, is_trivially_dead


class _Merger:
    def __init__(self, may_merge: Callable[[Operation], bool]) -> None:
        self._may_merge = may_merge
        self.replacements: dict[SSAValue, SSAValue] = {}
        self.merged: dict[Operation, None] = {}

    def _key(self, op: Operation) -> Hashable:
        ops = [each for each in all_ops(op) if each not in self.merged]
        inside = {v: i for i, v in enumerate(v for each in ops for v in defined_values(each))}
        parts: list[Hashable] = []
        for each in ops:
            operands = [self.replacements.get(value, value) for value in each.operands]
            value = each.properties.get("value")
            parts += [
                each.name,
                tuple([inside.get(operand, operand) for operand in operands]),
                tuple([type_text(defined.type) for defined in defined_values(each)]),
                frozenset(each.properties.items()),
                frozenset(each.attributes.items()),
                tuple([len(region.blocks) for region in each.regions]),
                each.next_op is None and each is not op,
                isinstance(value, DenseResourceAttr) and blob_of(value),
                bool(elided_resources(each)) and each,
            ]
        return tuple(parts)

    def merge_in(self, block: Block, known: dict[Hashable, Operation]) -> None:
        outside = len(known)
        for op in block.ops:
            is_scope = isinstance(op, UnregisteredOp) or op.get_trait(IsolatedFromAbove)
            for inner in (inner for region in op.regions for inner in region.blocks):
                self.merge_in(inner, {} if is_scope else known)
            if not op.results or op.get_trait(IsTerminator) or not is_side_effect_free(op):
                continue
            if not self._may_merge(op):
                continue
            if any(len(region.blocks) > 1 for each in all_ops(op) for region in each.regions):
                continue
            if (first := known.setdefault(self._key(op), op)) is not op:
                self.replacements.update(zip(op.results, first.results, strict=True))
                self.merged[op] = None
        while len(known) > outside:
            known.popitem()


class LinearCSEPass(CommonSubexpressionElimination):
    def may_merge(self, op: Operation) -> bool:
        return True

    def apply(self, ctx: Context, op: ModuleOp) -> None:
        merger = _Merger(self.may_merge)
        merger.merge_in(op.body.block, {})
        replace_values(merger.replacements)
        for each in reversed(all_ops(op)):
            if each.parent is not None and (each in merger.merged or is_trivially_dead(each)):
                each.parent.erase_op(each)


class MergeFreeOpsPass(LinearCSEPass):
    """Leaves tensors that take memory, since one in place of two would be alive for longer."""

    def may_merge(self, op: Operation) -> bool:
        is_free = all(not is_tensor(each) or aliased(each) is not None for each in op.results)
        return is_free or op.has_trait(ConstantLike)
