"""All that an op states, in a form that is equal only if the ops are."""

from collections.abc import Collection, Hashable, Iterator, Sequence

from xdsl.dialects.arith import FastMathFlagsAttr, IntegerOverflowAttr
from xdsl.dialects.builtin import (
    ArrayAttr,
    DenseIntOrFPElementsAttr,
    DenseResourceAttr,
    DictionaryAttr,
    ModuleOp,
    SymbolRefAttr,
)
from xdsl.dialects.func import FuncOp
from xdsl.ir import Attribute, Operation, SSAValue
from xdsl.traits import MemoryEffectKind

from tiledialect.analysis.calls import SymbolTables, enclosing_function
from tiledialect.analysis.walks import all_ops, defined_values, values_from_outside
from tiledialect.attributes import PLAN, TILE_SHAPE, VALID
from tiledialect.compute_ops import ComputeOp
from tiledialect.interfaces import name_of
from tiledialect.tensors import element_of, is_tensor, space_of, type_text
from tiledialect.upstream.attributes import blob_of
from tiledialect.upstream.effects import effects_of

_COMMUTATIVE = frozenset(
    [f"arith.{name}f" for name in ("add", "mul", "maximum", "minimum", "maxnum", "minnum")]
    + [
        f"arith.{name}i"
        for name in ("add", "mul", "and", "or", "xor", "maxs", "mins", "maxu", "minu")
    ]
)


def is_commutative(op: Operation) -> bool:
    return op.name in _COMMUTATIVE


def _spelled(attribute: Attribute) -> Hashable:
    """Not the attribute itself, since Python takes 0.0 and -0.0 for equal."""
    if isinstance(attribute, DenseIntOrFPElementsAttr):
        return type_text(attribute.type), attribute.data.data
    return type_text(attribute), isinstance(attribute, DenseResourceAttr) and blob_of(attribute)


def _stated(op: Operation, left_out: Collection[str] = ()) -> Hashable:
    """To state no flags and to leave them out is the same."""
    items = [
        (name, each)
        for name, each in (*op.properties.items(), *op.attributes.items())
        if not isinstance(each, FastMathFlagsAttr | IntegerOverflowAttr) or each.data
    ]
    return frozenset([(name, _spelled(each)) for name, each in items if name not in left_out])


def _references(attribute: Attribute) -> Iterator[SymbolRefAttr]:
    if isinstance(attribute, SymbolRefAttr):
        yield attribute
    elif isinstance(attribute, ArrayAttr | DictionaryAttr):
        data = attribute.data
        for each in data if isinstance(data, tuple) else data.values():
            yield from _references(each)


def _named_by(ops: list[Operation]) -> Hashable:
    """The functions and globals that the ops name, and those that these name."""
    found: dict[Operation, Hashable] = {}
    tables = SymbolTables()
    for op in ops:
        for attribute in (*op.properties.values(), *op.attributes.values()):
            for reference in _references(attribute):
                target = tables.lookup(op, reference)
                if target is not None and target not in found:
                    found[target] = _layout(target)
                    ops += all_ops(target)
    return tuple(found.values())


def details(op: Operation) -> Hashable:
    """Its attributes and what they name, less those that only say where elements go."""
    layout = op.LAYOUT if isinstance(op, ComputeOp) else ()
    return _stated(op, (VALID, TILE_SHAPE, *PLAN, *layout)), _named_by([op])


def arithmetic(op: Operation) -> Hashable:
    """What the op does to elements, whatever their shapes."""
    elements = [type_text(element_of(value)) for value in (*op.operands, *op.results)]
    return name_of(op), tuple(elements), details(op)


def kinds(values: Sequence[SSAValue]) -> Hashable:
    """Their types less the shapes, which inference may refine."""
    return tuple([(is_tensor(v), type_text(element_of(v)), type_text(space_of(v))) for v in values])


def outline(op: Operation) -> Hashable:
    """All but its operands and the ops in its regions."""
    blocks = [
        tuple([tuple(map(type_text, block.arg_types)) for block in region.blocks])
        for region in op.regions
    ]
    region = op.parent_region()
    successors = [region.get_block_index(block) for block in op.successors] if region else []
    types = tuple(map(type_text, op.result_types))
    return name_of(op), _stated(op), types, len(op.operands), tuple(blocks), tuple(successors)


def _layout(root: Operation) -> Hashable:
    ops = all_ops(root)
    values = [*values_from_outside(root), *[v for op in ops for v in defined_values(op)]]
    numbers: dict[SSAValue, int] = {value: number for number, value in enumerate(values)}
    inner = [
        (outline(op), op.next_op is None, tuple([numbers[value] for value in op.operands]))
        for op in ops[1:]
    ]
    sizes = [len(block.ops) for op in ops for region in op.regions for block in region.blocks]
    return outline(root), tuple(inner), tuple(sizes)


def structure(op: Operation) -> Hashable:
    """The op with all that it holds and names. Values from outside count by their first use."""
    return _layout(op), _named_by(all_ops(op))


def outside_functions(module: Operation) -> Hashable:
    """The ops that no function holds, less the globals: those count where they are named."""
    ops = [
        op
        for op in all_ops(module)
        if not isinstance(op, FuncOp | ModuleOp)
        and (op.regions or op.get_attr_or_prop("sym_name") is None)
        and enclosing_function(op) is None
    ]
    numbers = {v: i for i, v in enumerate([v for op in ops for v in defined_values(op)])}
    return tuple([(outline(op), tuple(map(numbers.get, op.operands))) for op in ops])


def effect_of(op: Operation) -> MemoryEffectKind | None:
    """None for a pure op, READ for one that only reads memory, and WRITE for any other."""
    if (effects := effects_of(op)) is None:
        return MemoryEffectKind.WRITE
    found = {effect.kind for effect in effects}
    return MemoryEffectKind.WRITE if found - {MemoryEffectKind.READ} else next(iter(found), None)
