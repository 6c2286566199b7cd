"""What a comparison has established."""

from dataclasses import dataclass

from tiledialect.checker.tolerance import Tolerance
from tiledialect.diagnostics import counted


@dataclass
class Comparison:
    difference: str | None = None
    """The first difference found: the binding, the result and the index. Or why it is undecided."""
    tried: int = 0
    skipped: int = 0
    """Bindings that are not admissible."""
    untried: int = 0
    """Further bindings, left out to bound the time."""
    sections: int | None = None
    """Into how many parts the programs were cut, if they were too large to run whole."""
    by_numbers: bool = False
    """Whether the programs compute differently, so that only drawn numbers could be compared."""
    proved: bool = False
    """Whether they are equivalent at every admissible binding."""
    undecided: bool = False
    """Whether they were shown neither to be equivalent nor to differ."""
    tolerance: Tolerance | None = None
    """The user's, if the programs compute differently and drawn numbers are within it."""

    @property
    def passed(self) -> bool:
        """Whether they are equivalent or close."""
        return self.difference is None

    @property
    def equivalent(self) -> bool:
        return self.passed and self.tolerance is None

    def __str__(self) -> str:
        if self.difference is not None:
            return f"{'cannot tell' if self.undecided else 'not equivalent'}: {self.difference}"
        if self.proved and self.sections == 0:
            return "equivalent: proved, the programs are the same op for op"
        if self.proved:
            return "equivalent: proved for every binding"
        how = "on numbers, up to rounding, " if self.by_numbers else ""
        remarks = [f"equivalent: tested {how}at {counted(self.tried, 'binding')}"]
        if self.tolerance is not None:
            at = counted(self.tried, "binding")
            remarks = [f"close: other arithmetic, within {self.tolerance} on drawn numbers at {at}"]
        remarks += [f"skipped {self.skipped} not admissible"] * bool(self.skipped)
        remarks += [f"left out {self.untried} more to bound the time"] * bool(self.untried)
        if self.sections:
            remarks.append(f"checked reshape by reshape in {counted(self.sections, 'section')}")
        return ", ".join(remarks)


class Undecided(Exception):
    """Something could not be looked at. The message says what, in words for the user."""
