"""The baseline: stock xDSL with our plugin reads and prints a file, timed as by `--timing`."""

import sys
from io import StringIO
from pathlib import Path
from time import perf_counter

from xdsl.context import Context
from xdsl.parser import Parser
from xdsl.printer import Printer
from xdsl.universe import Universe


def main() -> None:
    context = Context()
    for name, factory in Universe.get_multiverse().all_dialects.items():
        context.register_dialect(name, factory)
    text = Path(sys.argv[1]).read_text()
    marks = [perf_counter()]
    module = Parser(context, text).parse_module()
    marks.append(perf_counter())
    module.verify()
    marks.append(perf_counter())
    Printer(StringIO()).print_op(module)
    marks.append(perf_counter())
    for i, stage in enumerate(("parse", "verify", "print")):
        print(f"{marks[i + 1] - marks[i]:.4f} s {stage}", file=sys.stderr)


if __name__ == "__main__":
    main()
