"""Imports the tile graph that PyPTO dumps, as JSON of version 2.0, around each of its passes."""

import re
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import Any, NamedTuple

from xdsl.dialects import builtin
from xdsl.dialects.builtin import (
    ArrayAttr,
    BoolAttr,
    DictionaryAttr,
    FileLineColLoc,
    FloatAttr,
    IntAttr,
    IntegerAttr,
    IntegerType,
    ModuleOp,
    Signedness,
    StringAttr,
    UnitAttr,
    UnknownLoc,
)
from xdsl.dialects.func import FuncOp, ReturnOp
from xdsl.dialects.tensor import EmptyOp
from xdsl.ir import Attribute, Block, Operation, Region, SSAValue

from tiledialect.attributes import VALID, DimsAttr
from tiledialect.diagnostics import Location, TileError
from tiledialect.limits import MAX_RANK, MAX_REGION_DEPTH
from tiledialect.ops import AssembleOp, OpaqueOp, ReshapeOp, ViewOp
from tiledialect.symbolic.expr import Dims, check_limits
from tiledialect.tensors import UNDECIDED, tensor_type
from tiledialect.text.verifier import verify
from tiledialect.tools.pypto_expr import Expressions, integer

_ELEMENTS: dict[int, Attribute] = {
    **{code: IntegerType(bits) for code, bits in enumerate((4, 8, 16, 32, 64))},
    **{
        code: IntegerType(bits, Signedness.UNSIGNED)
        for code, bits in enumerate((8, 16, 32, 64), 11)
    },
    6: builtin.f16,
    7: builtin.f32,
    8: builtin.bf16,
    15: builtin.i1,
    16: builtin.f64,
    17: builtin.Float8E5M2Type(),
    18: builtin.Float8E4M3Type(),
}
_SPACES: dict[int, Attribute | str] = {
    0: "ub",
    1: "l1",
    2: "l0a",
    3: "l0b",
    4: "l0c",
    15: "ddr",
    23: UNDECIDED,
}
_VIEWS, _ASSEMBLES = ("VIEW", "SLICE"), ("ASSEMBLE", "CONTRACT")
_RESERVED = ("offset", "valid", "opcode")


class _Malformed(Exception):
    pass


@contextmanager
def _reading(part: str) -> Iterator[None]:
    """Any field may be missing or of another JSON type. This says in which part of the dump."""
    try:
        yield
    except KeyError as error:
        raise _Malformed(f"{part} has no field {error}") from None
    except (AttributeError, IndexError, TypeError):
        raise _Malformed(f"{part} has a field of the wrong type or length") from None
    except ValueError as error:
        raise _Malformed(f"{part}: {error}") from None


def _text(value: Any) -> StringAttr:
    # JSON can hold half of a surrogate pair, which is no text.
    return StringAttr(value.encode(errors="replace").decode())


def _attribute(value: Any, depth: int = 0) -> Attribute:
    if depth > MAX_REGION_DEPTH:
        raise ValueError(f"an attribute is nested past the limit of {MAX_REGION_DEPTH} levels")
    if isinstance(value, bool):
        return BoolAttr.from_bool(value)
    if isinstance(value, int):
        fits = abs(value) < 2**63
        return IntegerAttr(value, builtin.i64) if fits else StringAttr(str(value))
    if isinstance(value, float):
        return FloatAttr(value, builtin.f64)
    if isinstance(value, list):
        return ArrayAttr([_attribute(item, depth + 1) for item in value])
    if isinstance(value, dict):
        return DictionaryAttr(
            {_text(key).data: _attribute(item, depth + 1) for key, item in value.items()}
        )
    return UnitAttr() if value is None else _text(value)


class _Tensor(NamedTuple):
    shape: tuple[int | None, ...]
    element: Attribute
    origin: tuple[int, ...]
    valid: Dims | None
    name: str | None

    def type(self, space: Attribute | str = UNDECIDED) -> Attribute:
        return tensor_type(self.shape, self.element, space)

    @property
    def partial_valid(self) -> Dims | None:
        return None if self.valid == self.shape else self.valid


