"""The class that held the functions for our moves and for the tensor dialect, by its old names."""

from typing import Any

from xdsl.interpreter import Interpreter, PythonValues, register_impls
from xdsl.ir import Operation

from tiledialect.interpreter.moves import TileMoveFunctions
from tiledialect.interpreter.tensor_ops import TensorFunctions

_ON_TENSORS = vars(TensorFunctions)


@register_impls
class MoveFunctions(TileMoveFunctions, TensorFunctions):  # type: ignore[valid-type, misc]
    cast = _ON_TENSORS["tensor.cast"]
    empty = _ON_TENSORS["tensor.empty"]
    dim = _ON_TENSORS["tensor.dim"]
    extract_slice = _ON_TENSORS["tensor.extract_slice"]
    insert_slice = _ON_TENSORS["tensor.insert_slice"]
    tensor_reshape = _ON_TENSORS["tensor.reshape"]
    collapse_shape = _ON_TENSORS["tensor.collapse_shape"]
    expand_shape = _ON_TENSORS["tensor.expand_shape"]

    def upstream_reshape(self, interpreter: Interpreter, op: Operation, args: PythonValues) -> Any:
        return _ON_TENSORS[op.name](self, interpreter, op, args).values
