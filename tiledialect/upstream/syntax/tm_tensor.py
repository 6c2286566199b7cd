"""The ops of torch-mlir's `tm_tensor`. We know only their form, and that they are pure."""

from xdsl.traits import IsTerminator, Pure

from tiledialect.upstream.syntax.definition import Definition
from tiledialect.upstream.syntax.format import Format
from tiledialect.upstream.syntax.linalg import PureOnTensors

_DIMENSION = "dimension ~( $dimension:integer )"
_OPERANDS = "<< ins ~( %ins : type(ins) ) >> outs ~( %outs : type(outs) )"


def _op(head: str, properties: str, regions: int = 1) -> Definition:
    form = Format(f"{head} {_OPERANDS} {'region' * regions} << -> type(result) >>", None)
    return Definition("ins* outs*", form, properties, traits=(PureOnTensors(),), regions=regions)


_OPS = {
    "attention": _op("attrs", "", regions=0),
    "scan": _op(f"{_DIMENSION} inclusive ~( $inclusive:attribute ) attrs", "dimension inclusive"),
    "scatter": _op(
        "attrs unique_indices ~( $unique_indices:attribute )", "dimension_map unique_indices"
    ),
    "sort": _op(f"attrs {_DIMENSION}", "dimension"),
    "topk": _op(f"attrs {_DIMENSION}", "dimension"),
    "yield": Definition(
        "values*", Format("attrs << %values : type(values) >>", 0), traits=(IsTerminator(), Pure())
    ),
}
DEFINITIONS = {f"tm_tensor.{name}": definition for name, definition in _OPS.items()}
