"""`--infer-shapes`: refines `*` and `?` through functions, their signatures and their callers."""

from collections import defaultdict, deque
from collections.abc import Container, Sequence
from contextlib import suppress
from dataclasses import dataclass

from xdsl.context import Context
from xdsl.dialects import tensor
from xdsl.dialects.builtin import FunctionType, ModuleOp, SymbolRefAttr
from xdsl.dialects.func import CallOp, FuncOp, ReturnOp
from xdsl.ir import Attribute, Operation, SSAValue
from xdsl.passes import ModulePass

from tiledialect import shapes
from tiledialect.analysis.calls import callees, functions, is_private, returns_of
from tiledialect.analysis.dominance import check_definitions_come_first
from tiledialect.analysis.walks import all_ops
from tiledialect.diagnostics import TileError, remarks_wanted
from tiledialect.interfaces import InferShapes, name_of
from tiledialect.ops import OpaqueOp
from tiledialect.passes.mutation import insert_before, retype
from tiledialect.shapes import PartialShape, ShapeError
from tiledialect.tensors import is_tensor, resized, shape_of
from tiledialect.text.verifier import verify
from tiledialect.upstream.traits import is_upstream_elementwise, trait_of


class _Inference:
    """Finds the shapes first and retypes afterwards, so that an error leaves the IR as it was."""

    def __init__(self, module: ModuleOp) -> None:
        self._ops = all_ops(module)
        self.shapes: dict[SSAValue, PartialShape] = {}
        pinned = _named_outside_calls(self._ops)
        self.open = [f for f in functions(module) if f.sym_name.data not in pinned]
        """The functions whose signature may change."""
        self.callees = {c: f for c, f in callees(module).items() if f.sym_name.data not in pinned}
        self._callers: dict[Operation | None, list[CallOp]] = defaultdict(list)
        self._given: dict[CallOp, tuple[PartialShape, ...]] = {}
        self._called: dict[Operation, None] = {}
        for call, callee in self.callees.items():
            self._callers[callee].append(call)

    def shape(self, value: SSAValue) -> PartialShape:
        return self.shapes[value] if value in self.shapes else shape_of(value)

    def run(self) -> None:
        pending, queued = deque(self._ops), set(self._ops)
        while pending or self._called:
            # A function looks at all its callers, so it waits until they have settled.
            op = pending.popleft() if pending else self._called.popitem()[0]
            queued.discard(op)
            try:
                affected = self._visit(op)
            except ShapeError as error:
                raise TileError.at(op, f"'{name_of(op)}' op: {error}") from None
            for other in affected:
                if other not in queued:
                    queued.add(other)
                    pending.append(other)

    def _visit(self, op: Operation) -> list[Operation]:
        """Refines the op's results, and returns the ops that may now learn more."""
        operands = [self.shape(operand) for operand in op.operands]
        if isinstance(op, ReturnOp):
            return list(self._callers[op.parent_op()])
        if isinstance(op, CallOp):
            return self._visit_call(op)
        if isinstance(op, FuncOp):
            return self._visit_function(op)
        if trait := trait_of(op, InferShapes):
            return self._refine(op.results, trait.infer(op, operands))
        if isinstance(op, tensor.CastOp) or is_upstream_elementwise(op):
            return self._refine(op.results, [shapes.same(*operands)] * len(op.results))
        return []

    def _visit_call(self, call: CallOp) -> list[Operation]:
        if (callee := self.callees.get(call)) is None:
            return []
        if (given := tuple(map(self.shape, call.operands))) != self._given.get(call):
            self._given[call], self._called[callee] = given, None
        return self._refine(call.results, self.returned(callee))

    def _visit_function(self, function: FuncOp) -> list[Operation]:
        # Callers of a public function are not all in view.
        if not is_private(function) or not self._callers[function]:
            return []
        given = [[self.shape(v) for v in call.operands] for call in self._callers[function]]
        return self._refine(function.args, list(map(_common, zip(*given, strict=True))))

    def returned(self, function: FuncOp) -> list[PartialShape]:
        given = [[self.shape(value) for value in op.operands] for op in returns_of(function)]
        return list(map(_common, zip(*given, strict=True)))

    def _refine(self, values: Sequence[SSAValue], new: Sequence[PartialShape]) -> list[Operation]:
        affected = []
        for value, shape in zip(values, new, strict=False):
            if is_tensor(value) and (shape := shapes.same(self.shape(value), shape)) != self.shape(
                value
            ):
                self.shapes[value] = shape
                affected += [use.operation for use in value.uses]
        return affected


