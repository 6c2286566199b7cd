"""Which operands of a structured op each of its results is made from."""

from collections.abc import Mapping, Sequence
from typing import NamedTuple

from xdsl.dialects import arith, scf
from xdsl.ir import Block, Operation, SSAValue


class Sources(NamedTuple):
    """Positions among the arguments of a body. `select(c, a, b)` surely needs only `c`."""

    possible: frozenset[int] = frozenset()
    sure: frozenset[int] = frozenset()


def _all(parts: Sequence[Sources]) -> Sources:
    none = frozenset[int]()
    return Sources(none.union(*[p.possible for p in parts]), none.union(*[p.sure for p in parts]))


def _chosen(condition: Sources, one: Sources, other: Sources) -> Sources:
    return _all([condition, Sources(one.possible | other.possible, one.sure & other.sure)])


def _of_results(op: Operation, known: Mapping[SSAValue, Sources]) -> list[Sources]:
    operands = [known.get(value, Sources()) for value in op.operands]
    if isinstance(op, arith.SelectOp):
        return [_chosen(*operands)]
    if isinstance(op, scf.IfOp) and op.results:
        sides = [_yielded(region.block, known) for region in op.regions]
        return [_chosen(operands[0], *pair) for pair in zip(*sides, strict=True)]
    used = [known.get(value, Sources()) for each in op.walk() for value in each.operands]
    return [_all(used)] * len(op.results)


def _yielded(block: Block, outside: Mapping[SSAValue, Sources]) -> list[Sources]:
    known = dict(outside)
    for op in block.ops:
        known.update(zip(op.results, _of_results(op, known), strict=True))
    assert block.last_op is not None
    return [known.get(value, Sources()) for value in block.last_op.operands]


def sources_of_results(body: Block, first_output: int) -> list[Sources]:
    """An accumulator brings in all that earlier iterations have made it from."""
    own = [frozenset([argument.index]) for argument in body.args]
    direct = _yielded(body, dict(zip(body.args, map(Sources, own, own), strict=True)))
    found = direct
    for _ in direct[1:]:
        totals = dict(enumerate(found, first_output))
        found = [
            Sources(
                each.possible.union(*[totals[i].possible for i in each.possible if i in totals]),
                each.sure.union(*[totals[i].sure for i in each.sure if i in totals]),
            )
            for each in direct
        ]
    return found
