"""Drops the work whose result nobody uses. Checks stay, with what they need."""

from collections.abc import Iterable

from tiledialect.backend.kernels.sizes import symbols_in
from tiledialect.backend.kernels.statements import (
    Branch,
    Check,
    Function,
    Loop,
    Report,
    Statement,
    Write,
    blocks_of,
    uses_of,
    variables_of,
    walk,
)
from tiledialect.backend.kernels.terms import Buffer
from tiledialect.symbolic.expr import Dim

# A variable is known by its name.
_Item = Statement | Buffer | str


def _items(buffers: Iterable[Buffer], dims: Iterable[Dim]) -> list[_Item]:
    return [*buffers, *symbols_in(dims)]


def _needs(function: Function) -> dict[_Item, list[_Item]]:
    needs: dict[_Item, list[_Item]] = {}

    def define(buffer: Buffer, *needed: _Item) -> None:
        # Its size is needed to copy it.
        needs[buffer] = [*needed, *symbols_in([buffer.count])]

    for statement in walk(function.body):
        needs.setdefault(statement, []).extend(_items(*uses_of(statement)))
        needs.update({inner: [statement] for block in blocks_of(statement) for inner in block})
        needs.update({variable.text: [statement] for variable in variables_of(statement)})
        if isinstance(statement, Write):
            define(statement.target, statement)
        elif isinstance(statement, Loop):
            for each in statement.carried:
                define(each.result, each.argument)
                define(each.argument, each.init, each.yielded, statement)
        elif isinstance(statement, Branch):
            for result, yields in statement.merged:
                define(result, *yields, statement)
    return needs


def prune(function: Function) -> None:
    needs, live = _needs(function), set[_Item]()
    pending = _items(function.returned, function.reported)
    pending += [each for each in walk(function.body) if isinstance(each, Check | Report)]
    while pending:
        if (item := pending.pop()) not in live:
            live.add(item)
            pending += needs.get(item, ())
    function.body[:] = filter(live.__contains__, function.body)
    for statement in walk(function.body):
        for block in blocks_of(statement):
            block[:] = filter(live.__contains__, block)
        if isinstance(statement, Loop):
            statement.carried = [each for each in statement.carried if each.argument in live]
        elif isinstance(statement, Branch):
            statement.merged = [each for each in statement.merged if each.result in live]
