"""PyPTO's ordering tokens: an op waits for those that give its `itokens`, without any data."""

from collections import Counter, defaultdict
from typing import Any

from xdsl.ir import SSAValue


def _names(entry: Any, field: str) -> list[str | int]:
    names = entry.get(field) or []
    if not isinstance(names, list) or not all(type(name) in (str, int) for name in names):
        raise ValueError(f"its '{field}' is no list of names")
    return list(dict.fromkeys(names))


class Tokens:
    """An op that is waited for gets one more result, which stands for all of its `otokens`."""

    def __init__(self) -> None:
        self._awaited: set[str | int] = set()
        self._givers: Counter[str | int] = Counter()
        self._given: dict[str | int, list[SSAValue]] = defaultdict(list)

    def announce(self, entry: Any) -> None:
        """Takes each operation of the function, before any is built."""
        self._awaited.update(_names(entry, "itokens"))
        self._givers.update(_names(entry, "otokens"))

    def is_awaited(self, entry: Any) -> bool:
        return not self._awaited.isdisjoint(_names(entry, "otokens"))

    def give(self, entry: Any, token: SSAValue) -> None:
        for name in _names(entry, "otokens"):
            self._given[name].append(token)

    def awaited_by(self, entry: Any) -> list[SSAValue]:
        names = _names(entry, "itokens")
        for name in names:
            if len(self._given[name]) < self._givers[name]:
                raise ValueError(f"it waits for token {name!r:.40}, which it or a later op gives")
        return list(dict.fromkeys(token for name in names for token in self._given[name]))