class _Function:
    def __init__(self, dump: Any) -> None:
        self._expressions, self._block = Expressions(), Block()
        self._values: dict[int, SSAValue] = {}
        self._argument_attributes: list[DictionaryAttr] = []
        self._tensors: dict[int, _Tensor] = {}
        with _reading("the function"):
            raws = {raw["rawmagic"]: raw for raw in dump["rawtensors"]}
            for position, entry in enumerate(dump["tensors"]):
                with _reading(f"tensor {position}"):
                    self._tensors[integer(entry["magic"])] = self._read_tensor(entry, raws)
            for magic, *_ in dump["incasts"]:
                self._values[magic] = self._argument(self._tensor(magic))
            for position, entry in enumerate(dump["operations"]):
                with _reading(f"operation {position}"):
                    self._add_operation(entry)
            results = [self._value(magic) for magic, *_ in dump["outcasts"]]
            name = _text(dump["func_magicname"]).data
        self._block.add_op(ReturnOp(*results))
        _spread_locations(self._block)
        signature = self._block.arg_types, [result.type for result in results]
        self.op = FuncOp(
            name, signature, Region(self._block), arg_attrs=ArrayAttr(self._argument_attributes)
        )

    def _read_tensor(self, entry: Any, raws: dict[int, Any]) -> _Tensor:
        if entry["rawtensor"] not in raws:
            raise ValueError(f"there is no raw tensor {entry['rawtensor']}")
        raw, shape = raws[entry["rawtensor"]], list(map(integer, entry["shape"]))
        if raw["datatype"] not in _ELEMENTS:
            raise ValueError(f"data type {raw['datatype']} is not known")
        if len(shape) > MAX_RANK:
            raise ValueError(f"rank {len(shape)} is past the limit of {MAX_RANK}")
        if min(shape, default=0) < -1:
            raise ValueError(f"shape {shape} has a negative size")
        return _Tensor(
            tuple([None if size == -1 else size for size in shape]),
            _ELEMENTS[raw["datatype"]],
            tuple(map(integer, entry.get("offset") or [0] * len(shape))),
            tuple(map(self._expressions.read, entry.get("dynvalidshape") or ())) or None,
            raw.get("symbol"),
        )

    def _tensor(self, magic: int) -> _Tensor:
        if magic not in self._tensors:
            raise ValueError(f"there is no tensor {magic}")
        return self._tensors[magic]

    def _value(self, magic: int) -> SSAValue:
        if magic not in self._values:
            self._tensor(magic)
            raise ValueError(f"tensor {magic} is read before anything writes it")
        return self._values[magic]

    def _argument(self, tensor: _Tensor) -> SSAValue:
        argument = self._block.insert_arg(tensor.type(), len(self._block.args))
        if isinstance(tensor.name, str) and re.fullmatch(r"[A-Za-z]\w*", tensor.name, re.ASCII):
            argument.name_hint = re.sub(r"(_\d+)+$", "", tensor.name)
        valid = tensor.partial_valid
        self._argument_attributes.append(
            DictionaryAttr({} if valid is None else {VALID: DimsAttr(valid)})
        )
        return argument

    def _placement(self, attr: Any, big: _Tensor) -> tuple[Attribute | str, Dims, Dims | None]:
        """Reads `[memory, n, n offsets, m, m offset expressions, k, k valid expressions]`."""
        memory, *rest = attr
        lists = []
        for _ in range(3):
            if not rest or not 0 <= (count := integer(rest[0])) < len(rest):
                raise ValueError("its 'attr' ends early")
            lists.append(rest[1 : count + 1])
            rest = rest[count + 1 :]
        offsets = list(map(self._expressions.read, lists[1])) or list(map(integer, lists[0]))
        if len(offsets) != len(big.origin):
            raise ValueError(
                f"it has {len(offsets)} offsets for a tensor of rank {len(big.origin)}"
            )
        offset = tuple([check_limits(a - b) for a, b in zip(offsets, big.origin, strict=True)])
        space = _SPACES.get(integer(memory), f"memory{abs(memory)}")
        return space, offset, tuple(map(self._expressions.read, lists[2])) or None

    def _add_operation(self, entry: Any) -> None:
        opcode, inputs, outputs = (
            _text(entry["opcode"]).data,
            entry["ioperands"],
            entry["ooperands"],
        )
        operands, results = list(map(self._value, inputs)), list(map(self._tensor, outputs))
        extras = dict(entry.get("op_attr") or {})
        extras |= {key: entry[key] for key in ("semantic_label",) if entry.get(key)}
        op: Operation
        if opcode in (*_VIEWS, *_ASSEMBLES, "RESHAPE") and (len(inputs), len(outputs)) != (1, 1):
            raise ValueError(f"a {opcode} must have one operand and one result")
        if opcode in _VIEWS:
            space, offset, valid = self._placement(entry["attr"], self._tensor(inputs[0]))
            op = ViewOp(operands[0], offset, results[0].type(space), valid or results[0].valid)
        elif opcode in _ASSEMBLES:
            space, offset, valid = self._placement(entry["attr"], results[0])
            op = AssembleOp(operands[0], self._destination(outputs[0]), offset, valid)
            extras |= {"memory": space} if isinstance(space, str) else {}
        elif opcode == "RESHAPE":
            op = ReshapeOp(operands[0], results[0].shape, results[0].valid)
        else:
            op = OpaqueOp(opcode, operands, [result.type() for result in results])
            extras |= {"attr": entry["attr"]} if entry.get("attr") else {}
            op.attributes |= _valid_attribute(results)
        for magic, result in zip(outputs, op.results, strict=True):
            if magic in self._values and opcode not in _ASSEMBLES:
                raise ValueError(f"tensor {magic} is written twice")
            self._values[magic] = result
        for key, value in extras.items():
            clashes = key in _RESERVED or key.startswith("tile.") or not key
            op.attributes[_text(f"pypto.{key}" if clashes else key).data] = _attribute(value)
        if entry.get("file"):
            line = max(integer(entry.get("line", 0)), 0)
            op.location = FileLineColLoc(_text(entry["file"]), IntAttr(line), IntAttr(1))
        self._block.add_op(op)

    def _destination(self, magic: int) -> SSAValue:
        """What is assembled so far. A tensor of run-time size is the caller's memory."""
        if magic in self._values:
            return self._values[magic]
        tensor = self._tensor(magic)
        if None in tensor.shape:
            return self._argument(tensor)
        self._block.add_op(empty := EmptyOp((), tensor.type()))
        return empty.tensor


