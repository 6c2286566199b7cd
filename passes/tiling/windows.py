"""The windows of a sliding loop, which hands the last rows of each on to the next iteration.

All its tiles have one size. Near the ends they reach past their tensors, and are computed from
zeros there. No element of a result depends on those rows.
"""

from collections.abc import Iterable, Sequence

from xdsl.dialects.linalg.ops import CopyOp
from xdsl.ir import SSAValue

from tiledialect.geometry.dim_box import DimBox
from tiledialect.passes.tiling.scope import Part, Scope, named
from tiledialect.schedule.schedule import Loop
from tiledialect.schedule.sites import Site
from tiledialect.symbolic.expr import Dim


def _along(box: DimBox, axis: int, start: Dim, size: Dim) -> DimBox:
    return DimBox.of((start, size) if each == axis else span for each, span in enumerate(box.spans))


class Windows:
    def __init__(self, around: Scope, loop: Loop, sites: Sequence[Site]) -> None:
        self._around = self._inside = around
        self._sites, self._tails = sites, dict[Site, SSAValue]()
        self._kept = {
            site: (site.stage.results[0].loops.index(member.spans[0][0]), member.kept)
            for member, site in zip(loop.members, sites, strict=True)
            if member.kept
        }

    def first_tails(self) -> list[SSAValue]:
        scope, tails = self._around, []
        for site, (axis, rows) in self._kept.items():
            (old,) = site.op.results
            size = _along(scope.box(old, site), axis, 0, rows).size
            tails.append(scope.zeros(scope.emit.empty_like(old, size)))
        return tails

    def enter(self, inside: Scope, tails: Sequence[SSAValue]) -> None:
        self._inside = inside
        pairs = zip(self._kept, tails, strict=True)
        self._tails = {site: named(tail, site.op.results[0], "_tail") for site, tail in pairs}
        made = {old: site for site in self._sites for old in site.op.results}
        inside.sliding = frozenset(made)
        for old in (old for old in made if old in self._around.starts):
            whole = Part(self._around.starts[old], self._around.box(old, made[old]))
            inside.starts[old] = inside.padded(whole, inside.box(old, made[old]), old)

    def open(self, sites: Iterable[Site]) -> None:
        """Begins each window with its tail, so that new rows are computed in their place."""
        scope, emit = self._inside, self._inside.emit
        for site in (site for site in sites if site in self._kept):
            (old,), (axis, rows) = site.op.results, self._kept[site]
            start, size = (box := scope.box(old, site)).spans[axis]
            whole = _along(box, axis, start - rows, size + rows)
            room = emit.assemble(
                self._tails[site], emit.empty_like(old, whole.size), (0,) * len(box.size)
            )
            scope.places[old] = Part(room, whole)

    def close(self, sites: Iterable[Site]) -> None:
        scope, emit = self._inside, self._inside.emit
        for site in (site for site in sites if site in self._kept):
            (old,), (axis, rows), tail = site.op.results, self._kept[site], self._tails[site]
            (tile, box), (room, whole) = scope.parts[old], scope.places.pop(old)
            last = scope.read(old, *_along(box, axis, sum(box.spans[axis]) - rows, rows))
            # An assemble would be folded away, and the whole window would then be carried.
            self._tails[site] = emit(CopyOp([last], [tail], [tail.type]))
            # If the tile were read after this write, MLIR would compute it in a buffer of its own.
            window = named(emit.assemble(tile, room, box.within(whole)), old, "_window")
            scope.parts[old] = Part(window, whole)

    @property
    def tails(self) -> list[SSAValue]:
        return list(self._tails.values())

    def written(self, old: SSAValue, site: Site, output: SSAValue) -> SSAValue:
        scope, whole = self._inside, self._around.box(old, site)
        box = scope.box(old, site).clipped_to(whole)
        return scope.emit.assemble(scope.read(old, *box), output, box.within(whole))
