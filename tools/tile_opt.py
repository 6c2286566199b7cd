"""`tile-opt`: reads a module, runs passes on it, and prints it."""

import argparse
import re
import sys
from collections.abc import Iterator, Sequence
from textwrap import wrap

from xdsl.dialects.builtin import ModuleOp
from xdsl.passes import PassPipeline
from xdsl.universe import Universe
from xdsl.xdsl_opt_main import xDSLOptMain

from tiledialect.analysis.calls import functions
from tiledialect.attributes import GPU
from tiledialect.diagnostics import Diagnostic, TileError, collect
from tiledialect.passes import PASSES, STAND_INS, loaders
from tiledialect.passes.kinds import Report
from tiledialect.passes.manager import apply_passes, parse_passes
from tiledialect.target.reading import BUILT_IN, description_of
from tiledialect.text import to_text
from tiledialect.text.parser import TileParser
from tiledialect.text.verifier import verify
from tiledialect.tools import cli
from tiledialect.tools.expected import expectations, mismatches
from tiledialect.tools.plugin import UNIVERSE
from tiledialect.tools.stages import Stages

_XDSL_FLAGS = {name: info.summary for name, info in STAND_INS.items()}
_SEPARATOR = "// -----"


def _as_pipelines(arguments: Sequence[str]) -> Iterator[str]:
    """Rewrites `--name=options` as `-p name{options}`, which keeps the order of the passes."""
    for position, argument in enumerate(arguments):
        if argument == "--":
            yield from arguments[position:]
            return
        name, _, options = argument.lstrip("-").partition("=")
        if argument.startswith("-") and (name in PASSES or name in _XDSL_FLAGS):
            spaced = re.sub(r",\s*(?=[A-Za-z][\w-]*=)", " ", options.strip("{}"))
            yield f"--passes={name}{{{spaced}}}"
        else:
            yield argument


def _pass_help() -> str:
    lines = [
        "passes, which run in the order given (options: --split-reshape='mode=exact max-pieces=8'):"
    ]
    for name, info in PASSES.items():
        lines.append(f"  --{name:<24}{info.summary}")
        lines += [f"{'':<30}{line}" for line in wrap(info.options and f"[{info.options}]", 60)]
    lines += [f"  --{name:<24}{summary}" for name, summary in _XDSL_FLAGS.items()]
    return "\n".join(
        [*lines, "", "example: tile-opt --split-reshape --remarks in.mlir -o out.mlir"]
    )


