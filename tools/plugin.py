"""What xDSL finds through our entry point. Every `xdsl-opt` run imports this, so it stays light."""

from xdsl.ir import Dialect
from xdsl.universe import Universe

from tiledialect.passes import PASSES


def _tile() -> Dialect:
    from tiledialect.dialect import Tile

    return Tile


UNIVERSE = Universe(
    all_dialects={"tile": _tile},
    all_passes={name: info.load for name, info in PASSES.items()},
)