def _valid_attribute(results: Sequence[_Tensor]) -> dict[str, Attribute]:
    if all(result.partial_valid is None for result in results):
        return {}
    if any(result.valid is None and None in result.shape for result in results):
        raise ValueError("a result of dynamic shape has no valid shape, but another has")
    stated = [DimsAttr(r.valid or [size or 0 for size in r.shape]) for r in results]
    return {VALID: ArrayAttr(stated) if stated[1:] else stated[0]}


def _spread_locations(block: Block) -> None:
    """Ops that PyPTO made itself have no source line. Give them that of a neighbour."""
    for op in reversed(block.ops):
        for producer in (operand.owner for operand in op.operands):
            if isinstance(producer, Operation) and isinstance(producer.location, UnknownLoc):
                producer.location = op.location
    for op in block.ops:
        for producer in (operand.owner for operand in op.operands):
            if isinstance(producer, Operation) and isinstance(op.location, UnknownLoc):
                op.location = producer.location


def import_pypto(dump: Any, name: str = "<dump>") -> ModuleOp:
    """Takes parsed JSON. Raises TileError, with `name` as its file."""
    if not isinstance(dump, dict) or not isinstance(dump.get("functions"), list):
        raise TileError(Location(name), "this is no PyPTO dump: it has no list 'functions'")
    if dump.get("version") != "2.0":
        raise TileError(
            Location(name),
            f"the dump's version is {dump.get('version')!r:.40}, but only '2.0' is known",
        )
    if not dump["functions"]:
        raise TileError(Location(name), "the dump holds no function")
    try:
        module = ModuleOp([_Function(function).op for function in dump["functions"]])
    except _Malformed as error:
        raise TileError(Location(name), str(error)) from None
    module.location = FileLineColLoc(StringAttr(name), IntAttr(1), IntAttr(1))
    try:
        verify(module)
    except TileError as error:
        _, location, message = error.diagnostic
        source = "" if location.file == name else f" (from {location})"
        raise TileError(Location(name), f"the graph is not valid: {message}{source}") from None
    return module
