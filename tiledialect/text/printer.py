"""Writes a module so that MLIR, and we, read back all that it holds."""

from functools import cached_property, lru_cache
from typing import Any

from xdsl.dialects.builtin import (
    AffineMapAttr,
    AnyFloat,
    DenseArrayBase,
    DenseIntOrFPElementsAttr,
    DenseResourceAttr,
    FusedLoc,
    TensorType,
)
from xdsl.ir import Attribute, Operation
from xdsl.printer import Printer
from xdsl.traits import IsolatedFromAbove

from tiledialect.tensors import type_text
from tiledialect.text import constants
from tiledialect.upstream.affine_maps import format_map
from tiledialect.upstream.attributes import SourceRange, blob_of
from tiledialect.upstream.ops import definition_of, is_foreign

_spelled_map = lru_cache(maxsize=4096)(format_map)


class TilePrinter(Printer):
    @cached_property
    def _blobs(self) -> dict[str, str | None]:
        return {}

    def print_op(self, op: Operation) -> None:
        definition = definition_of(op)
        if definition is None and not is_foreign(type(op)):
            return super().print_op(op)
        if op.results:
            self.print_list(op.results, self.print_ssa_value)
            self.print_string(" = ")
        if is_scope := bool(op.regions) and op.get_trait(IsolatedFromAbove) is not None:
            self.enter_scope()
        # xDSL's own custom forms drop properties.
        if definition is None or self.print_generic_format or not definition.can_write(op):
            self.print_string(f'"{op.name}"')
            self.print_op_with_default_format(op)
        else:
            self.print_string(op.name)
            definition.form.write(self, op, definition)
            if self.print_debuginfo:
                self.print_string(" ")
                self.print_attribute(op.location)
        if is_scope:
            self.exit_scope()

    def print_float(self, value: float, type: Any) -> None:
        if not constants.is_storable(type):
            super().print_float(value, type)
        else:
            self.print_string(constants.spelled(type.pack([value]), type))

    def print_attribute(self, attribute: Attribute) -> None:
        if type(attribute) is TensorType:
            self.print_string(type_text(attribute))
        elif isinstance(attribute, AffineMapAttr):
            self.print_string(f"affine_map<{_spelled_map(attribute.data)}>")
        elif isinstance(attribute, DenseIntOrFPElementsAttr):
            constants.write_dense(self, attribute)
        elif isinstance(attribute, DenseArrayBase) and isinstance(attribute.elt_type, AnyFloat):
            constants.write_float_array(self, attribute)
        elif isinstance(attribute, DenseResourceAttr):
            self._print_resource(attribute)
        elif isinstance(attribute, FusedLoc) and isinstance(attribute.metadata, SourceRange):
            with self.in_location():
                self.print_list(attribute.locations, self.print_attribute)  # type: ignore[arg-type]
                self.print_string(attribute.metadata.text.data)
        else:
            super().print_attribute(attribute)

    def _print_resource(self, resource: DenseResourceAttr) -> None:
        key, blob = resource.resource_handle.data, blob_of(resource)
        # Modules from two files may use one key for different data.
        while self._blobs.setdefault(key, blob) != blob:
            key += "_"
        with self.delimited("dense_resource<", "> : "):
            self.print_identifier_or_string_literal(key)
        self.print_attribute(resource.type)

    def print_resources(self) -> None:
        """The data of each resource that was printed."""
        blobs = [(key, blob) for key, blob in self._blobs.items() if blob]
        for position, (key, blob) in enumerate(blobs):
            self.print_string(
                "," if position else "\n\n{-#\n  dialect_resources: {\n    builtin: {"
            )
            self.print_string("\n      ")
            self.print_identifier_or_string_literal(key)
            self.print_string(f': "{blob}"')
        self.print_string("\n    }\n  }\n#-}" if blobs else "")
