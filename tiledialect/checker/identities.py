"""Elements as identities, so that two programs can be compared without any arithmetic.

Each input element is a distinct 64-bit number. A computed one is a hash of its op and of the
identities that it read, with the top bit set. Scalars stay numbers, since they steer control flow.
"""

from collections import defaultdict
from collections.abc import Hashable, Sequence
from hashlib import blake2b
from math import prod
from typing import Any, NamedTuple

import numpy as np
from xdsl.ir import Attribute, Operation, SSAValue

from tiledialect.analysis.valid_shapes import stated_valid
from tiledialect.attributes import VALID
from tiledialect.compute_ops import AddOp, ComputeOp, MatmulOp, MaximumOp, MinimumOp, MulOp
from tiledialect.geometry import Box, Shape
from tiledialect.interfaces import name_of
from tiledialect.interpreter.machine import Machine
from tiledialect.interpreter.numbers import Numbers, contract, upstream_kernel
from tiledialect.interpreter.values import Array, DType, Fault, Tensor, slices
from tiledialect.shapes import PartialShape
from tiledialect.tensors import element_of, is_tensor, shape_of

IDENTITY = np.dtype(np.uint64)
COMPUTED = np.uint64(1 << 63)
_ELEMENT_BITS = 40
_SIZE_OF_UNKNOWN_AXIS = 4
_COMMUTATIVE = (AddOp, MulOp, MaximumOp, MinimumOp)


def argument_identities(position: int, shape: Shape) -> Array:
    first = (position + 1) << _ELEMENT_BITS
    return np.arange(first, first + prod(shape), dtype=IDENTITY).reshape(shape)


def origin_of(identity: int) -> tuple[int, int] | None:
    """The argument and the row-major index that an element was moved from, unless computed."""
    position, index = divmod(identity, 1 << _ELEMENT_BITS)
    return None if identity >= COMPUTED else (position - 1, index)


def _mixed(array: Any, salt: int) -> Array:
    """The finalizer of SplitMix64."""
    mixed: Array = np.array(array, IDENTITY)
    mixed += np.uint64((salt + 1) * 0x9E3779B97F4A7C15 % 2**64)
    for shift, factor in ((30, 0xBF58476D1CE4E5B9), (27, 0x94D049BB133111EB)):
        mixed ^= mixed >> np.uint64(shift)
        mixed *= np.uint64(factor)
    mixed ^= mixed >> np.uint64(31)
    return mixed


def _as_identities(array: Array) -> Array:
    if array.dtype == IDENTITY:
        return array
    return np.asarray(_mixed(array.view(f"u{array.itemsize}"), 0) | COMPUTED)


def _dot_products(lhs: Array, rhs: Array) -> list[Array]:
    """Of two short slices of the hashes. They are exact in f64, which has a fast matmul."""
    bits = (53 - lhs.shape[-1].bit_length()) // 2
    products = []
    for shift in (0, 32):
        parts = [((a >> shift) & (2**bits - 1) | 1).astype(np.float64) for a in (lhs, rhs)]
        products.append(_mixed(contract(*parts), shift))
    return products


class _Call(NamedTuple):
    digest: int
    # Kept only if they have holes: a rewrite may fill those, and the call is still the same.
    operands: Sequence[Tensor] | None


def _digest(signature: int, operands: Sequence[Tensor]) -> int:
    digest = blake2b(
        repr((signature, [(t.shape, t.valid) for t in operands])).encode(), digest_size=8
    )
    for tensor in operands:
        digest.update(
            np.ascontiguousarray(tensor.numpy()[slices(Box.whole(tensor.valid))]).tobytes()
        )
    return int.from_bytes(digest.digest())


def _has_holes(tensor: Tensor) -> bool:
    return tensor.mask is not None and not tensor.mask[slices(Box.whole(tensor.valid))].all()


def _refines(first: Sequence[Tensor] | None, second: Sequence[Tensor]) -> bool:
    return first is not None and all(
        (a.shape, a.valid) == (b.shape, b.valid)
        and (~a.defined | b.defined & (a.data == b.data)).all()
        for a, b in zip(first, second, strict=True)
    )


