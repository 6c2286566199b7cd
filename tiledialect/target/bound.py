"""The least traffic to the home memory that any plan for a function can have.

The bounds hold for every order and every fusion, as long as each product of a matmul is computed
once. A plan may repeat pointwise ops.
"""

from math import inf, prod, sqrt
from typing import NamedTuple

from xdsl.dialects.func import FuncOp
from xdsl.ir import Block, Operation, SSAValue
from xdsl.traits import ConstantLike

from tiledialect.analysis.aliasing import aliased
from tiledialect.analysis.cost import Model
from tiledialect.analysis.memory import Lengths
from tiledialect.analysis.structure import contraction_of, iteration_space
from tiledialect.geometry.iteration import Access
from tiledialect.target.description import Target
from tiledialect.tensors import bytes_of, element_bytes, is_tensor


class _Factor(NamedTuple):
    """The tensor that a plan has to load in order to have an element of a matmul's operand."""

    root: SSAValue
    width: int
    """The bytes of an element, in the narrowest of the tensors from the root to the operand."""

    @property
    def is_given(self) -> bool:
        return isinstance(op := self.root.owner, Block) or op.has_trait(ConstantLike)


class _Matmul(NamedTuple):
    op: Operation
    factors: tuple[_Factor, _Factor]
    sum_width: int
    products: float
    depth: float
    made_bytes: float
    """The bytes of its sums and of its computed factors, which can arise on the chip."""

    def loads(self, capacity: float) -> float:
        """Bounds the bytes that its products need loaded, after Smith and van de Geijn.

        With elements of a, b and c bytes, a chip that holds S bytes does at most sqrt(S / abc) / 2
        products for each byte that comes to it. A byte that arises there comes without a load.
        """
        widths = self.factors[0].width * self.factors[1].width * self.sum_width
        return 2 * self.products * sqrt(widths / capacity) - self.made_bytes


class _Matmuls:
    """Reads the matmuls of a function. A convolution has no such bound, since windows overlap."""

    def __init__(self, lengths: Lengths) -> None:
        self._lengths, self._factors = lengths, dict[SSAValue, _Factor]()

    def _elements(self, value: SSAValue) -> float:
        return prod(self._lengths.most(self._lengths.sizes.shape(value)))

    def _sources(self, value: SSAValue) -> list[SSAValue] | None:
        """Lists the tensors that give one element to each of its own, if its op can be repeated."""
        if (source := aliased(value)) is not None:
            return [source]
        if isinstance(op := value.owner, Block) or op.has_trait(ConstantLike):
            return None
        if (space := iteration_space(op)) is None:
            return []
        if "reducing" in space.kinds:
            return None if contraction_of(op) else []
        return [
            each
            for i, (each, access) in enumerate(zip(op.operands, space.operands, strict=True))
            if is_tensor(each) and i not in space.unread and _is_plain(access)
            if self._elements(each) == self._elements(value)
        ]

    def _factor(self, value: SSAValue) -> _Factor:
        """A tensor that might be computed from much less, as a broadcast is, has no width."""
        pending = [value]
        while pending:
            sources, width = self._sources(last := pending[-1]), element_bytes(last)
            if unknown := [each for each in sources or () if each not in self._factors]:
                pending += unknown
                continue
            found = [self._factors[each] for each in sources or ()]
            found = [each._replace(width=min(each.width, width)) for each in found]
            own = _Factor(last, width if sources is None else 0)
            self._factors[pending.pop()] = max(
                found, key=lambda f: (f.width, f.is_given), default=own
            )
        return self._factors[value]

    def of(self, op: Operation) -> _Matmul | None:
        space, contraction, lengths = iteration_space(op), contraction_of(op), self._lengths
        if not space or not contraction or not all(map(_is_plain, space.operands)):
            return None
        shapes = list(map(lengths.sizes.shape, (*op.operands, *op.results)))
        sizes = lengths.most(space.sizes(shapes))
        left, right = map(self._factor, op.operands[:2])
        width = bytes_of(1, contraction.accumulator_type)
        made = self._elements(op.results[0]) * width
        for factor, value in zip((left, right), op.operands, strict=False):
            made += 0 if factor.is_given else self._elements(value) * factor.width
        depth = prod(sizes[loop] for loop in contraction.k)
        return _Matmul(op, (left, right), width, prod(sizes), depth, made)


def _is_plain(access: Access) -> bool:
    return all(index is not None and not index.terms[1:] for index in access)


def _loads_of_all(matmuls: list[_Matmul], target: Target) -> float:
    """Adds up the bounds of the matmuls, since together they are no better than one large one.

    That is so while no tensor is a left factor as well as a right one, and no pair comes twice.
    """
    own = sum(memory.size for memory in target.own_memories)
    chip = own * target.cores + _shared_bytes(target)
    # Without a shared memory, each core has to load for itself.
    capacity = chip if _shared_bytes(target) else own
    total, pairs = 0.0, dict[tuple[SSAValue, SSAValue], None]()
    for matmul in sorted(matmuls, key=lambda each: -each.loads(capacity)):
        left, right = pair = matmul.factors[0].root, matmul.factors[1].root
        is_mixed = any(left is b or right is a for a, b in (*pairs, pair))
        if not is_mixed and pair not in pairs and matmul.loads(capacity) > 0:
            total, pairs[pair] = total + matmul.loads(capacity), None
    return total - 2 * chip if total else 0


def _shared_bytes(target: Target) -> float:
    return sum(
        m.size
        for m in target.memories.values()
        if m.name != target.home and target.is_shared(m.name)
    )


def _with_sums_in_place(matmul: _Matmul, target: Target) -> float:
    """Bounds a matmul of given tensors on a core that cannot load accumulators.

    Each tile of them is then finished at once, and the rest of the core can only hold operands
    from one such tile to the next.
    """
    units = [unit for unit in target.units if unit.runs == "contraction"]
    if not units or _shared_bytes(target) or not all(each.is_given for each in matmul.factors):
        return 0
    if any(target.route(target.home, unit.writes) is not None for unit in units):
        return 0
    (a, b), c, depth = (each.width for each in matmul.factors), matmul.sum_width, matmul.depth
    whole, sums = (
        sum(memory.size for memory in target.own_memories),
        matmul.products / max(depth, 1),
    )
    held = sum(target.memories[name].size for name in {unit.writes for unit in units})
    least = max(sums * c / held * (2 * depth * sqrt(a * b * held / c) - (whole - held)), 0)
    route = target.route(units[0].writes, target.general_unit.reads[0]) or ()
    is_cut = depth * a * units[0].multiple[0] > target.capacity(units[0].reads[0])
    if is_cut and c > element_bytes(matmul.op.results[0]) and target.home in route:
        # To be rounded, the accumulators are spilled and reloaded.
        least += 2 * c * sums
    return least


def least_traffic(function: FuncOp, target: Target, length: int | None = None) -> float:
    """Takes a function that is not tiled yet. Returns infinity if the bound is unknown."""
    if len(function.body.blocks) != 1 or not target.own_memories:
        return inf
    model = Model(function, length, None)
    matmuls = list(filter(None, map(_Matmuls(model.counts.lengths).of, function.body.block.ops)))
    if any(each.products == inf for each in matmuls):
        return inf
    loads = max(
        [_loads_of_all(matmuls, target), *[_with_sums_in_place(m, target) for m in matmuls]]
    )
    return max(model.traffic.least(), loads + model.traffic.least_written())
