"""The default rule for splitting a reshape, which never cuts a piece."""

from collections.abc import Sequence
from enum import Enum
from typing import NamedTuple

from tiledialect.geometry.aligned import by_axis, digits_of, from_aligned, to_aligned
from tiledialect.geometry.box import Box, Shape, subtract
from tiledialect.geometry.history import LocalMap
from tiledialect.geometry.strided import Run
from tiledialect.geometry.writes import Footprint, WriteMap


class Obstacle(Enum):
    """Why the default rule leaves a view alone."""

    VIEW_NOT_ALIGNED = "the view begins or ends inside a row of the reshape's source"
    PIECE_NOT_ALIGNED = "a piece that it reads begins or ends inside a row of the result"
    PIECE_NOT_IN_RESULT = "the piece that it reads is not rectangular after the reshape"
    VIEW_NOT_IN_SOURCE = "the view is not rectangular before the reshape"
    MANY_TO_MANY = "it reads only parts of several pieces (many pieces to many views)"
    SHOWS_THROUGH = "the pieces overlap, and older data may show through"
    HOLE = "it reads elements that no piece writes"


class Split(NamedTuple):
    """A small reshape: its pieces, and the boxes of the big source and result it stands for."""

    pieces: tuple[int, ...]
    source: Box
    result: Box


class WholePieceRule:
    """Decides view by view, for the pieces of one reshape."""

    def __init__(
        self,
        source: Shape,
        result: Shape,
        aligned: Shape,
        pieces: Sequence[Footprint],
        writes: WriteMap | LocalMap | None = None,
    ) -> None:
        self._source, self._result, self._aligned = source, result, aligned
        self._pieces = pieces
        self._digits = digits_of(source, aligned)
        self._aligned_pieces: dict[int, Box | None] = {}
        self.writes = writes or WriteMap(pieces)

    def _piece(self, position: int) -> Box:
        box = self._pieces[position].possible
        assert box is not None
        return box

    def _aligned_piece(self, position: int) -> Box | None:
        if position not in self._aligned_pieces:
            box = to_aligned(self._piece(position), self._source, self._aligned)
            self._aligned_pieces[position] = box
        return self._aligned_pieces[position]

    def split(self, view: Box) -> Split | Obstacle:
        aligned_view = to_aligned(view, self._result, self._aligned)
        if aligned_view is None:
            return Obstacle.VIEW_NOT_ALIGNED
        region = tuple(map(Run.of_digits, by_axis(aligned_view, self._digits), self._digits))
        writers = tuple(self.writes.last_writers(region))
        if not writers:
            return Obstacle.HOLE
        pieces = [box for box in map(self._aligned_piece, writers) if box]
        if len(pieces) < len(writers):
            return Obstacle.PIECE_NOT_ALIGNED

        if len(pieces) == 1 and pieces[0].contains(aligned_view):
            result = from_aligned(pieces[0], self._result, self._aligned)
            if result is None:
                return Obstacle.PIECE_NOT_IN_RESULT
            return Split(writers, self._piece(writers[0]), result)

        if not all(map(aligned_view.contains, pieces)):
            if any(piece.contains(aligned_view) for piece in pieces):
                return Obstacle.SHOWS_THROUGH
            return Obstacle.MANY_TO_MANY if pieces[1:] else Obstacle.HOLE
        if self.writes.disjoint:
            covered = sum(piece.volume for piece in pieces) == view.volume
        else:
            covered = not subtract(aligned_view, pieces)
        if not covered:
            return Obstacle.HOLE
        source = from_aligned(aligned_view, self._source, self._aligned)
        return Obstacle.VIEW_NOT_IN_SOURCE if source is None else Split(writers, source, view)
