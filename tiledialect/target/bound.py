"""The least traffic to the home memory that any plan for a function can have."""

from math import inf, prod, sqrt

from xdsl.dialects.func import FuncOp
from xdsl.ir import Block, Operation, SSAValue
from xdsl.traits import ConstantLike

from tiledialect.analysis.aliasing import aliased
from tiledialect.analysis.cost import Model
from tiledialect.analysis.memory import Lengths
from tiledialect.analysis.structure import contraction_of, iteration_space
from tiledialect.compute_ops import TransposeOp
from tiledialect.target.description import Target
from tiledialect.tensors import bytes_of, element_bytes


def _is_given(value: SSAValue) -> bool:
    while not isinstance(op := value.owner, Block):
        if aliased(value) is None and op.name not in (TransposeOp.name, "linalg.transpose"):
            return op.has_trait(ConstantLike)
        value = op.operands[0]
    return True


def _operand_traffic(op: Operation, target: Target, lengths: Lengths) -> float:
    """Bounds the traffic of a matmul of given tensors, after Smith and van de Geijn.

    With elements of a, b and c bytes, a core that holds S bytes does at most sqrt(S / abc) / 2
    products for each byte that it loads.
    """
    space, contraction = iteration_space(op), contraction_of(op)
    if not space or not contraction or not all(map(_is_given, op.operands[:2])):
        return 0
    if any(index is None or index.terms[1:] for access in space.operands for index in access):
        return 0
    sizes = lengths.most(space.sizes(list(map(lengths.sizes.shape, (*op.operands, *op.results)))))
    a, b, c = (bytes_of(1, e) for e in (*contraction.input_types, contraction.accumulator_type))
    products, depth = prod(sizes), prod(sizes[loop] for loop in contraction.k)
    whole = sum(memory.size for memory in target.own_memories)
    least = 2 * products * sqrt(a * b * c / whole) - 2 * whole * target.cores
    units = [unit for unit in target.units if unit.runs == "contraction"]
    if units and all(target.route(target.home, unit.writes) is None for unit in units):
        # Each tile of accumulators is finished at once, and the rest of the core can only hold
        # operands from one such tile to the next.
        held = sum(target.memories[name].size for name in {unit.writes for unit in units})
        for_each = 2 * depth * sqrt(a * b * held / c) - (whole - held)
        least = max(least, products / depth * c / held * for_each)
        route = target.route(units[0].writes, target.general_unit.reads[0]) or ()
        is_cut = depth * a * units[0].multiple[0] > target.capacity(units[0].reads[0])
        if is_cut and c > element_bytes(op.results[0]) and target.home in route:
            # To be rounded, the accumulators are spilled and reloaded.
            least += 2 * c * products / depth
    return max(least, 0)


def least_traffic(function: FuncOp, target: Target, length: int | None = None) -> float:
    """Takes a function that is not tiled yet. Returns infinity if the bound is unknown."""
    if len(function.body.blocks) != 1 or not target.own_memories:
        return inf
    model = Model(function, length, None)
    lengths, end = model.counts.lengths, function.get_return_op()
    results = {model.memory.buffer_of.get(each) for each in (end.operands if end else ())}
    written = sum(each.bytes for each in results if each is not None and each.is_writable)
    matmuls = [_operand_traffic(op, target, lengths) for op in function.body.block.ops]
    return max(model.traffic.least(), max(matmuls) + written)
