"""Tells which constant is which, where a file has left their data out.

MLIR prints every large constant as `dense_resource<__elided__>`, so equal text is not equal data.
"""

from collections import defaultdict
from collections.abc import Hashable, Sequence

from xdsl.dialects.builtin import IntAttr, ModuleOp
from xdsl.ir import Operation

from tiledialect.analysis.walks import all_ops
from tiledialect.checker.runs import located
from tiledialect.checker.verdict import Undecided
from tiledialect.upstream.attributes import elided_resources

_NUMBER = "checker.elided"


def _lookalikes(ops: Sequence[Operation]) -> dict[Hashable, list[Operation]]:
    """A global is left out, since it has a name of its own."""
    groups: dict[Hashable, list[Operation]] = defaultdict(list)
    for op in ops:
        if (resources := elided_resources(op)) and op.get_attr_or_prop("sym_name") is None:
            groups[tuple(resources)].append(op)
    return groups


def _share_resources(one: Operation, other: Operation) -> bool:
    return all(a is b for a, b in zip(elided_resources(one), elided_resources(other), strict=True))


def _original(op: Operation, originals: Sequence[Operation]) -> int | None:
    """The parser makes each location and each resource anew, and a copy of an op shares both."""
    here = [i for i, each in enumerate(originals) if each.location is op.location]
    # Ops that have no location of their own may share one.
    if here and all(_share_resources(originals[i], originals[here[0]]) for i in here):
        return here[0]
    return next((i for i in here if _share_resources(originals[i], op)), None)


def with_elided_numbered(before: ModuleOp, after: ModuleOp) -> tuple[ModuleOp, ModuleOp]:
    """The modules, or copies in which ops look alike only if their data is the same.

    Raises Undecided.
    """
    both = all_ops(before), all_ops(after)
    old, new = map(_lookalikes, both)
    numbers: dict[Operation, int] = {}
    for key, originals in old.items():
        if not new[key] or len(originals) == len(new[key]) == 1:
            continue
        for op in originals + new[key]:
            if (number := _original(op, originals)) is None:
                raise Undecided(
                    f"the data of {located(op)} is left out, and nothing says which of the "
                    "constants of that name and type it is"
                )
            numbers[op] = number
    if not numbers:
        return before, after
    copies = before.clone(), after.clone()
    for ops, copy in zip(both, copies, strict=True):
        for op, twin in zip(ops, all_ops(copy), strict=True):
            if op in numbers:
                twin.attributes[_NUMBER] = IntAttr(numbers[op])
    return copies
