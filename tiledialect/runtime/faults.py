"""Why an op cannot run, and the located errors that the user sees."""

from __future__ import annotations

from typing import NamedTuple

from xdsl.ir import Operation

from tiledialect.diagnostics import Location, TileError, location_of
from tiledialect.interfaces import name_of
from tiledialect.shapes import ShapeError
from tiledialect.symbolic.expr import ExprError


class Fault(Exception):
    """An op cannot run. `located` adds its location."""


class Misfit(Fault):
    """An op cannot run at this binding, or on inputs of these shapes."""


class Stop(Misfit):
    """An assertion fails."""


class Excess(Fault):
    """A run is past a limit on its length."""


class Inadmissible(TileError):
    """A located `Misfit`."""


class Stopped(Inadmissible):
    """A located `Stop`."""


class TooLarge(TileError):
    """The program needs more elements or iterations than the limits allow."""


class Origin(NamedTuple):
    """Holds what an error says of its op. Compiled code keeps this, and no IR."""

    name: str
    location: Location

    @staticmethod
    def of(op: Operation) -> Origin:
        return Origin(name_of(op), location_of(op))

    def error(self, fault: Exception) -> TileError:
        kinds = {Stop: Stopped, Excess: TooLarge, Misfit | ExprError | ShapeError: Inadmissible}
        kind = next((kinds[cause] for cause in kinds if isinstance(fault, cause)), TileError)
        return kind(self.location, f"'{self.name}' op: {fault}")


def located(op: Operation, fault: Exception) -> TileError:
    return Origin.of(op).error(fault)
