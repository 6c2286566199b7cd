"""How one write meets a demand, where either lies at a run-time offset."""

from typing import NamedTuple

from tiledialect.geometry.box import Box, Span
from tiledialect.geometry.demand import Demand
from tiledialect.geometry.dim_box import ENDLESS, DimBox, finite_bounds
from tiledialect.geometry.strided import restrict
from tiledialect.geometry.writes import Footprint
from tiledialect.symbolic.bases import bases_and_constants, distance
from tiledialect.symbolic.expr import Dim, Dims, Ranges, minimum
from tiledialect.symbolic.order import at_most

# The regions of a demand may reach past `ENDLESS`, once they have been through a reshape.
_BEYOND = ENDLESS**8


class Written(NamedTuple):
    """The box that a piece writes in a tensor of `shape`, while the symbols are in range."""

    box: DimBox
    footprint: Footprint
    shape: Dims
    ranges: Ranges

    def share_of(self, demand: Demand) -> Demand:
        """What the demand may ask of the piece's tile."""
        demand = demand.comparable_to(bases_and_constants(self.box.offset)[0])
        starts, spans = list(map(distance, demand.base, self.box.offset)), list[Span]()
        for start, length, most, end in zip(
            starts, self.box.size, self._longest, demand.ends, strict=True
        ):
            if end != ENDLESS and at_most(end, start):
                return demand._replace(regions=())
            first, last = self._bounds(start)
            spans.append((first, min(last + most, self._bounds(start + length)[1])))
        inside = Box.from_spans(spans)
        regions = restrict(demand.regions, inside) if min(inside.size, default=1) > 0 else ()
        return Demand(tuple(regions), demand.base, demand.ends).shifted(self.box.offset, -1)

    def rest_of(self, demand: Demand) -> Demand:
        """What older writes may still have to give."""
        starts, spans = list(map(distance, demand.base, self.box.offset)), list[Span]()
        is_comparable = demand.comparable_to(bases_and_constants(self.box.offset)[0]) is demand
        for axis, start in enumerate(starts):
            offset, length = self.box.offset[axis], self.box.size[axis]
            from_first, to_last = offset == 0, offset + length == self.shape[axis]
            if axis in demand.wrapping:
                if not is_comparable:
                    return demand
                from_first = to_last = False
            first = -_BEYOND if from_first else self._bounds(start)[1]
            spans.append((first, _BEYOND if to_last else self._sure_end(axis, start, demand)))
        hidden = Box.from_spans(spans)
        return demand.without(hidden) if min(hidden.size, default=1) > 0 else demand

    def _sure_end(self, axis: int, start: Dim, demand: Demand) -> int:
        """A write of `n` rows surely covers a view of `n` rows, although `n` may be 0."""
        end, most, written = demand.ends[axis], self._longest[axis], start + self.box.size[axis]
        surely = self._bounds(written)[0]
        if end == ENDLESS or isinstance(written, int):
            return surely
        if at_most(end, written):
            return _BEYOND
        if most < ENDLESS // 2 and at_most(minimum(end, start + most), written):
            return max(surely, self._bounds(start)[0] + most)
        return surely

    @property
    def _longest(self) -> tuple[int, ...]:
        assert self.footprint.possible is not None
        return self.footprint.possible.size

    def _bounds(self, dim: Dim) -> Span:
        least, most = finite_bounds(dim, self.ranges)
        return -_BEYOND if least == -ENDLESS else least, _BEYOND if most == ENDLESS else most
