"""The custom form of MLIR's ops, one file a dialect. Each op has one `Definition`."""

from tiledialect.upstream.syntax import affine, control, linalg, scalar, tensor, tm_tensor
from tiledialect.upstream.syntax.definition import Definition

DEFINITIONS: dict[str, Definition] = {
    name: definition
    for module in (affine, control, linalg, scalar, tensor, tm_tensor)
    for name, definition in module.DEFINITIONS.items()
}
