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
from tiledialect.compute_ops import TransposeOp
from tiledialect.diagnostics import Location, TileError, counted, warn
from tiledialect.limits import MAX_RANK, MAX_REGION_DEPTH
from tiledialect.ops import AssembleOp, OpaqueOp, ReshapeOp, ViewOp
from tiledialect.symbolic.expr import Dims
from tiledialect.tensors import UNDECIDED, shape_of, tensor_type
from tiledialect.text.verifier import verify
from tiledialect.tools.pypto.expressions import Expressions, integer
from tiledialect.tools.pypto.tokens import Tokens
from tiledialect.upstream.attributes import integer_array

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
    17: builtin.f8E4M3FN,
    18: builtin.Float8E5M2Type(),
    19: builtin.f8E8M0FNU,
    22: builtin.f4E2M1FN,
    # MLIR has no type for these, so they are their bits: FP8, HF8 and the two packed pairs of FP4.
    **dict.fromkeys((5, 10, 20, 21), IntegerType(8, Signedness.UNSIGNED)),
    # HF4 and FP4_E1M2.
    **dict.fromkeys((9, 23), IntegerType(4, Signedness.UNSIGNED)),
}
# PyPTO 0.2.0 has these two the other way round. Only its raw tensors have an `ori_rawshape`.
_ELEMENTS_OF_0_2 = _ELEMENTS | {17: _ELEMENTS[18], 18: _ELEMENTS[17]}
_SPACE_NAMES = (
    "ub l1 l0a l0b l0c fix fix_quant_pre fix_relu_pre fix_relu_post fix_quant_post fix_elt_antiq "
    "fix_mte2_antiq bt l2 l3 ddr host1 far1 far2 workspace vector_reg l0amx l0bmx"
)
_SPACES: dict[int, Attribute | str] = {**dict(enumerate(_SPACE_NAMES.split())), 23: UNDECIDED}
_VIEWS, _ASSEMBLES = ("VIEW", "SLICE"), ("ASSEMBLE", "CONTRACT", "ASSEMBLE_SSA")
_TRANSPOSES = "op_attr_l1_to_l0_transpose"
# Attributes that do not change what a move moves: at any value, or at those listed.
_HARMLESS: dict[str, tuple[object, ...] | None] = {
    **dict.fromkeys(("op_attr_l1_to_l0_offset", "op_attr_l1_to_l0_tile", "op_attr_validShape")),
    **dict.fromkeys(("op_attr_remain_redundant_op_flag", "op_attr_isInplace", "INPLACE_IDX")),
    **dict.fromkeys(("dassemble", "reshape")),
    "op_attr_copy_in_l1_padding_mode": (0,),
    _TRANSPOSES: (False,),
}
_KEPT_FIELDS = ("semantic_label", "itokens", "otokens")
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


_TOKEN = _Tensor((), builtin.i1, (), None, None)


