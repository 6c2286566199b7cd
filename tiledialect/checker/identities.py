"""Elements as identities, so that two programs can be compared without any arithmetic.

Each input element is a distinct 64-bit number. A computed one is a hash of its op and of the
identities that it read, with the top bit set. Scalars stay numbers, since they steer control flow.
"""

from collections import Counter, defaultdict
from collections.abc import Hashable, Sequence
from functools import partial
from hashlib import blake2b
from math import prod
from typing import Any, NamedTuple

import numpy as np
from xdsl.ir import Attribute, Operation, SSAValue
from xdsl.traits import MemoryEffectKind

from tiledialect.analysis.structure import StructuredOp, as_structured
from tiledialect.analysis.valid_shapes import stated_valid
from tiledialect.checker import formulas
from tiledialect.checker.derivations import Derivation, Operand
from tiledialect.checker.folds import ROUNDING_FOLDS, folded
from tiledialect.checker.paths import Path
from tiledialect.checker.poison import flags_of, poisoned
from tiledialect.checker.signatures import arithmetic, effect_of, is_commutative, kinds
from tiledialect.compute_ops import ComputeOp
from tiledialect.geometry import Box, Shape
from tiledialect.interpreter.bodies import AFFINE, affine_number
from tiledialect.interpreter.machine import Machine
from tiledialect.interpreter.numbers import Numbers, stretched
from tiledialect.runtime.elements import Array, DType, dtype_of
from tiledialect.runtime.faults import Fault, Misfit
from tiledialect.runtime.tensors import Tensor, slices
from tiledialect.shapes import PartialShape
from tiledialect.tensors import element_of, is_tensor, shape_of

IDENTITY = np.dtype(np.uint64)
COMPUTED = np.uint64(1 << 63)
_ELEMENT_BITS = 40
_SIZE_OF_UNKNOWN_AXIS = 4
# A small natural number in a tensor stays legible, since it may be a size or an index.
_LITERAL = np.uint64(2**64 - 2**_ELEMENT_BITS)
_WORK_PER_STEP = 4_000


def argument_identities(position: int, shape: Shape) -> Array:
    first = (position + 1) << _ELEMENT_BITS
    return np.arange(first, first + prod(shape), dtype=IDENTITY).reshape(shape)


def origin_of(identity: int) -> tuple[int, int] | None:
    """Gives the argument and the row-major index that an element came from, unless computed."""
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


def as_identities(array: Array) -> Array:
    if array.dtype == IDENTITY:
        return array
    if array.dtype.kind == "c":
        return np.asarray(
            _mixed(as_identities(array.real), 1) + as_identities(array.imag) | COMPUTED
        )
    bits = np.asarray(array).view(f"u{array.itemsize}")
    hashed = _mixed(bits, 0) | COMPUTED
    if array.dtype.kind not in "ib":
        return np.asarray(hashed)
    return np.where(
        (array >= 0) & (bits.astype(IDENTITY) < 2**_ELEMENT_BITS), bits | _LITERAL, hashed
    )


class Effect(NamedTuple):
    """An op of unknown meaning that may be observed, or the start or end of one of its regions."""

    op: Operation
    signature: int
    digest: int


class _Call(NamedTuple):
    digest: int
    # These are kept only if they have holes, since a rewrite may fill those in the same call.
    operands: Sequence[Tensor] | None


def _digest(signature: int, operands: Sequence[Tensor]) -> int:
    digest = blake2b(
        repr((signature, [(t.shape, t.valid) for t in operands])).encode(), digest_size=8
    )
    for tensor in operands:
        inside = as_identities(tensor.numpy()[slices(Box.whole(tensor.valid))])
        digest.update(np.ascontiguousarray(inside).tobytes())
    return int.from_bytes(digest.digest())


def _has_holes(tensor: Tensor) -> bool:
    return tensor.mask is not None and not tensor.mask[slices(Box.whole(tensor.valid))].all()


def _refines(first: Sequence[Tensor] | None, second: Sequence[Tensor]) -> bool:
    return first is not None and all(
        (a.shape, a.valid) == (b.shape, b.valid)
        and (~a.defined | b.defined & (as_identities(a.data) == as_identities(b.data))).all()
        for a, b in zip(first, second, strict=True)
    )


class Signatures:
    """Runs share this, so that they number ops alike and build each body once."""

    def __init__(self) -> None:
        self.numbers: dict[Hashable, int] = {}
        self.views: dict[int, StructuredOp] = {}


