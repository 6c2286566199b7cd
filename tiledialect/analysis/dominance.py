"""Checks that each tensor is defined before it is used, which every analysis relies on."""

from functools import lru_cache

from xdsl.ir import Block, Operation, SSAValue
from xdsl.irdl.dominance import DominanceInfo

from tiledialect.analysis.walks import ancestor_in
from tiledialect.diagnostics import TileError
from tiledialect.interfaces import name_of
from tiledialect.tensors import is_tensor


def check_definitions_come_first(root: Operation) -> None:
    """xDSL does not check that a definition dominates its uses. We rely on it for tensors."""
    visible: set[SSAValue] = set()
    dominance = lru_cache(maxsize=None)(lambda block: DominanceInfo(block.parent))

    def from_dominating_block(value: SSAValue, user: Operation) -> bool:
        home = value.owner if isinstance(value.owner, Block) else value.owner.parent
        if home is None or (region := home.parent) is None:
            return False
        return any(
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
                    raise TileError.at(
                        op, f"'{name_of(op)}' op: {name} is used before its definition"
                    )
            check_regions(op)
            defined += op.results
            visible.update(op.results)
        visible.difference_update(defined)

    def check_regions(op: Operation) -> None:
        for region in op.regions:
            for block in region.blocks:
                check(block)

    check_regions(root)
