"""The limits that Linux's control groups put on this process, in versions 1 and 2."""

from collections.abc import Iterator
from contextlib import suppress
from math import inf
from pathlib import Path, PurePosixPath


def _lines(file: Path) -> list[str]:
    """Returns no lines where the system has no such file, or hides it."""
    with suppress(OSError):
        return file.read_text(errors="surrogateescape").splitlines()
    return []


def _groups(root: Path, controller: str) -> Iterator[Path]:
    """Yields the folders of the process's group and of those around it, whose limits all apply.

    A container may see its own group at the top, and none of the folders that its path names.
    """
    for line in _lines(root / "proc/self/cgroup"):
        _, controllers, path = line.split(":", 2)
        if not controllers or controller in controllers.split(","):
            top = root / "sys/fs/cgroup" / (controller if controllers else "")
            own = PurePosixPath(path.lstrip("/"))
            yield from (top / each for each in (own, *own.parents))


def _numbers(folder: Path, *names: str) -> list[float]:
    """Version 2 writes `max` for no limit, and version 1 writes -1."""
    words = " ".join(line for name in names for line in _lines(folder / name)).split()
    return [int(word) if word.isdigit() else inf for word in words]


def memory_bytes(root: Path) -> float:
    names = "memory.max", "memory.limit_in_bytes"
    return min((n for each in _groups(root, "memory") for n in _numbers(each, *names)), default=inf)


def cpu_quota(root: Path) -> float:
    """Returns how many cores' worth of time the process may use."""
    names = "cpu.max", "cpu.cfs_quota_us", "cpu.cfs_period_us"
    stated = [_numbers(each, *names) for each in _groups(root, "cpu")]
    return min((each[0] / each[1] for each in stated if len(each) == 2), default=inf)
