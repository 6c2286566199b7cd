"""The functions of a module, and which call which."""

from xdsl.dialects.builtin import ModuleOp, SymbolRefAttr
from xdsl.dialects.func import CallOp, FuncOp, ReturnOp
from xdsl.ir import Attribute, Operation
from xdsl.traits import SymbolTable

from tiledialect.analysis.walks import all_ops
from tiledialect.diagnostics import TileError


def functions(root: Operation) -> list[FuncOp]:
    """The functions that have a body."""
    return [op for op in all_ops(root) if type(op) is FuncOp and not op.is_declaration]


class SymbolTables:
    """Looks functions up by name. xDSL searches the whole module for each call."""

    def __init__(self) -> None:
        self._tables: dict[Operation, dict[Attribute | None, Operation]] = {}

    def callee(self, call: CallOp) -> Operation | None:
        return self.lookup(call, call.callee)

    def lookup(self, user: Operation, name: SymbolRefAttr) -> Operation | None:
        module = user.parent_op()
        while module is not None and not isinstance(module, ModuleOp):
            module = module.parent_op()
        if module is None:
            return None
        if name.nested_references.data:
            return SymbolTable.lookup_symbol(module, name)
        if module not in self._tables:
            self._tables[module] = {op.get_attr_or_prop("sym_name"): op for op in module.ops}
        return self._tables[module].get(name.root_reference)


def callees(root: Operation) -> dict[CallOp, FuncOp]:
    """The function behind each call, if it has a body."""
    tables = SymbolTables()
    found = {op: tables.callee(op) for op in all_ops(root) if type(op) is CallOp}
    return {call: f for call, f in found.items() if isinstance(f, FuncOp) and not f.is_declaration}


def entry_points(root: Operation) -> list[FuncOp]:
    """All but the private functions that are called: those may be specialized for callers."""
    called = set(callees(root).values())
    return [f for f in functions(root) if f not in called or not is_private(f)]


def is_private(function: FuncOp) -> bool:
    return function.sym_visibility is not None and function.sym_visibility.data == "private"


def symbol_path(op: Operation | None) -> tuple[Attribute | None, ...]:
    """Tells apart functions of one name in different modules."""
    return () if op is None else (*symbol_path(op.parent_op()), op.get_attr_or_prop("sym_name"))


def returns_of(function: FuncOp) -> list[ReturnOp]:
    return [block.last_op for block in function.body.blocks if isinstance(block.last_op, ReturnOp)]


def enclosing_function(op: Operation) -> FuncOp | None:
    around = op.parent_op()
    while around is not None and not isinstance(around, FuncOp):
        around = around.parent_op()
    return around


def entry_function(module: ModuleOp, name: str | None) -> FuncOp:
    """The named function. Without a name: `main`, else the only one that no other calls."""
    defined = {function.sym_name.data: function for function in functions(module)}
    called = set(callees(module).values())
    roots = [key for key, function in defined.items() if function not in called] or list(defined)
    if name is None and (len(roots) == 1 or "main" in defined):
        name = "main" if "main" in defined else roots[0]
    if name is not None and name.removeprefix("@") in defined:
        return defined[name.removeprefix("@")]
    if not defined:
        raise TileError.at(module, "there is no function to run")
    problem = "there are several functions" if name is None else f"there is no function '{name}'"
    raise TileError.at(module, f"{problem}; choose one of {', '.join(defined)} with --entry")


def reachable_ops(function: FuncOp) -> list[Operation]:
    reached = [function]
    for caller in reached:
        reached += [f for f in dict.fromkeys(callees(caller).values()) if f not in reached]
    return [op for each in reached for op in all_ops(each)]