class Identities:
    """One run. The second program's run is given the first one's."""

    def __init__(self, first: "Identities | None" = None) -> None:
        self._first = first
        self._signatures: dict[Hashable, int] = first._signatures if first else {}
        self._calls: dict[int, list[_Call]] = defaultdict(list)
        self._digests: set[int] = set()
        self.arithmetic: set[int] = set()
        """The kinds of computation that ran."""
        self.effects: list[tuple[Operation, int]] = []
        """Each unknown op without results, and a digest of what it was given."""

    def _signature(self, op: Operation, *details: Hashable) -> int:
        elements = tuple(map(element_of, (*op.operands, *op.results)))
        return self._signatures.setdefault((name_of(op), elements, details), len(self._signatures))

    def dtype(self, element: Attribute) -> DType:
        return IDENTITY

    def constant(self, numbers: Array, is_tensor: bool) -> Array:
        bits = _mixed(numbers.view(f"u{numbers.itemsize}"), 0) | COMPUTED
        return np.asarray(bits) if is_tensor else numbers

    def integer(self, scalar: Tensor, choices: int) -> int:
        return int(scalar.data) % choices if scalar.data.dtype == IDENTITY else int(scalar.data)

    def _hashed(self, signature: int, terms: Sequence[Array]) -> Array:
        self.arithmetic.add(signature)
        return np.asarray(_mixed(sum(terms, np.uint64(0)), signature) | COMPUTED)

    def combine(self, op: ComputeOp, operands: Sequence[Array], rank: int) -> Array:
        parameters = [op.number(name) for name in ("scalar", "alpha", "beta")]
        signature = self._signature(op, *parameters, op.properties.get("predicate"))
        terms = [
            _mixed(array, 0 if isinstance(op, _COMMUTATIVE) else position)
            for position, array in enumerate(operands)
            if not op.ignores(position)
        ]
        if isinstance(op, MatmulOp):
            return self._hashed(signature, _dot_products(*terms))
        return self._hashed(signature, [t.sum(axis=tuple(range(rank, t.ndim))) for t in terms])

    def upstream(self, op: Operation, operands: Sequence[Array]) -> list[Array]:
        if all(array.dtype != IDENTITY for array in operands) and upstream_kernel(op):
            return Numbers().upstream(op, operands)
        if op.name == "arith.select" and operands[0].dtype != IDENTITY:
            return [operands[1] if operands[0] else operands[2]]
        terms = [_mixed(_as_identities(array), i) for i, array in enumerate(operands)]
        properties = frozenset(op.properties.items())
        return [
            self._hashed(self._signature(op, properties, i), terms) for i in range(len(op.results))
        ]

    def unknown(self, machine: Machine, op: Operation, operands: Sequence[Tensor]) -> list[Tensor]:
        # What its regions yield for made-up arguments stands for what they do.
        given = list(operands)
        for region in op.regions:
            arguments = region.first_block.args if region.first_block else ()
            made_up = [_made_up(machine, op, v, shape_of(v), v.index) for v in arguments]
            given += machine.run_ssacfg_region(region, tuple(made_up))
        details = frozenset(
            item for item in (op.properties | op.attributes).items() if item[0] != VALID
        )
        digest = self._call(self._signature(op, details, len(given)), given)
        if not op.results:
            self.effects.append((op, digest))
        shapes = zip(op.results, machine.result_shapes(op, operands), strict=True)
        return [
            _made_up(machine, op, value, shape, digest + value.index) for value, shape in shapes
        ]

    def _call(self, signature: int, operands: Sequence[Tensor]) -> int:
        calls, digest = self._calls[signature], _digest(signature, operands)
        if self._first is not None:
            earlier = self._first._calls[signature]
            counterpart = earlier[len(calls) : len(calls) + 1]
            for call in counterpart if digest in self._first._digests else counterpart + earlier:
                if _refines(call.operands, operands):
                    digest = call.digest
                    break
        keep = self._first is None and any(map(_has_holes, operands))
        calls.append(_Call(digest, [t.limited_to(t.valid) for t in operands] if keep else None))
        self._digests.add(digest)
        return digest


def _made_up(
    machine: Machine, op: Operation, value: SSAValue, shape: PartialShape, seed: int
) -> Tensor:
    stated = stated_valid(value)
    least = machine.numbers(stated) if stated is not None else (0,) * len(shape or ())
    if shape is None and is_tensor(value) and stated is None:
        raise Fault("it has a result of unknown rank")
    sizes = zip(shape or [None] * len(least), least, strict=True)
    full = tuple([max(n, _SIZE_OF_UNKNOWN_AXIS) if size is None else size for size, n in sizes])
    indices = np.arange(prod(machine.reserve(op, full)), dtype=IDENTITY).reshape(full)
    return Tensor.of(_mixed(indices, seed) | COMPUTED)
