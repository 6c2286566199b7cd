"""Sums over a window in which each channel has weights of its own, with channels innermost.

Lanes run across the channels. A few neighbouring pixels are summed at once, so they share the
loads of the weights, and those of the image wherever their windows overlap.
"""

from __future__ import annotations

from collections.abc import Hashable
from contextlib import ExitStack
from dataclasses import replace
from math import gcd, prod
from typing import Any

from tiledialect.backend.cpu.codegen.blocks import Blocks, even_part, vectors_along
from tiledialect.backend.cpu.codegen.code import Index
from tiledialect.backend.cpu.codegen.factors import WIDEST_WINDOW, RightFactor
from tiledialect.backend.cpu.codegen.kept_panels import KeptPanels
from tiledialect.backend.cpu.codegen.threads import PANELS, Tail
from tiledialect.backend.cpu.codegen.vectors import Scope, Span, runs
from tiledialect.backend.cpu.narrow_floats import as_integers
from tiledialect.backend.cpu.processor import Processor
from tiledialect.backend.kernels.contractions import Contraction, contraction_in
from tiledialect.backend.kernels.normal_form import Kernel, parameter, reduction_in
from tiledialect.backend.kernels.terms import TRUE, Term, affines, bytes_per_element, load, loads
from tiledialect.symbolic.expr import ceildiv, constants
from tiledialect.symbolic.products import product

# The weights of a task stay in the first cache.
_MOST_CHANNELS, _PANEL_BYTES, _MOST_TAPS = 256, 2**14, 256
_TASK_PRODUCTS = 2**18


class Depthwise:
    """The tasks of such a kernel."""

    most_parts = 1

    @staticmethod
    def of(kernel: Kernel, processor: Processor) -> Depthwise | None:
        found, reduction = contraction_in(kernel.term), reduction_in(kernel.term)
        if found is None or reduction is None or not (window := constants(reduction.detail)):
            return None
        found, channel = found if found.m else found.transposed(), len(kernel.sizes) - 1
        fold = found.fold
        is_suited = (
            (found.batch, found.m) == ((channel,), tuple(range(channel)))
            and channel > 0
            and (fold.is_fused and fold.given is TRUE and fold.type == found.product_type)
            and (fold.is_unordered or not fold.block)
            and (window[-1] <= WIDEST_WINDOW and prod(window) <= _MOST_TAPS)
            and all(
                each.affine.stride(channel) in (0, 1) and not each.operands
                for each in loads(found.left)
            )
        )
        return Depthwise(kernel, found, processor) if is_suited else None

    def __init__(self, kernel: Kernel, found: Contraction, processor: Processor) -> None:
        self._term, self._image, weights = (
            as_integers(term, processor) for term in (kernel.term, found.left, found.right)
        )
        reduction = reduction_in(self._term)
        assert reduction is not None
        self._reduction, self._place, size = (
            reduction,
            kernel.place,
            bytes_per_element(weights.type),
        )
        *pixels, (self._axis, self._channels) = enumerate(kernel.sizes)
        self._pixels, self._window = dict(pixels), dict(zip(found.k, reduction.detail, strict=True))
        self._taps, self.lanes = prod(reduction.detail), processor.vector_bytes // size
        columns = {self._axis: self._channels}
        self.right = RightFactor(weights, self._window, columns, 1, 0, 0)
        self.right_sizes = [self._channels]
        vectors = min(_MOST_CHANNELS, _PANEL_BYTES // (self._taps * size)) // self.lanes
        self._width = even_part(self._channels, max(vectors, 1) * self.lanes, self.lanes)
        # The sums and their inputs take about two registers for each pixel.
        most, line = 2 * processor.tile_vectors, pixels[-1][1]
        known = line if isinstance(line, int) else most
        self._at_once = min(range(most, most // 2, -1), key=lambda count: known % count)
        unit = known if pixels[1:] else self._at_once
        self._height = max(_TASK_PRODUCTS // (self._width * self._taps * unit), 1) * unit
        self._across = ceildiv(self._channels, self._width)
        self.tasks = self._across * ceildiv(product(self._pixels.values()), self._height)
        self.panel_bytes, row = self._taps * self._width * size, self._width * size
        self.kept = KeptPanels({}, self._across, self._taps, self._taps, row, kernel.kept_panels)

    def write(self, blocks: Blocks, task: Index, tail: Tail) -> None:
        code, number = blocks.scope.code, blocks.scope.number
        top, across = task // number(self._across) * self._height, task % number(self._across)
        bottom = code.least(top + self._height, number(product(self._pixels.values())))
        first, length = across * self._width, self._channels
        multiple = gcd(length, self.lanes) if isinstance(length, int) else 1
        end = code.least(first + self._width, number(length))
        channels = Span({self._axis: length}, first, end, multiple)
        weights = self._weights(blocks, channels, across)
        pixels, start = Span(self._pixels, top, bottom), replace(blocks.scope, axis=self._axis)
        with runs(start, pixels) as (scope, left, right):
            for count in dict.fromkeys((self._at_once, 1)):
                with code.count(left, right - (count - 1), count) as pixel:
                    is_whole = multiple == self.lanes
                    for vector in vectors_along(scope, first, end, is_whole, blocks.masks_are_free):
                        self._write_pixels(vector, weights, pixels.axis, pixel, count)
                left = right - (right - left) % count

    def _weights(self, blocks: Blocks, channels: Span, across: Index) -> Term:
        """Packs the weights of a task, and returns their load."""
        taps = Span(self._window, 0, self._taps)
        panel = blocks.scope.code.pointer(blocks.scope.thread, PANELS)

        def pack(scratch: Any = panel) -> None:
            self.right.pack(blocks, [scratch], taps, channels, self._width)

        if self.kept.operand is None:
            pack()
        else:
            panel = self.kept.panel(blocks.scope, across, 0, panel, pack)[0]
        return load(*blocks.panel(self.right.term.type, panel, taps, channels, self._width))

    def _write_pixels(
        self, scope: Scope, weights: Term, axis: int, first: Index, count: int
    ) -> None:
        code, builder, lanes = scope.code, scope.code.builder, scope.lanes
        type, (*outer, last) = lanes.type(weights.type), self._window
        registers = [code.local(type) for _ in range(count)]
        for pixel, register in enumerate(registers):
            builder.store(scope.at({axis: first + pixel})(self._reduction.operands[1]), register)
        with ExitStack() as loops:
            row = scope.at({i: loops.enter_context(code.count(0, self._window[i])) for i in outer})
            seen: dict[Hashable, Any] = {}
            for tap in range(self._window[last]):
                weight = row.at({last: tap})(weights)
                for pixel, register in enumerate(registers):
                    places = affines(self._image)
                    key = tuple([a.stride(axis) * pixel + a.stride(last) * tap for a in places])
                    if key not in seen:
                        seen[key] = row.at({axis: first + pixel, last: tap})(self._image)
                    total = builder.load(register, typ=type)
                    total = code.intrinsic("fma", [type], type, seen[key], weight, total)
                    builder.store(total, register)
        # The sums pass through the stack, so that the ops after them are written only once.
        sums, size = code.local(type, count), lanes.count * bytes_per_element(weights.type)
        for pixel, register in enumerate(registers):
            builder.store(builder.load(register, typ=type), code.moved(sums, pixel * size))
        scope = scope.at({})
        scope.hoist([self._term], [axis])
        with code.count(0, count) as pixel_now:
            each = scope.at({axis: first + pixel_now})
            each.values[self._reduction] = builder.load(
                code.moved(sums, pixel_now * size), typ=type
            )
            each.store(parameter(0, self._term.type), self._place, self._term)