class Identities:
    """The domain of one run. The second program's run is given that of the first."""

    def __init__(
        self,
        first: "Identities | None" = None,
        path: Path | None = None,
        signatures: Signatures | None = None,
        stepwise: bool = False,
    ) -> None:
        """If `stepwise`, a reduction is its steps: slow, but equal to any loop that makes them."""
        self._first = first
        self.shared: Signatures = first.shared if first else signatures or Signatures()
        self._signatures = self.shared.numbers
        self.stepwise: bool = first.stepwise if first else stepwise
        self.steps = 0
        """This counts the work of the reductions, in elements, if they ran step by step."""
        self.path: Path = first.path if first else path or Path()
        self._calls: dict[int, list[_Call]] = defaultdict(list)
        self._digests: Counter[int] = Counter()
        self._numbers = Numbers()
        self._depth = 0
        self.met_unknown = False
        self.assertions: set[int] = set()
        """These conditions on data were asserted."""
        self.arithmetic: set[int] = set()
        """These kinds of computation ran."""
        self.effects: list[Effect] = []

    def _number(self, key: Hashable) -> int:
        return self._signatures.setdefault(key, len(self._signatures))

    def _signature(self, op: Operation, *details: Hashable) -> int:
        if op not in self._signatures:
            self._signatures[op] = self._number(arithmetic(op))
        return self._number((self._signatures[op], details))

    def dtype(self, element: Attribute) -> DType:
        return IDENTITY

    def constant(self, numbers: Array, is_tensor: bool) -> Array:
        return as_identities(numbers) if is_tensor else numbers

    def known(self, elements: Array) -> Array | None:
        if elements.dtype != IDENTITY:
            return elements
        return (
            np.asarray(elements - _LITERAL).astype(np.int64)
            if (elements >= _LITERAL).all()
            else None
        )

    def integer(self, scalar: Tensor, choices: int) -> int:
        if not scalar.defined.all():
            raise Misfit("it is steered by a value that is undefined")
        if (known := self.known(scalar.data)) is not None:
            return int(known)
        options = (1, 0) if choices == 2 else (1, 0, 2, 3, *self.path.numbers)
        return self.path.integer(int(scalar.data), options)

    def _hashed(self, signature: int, terms: Sequence[Array]) -> Array:
        self.arithmetic.add(signature)
        return np.asarray(_mixed(sum(terms, np.uint64(0)), signature) | COMPUTED)

    def combine(self, op: ComputeOp, operands: Sequence[Array], rank: int) -> Array:
        signature, views = self._signature(op), self.shared.views
        if signature not in views:
            views[signature] = as_structured(op)
        return formulas.combined(self, views[signature], operands, rank)

    def upstream(self, op: Operation, operands: Sequence[Array]) -> list[Array]:
        found = self._computed(op, operands)
        if len(found) == 1 and found[0].dtype == IDENTITY and not found[0].ndim:
            self._note_derivation(op, operands, int(found[0]))
        return found

    def _note_derivation(self, op: Operation, operands: Sequence[Array], identity: int) -> None:
        kernel, derivations = self._numbers.kernel(op), self.path.derivations
        if (kernel is None and op.name not in AFFINE) or identity in derivations:
            return
        given = []
        for array, value in zip(operands, op.operands, strict=True):
            dtype, number = dtype_of(element_of(value)), self.known(array)
            known = None if number is None else number.astype(dtype)
            given.append(Operand(known, int(as_identities(array)), dtype))
        # A select or a cast may give one of its operands as it is.
        if identity not in [each.identity for each in given]:
            compute = partial(affine_number, op) if kernel is None else lambda *n: kernel(*n)[0]
            derivations[identity] = Derivation(compute, given)

    def _computed(self, op: Operation, operands: Sequence[Array]) -> list[Array]:
        if op.name == "arith.select":
            return [self.select(*operands)]
        if any(array.dtype == IDENTITY for array in operands) or not self._numbers.kernel(op):
            is_renamed = formulas.keeps_bits(op)
            return [as_identities(operands[0])] if is_renamed else self._applied(op, operands)
        found = self._numbers.upstream(op, operands)
        # A number of this type would pass for an identity.
        found = [as_identities(a.view(np.int64)) if a.dtype == IDENTITY else a for a in found]
        if (poison := poisoned(op, operands)) is None:
            return found
        pairs = zip(self._applied(op, operands), found, strict=True)
        return [np.where(poison, hashed, as_identities(number)) for hashed, number in pairs]

    def _applied(self, op: Operation, operands: Sequence[Array]) -> list[Array]:
        salts = (0, 0) if is_commutative(op) else range(len(operands))
        terms = list(map(_mixed, map(as_identities, operands), salts))
        return [self._hashed(self._signature(op, i), terms) for i in range(len(op.results))]

    def select(self, condition: Array, then: Array, otherwise: Array) -> Array:
        chosen = self.known(condition)
        if chosen is not None and IDENTITY not in (then.dtype, otherwise.dtype):
            return np.where(chosen, then, otherwise)
        choices = as_identities(then), as_identities(otherwise)
        if chosen is not None:
            return np.where(chosen, *choices)
        terms = [_mixed(array, i) for i, array in enumerate((condition, *choices))]
        hashed = self._hashed(self._number("select"), terms)
        # Each element is chosen alone, so a tile with known conditions agrees with the whole.
        return np.where(condition >= _LITERAL, np.where(condition > _LITERAL, *choices), hashed)

    def fold(
        self,
        ops: Sequence[Operation],
        total: Array,
        terms: Sequence[Array],
        lengths: dict[int, int],
    ) -> Array:
        count, spread = prod(lengths.values()), [stretched(term, lengths) for term in terms]
        self.steps += count * _WORK_PER_STEP + np.broadcast(total, *spread).size
        if self.stepwise:
            for iteration in np.ndindex(*lengths.values()):
                at = {axis: slice(i, i + 1) for axis, i in zip(lengths, iteration, strict=True)}
                where: Any = tuple([at.get(axis, slice(None)) for axis in range(total.ndim)])
                parts = [each[where] for each in spread]
                term = self.upstream(ops[1], parts) if ops[1:] else parts
                (total,) = self.upstream(ops[0], [total, *term])
            return total
        signature = self._signature(ops[0], *map(self._signature, ops))
        self.arithmetic.update([self._signature(op, 0) for op in ops])
        hashes = [_mixed(as_identities(term), signature) for term in terms]
        # The key keeps two reductions of different kinds from commuting.
        key = _mixed(0, signature)
        # Whether a flag is broken depends on the partial totals.
        ordered = ops[0].name in ROUNDING_FOLDS or bool(flags_of(ops[0]))
        return np.asarray(folded(total ^ key, hashes, lengths, ordered) ^ key | COMPUTED)

    def gather(self, op: Operation, source: Tensor, indices: Sequence[Array]) -> Array:
        signature = self._signature(op)
        terms = [_mixed(as_identities(index), i) for i, index in enumerate(indices)]
        whole = np.array(self._call(signature, [source.limited_to(source.shape)]), IDENTITY)
        return self._hashed(signature, [*terms, whole])

    def require(self, op: Operation, condition: Array) -> None:
        if (known := self.known(condition)) is not None:
            return self._numbers.require(op, known)
        self._numbers.require(op, condition != _LITERAL)
        self.assertions.update(np.unique(condition[condition < _LITERAL]).tolist())

    def unknown(self, machine: Machine, op: Operation, operands: Sequence[Tensor]) -> list[Tensor]:
        """Treats the op as a function of its operands and, unless pure, of earlier effects."""
        self.met_unknown, effect, given = True, effect_of(op), list(operands)
        # What its regions yield for made-up arguments stands for what they do.
        ends: list[Hashable] = []
        self._depth += 1
        for position, region in enumerate(op.regions):
            if len(region.blocks) > 1:
                raise Fault("its meaning is not known, and a region of it has several blocks")
            block, start = region.first_block, self._signature(op, "region", position, self._depth)
            arguments = block.args if block else ()
            made_up = [self._made_up(machine, op, v, shape_of(v), start) for v in arguments]
            self.effects += [Effect(op, start, start)] * (effect is MemoryEffectKind.WRITE)
            given += machine.run_ssacfg_region(region, tuple(made_up))
            end = block and block.last_op
            ends.append((kinds(arguments), end and (self._signature(end), kinds(end.operands))))
        self._depth -= 1
        signature = self._signature(op, len(given), kinds((*op.operands, *op.results)), *ends)
        seed = digest = self._call(signature, given)
        if effect is MemoryEffectKind.WRITE:
            self.effects.append(Effect(op, signature, digest))
            seed = self._number((digest, self._digests[digest]))
        elif effect is MemoryEffectKind.READ:
            seed = self._number((digest, len(self.effects)))
        shapes = zip(op.results, machine.result_shapes(op, operands), strict=True)
        return [self._made_up(machine, op, value, shape, seed) for value, shape in shapes]

    def _made_up(
        self, machine: Machine, op: Operation, value: SSAValue, shape: PartialShape, seed: int
    ) -> Tensor:
        stated = stated_valid(value)
        least = machine.numbers(stated) if stated is not None else (0,) * len(shape or ())
        if shape is None and is_tensor(value) and stated is None:
            raise Fault("it has a result of unknown rank")
        seed = self._number(("made up", seed, value.index))  # type: ignore[attr-defined]
        lengths = (_SIZE_OF_UNKNOWN_AXIS, 1, 0, *[n for n in self.path.numbers if n > 0])
        sizes = enumerate(zip(shape or [None] * len(least), least, strict=True))
        full = [
            max(n, self.path.decide((seed, axis), lengths)) if size is None else size
            for axis, (size, n) in sizes
        ]
        indices = np.arange(prod(machine.reserve(op, tuple(full))), dtype=IDENTITY).reshape(full)
        return Tensor.of(_mixed(_mixed(indices, 0), seed) | COMPUTED)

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
        self._digests[digest] += 1
        return digest
