"""The time of one run of a command, for the estimate and for the timeline."""

from xdsl.dialects import scf
from xdsl.dialects.func import FuncOp

from tiledialect.analysis.cost import Model
from tiledialect.analysis.memory import product
from tiledialect.analysis.nest_stats import Ranges
from tiledialect.target.commands.misses import Misses
from tiledialect.target.commands.program import SCALAR_OPS, Command, Program
from tiledialect.target.cost import CostModel, Price
from tiledialect.target.demands import Demands, Move
from tiledialect.target.description import CYCLES_PER_OP, Target
from tiledialect.tensors import element_bytes


class Prices:
    def __init__(self, function: FuncOp, target: Target, model: Model) -> None:
        self.program, self.model = Program(function, target, model.counts.sizes), model
        self._costs, self._demands = CostModel(target), Demands(self.program.memories, model)
        cache = target.shared_cache
        self.misses = cache and Misses(self.program, model, cache.size)

    def moves_of_yield(self, command: Command, ranges: Ranges) -> list[Move]:
        lengths, moves = self.model.counts.lengths, []
        for buffer, region, *_ in command.accesses[::2]:
            size = product([*lengths.most(region.size, ranges), element_bytes(buffer.made)])
            moves.append(Move((buffer.space, buffer.space), size, size))
        return moves

    def at(self, command: Command, ranges: Ranges) -> Price:
        """A gather's reads add to the time of its unit."""
        if isinstance(command.op, SCALAR_OPS):
            return Price(CYCLES_PER_OP)
        cycles, moves = self._demands.at(command.op, ranges)
        if isinstance(command.op, scf.YieldOp):
            moves = self.moves_of_yield(command, ranges)
        price, missed = Price(cycles), self.misses.share(command.op) if self.misses else 0
        for move in moves:
            price = price.then(self._costs.copy_price(*move, missed))
        return price
