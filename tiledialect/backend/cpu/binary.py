"""A compiled function as plain data, which holds no IR and can be kept in a file."""

from __future__ import annotations

from collections.abc import Collection, Hashable
from typing import NamedTuple

from tiledialect.backend.cpu.arena import Needs
from tiledialect.backend.cpu.codegen.host import Host
from tiledialect.backend.cpu.processor import ObjectCode, Processor
from tiledialect.backend.kernels.pruning import prune
from tiledialect.backend.kernels.statements import Check, Function, Message
from tiledialect.backend.kernels.storage import Storage, Storages
from tiledialect.backend.kernels.terms import Buffer
from tiledialect.runtime.elements import Array, DType
from tiledialect.runtime.faults import Fault, Origin
from tiledialect.symbolic.expr import Expr


def generate(function: Function, processor: Processor, frozen: Collection[int] = ()) -> Host:
    prune(function)
    return Host(function, Storages(function), processor, frozen)


class Parameter(NamedTuple):
    sizes: dict[int, str]
    """Its axes bind the variables of these names."""
    strides: dict[int, str]


class Returned(NamedTuple):
    dtype: DType
    rank: int
    data: Storage
    mask: Storage | None


class Failure(NamedTuple):
    origin: Origin
    fault: type[Fault]
    message: Message


class Binary(NamedTuple):
    code: ObjectCode
    origin: Origin
    slots: dict[Hashable, int]
    """These are the slots of `Host`, without those of the inputs and the constants."""
    table_length: int
    parameters: list[Parameter]
    constants: dict[int, Array]
    results: list[Returned]
    failures: list[Failure | Storage]
    needs: Needs
    panel_bytes: int
    kept: dict[int, int]
    """These slots have the addresses of packed weights, which take so many bytes each."""

    @staticmethod
    def of(function: Function, frozen: Collection[int] = ()) -> Binary:
        """The inputs at the positions `frozen` may be packed once, for all later calls."""
        host = generate(function, Processor.host(), frozen)
        slots, storage_of = host.slots, host.storages.of

        def names(dims: tuple[object, ...]) -> dict[int, str]:
            return {axis: dim.text for axis, dim in enumerate(dims) if isinstance(dim, Expr)}

        return Binary(
            ObjectCode.of(host.module),
            Origin.of(function.op),
            {key: slot for key, slot in slots.items() if not isinstance(key, Buffer)},
            len(slots),
            [
                Parameter(names(shape), names(strides or ()))
                for _, shape, strides in function.inputs
            ],
            {
                slot: key.constant
                for key, slot in slots.items()
                if isinstance(key, Buffer) and key.constant is not None
            },
            [
                Returned(
                    r.dtype,
                    len(r.shape),
                    storage_of[r.data],
                    storage_of[r.mask] if r.mask else None,
                )
                for r in function.results
            ],
            [
                Failure(Origin.of(each.op), each.fault, each.message)
                if isinstance(each, Check)
                else each
                for each in host.failures
            ],
            Needs.of(function, host.storages),
            host.panel_bytes,
            {slots[buffer]: size for buffer, size in host.frozen.panels.items()},
        )