class TileOpt(xDSLOptMain):
    """Subclass it, as you would `xDSLOptMain`, to add dialects and passes of your own."""

    def __init__(self, args: Sequence[str] | None = None) -> None:
        self._multiverse = Universe.get_multiverse()
        self._stages = Stages()
        arguments = list(_as_pipelines(sys.argv[1:] if args is None else args))
        super().__init__("Optimizes programs in the tile dialect.", arguments)

    def register_all_dialects(self) -> None:
        for name, factory in (self._multiverse.all_dialects | UNIVERSE.all_dialects).items():
            self.ctx.register_dialect(name, factory)

    def register_all_passes(self) -> None:
        self.available_passes |= self._multiverse.all_passes | loaders()

    def register_all_frontends(self) -> None:
        """The input is MLIR text, whatever its name."""

    def register_all_targets(self) -> None:
        self.available_targets["mlir"] = self._multiverse.all_targets["mlir"]

    def register_all_arguments(self, arg_parser: argparse.ArgumentParser) -> None:
        self._parser = arg_parser
        arg_parser.prog, arg_parser.usage = "tile-opt", "%(prog)s [options] [passes] [input.mlir]"
        arg_parser.epilog, arg_parser.allow_abbrev = _pass_help(), False
        arg_parser.formatter_class = argparse.RawDescriptionHelpFormatter
        add = arg_parser.add_argument
        add("input_file", nargs="?", default=cli.STDIN, help="default: stdin")
        add("-o", "--output-file", metavar="FILE", help="default: stdout")
        add(
            "-p",
            "--passes",
            action="append",
            default=[],
            help="a pipeline such as 'a,b{x=1}', of our passes and xDSL's",
        )
        for flag, summary in {
            "remarks": "say on stderr what was left alone, and why",
            "verify-equivalence": "check that each pass keeps the program's meaning",
            "timing": "print the time of each pass to stderr",
            "split-input-file": f"treat each part between '{_SEPARATOR}' lines on its own",
            "verify-diagnostics": "check expected-error, -warning and -remark comments",
            "allow-unregistered-dialect": "accept ops and attributes of unknown dialects",
            "print-op-generic": "print ops in the generic form",
            "print-debuginfo": "print each op's location",
        }.items():
            add(f"--{flag}", action="store_true", help=summary)
        # An option of its own, so that the plain flag does not take the input file for its value.
        add(
            "--verify-equivalence=prove",
            "--prove",
            dest="verify_equivalence",
            action="store_const",
            const="prove",
            help="prove it, for every binding",
        )
        add(
            "--print-target",
            metavar="NAME",
            choices=BUILT_IN,
            help="print a built-in target's TOML",
        )
        cli.add_tolerance(arg_parser, "--verify-equivalence")
        cli.add_time_limit(arg_parser, "checking one pass")
        cli.add_version(arg_parser)
        # Options of xDSL's driver that we do not offer.
        arg_parser.set_defaults(
            target="mlir",
            frontend=None,
            disable_verify=False,
            syntax_highlight=False,
        )

    def setup_pipeline(self) -> None:
        if self.args.tolerance is not None and self.args.verify_equivalence is not True:
            problem = "--tolerance needs --verify-equivalence, and a proof has no use for it"
            self._parser.exit(2, f"tile-opt: error: {problem}\n")
        try:
            passes = [
                p for text in self.args.passes for p in parse_passes(text, self.available_passes)
            ]
        except TileError as error:
            self._parser.exit(1, f"{error}\n")
        except ValueError as error:
            self._parser.exit(1, f"tile-opt: error: {error}\n")
        self._stages.silent = {each.name for each in passes if isinstance(each, Report)}
        self.pipeline = PassPipeline(tuple(passes))

    def _process(self, text: str, name: str, first_line: int) -> str:
        parser = TileParser(self.ctx, text, name, first_line)
        with self._stages("parse", lambda: parser.pos / max(len(text), 1)):
            module = parser.parse_module()
        with self._stages("verify"):
            verify(module)
        apply_passes(
            self.ctx,
            module,
            self.pipeline.passes,
            verify_equivalence=self.args.verify_equivalence,
            time_limit=self.args.time_limit,
            tolerance=self.args.tolerance,
            stage=self._stages,
        )
        with self._stages("print"):
            return self.output_resulting_program(module)

    def output_resulting_program(self, prog: ModuleOp) -> str:
        generic, locations = self.args.print_op_generic, self.args.print_debuginfo
        # A GPU's plan goes on to the export, whose comments and errors name the source's lines.
        locations = locations or any(GPU in each.attributes for each in functions(prog))
        return to_text(prog, generic=generic, locations=locations, context=self.ctx)

    def run(self) -> int:
        """Returns the exit status. After an error it writes no output at all."""
        args, name = self.args, cli.display_name(self.args.input_file)
        if args.print_target is not None:
            cli.write_output(args.output_file, description_of(args.print_target).encode())
            return 0
        cli.refuse_to_overwrite(args.output_file, [args.input_file])
        text = cli.read_text(args.input_file)
        chunks = (
            re.split(rf"(?m)^[ \t]*{_SEPARATOR}-*[ \t\r]*$", text)
            if args.split_input_file
            else [text]
        )
        outputs, failed, line = [], False, 1
        for chunk in chunks:
            expected = expectations(chunk, name, line) if args.verify_diagnostics else []
            diagnostics: list[Diagnostic]
            with collect(
                remarks=args.remarks or any(e.severity == "remark" for e in expected)
            ) as diagnostics:
                try:
                    outputs.append(self._process(chunk, name, line))
                except TileError as error:
                    diagnostics.append(error.diagnostic)
            if args.verify_diagnostics:
                diagnostics = mismatches(expected, diagnostics, args.remarks)
            sys.stderr.writelines(f"{diagnostic}\n" for diagnostic in diagnostics)
            failed = failed or any(diagnostic.severity == "error" for diagnostic in diagnostics)
            line += chunk.count("\n")
        if not failed:
            cli.write_output(args.output_file, f"{_SEPARATOR}\n".join(outputs).encode())
        if args.timing:
            print(self._stages.table(), file=sys.stderr)
        return int(failed)


def main() -> None:
    cli.run_tool("tile-opt", lambda: TileOpt().run())


if __name__ == "__main__":
    main()
