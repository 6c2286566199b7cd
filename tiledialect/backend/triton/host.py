"""Writes the function that checks its arguments, allocates tensors and launches the kernels."""

from __future__ import annotations

import base64
import re
from collections import Counter
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import replace
from math import inf

from xdsl.dialects.func import FuncOp
from xdsl.ir import Operation

from tiledialect.analysis.calls import reachable_ops
from tiledialect.analysis.symbols import check_known
from tiledialect.backend.kernels.sizes import symbols_in
from tiledialect.backend.kernels.statements import (
    Branch,
    Check,
    Function,
    Loop,
    Message,
    Read,
    Statement,
    Write,
    defined_by,
    uses_of,
    walk,
)
from tiledialect.backend.kernels.storage import Storage, Storages
from tiledialect.backend.kernels.terms import Buffer
from tiledialect.backend.triton.elementwise import torch_dtype
from tiledialect.backend.triton.integers import spelled, upper_bound
from tiledialect.backend.triton.kernels import Kernel, divided
from tiledialect.backend.triton.memory import Descriptor, Parameter, Status, Tensor
from tiledialect.backend.triton.source import INDENT, Names, tidy, wrapped
from tiledialect.backend.triton.writer import Surroundings, Written, written
from tiledialect.limits import MAX_GPU_AXIS, MAX_GPU_PROGRAMS, MAX_REGION_DEPTH
from tiledialect.runtime.elements import DType, dtype_of
from tiledialect.runtime.faults import Fault, located
from tiledialect.symbolic.expr import Dim, Dims, Expr, Symbol, bounds, minimum
from tiledialect.symbolic.products import product
from tiledialect.target.gpu import Gpu
from tiledialect.tensors import element_of

_IDENTIFIER = re.compile(r"(?<![\w.])[A-Za-z_]\w*(?![\w=])")


def _torch_name(dtype: DType) -> str:
    return f"torch.{dtype.name}"


