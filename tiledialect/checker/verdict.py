"""What a comparison has established."""

from dataclasses import dataclass

from tiledialect.checker.tolerance import Tolerance
from tiledialect.diagnostics import counted
from tiledialect.limits import MAX_CHECKED_INDEX

NO_ELEMENT = "the first program defines none"
OUTSIDE_FUNCTIONS = "the programs differ in ops that are in no func.func"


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
    drew_integers: bool = False
    """Whether data decides an offset, a size or a trip count, which varied as a symbol does."""
    read_holes: bool = False
    """Whether a reduction read undefined elements. The totals of the other elements agree."""
    empty: int = 0
    """Results in which the first program defines no element."""
    proved: bool = False
    """Whether they are equivalent at every admissible binding."""
    bounded: bool = False
    """Whether that holds only while symbols, axes and offsets are at most `MAX_CHECKED_INDEX`."""
    undecided: bool = False
    """Whether they were shown neither to be equivalent nor to differ."""
    tolerance: Tolerance | None = None
    """The user's, if the programs compute differently and drawn numbers are within it."""
    is_reassociated: bool = False
    """Whether only ordinary numbers were drawn, since the second program is marked so."""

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
        bound = f" up to 2^{MAX_CHECKED_INDEX.bit_length() - 1}" if self.bounded else ""
        if self.proved:
            return f"equivalent: proved for every binding{bound}"
        at = counted(self.tried, "binding")
        remarks = [f"equivalent: tested at {at}"]
        if self.tolerance is not None:
            remarks = [f"close: other arithmetic, within {self.tolerance} on drawn numbers at {at}"]
        remarks += ["none of them huge, infinite or NaN"] * self.is_reassociated
        remarks += ["and at some of the integers that data may decide"] * self.drew_integers
        remarks += ["with undefined elements left out of a reduction"] * self.read_holes
        remarks += [f"{counted(self.empty, 'result')} without a defined element"] * bool(self.empty)
        remarks += [f"skipped {self.skipped} not admissible"] * bool(self.skipped)
        remarks += [f"left out {self.untried} more to bound the time"] * bool(self.untried)
        if self.bounded:
            remarks.append(f"proved in part, for bindings{bound}")
        if self.sections:
            remarks.append(f"checked reshape by reshape in {counted(self.sections, 'section')}")
        return ", ".join(remarks)


class Undecided(Exception):
    """Something could not be looked at. The message says what, in words for the user."""


class NoElement(Undecided):
    """The runs compared nothing."""
