"""`--verify-equivalence`: compares a module before and after a pass."""

from xdsl.dialects.builtin import ModuleOp

from tiledialect.analysis.calls import entry_points, functions, symbol_path
from tiledialect.checker.comparison import compare_functions
from tiledialect.checker.elided import with_elided_numbered
from tiledialect.checker.signatures import outside_functions, structure
from tiledialect.checker.tolerance import Stated, Tolerance
from tiledialect.checker.verdict import OUTSIDE_FUNCTIONS, Undecided
from tiledialect.diagnostics import TileError, warn
from tiledialect.interpreter.deadline import Deadline


def check_pass(
    before: ModuleOp,
    after: ModuleOp,
    name: str,
    lowered: bool,
    prove: bool,
    tolerance: Stated | None,
    time_limit: float,
) -> None:
    """Raises TileError unless each function is equivalent, or within the tolerance."""
    within, deadline = None if tolerance is None else Tolerance.of(tolerance), Deadline(time_limit)
    try:
        before, after = with_elided_numbered(before, after)
    except Undecided as reason:
        raise TileError.at(after, f"cannot check pass '{name}': {reason}") from None
    if outside_functions(before) != outside_functions(after):
        raise TileError.at(after, f"cannot check pass '{name}': {OUTSIDE_FUNCTIONS}")
    counterparts = {symbol_path(function): function for function in functions(after)}
    for function in entry_points(before) or functions(before):
        label = f"@{function.sym_name.data}"
        counterpart = counterparts.get(symbol_path(function))
        if counterpart is None:
            raise TileError.at(function, f"pass '{name}' removed {label}")
        if structure(function) == structure(counterpart):
            continue
        try:
            outcome = compare_functions(
                function,
                counterpart,
                lowered=lowered,
                prove=prove,
                tolerance=within,
                deadline=deadline,
            )
            if outcome.undecided:
                raise TileError.at(function, str(outcome.difference))
        except TileError as error:
            _, location, message = error.diagnostic
            raise TileError(location, f"cannot check pass '{name}' on {label}: {message}") from None
        if not outcome.passed:
            raise TileError.at(
                function, f"pass '{name}' changed the meaning of {label}: {outcome.difference}"
            )
        # It is silent only where it has established all that was asked for.
        if not outcome.equivalent or outcome.drew_integers or (prove and outcome.bounded):
            warn(function, f"after pass '{name}', {label} is {outcome}")
