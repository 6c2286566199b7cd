"""What xDSL finds through our entry point. Every `xdsl-opt` run imports this, so it stays light."""

from xdsl.ir import Dialect
from xdsl.universe import Universe
from xdsl.utils.frontend import Frontend
from xdsl.utils.target import Target

from tiledialect.passes import PASSES


def _tile() -> Dialect:
    from tiledialect.dialect import Tile

    return Tile


def _triton() -> type[Target]:
    from tiledialect.tools.triton_target import TritonTarget

    return TritonTarget


def _front_end() -> type[Frontend]:
    from tiledialect.tools.front_end import TileFrontend

    return TileFrontend


UNIVERSE = Universe(
    all_frontends={"tile": _front_end},
    all_targets={"triton": _triton},
    all_dialects={"tile": _tile},
    all_passes={name: info.load for name, info in PASSES.items()},
)