class ShapeAdvice:
    """Advises --infer-shapes only for ops that it would help."""

    def __init__(self, module: ModuleOp) -> None:
        self._refined: Container[SSAValue] = ()
        if remarks_wanted():
            with suppress(TileError):
                (inference := _Inference(module)).run()
                self._refined = inference.shapes

    def __call__(self, op: Operation) -> list[str]:
        return ["try --infer-shapes"] * any(v in self._refined for v in (*op.operands, *op.results))


def _named_outside_calls(ops: Sequence[Operation]) -> set[str]:
    return {
        attribute.root_reference.data
        for op in ops
        if not isinstance(op, CallOp)
        for attribute in (*op.properties.values(), *op.attributes.values())
        if isinstance(attribute, SymbolRefAttr)
    }


def _common(alternatives: Sequence[PartialShape]) -> PartialShape:
    """What holds whichever of the shapes a tensor has."""
    first = alternatives[0]
    if first is None or any(shape is None or len(shape) != len(first) for shape in alternatives):
        return None
    axes = zip(*[shape or () for shape in alternatives], strict=True)
    return tuple(sizes[0] if len(set(sizes)) == 1 else None for sizes in axes)


def _expected_types(
    op: Operation, before: Sequence[Attribute], inference: _Inference
) -> Sequence[Attribute]:
    """The operand types that an op needs. Where no rule is known, the ones that it had."""
    if isinstance(op, ReturnOp):
        function = op.parent_op()
        assert isinstance(function, FuncOp)
        return function.function_type.outputs.data
    if isinstance(op, CallOp) and (callee := inference.callees.get(op)):
        return callee.function_type.inputs.data
    if trait_of(op, InferShapes) or isinstance(op, OpaqueOp | tensor.CastOp | tensor.DimOp):
        return op.operand_types
    if is_upstream_elementwise(op):
        shape = shape_of(op.results[0])
        return [resized(v, shape) if is_tensor(v) else v.type for v in op.operands]
    return before


@dataclass(frozen=True)
class InferShapesPass(ModulePass):
    name = "infer-shapes"

    keep_public: bool = False
    """Whether public functions keep their signatures, for callers that are not in view."""

    def apply(self, ctx: Context, op: ModuleOp) -> None:
        check_definitions_come_first(op)
        inference = _Inference(op)
        inference.run()
        if not inference.shapes:
            return
        before = {user: user.operand_types for user in all_ops(op)}
        for function in inference.open:
            if is_private(function) or not self.keep_public:
                _update_signature(function, inference)
        retype({value: resized(value, shape) for value, shape in inference.shapes.items()})
        for user, types in before.items():
            expected = _expected_types(user, types, inference)
            if tuple(expected) != user.operand_types:
                user.operands = [
                    _cast(v, t, user) for v, t in zip(user.operands, expected, strict=True)
                ]
        for call, callee in inference.callees.items():
            _cast_results(call, callee.function_type.outputs.data)
        # Offsets and valid shapes can be checked against the new shapes now.
        verify(op)


def _update_signature(function: FuncOp, inference: _Inference) -> None:
    signature = function.function_type
    inputs = [resized(v, inference.shape(v)) if is_tensor(v) else v.type for v in function.args]
    outputs = list(signature.outputs)
    for last in returns_of(function)[:1]:
        for i, (value, shape) in enumerate(
            zip(last.operands, inference.returned(function), strict=True)
        ):
            outputs[i] = resized(value, shape) if is_tensor(value) else outputs[i]
    function.function_type = FunctionType.from_lists(inputs, outputs)


def _cast_results(call: CallOp, declared: Sequence[Attribute]) -> None:
    """The users of a call keep what was inferred, though its callee does not declare that."""
    assert call.next_op is not None
    for result, stated in zip(call.results, declared, strict=True):
        if (inferred := result.type) != stated:
            uses = list(result.uses)
            retype({result: stated})
            refined = _cast(result, inferred, call.next_op)
            for use in uses:
                use.operation.operands[use.index] = refined


def _cast(value: SSAValue, to: Attribute, user: Operation) -> SSAValue:
    if value.type == to:
        return value
    cast = tensor.CastOp.create(operands=[value], result_types=[to], location=user.location)
    return insert_before(user, cast)
