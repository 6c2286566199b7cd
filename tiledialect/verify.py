"""Verifies a whole module, with the checks that no single op can make, and locates the fault."""

from functools import lru_cache

from xdsl.dialects.func import FuncOp
from xdsl.ir import Block, Operation, Region, SSAValue
from xdsl.irdl.dominance import DominanceInfo
from xdsl.utils.exceptions import DiagnosticException, VerifyException

from tiledialect.admissible import may_overhang
from tiledialect.attributes import VALID, DimsAttr
from tiledialect.diagnostics import TileError
from tiledialect.interfaces import name_of
from tiledialect.ops import AssembleOp, check_placement, check_valid
from tiledialect.tensors import is_tensor, shape_of
from tiledialect.traversal import all_ops, ancestor_in
from tiledialect.valid_shapes import ValidShapes, valid_attribute

# Ops of other dialects also reject what they do not expect with these.
_REJECTIONS = (DiagnosticException, AssertionError, IndexError, TypeError, ValueError)


def verify(module: Operation) -> None:
    """Raises a TileError at the first op that is at fault."""
    try:
        module.verify()
    except _REJECTIONS as error:
        raise _located(module, error) from None
    check_definitions_come_first(module)
    valids = ValidShapes()
    for check in (_check_stated_valid, _check_overhang):
        for op in all_ops(module):
            try:
                check(op, valids)
            except VerifyException as error:
                raise _error(op, error) from None


def _error(op: Operation, error: Exception) -> TileError:
    return TileError.at(op, f"'{name_of(op)}' op: {' '.join(str(error).split()) or 'malformed'}")


def _located(module: Operation, error: Exception) -> TileError:
    for op in module.walk(region_first=True):
        try:
            op.verify(verify_nested_ops=False)
            if any(block.is_empty for region in op.regions for block in region.blocks):
                op.verify()
        except _REJECTIONS as own:
            return _error(op, own)
    return _error(module, error)


def _check_stated_valid(op: Operation, valids: ValidShapes) -> None:
    values: list[SSAValue] = list(op.results) if VALID in op.attributes else []
    if type(op) is FuncOp and not op.is_declaration:
        values += op.args
    for value in values:
        if (stated := valid_attribute(value)) is None:
            continue
        if not isinstance(stated, DimsAttr):
            raise VerifyException(f"'{VALID}' must be a #tile.dims, but it is {stated}")
        if not is_tensor(value):
            raise VerifyException(f"'{VALID}' is stated for {value.type}, which is no tensor")
        check_valid(stated.data, shape_of(value))


def _check_overhang(op: Operation, valids: ValidShapes) -> None:
    if type(op) is AssembleOp and op.stated_valid is None and may_overhang(op):
        check_placement(op.offset.data, valids.written(op), shape_of(op.result))


def check_definitions_come_first(root: Operation) -> None:
    """xDSL does not check that a definition dominates its uses. We rely on it for tensors."""
    visible: set[SSAValue] = set()
    dominance = lru_cache(maxsize=None)(lambda block: DominanceInfo(block.parent))

    def from_dominating_block(value: SSAValue, user: Operation) -> bool:
        home = value.owner if isinstance(value.owner, Block) else value.owner.parent
        region: Region | None = None if home is None else home.parent
        return region is not None and any(
            ancestor_in(block, user)
            and dominance(region.first_block).strictly_dominates(home, block)
            for block in region.blocks
        )

    def check(block: Block) -> None:
        defined: list[SSAValue] = list(block.args)
        visible.update(defined)
        for op in block.ops:
            for value in op.operands:
                if (
                    value not in visible
                    and is_tensor(value)
                    and not from_dominating_block(value, op)
                ):
                    name = f"%{value.name_hint}" if value.name_hint else "a value"
                    raise _error(op, ValueError(f"{name} is used before its definition"))
            check_regions(op)
            defined += op.results
            visible.update(op.results)
        visible.difference_update(defined)

    def check_regions(op: Operation) -> None:
        for region in op.regions:
            for block in region.blocks:
                check(block)

    check_regions(root)
