"""Turns text into passes, and runs them with verification in between."""

import re
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import AbstractContextManager, nullcontext
from dataclasses import MISSING, fields
from functools import partial
from typing import Literal

from xdsl.context import Context
from xdsl.dialects.builtin import ModuleOp
from xdsl.passes import ModulePass
from xdsl.transforms import get_all_passes
from xdsl.utils.arg_spec import ArgSpec, parse_pipeline
from xdsl.utils.exceptions import ArgSpecParseError, DiagnosticException, ParseError

from tiledialect.diagnostics import Diagnostic, TileError, collect, location_of
from tiledialect.limits import CHECK_SECONDS
from tiledialect.passes import PASSES, loaders
from tiledialect.passes.kinds import Lowering, Pipeline, Report
from tiledialect.symbolic.expr import ExprError
from tiledialect.text import make_context
from tiledialect.text.verifier import verify

PassTable = Mapping[str, Callable[[], type[ModulePass]]]
_STRING = r'"(?:\\.|[^"\\])*"'


def _make_pass(spec: ArgSpec, available: PassTable) -> ModulePass:
    if spec.name not in available:
        raise ValueError(f"there is no pass '{spec.name}'")
    kind = available[spec.name]()
    options = {field.name.replace("_", "-"): field for field in fields(kind)}
    parameters = dict(spec.parameters)
    for name, values in spec.parameters.items():
        if (field := options.get(name.replace("_", "-"))) is None:
            known = f"its options are {', '.join(options)}" if options else "it has none"
            raise ValueError(f"{spec.name} has no option '{name}'; {known}")
        if not values and not isinstance(field.default, bool):
            raise ValueError(f"{spec.name}: option '{name}' needs a value")
        parameters[name] = values or (True,)
    given = {name.replace("_", "-") for name in parameters}
    for name, field in options.items():
        if (
            field.default is MISSING
            and field.default_factory is MISSING
            and field.init
            and name not in given
            and "None" not in str(field.type)
        ):
            raise ValueError(f"{spec.name} needs the option '{name}'")
    try:
        return kind.from_spec(ArgSpec(spec.name, parameters))
    except ValueError as error:
        problem = str(error)
        if problem.startswith("Incompatible types") and spec.name in PASSES:
            problem = f"a value has the wrong type; options look like {PASSES[spec.name].options}"
            if any(values[1:] for values in parameters.values()):
                problem += ", with spaces and not commas between them"
        raise ValueError(f"{spec.name}: {problem}") from None


def _with_paths_quoted(spec: re.Match[str], available: PassTable) -> str:
    """The shell has taken the quotes from `target="my targets/a.toml"`, so they are put back.

    A path runs on past its spaces, up to the next option.
    """
    name, options = spec.groups()
    known = fields(available[name]()) if name in available else ()
    flags = [each.name.replace("_", "[-_]") for each in known if isinstance(each.default, bool)]
    next_option = "|".join([r"[\w-]+=", *[rf"{flag}(?!\S)" for flag in flags]])

    def quoted(value: re.Match[str]) -> str:
        is_path = value[1] and re.search(r"/|\.[A-Za-z]\w*$", value[1])
        return f'"{value[1]}"' if is_path else value[0]

    value = rf'(?<==)([^"=\s][^"=]*?)(?=\s*$|\s+(?:{next_option}))'
    return f"{name}{{{re.sub(f'{_STRING}|{value}', quoted, options)}}}"


def parse_passes(pipeline: str, available: PassTable | None = None) -> list[ModulePass]:
    """Reads `a,b{x=1 y=2}`. Raises ValueError."""
    if available is None:
        available = get_all_passes() | loaders()
    spec = rf'([\w-]+)\s*\{{((?:{_STRING}|[^"{{}}])*)\}}'
    pipeline = re.sub(spec, partial(_with_paths_quoted, available=available), pipeline)
    # xDSL allows no space around a comma or a brace. Strings keep theirs.
    pipeline = re.sub(rf"({_STRING})|\s*([,{{}}])\s*", r"\1\2", pipeline.strip())
    # It also wants quotes around a value such as `1MiB`, `ub:1024` or `out/a.svg`.
    pipeline = re.sub(
        _STRING + r'|(?<=[=,])(?![-+.\deE]+[\s,}])((?:[\w-]*[:./]|\d+[a-zA-Z])[^\s,{}"]*)',
        lambda match: match[0] if match[1] is None else f'"{match[1]}"',
        pipeline,
    )
    try:
        specs = list(parse_pipeline(pipeline))
    except (ArgSpecParseError, ParseError, StopIteration, RuntimeError) as error:
        reason = str(error).strip().splitlines()[-1].strip()
        raise ValueError(f"cannot read the passes '{pipeline}': {reason}") from None
    return [_make_pass(spec, available) for spec in specs]


def _stages(passes: Iterable[ModulePass]) -> Iterator[tuple[ModulePass, ModulePass | None]]:
    """Each with the pass that it is the last stage of, if any."""
    for each in passes:
        stages = each.stages() if isinstance(each, Pipeline) else [each]
        yield from ((stage, each if stage is stages[-1] else None) for stage in stages)


def apply_passes(
    context: Context,
    module: ModuleOp,
    passes: Iterable[ModulePass],
    *,
    verify_equivalence: bool | Literal["prove"] = False,
    time_limit: float = CHECK_SECONDS,
    tolerance: float | tuple[float, float] | None = None,
    stage: Callable[[str], AbstractContextManager[object]] = nullcontext,
) -> None:
    """Runs passes on a verified module. `stage(name)` is entered around each part of the work."""
    for each, ended in _stages(passes):
        changes = not isinstance(each, Report)
        before = module.clone() if verify_equivalence and changes else None
        with stage(each.name):
            try:
                each.apply(context, module)
            except TileError:
                raise
            except (DiagnosticException, ExprError) as error:
                raise TileError(
                    location_of(module), f"pass '{each.name}' failed: {error}"
                ) from None
        if changes and (ended is not None or before is not None):
            with stage("verify"):
                try:
                    verify(module)
                except TileError as error:
                    _, location, message = error.diagnostic
                    name = ended.name if ended is not None and before is None else each.name
                    raise TileError(location, f"after pass '{name}': {message}") from None
        if before is not None:
            with stage("verify-equivalence"):
                from tiledialect.checker.passes import check_pass

                lowered, prove = isinstance(each, Lowering), verify_equivalence == "prove"
                check_pass(before, module, each.name, lowered, prove, tolerance, time_limit)


def run_passes(
    module: ModuleOp,
    passes: str | Iterable[ModulePass],
    *,
    verify_equivalence: bool | Literal["prove"] = False,
    time_limit: float = CHECK_SECONDS,
    tolerance: float | tuple[float, float] | None = None,
    context: Context | None = None,
) -> list[Diagnostic]:
    """Changes `module` in place, and returns the remarks, notes and warnings. Raises TileError."""
    passes = parse_passes(passes) if isinstance(passes, str) else passes
    verify(module)
    with collect() as diagnostics:
        apply_passes(
            context or make_context(),
            module,
            passes,
            verify_equivalence=verify_equivalence,
            time_limit=time_limit,
            tolerance=tolerance,
        )
    return diagnostics
