"""Machine code on disk, under a hash of all that it was made from.

An entry is run when it is loaded, so only its owner may be able to write it.
"""

import hashlib
import os
import pickle
import re
import stat
import sys
import tempfile
import warnings
from collections.abc import Callable
from contextlib import suppress
from functools import cache
from importlib import metadata
from pathlib import Path
from typing import Any, TypeVar

import tiledialect
from tiledialect import passes
from tiledialect.pytorch.options import OptionError
from tiledialect.sizes import byte_count

_Entry = TypeVar("_Entry")
_DIGEST_BYTES = hashlib.sha256().digest_size
_ENTRY_NAME = re.compile("[0-9a-f]{64}")
_DEFAULT_SIZE = "1GiB"


@cache
def sources_digest() -> str:
    """A checkout changes without a new version, so the sources stand for the version."""
    folders = dict.fromkeys(
        Path(package.__file__ or "").parent for package in (tiledialect, passes)
    )
    sources = [path.read_bytes() for folder in folders for path in sorted(folder.rglob("*.py"))]
    return hashlib.sha256(b"".join(sources)).hexdigest()


@cache
def _versions() -> list[str]:
    libraries = map(metadata.version, ("llvmlite", "xdsl", "numpy", "sympy"))
    return [sources_digest(), sys.version, *libraries]


def _is_private(status: os.stat_result) -> bool:
    return status.st_uid == os.getuid() and not status.st_mode & (stat.S_IWGRP | stat.S_IWOTH)


def _folder() -> Path | None:
    home = os.environ.get("XDG_CACHE_HOME") or os.path.expanduser("~/.cache")
    folder = Path(os.environ.get("TILEDIALECT_CACHE") or Path(home, "tiledialect"))
    try:
        folder.mkdir(0o700, parents=True, exist_ok=True)
        if _is_private(folder.stat()):
            return folder
        problem = "others could write to it"
    except OSError as error:
        problem = error.strerror or str(error)
    warnings.warn(f"tiledialect keeps no cache in {folder}: {problem}", stacklevel=1)
    return None


def _size_limit() -> int:
    stated = os.environ.get("TILEDIALECT_CACHE_SIZE") or _DEFAULT_SIZE
    try:
        return byte_count(0, size=stated)
    except ValueError:
        problem = f'TILEDIALECT_CACHE_SIZE must be a size such as "500MiB", not {stated!r}'
        raise OptionError(problem) from None


def _digest(path: Path, content: bytes) -> bytes:
    return hashlib.sha256(path.name.encode() + content).digest()


def _load(path: Path) -> Any:
    """None unless there is a whole entry."""
    try:
        with path.open("rb") as file:
            if not _is_private(os.fstat(file.fileno())):
                return None
            digest, content = file.read(_DIGEST_BYTES), file.read()
    except OSError:
        return None
    if digest != _digest(path, content):
        return None
    # The time of the last change records the last use. A read-only cache does without.
    with suppress(OSError):
        os.utime(path)
    return pickle.loads(content)


def _store(path: Path, entry: object) -> None:
    content = pickle.dumps(entry)
    with tempfile.TemporaryDirectory(dir=path.parent) as aside:
        # Another process sees the old entry or the new one, and never a part.
        (written := Path(aside, path.name)).touch(0o600)
        written.write_bytes(_digest(path, content) + content)
        written.replace(path)


def _trim(folder: Path, limit: int) -> None:
    """Drops the entries that were used least recently. Other files are the user's."""
    entries = []
    for path in folder.iterdir():
        # Another process may be trimming too.
        with suppress(FileNotFoundError):
            if _ENTRY_NAME.fullmatch(path.name) and stat.S_ISREG((status := path.stat()).st_mode):
                entries.append((status.st_mtime_ns, status.st_size, path))
    for _, size, path in sorted(entries, reverse=True):
        limit -= size
        if limit < 0:
            path.unlink(missing_ok=True)


def cached(made_from: object, make: Callable[[], _Entry]) -> _Entry:
    """The `repr` of `made_from` must tell all that `make` depends on, but for the versions."""
    limit, folder = _size_limit(), _folder()
    if folder is None:
        return make()
    path = folder / hashlib.sha256(repr((_versions(), made_from)).encode()).hexdigest()
    entry: _Entry | None = _load(path)
    if entry is None:
        entry = make()
        try:
            _store(path, entry)
            _trim(folder, limit)
        except OSError as error:
            warnings.warn(f"tiledialect cannot write to {folder}: {error.strerror}", stacklevel=1)
    return entry