class Host:
    """`taken` are the names that the file has apart from this function's and its kernels'."""

    def __init__(self, function: Function, taken: Sequence[str]) -> None:
        op = function.op
        assert isinstance(op, FuncOp)
        self._function, self._op, self._taken = function, op, taken
        self._storages, self._names = Storages(function), Names([*taken, "device", "status"])
        self.name = self._names.new(op.sym_name.data)
        self.kernels: dict[str, tuple[str, list[str]]] = {}
        """Maps each kernel's text, without names and comments, to its name and its lines."""
        self.constants: list[str] = []
        names = {s: buffer.name for buffer, s in self._storages.of.items() if buffer.name}
        for buffer, storage in self._storages.of.items():
            buffer.name = names.get(storage)
        self._lines: list[str] = []
        self._depth = 2
        self._variables: dict[Tensor | str, str] = {}
        self._numbers: dict[Buffer, str] = {}
        """Names the arguments of rank 0, as the caller gives them."""
        self._shapes: dict[Storage, Dims] = {}
        """Has the shapes of the storages that exist at this point."""
        self._messages: list[str] = []
        self._checked: set[object] = set()
        self._uses: Counter[Tensor] = Counter()
        """Counts the statements that have yet to use each tensor."""
        for statement in walk(function.body):
            self._uses.update(self._tensors_in([statement], is_deep=False))
        self._uses.update(map(self._tensor_of, function.returned))
        self._symbols = sorted(check_known(reachable_ops(op), {}))
        sizes = symbols_in(size for each in function.inputs for size in each.shape)
        sizes = sizes.union(self._symbols)
        self._around = Surroundings(
            Gpu.stated_by(op), self._tensor_of, lambda s: self._variables[s.text], frozenset(sizes)
        )

    def _tensor_of(self, buffer: Buffer) -> Tensor:
        return self._storages.of.get(buffer, buffer)

    def _tensors_in(self, statements: list[Statement], is_deep: bool = True) -> list[Tensor]:
        every = walk(statements) if is_deep else statements
        buffers = [b for each in every for b in (*uses_of(each)[0], *defined_by(each))]
        return [self._tensor_of(each) for each in buffers if not each.in_registers]

    def _line(self, text: str) -> None:
        self._lines.append(INDENT * self._depth + text)

    def _call(self, opening: str, *arguments: str) -> None:
        self._lines += wrapped(opening, arguments, ")", self._depth)

    @contextmanager
    def _nested(self, header: str, op: Operation) -> Iterator[None]:
        # Python itself takes no more than 20 loops around each other.
        if self._depth > MAX_REGION_DEPTH // 4:
            raise located(op, Fault(f"the host's loops nest past {MAX_REGION_DEPTH // 4} levels"))
        self._line(header)
        count, checked, self._checked = len(self._lines), self._checked, set(self._checked)
        self._depth += 1
        yield
        if len(self._lines) == count:
            self._line("pass")
        self._depth, self._checked = self._depth - 1, checked

    def _text(self, dim: Dim) -> str:
        return tidy(spelled(dim, lambda symbol: self._variables[symbol.text], lambda _: True))

    def _list(self, dims: Sequence[Dim]) -> str:
        return f"[{', '.join(map(self._text, dims))}]"

    def _name(self, tensor: Tensor) -> str:
        if isinstance(tensor, Buffer) and tensor.constant is not None:
            if tensor not in self._variables:
                self._variables[tensor] = name = self._names.new((tensor.name or "data").upper())
                data = base64.b64encode(tensor.constant.tobytes()).decode()
                self.constants.append(f'{name} = "{data}"')
            return f"constant({self._variables[tensor]}, {torch_dtype(tensor.type)}, device)"
        return self._variables[tensor]

    def _arguments(self) -> list[str]:
        """Writes the checks of the arguments, and returns their names."""
        names = [self._names.new(each.name_hint or f"arg{each.index}") for each in self._op.args]
        keywords = {name: self._names.new(name) for name in self._symbols}
        self._variables |= keywords.items()
        self._depth = 1
        self._call("device = device_of(", *names)
        sizes = list(keywords.values())
        for name in sizes:
            self._line(f'{name} = integer("{name}", {name})')
        for name, argument, (buffer, shape, strides) in zip(
            names, self._op.args, self._function.inputs, strict=True
        ):
            try:
                signless = torch_dtype(buffer.type)
                own = _torch_name(dtype_of(element_of(argument)))
            except Fault as fault:
                raise located(self._op, fault) from None
            view = f".view({signless})" * (own != signless)
            self._variables[buffer] = name
            if not shape:
                self._numbers[buffer] = name
                writes = (each for each in walk(self._function.body) if isinstance(each, Write))
                if any(buffer in uses_of(each)[0] for each in writes):
                    self._variables[buffer] = tensor = self._names.new(f"{name}_tensor")
                    self._line(f'{tensor} = scalar("{name}", {name}, {own}, device){view}')
                continue
            stated = [size if isinstance(size, int) else None for size in shape]
            value = f'checked("{name}", {name}, {stated}, {own}, device){view}'
            self._line(f"{name} = {f'dense({value})' if strides is None else value}")
            for kind, dims in (("size", shape), ("stride", strides or ())):
                for axis, dim in enumerate(dims):
                    if isinstance(dim, Expr):
                        variable = self._names.new(f"{name}_{kind}{axis}")
                        self._variables[dim.text] = variable
                        self._line(f"{variable} = {name}.{kind}({axis})")
                        sizes += [variable] * (kind == "size")
        if sizes:
            self._call("check_sizes(", str(MAX_GPU_AXIS), *sizes)
        return [*names, *["*"] * bool(keywords), *keywords.values()]

    def _message(self, op: Operation, message: Message) -> str:
        text = "".join(part if isinstance(part, str) else "[...]" for part in message)
        return str(located(op, Fault(text)))

    def _check(self, check: Check) -> None:
        if (key := (check.holds, check.unless)) in self._checked:
            return
        self._checked.add(key)
        fails = " or ".join(f"{self._text(dim)} < 0" for dim in check.holds)
        if len(check.holds) == 2 and check.holds[0] == -check.holds[1]:
            fails = f"{self._text(check.holds[0])} != 0"
        excuses = [f"{self._text(dim)} < 0" for dim in check.unless]
        parts: list[str | Dims] = [self._message(check.op, ())]
        for part in check.message:
            if isinstance(part, str) and isinstance(last := parts[-1], str):
                parts[-1] = last + part
            else:
                parts.append(part)
        with self._nested(f"if {tidy(' and '.join([f'({fails})', *excuses]))}:", check.op):
            self._call("fail(", *[ascii(p) if isinstance(p, str) else self._list(p) for p in parts])

    def _allocate(self, buffer: Buffer, shape: Dims) -> None:
        storage = self._storages.of[buffer]
        if storage not in self._variables:
            self._variables[storage] = self._names.new(buffer.name or "buffer")
        self._shapes[storage] = shape
        start = f"{self._name(storage)} = torch.empty("
        self._call(start, self._list(shape), f"dtype={torch_dtype(buffer.type)}", "device=device")

    def _make_room(self, statements: list[Statement], scratch: dict[Storage, Dim]) -> None:
        """Allocates the tensors that these statements make."""
        seen: set[Tensor] = set()
        for statement in walk(statements):
            is_new = isinstance(statement, Write) and statement.old is None
            seen.update(map(self._tensor_of, uses_of(statement)[0]))
            for buffer in defined_by(statement):
                storage = self._storages.of.get(buffer)
                if storage is None or storage in seen:
                    continue
                seen.add(storage)
                is_bounded = all(bounds(count)[1] < inf for count in storage.counts)
                if storage in scratch:
                    self._allocate(buffer, (scratch[storage],))
                elif len(storage.counts) > 1 and is_bounded:
                    if storage not in self._shapes:
                        self._allocate(buffer, (max(int(bounds(n)[1]) for n in storage.counts),))
                elif storage not in self._shapes or (is_new and statement in statements):
                    shape = (buffer.count,) if buffer.shape is None else buffer.shape
                    self._allocate(buffer, tuple([self._known(size, storage) for size in shape]))

    def _known(self, size: Dim, storage: Storage) -> Dim:
        found = upper_bound(size, lambda dim: symbols_in([dim]) <= self._variables.keys())
        if found is None:
            raise storage.origin.error(Fault("the host cannot know the size of its tensor"))
        return found

    def _argument(self, parameter: Parameter) -> str:
        if parameter is Status.TENSOR:
            return "status"
        if parameter is Status.FIRST_NUMBER:
            return str(len(self._messages))
        if isinstance(parameter, Symbol):
            return self._variables[parameter.text]
        if isinstance(parameter, Descriptor):
            shape, strides, block, offset = parameter.view
            lists = [self._name(parameter.tensor), *map(self._list, (shape, strides, block))]
            return f"descriptor({', '.join(lists + [self._text(offset)] * (offset != 0))})"
        assert not isinstance(parameter, Status)
        return self._name(parameter)

    def _define(self, kernel: Written, hint: str) -> tuple[str, list[Parameter]]:
        """Equal kernels are written once. Returns the name and the parameters that it uses."""
        names = Names(self._taken)
        used, body = kernel.source.lines(names, list(kernel.parameters.values()))
        code = [*used.values(), *[line for line in body if not line.lstrip().startswith("#")]]
        numbers: dict[str, str] = {}

        def numbered(match: re.Match[str]) -> str:
            is_own = match[0] in names.given
            return numbers.setdefault(match[0], f"<{len(numbers)}>") if is_own else match[0]

        if (key := _IDENTIFIER.sub(numbered, "\n".join(code))) not in self.kernels:
            name = self._names.new(f"{hint}_kernel")
            lines = ["@triton.jit", *wrapped(f"def {name}(", list(used.values()), "):", 0), *body]
            self.kernels[key] = name, lines
        return self.kernels[key][0], [p for p, each in kernel.parameters.items() if each in used]

    def _launch(self, kernel: Kernel) -> None:
        found, first = written(kernel, self._around), kernel.statements[0]
        assert not isinstance(first, Read)
        programs, (warps, stages, is_persistent) = found.programs, found.launch
        if bounds(programs)[0] > MAX_GPU_PROGRAMS:
            raise located(first.op, Fault(f"it has more than {MAX_GPU_PROGRAMS:,} iterations"))
        scratch = {storage: size * programs for storage, size in found.scratch.items()}
        self._make_room(kernel.statements, scratch)
        for check in found.checks:
            is_idle = () if bounds(programs)[0] > 0 else (-programs,)
            self._check(replace(check, unless=(*check.unless, *is_idle)))
        name, parameters = self._define(found, found.hint)
        if is_persistent:
            programs = minimum(programs, self._around.gpu.multiprocessors)
        options = [f"num_warps={warps}", *[f"num_stages={stages}"] * (stages is not None)]
        options.append(f"maxnreg={found.launch.registers}")
        options += ["enable_reflect_ftz=False"] * found.needs_denormals
        self._call(
            f"{name}[({self._text(programs)},)](", *map(self._argument, parameters), *options
        )
        self._messages += [self._message(*failure) for failure in found.failures]

    def _read(self, read: Read) -> None:
        self._variables[read.variable.text] = name = self._names.new(read.buffer.name or "n")
        if read.buffer in self._numbers:
            given = self._numbers[read.buffer]
            value = f"bool({given})" if read.buffer.type == "i1" else given
            self._line(f'{name} = integer("{given}", {value})')
            return
        if self._messages:
            # The number may come from a kernel that has failed.
            self._line("raise_failure(status, FAILURES)")
        self._line(f"{name} = int({self._name(self._tensor_of(read.buffer))}.view(-1)[0])")

    def _loop(self, loop: Loop) -> None:
        with ExitStack() as loops:
            for counter in loop.counters:
                ends = ", ".join(map(self._text, (counter.first, counter.end, counter.step)))
                self._variables[counter.text] = name = self._names.new("step")
                loops.enter_context(self._nested(f"for {name} in range({ends}):", loop.op))
            if loop.repeats is not None:
                loops.enter_context(self._nested("while True:", loop.op))
            self._block(loop.body)
            if loop.repeats is not None:
                with self._nested(f"if {self._text(loop.repeats)} == 0:", loop.op):
                    self._line("break")

    def _branch(self, branch: Branch) -> None:
        before, after = self._shapes, list[dict[Storage, Dims]]()
        headers = f"if {self._text(branch.condition)} != 0:", "else:"
        for header, side in zip(headers, branch.sides, strict=True):
            self._shapes = dict(before)
            with self._nested(header, branch.op):
                self._block(side)
            after.append(self._shapes)
        self._shapes = {
            each: () if after[1][each] != shape else shape
            for each, shape in after[0].items()
            if each in after[1]
        }

    def _block(self, block: list[Statement]) -> None:
        for item in divided(block):
            if isinstance(item, Kernel):
                self._launch(item)
            elif isinstance(item, Write):
                self._make_room([item], {})
            elif isinstance(item, Read):
                self._read(item)
            elif isinstance(item, Check):
                self._check(item)
            elif isinstance(item, Loop):
                before = set(self._shapes)
                self._loop(item)
                self._shapes = {each: self._shapes[each] for each in before}
            else:
                self._branch(item)
            if block is self._function.body:
                self._free(item.statements if isinstance(item, Kernel) else [item])

    def _free(self, statements: list[Statement]) -> None:
        self._uses.subtract(used := self._tensors_in(statements))
        dead = [e for e in dict.fromkeys(used) if isinstance(e, Storage) and not self._uses[e]]
        if names := [self._name(each) for each in dead if self._shapes.pop(each, None) is not None]:
            self._line(f"del {', '.join(names)}")

    def _result(self, buffer: Buffer, shape: Dims, dtype: DType) -> str:
        storage = self._storages.of[buffer]
        text = self._name(storage)
        if len(storage.counts) > 1:
            text += f".view(-1)[: {self._text(product(shape))}].view({self._list(shape)})"
        elif self._shapes[storage] != shape or not shape:
            text += f".view({self._list(shape)})"
        own = _torch_name(dtype)
        return text if own == torch_dtype(buffer.type) else f"{text}.view({own})"

    def lines(self) -> list[str]:
        """Raises TileError."""
        parameters = self._arguments()
        start = len(self._lines)
        with self._nested("with launching_on(device):", self._op):
            self._block(self._function.body)
        if self._messages:
            status = "status = torch.full([], len(FAILURES), dtype=torch.int32, device=device)"
            self._lines.insert(start, INDENT + status)
            self._line("raise_failure(status, FAILURES)")
            self.constants += ["FAILURES = [", *[f"{INDENT}{e!a}," for e in self._messages], "]"]
        results = [
            self._result(each.data, each.shape, each.dtype) for each in self._function.results
        ]
        if len(results) == 1:
            self._line(f"return ({results[0]},)")
        else:
            self._call("return (", *results)
        return [*wrapped(f"def {self.name}(", parameters, "):", 0), *self._lines]
