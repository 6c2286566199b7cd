"""Turns exported commands into C-like text for an imagined device, with a function for each core.

The device has three calls. `copy` and `compute` put a command into a queue, `signal` sets an event
once the queue gets there, and `wait` holds a queue until an event is set.

tile-translate --export-commands=TARGET plan.mlir | python examples/commands_to_c.py
"""

import json
import re
import sys
from collections import defaultdict
from collections.abc import Iterator
from typing import Any

COPIES = ("tile.view", "tile.copy_out", "tile.assemble", "tile.parallel_assemble")


def name(text: str) -> str:
    return re.sub(r"\W+", "_", text).upper()


def tile(entry: dict[str, Any]) -> str:
    shape, strides = (", ".join(map(str, entry[key])) for key in ("shape", "strides"))
    start = f"{entry['address']} + {entry['offset']}" if entry["offset"] else entry["address"]
    space, element = name(entry["space"]), name(entry["type"])
    return f"tile({space}, {start}, {element}, {{{shape}}}, {{{strides}}})"


def statements(command: dict[str, Any], awaited: set[int]) -> Iterator[str]:
    queue = name(command["queue"])
    yield from (f"wait({queue}, {event});" for event in command["waits"])
    tiles = ", ".join(map(tile, command["writes"] + command["reads"]))
    if command["op"] in COPIES:
        yield f"copy({queue}, {tiles});"
    else:
        yield f"compute({queue}, KERNEL_{command['position']}, {tiles});  // {command['op']}"
    if command["id"] in awaited:
        yield f"signal({queue}, {command['id']});"


def main() -> None:
    commands = json.load(sys.stdin)["commands"]
    awaited = {event for command in commands for event in command["waits"]}
    cores = defaultdict(list)
    for command in commands:
        cores[command["core"]] += statements(command, awaited)
    for core, lines in sorted(cores.items()):
        print(f"void core_{core}(void) {{", *lines, sep="\n  ", end="\n}\n")


if __name__ == "__main__":
    main()
