"""The side effects of an op. Use these in place of xDSL's functions, which know fewer ops."""

from functools import cache

from xdsl.ir import Operation, SSAValue
from xdsl.traits import (
    EffectInstance,
    IsTerminator,
    MemoryEffect,
    MemoryEffectKind,
    NoMemoryEffect,
    RecursiveMemoryEffect,
    SymbolOpInterface,
)

from tiledialect.upstream.ops import class_of
from tiledialect.upstream.syntax import DEFINITIONS
from tiledialect.upstream.syntax.linalg import PureOnTensors

_WITHOUT_EFFECT = ("linalg.index", "linalg.yield", "tensor.yield", "affine.min")

# For the ops whose class in xDSL does not state its effects.
_UNSTATED: dict[type[Operation], MemoryEffect] = {
    **{
        class_of(name): NoMemoryEffect()
        for name in DEFINITIONS
        if name.startswith("arith.") or name in _WITHOUT_EFFECT
    },
    **{
        class_of(name): PureOnTensors()
        for name, definition in DEFINITIONS.items()
        if PureOnTensors() in definition.traits
    },
}


@cache
def _effect_traits(kind: type[Operation]) -> list[MemoryEffect]:
    stated = [trait for trait in kind.traits if isinstance(trait, MemoryEffect)]
    return [_UNSTATED[kind]] if not stated and kind in _UNSTATED else stated


def effects_of(op: Operation) -> set[EffectInstance] | None:
    """Those of the op and of the ops inside it. None if they are unknown."""
    effects: set[EffectInstance] = set()
    pending = [op]
    while pending:
        each = pending.pop()
        if not (traits := _effect_traits(type(each))):
            return None
        for trait in traits:
            if isinstance(trait, PureOnTensors) and not trait.applies(each):
                return None
            if isinstance(trait, RecursiveMemoryEffect):
                pending += [inner for r in each.regions for b in r.blocks for inner in b.ops]
            elif (own := trait.get_effects(each)) is None:
                return None
            else:
                effects |= own
    return effects


def is_side_effect_free(op: Operation) -> bool:
    return effects_of(op) == set()


@cache
def _is_structural(kind: type[Operation]) -> bool:
    return bool(kind.get_trait(IsTerminator) or kind.get_trait(SymbolOpInterface))


def would_be_trivially_dead(op: Operation) -> bool:
    """Whether the op may go once its results are unused: it only reads, or allocates for itself."""
    if _is_structural(type(op)):
        return False
    effects = effects_of(op)
    return effects is not None and all(
        effect.kind is MemoryEffectKind.READ
        or (
            effect.kind is MemoryEffectKind.ALLOC
            and isinstance(effect.value, SSAValue)
            and op.is_ancestor(effect.value.owner)
        )
        for effect in effects
    )


def is_trivially_dead(op: Operation) -> bool:
    return all(result.first_use is None for result in op.results) and would_be_trivially_dead(op)