class _Function:
    def __init__(self, dump: Any, expressions: Expressions) -> None:
        self._expressions, self._block = expressions, Block()
        self._values: dict[int, SSAValue] = {}
        self._argument_attributes: list[DictionaryAttr] = []
        self._tensors: dict[int, _Tensor] = {}
        self.warnings: dict[str, None] = {}
        with _reading("the function"):
            raws = {raw["rawmagic"]: raw for raw in dump["rawtensors"]}
            is_0_2 = any("ori_rawshape" in raw for raw in raws.values())
            self._elements = _ELEMENTS_OF_0_2 if is_0_2 else _ELEMENTS
            self._tokens = Tokens()
            for position, entry in enumerate(dump["operations"]):
                with _reading(f"operation {position}"):
                    self._tokens.announce(entry)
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
        if raw["datatype"] not in self._elements:
            raise ValueError(f"data type {raw['datatype']} is not known")
        if len(shape) > MAX_RANK:
            raise ValueError(f"rank {len(shape)} is past the limit of {MAX_RANK}")
        if min(shape, default=0) < -1:
            raise ValueError(f"shape {shape} has a negative size")
        return _Tensor(
            tuple([None if size == -1 else size for size in shape]),
            self._elements[raw["datatype"]],
            tuple(map(integer, entry.get("offset") or [0] * len(shape))),
            tuple(map(self._expressions.length, entry.get("dynvalidshape") or ())) or None,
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
        if (count := len(lists[1] or lists[0])) != len(big.origin):
            raise ValueError(f"it has {count} offsets for a tensor of rank {len(big.origin)}")
        entries = lists[1] or [[0, integer(start)] for start in lists[0]]
        offset = tuple(map(self._expressions.offset, entries, big.origin))
        space = _SPACES.get(integer(memory), f"memory{abs(memory)}")
        return space, offset, tuple(map(self._expressions.length, lists[2])) or None

    def _add_operation(self, entry: Any) -> None:
        opcode, outputs = _text(entry["opcode"]).data, entry["ooperands"]
        extras = dict(entry.get("op_attr") or {})
        is_move = opcode in (*_VIEWS, *_ASSEMBLES, "RESHAPE")
        if is_move and (len(entry["ioperands"]), len(outputs)) != (1 + opcode.endswith("SSA"), 1):
            raise ValueError(
                f"a {opcode} must have {counted(1 + opcode.endswith('SSA'), 'operand')} "
                "and one result"
            )
        if is_move and (obstacle := self._unmodelled(entry, extras)):
            self.warnings[f"a {opcode} is imported as tile.opaque, since {obstacle}"] = None
            is_move = False
        ops = self._moves(entry, extras) if is_move else [self._opaque(entry, extras)]
        for magic, result in zip(outputs, ops[-1].results, strict=False):
            if magic in self._values and opcode not in _ASSEMBLES:
                raise ValueError(f"tensor {magic} is written twice")
            self._values[magic] = result
        extras |= {key: entry[key] for key in _KEPT_FIELDS if entry.get(key)}
        for key, value in extras.items():
            clashes = key in _RESERVED or key.startswith("tile.") or not key
            ops[0].attributes[_text(f"pypto.{key}" if clashes else key).data] = _attribute(value)
        for op in ops if entry.get("file") else ():
            line = max(integer(entry.get("line", 0)), 0)
            op.location = FileLineColLoc(_text(entry["file"]), IntAttr(line), IntAttr(1))
        self._block.add_ops(ops)

    def _unmodelled(self, entry: Any, extras: dict[str, Any]) -> str | None:
        """What keeps a view, an assemble or a reshape from being one of ours."""
        source, result = self._tensor(entry["ioperands"][0]), self._tensor(entry["ooperands"][0])
        for key, value in extras.items():
            is_transpose = (
                key == _TRANSPOSES and entry["opcode"] in _VIEWS and len(result.shape) == 2
            )
            if not is_transpose and (
                key not in _HARMLESS or value not in (_HARMLESS[key] or (value,))
            ):
                return f"{key!r:.60} may change what it moves"
        if self._tokens.awaited_by(entry) or self._tokens.is_awaited(entry):
            return "tokens order it"
        if source.element != result.element:
            return "it changes the element type"
        if entry["opcode"] == "ASSEMBLE_SSA" and self._updated(entry) is None:
            return "the tensor that it updates is not in the graph"
        return None

    def _moves(self, entry: Any, extras: dict[str, Any]) -> list[Operation]:
        source, (magic,) = entry["ioperands"][0], entry["ooperands"]
        operand, result = self._value(source), self._tensor(magic)
        if entry["opcode"] == "RESHAPE":
            return [ReshapeOp(operand, result.shape, result.valid)]
        if entry["opcode"] in _ASSEMBLES:
            space, offset, valid = self._placement(entry["attr"], result)
            extras |= {"memory": space} if isinstance(space, str) else {}
            return [
                AssembleOp(operand, self._updated(entry) or self._destination(magic), offset, valid)
            ]
        space, offset, valid = self._placement(entry["attr"], self._tensor(source))
        valid = valid or result.valid
        if not extras.get(_TRANSPOSES):
            return [ViewOp(operand, offset, result.type(space), valid)]
        # The offset is on the source's axes, but the shape and the valid shape are the result's.
        del extras[_TRANSPOSES]
        view = ViewOp(
            operand,
            offset,
            tensor_type(result.shape[::-1], result.element, space),
            valid and valid[::-1],
        )
        properties = {"perm": integer_array([1, 0])}
        return [
            view,
            TransposeOp.create(
                operands=view.results, result_types=[result.type(space)], properties=properties
            ),
        ]

    def _updated(self, entry: Any) -> SSAValue | None:
        """What an ASSEMBLE_SSA writes into. Its second operand is a view of the place in that."""
        (magic,), shape = entry["ooperands"], self._tensor(entry["ooperands"][0]).shape
        if entry["opcode"] != "ASSEMBLE_SSA" or magic in self._values:
            return self._values.get(magic)
        value = self._value(entry["ioperands"][1])
        while isinstance(view := value.owner, ViewOp):
            value = view.source
            if shape_of(value) == shape:
                break
        return value if shape_of(value) == shape else None

    def _opaque(self, entry: Any, extras: dict[str, Any]) -> Operation:
        opcode, outputs = _text(entry["opcode"]).data, entry["ooperands"]
        operands, results = (
            list(map(self._value, entry["ioperands"])),
            list(map(self._tensor, outputs)),
        )
        if opcode in _ASSEMBLES:
            operands.append(self._updated(entry) or self._destination(outputs[0]))
        operands += self._tokens.awaited_by(entry)
        results += [_TOKEN] if (is_awaited := self._tokens.is_awaited(entry)) else []
        op = OpaqueOp(opcode, operands, [result.type() for result in results])
        if is_awaited:
            self._tokens.give(entry, op.results[-1])
        extras |= {"attr": entry["attr"]} if entry.get("attr") else {}
        op.attributes |= _valid_attribute(results)
        return op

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
        expressions = Expressions()
        functions = [_Function(each, expressions) for each in dump["functions"]]
        if expressions.find_signed():
            functions = [_Function(each, expressions) for each in dump["functions"]]
    except _Malformed as error:
        raise TileError(Location(name), str(error)) from None
    module = ModuleOp([function.op for function in functions])
    module.location = FileLineColLoc(StringAttr(name), IntAttr(1), IntAttr(1))
    try:
        verify(module)
    except TileError as error:
        _, location, message = error.diagnostic
        source = "" if location.file == name else f" (from {location})"
        raise TileError(Location(name), f"the graph is not valid: {message}{source}") from None
    for message in dict.fromkeys(message for f in functions for message in f.warnings):
        warn(module, message)
    return module
