"""`--convert-tile-to-tensor`: gives upstream tensor, linalg, arith and math ops."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from functools import lru_cache
from itertools import count
from typing import Any

from xdsl.context import Context
from xdsl.dialects import arith
from xdsl.dialects.builtin import (
    ArrayAttr,
    DictionaryAttr,
    FunctionType,
    ModuleOp,
    StringAttr,
    TensorType,
)
from xdsl.dialects.func import CallOp, FuncOp
from xdsl.ir import Attribute, Operation, ParametrizedAttribute, SSAValue
from xdsl.rewriter import Rewriter

from tiledialect.analysis.calls import callees, enclosing_function, functions
from tiledialect.analysis.dominance import check_definitions_come_first
from tiledialect.analysis.loops import Loop
from tiledialect.analysis.nests import loops_around
from tiledialect.analysis.valid_shapes import ValidShapes
from tiledialect.analysis.walks import all_ops, defined_values
from tiledialect.attributes import DimsAttr, MemAttr
from tiledialect.compute_ops import ConcatOp
from tiledialect.diagnostics import TileError
from tiledialect.indices import argument_name
from tiledialect.ops import (
    AssembleOp,
    CopyOutOp,
    OpaqueOp,
    ParallelAssembleOp,
    PlacedOp,
    ReshapeOp,
    TileOp,
    ViewOp,
)
from tiledialect.passes.emitter import INDEX, Emitter, Indices, Symbols
from tiledialect.passes.kinds import Lowering
from tiledialect.passes.lowering.computes import as_generic, lower_compute, lower_copy
from tiledialect.passes.lowering.forall import count_valid_shapes_in_order, lower_foralls
from tiledialect.passes.lowering.in_place import Overwriter
from tiledialect.passes.lowering.loops import compute_tiles_apart, start_apart, yield_in_place
from tiledialect.passes.lowering.moves import (
    lower_assemble,
    lower_concat,
    lower_parallel_assemble,
    lower_reshape,
    lower_view,
)
from tiledialect.passes.lowering.padding import check_padding_stays_out
from tiledialect.passes.mutation import erase_unused_indices, replace_values, retype
from tiledialect.symbolic.expr import format_dims
from tiledialect.tensors import is_tensor, shape_of


@lru_cache(maxsize=4096)
def _is_upstream(attribute: Attribute) -> bool:
    """Only this is cached: two attributes that compare equal may hold different data."""
    return _without_ours(attribute) == attribute


def _upstream(attribute: Attribute) -> Attribute:
    return attribute if _is_upstream(attribute) else _without_ours(attribute)


def _without_ours(attribute: Attribute) -> Attribute:
    """Upstream parses none of our attributes. They leave types, and elsewhere become text."""
    if isinstance(attribute, TensorType) and isinstance(attribute.encoding, MemAttr):
        return TensorType(attribute.element_type, attribute.get_shape())
    if isinstance(attribute, DimsAttr):
        return StringAttr(format_dims(attribute.data))
    if isinstance(attribute, MemAttr):
        return StringAttr(attribute.data)
    if isinstance(attribute, ArrayAttr):
        return ArrayAttr(map(_upstream, attribute.data))
    if isinstance(attribute, DictionaryAttr):
        return DictionaryAttr(_entries(attribute.data))
    if isinstance(attribute, ParametrizedAttribute):
        parameters = tuple(map(_upstream, attribute.parameters))
        return attribute if parameters == attribute.parameters else attribute.new(parameters)
    return attribute


def _entries(entries: Mapping[str, Attribute]) -> dict[str, Attribute]:
    return {
        name: _upstream(value) for name, value in entries.items() if not name.startswith("tile.")
    }


_LOWERINGS: dict[type[Operation], Callable[[Emitter, Any], SSAValue]] = {
    ViewOp: lower_view,
    AssembleOp: lower_assemble,
    ReshapeOp: lower_reshape,
    ConcatOp: lower_concat,
    CopyOutOp: lambda emit, op: lower_copy(emit, op.source),
    arith.SubiOp: as_generic,
    arith.XOrIOp: as_generic,
}


def _is_lowered(op: Operation) -> bool:
    # MLIR 22 folds `x - x` and `x ^ x` to a constant, and crashes if a tile gave that a `?` axis.
    if isinstance(op, arith.SubiOp | arith.XOrIOp):
        return None in (shape_of(op.result) or ())
    return isinstance(op, TileOp | PlacedOp | OpaqueOp)


class _Externals:
    """An opaque op becomes a call. Each opcode and signature gets one declaration."""

    def __init__(self, module: ModuleOp) -> None:
        self._taken = {op.sym_name.data for op in all_ops(module) if isinstance(op, FuncOp)}
        self._names: dict[object, str] = {}

    def call(self, op: OpaqueOp) -> Operation:
        home = op.parent_op()
        while home is not None and not isinstance(home, ModuleOp):
            home = home.parent_op()
        assert home is not None
        key = home, op.opcode, op.operand_types, op.result_types
        if key not in self._names:
            names = (f"{op.opcode.data}_{i}" for i in count(len(self._names)))
            self._names[key] = next(name for name in names if name not in self._taken)
            self._taken.add(self._names[key])
            home.body.block.add_op(FuncOp.external(self._names[key], *key[2:]))
        call = CallOp(self._names[key], op.operands, op.result_types)
        call.location = op.location
        return call


def _pass_symbols(module: ModuleOp, symbols: dict[FuncOp, Symbols]) -> dict[SSAValue, SSAValue]:
    """Appends an argument for each symbol that a function or its callees need, in name order."""
    calls = [(call, enclosing_function(call), callee) for call, callee in callees(module).items()]
    size = -1
    while size != (size := sum(map(len, symbols.values()))):
        for call, caller, callee in calls:
            if symbols[callee] and caller is None:
                raise TileError.at(call, "a call outside a function cannot pass symbols on")
            if caller is not None:
                symbols[caller].need(list(symbols[callee]))
    for call, caller, callee in calls:
        if caller is not None:
            call.operands = [*call.operands, *[symbols[caller][n] for n in sorted(symbols[callee])]]
    arguments: dict[SSAValue, SSAValue] = {}
    for function, needed in symbols.items():
        entry = function.body.blocks[0]
        for name in sorted(needed):
            arguments[needed[name]] = entry.insert_arg(INDEX, len(entry.args))
            arguments[needed[name]].name_hint = argument_name(name)
        function.function_type = FunctionType.from_lists(
            entry.arg_types, function.function_type.outputs.data
        )
        if function.arg_attrs is not None:
            padded = [*function.arg_attrs, *[DictionaryAttr({})] * len(needed)]
            function.arg_attrs = ArrayAttr(padded)
    return arguments


@dataclass(frozen=True)
class ConvertTileToTensorPass(Lowering):
    name = "convert-tile-to-tensor"

    forall: bool = True
    """If false, each `scf.forall` becomes a nest of `scf.for`."""

    def apply(self, ctx: Context, op: ModuleOp) -> None:
        check_definitions_come_first(op)
        check_padding_stays_out(op)
        if not self.forall:
            compute_tiles_apart(op)
        count_valid_shapes_in_order(op)
        ops, valids, externals = all_ops(op), ValidShapes(), _Externals(op)
        values = [value for each in ops for value in defined_values(each)]
        retype({value: _upstream(value.type) for value in values})
        symbols = {function: Symbols() for function in functions(op)}

        # Once its writes are lowered, all of the result of an scf.forall would count as valid.
        for result in (r for each in ops if Loop.of(each) for r in each.results if is_tensor(r)):
            valids[result]

        replacements: dict[SSAValue, SSAValue] = {}
        lowered = list(filter(_is_lowered, ops))
        indices, around = Indices(), {loop.op for each in lowered for loop in loops_around(each)}
        for each in lowered:
            assert each.parent is not None
            previous = each.prev_op
            if isinstance(each, OpaqueOp):
                each.parent.insert_op_before(call := externals.call(each), each)
                replacements.update(zip(each.results, call.results, strict=True))
            else:
                function = enclosing_function(each)
                emit = Emitter(each, valids, symbols[function] if function else None, indices)
                if isinstance(each, ParallelAssembleOp):
                    lower_parallel_assemble(emit.at(each.parent_op() or each), each)
                    continue
                new = _LOWERINGS.get(type(each), lower_compute)(emit, each)
                replacements[each.results[0]] = emit.cast(new, each.results[0].type)
            if (last := each.prev_op) is not previous and last:
                last.attributes |= each.attributes

        replace_values(replacements | _pass_symbols(op, symbols))
        released = [
            value for each in lowered if isinstance(each, PlacedOp) for value in each.indices
        ]
        for each in lowered:
            Rewriter.erase_op(each)
        written = [loop for each in reversed(ops) if each in around and (loop := Loop.of(each))]
        for function in dict.fromkeys([enclosing_function(loop.op) for loop in written]):
            if function is not None and self.forall:
                Overwriter(function).rewrite()
        # The inits of some loops have changed.
        written = list(filter(None, [Loop.of(loop.op) for loop in written]))
        for loop in written:
            if not loop.is_parallel:
                yield_in_place(loop, ValidShapes())
        start_apart(written, op)
        erase_unused_indices(released)
        if not self.forall:
            lower_foralls(op)
        _strip_attributes(op)


def _strip_attributes(module: ModuleOp) -> None:
    for op in all_ops(module):
        op.attributes, op.properties = _entries(op.attributes), _entries(op.properties)
        if isinstance(op, FuncOp) and not any(entries.data for entries in op.arg_attrs or ()):
            op.arg_attrs = None
