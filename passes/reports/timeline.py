"""`--print-timeline`: a simulated plan as a table, as a trace for Perfetto, and as a picture."""

import json
from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from typing import Any

from tiledialect.diagnostics import counted, location_of, table
from tiledialect.interfaces import name_of
from tiledialect.passes.reports import charts
from tiledialect.passes.reports.charts import LEFT, WIDTH, label
from tiledialect.target.commands.timeline import Timeline
from tiledialect.target.description import Target

_CAUSES = {"data": "data", "address": "an address to be free", "queue": "its queue"}
_OPS_LISTED = 3
_COLOURS = (*charts.COLOURS, "#bf8700", "#1b7c83", "#bf3989", "#57606a", "#bc4c00", "#6639ba")
# The lanes of so many cores still fit a screen.
_MOST_LANES, _ROW_HEIGHT, _LANE_GAP, _LEGEND_COLUMNS = 32, 3, 4, 5


def duration(cycles: float, target: Target) -> str:
    time = f", {cycles / target.megahertz:,.1f} us" if target.megahertz else ""
    return f"{cycles:,.0f} cycles{time}"


def summary(name: str, timeline: Timeline) -> dict[str, Any]:
    """The cycles of each command on the critical path count for what the next one waited for."""
    target, busy = timeline.target, timeline.busy_cycles()
    by_queue, by_cause, by_op = (defaultdict[str, float](float) for _ in range(3))
    path = timeline.critical_path()
    for (number, _), cause in zip(path, [*[each.cause for each in path][1:], "data"], strict=False):
        command, cycles = (
            timeline.runs[number].command,
            timeline.ends[number] - timeline.starts[number],
        )
        by_queue[command.queue] += cycles
        by_cause[cause] += cycles
        by_op[f"'{name_of(command.op)}' at {location_of(command.op)} on {command.queue}"] += cycles
    counts = Counter(run.command.queue for run in timeline.runs)
    return {
        "function": name,
        "target": target.name,
        "cycles": round(timeline.cycles),
        "microseconds": target.megahertz and timeline.cycles / target.megahertz,
        "cores": len({run.core for run in timeline.runs}),
        "queues": {
            queue: {
                "commands": counts[queue],
                "busy_cycles": round(sum(cycles.values())),
                "busiest_core_cycles": round(max(cycles.values())),
                "critical_cycles": round(by_queue[queue]),
            }
            for queue, cycles in busy.items()
        },
        "critical_waits": {cause: round(by_cause[cause]) for cause in _CAUSES},
        "critical_ops": {op: round(by_op[op]) for op in sorted(by_op, key=lambda op: -by_op[op])},
    }


def as_table(found: dict[str, Any], target: Target) -> str:
    def share(cycles: float) -> str:
        return f"{cycles / max(found['cycles'], 1):.0%}"

    rows = [
        [
            f"  {queue}",
            f"{each['commands']:,}",
            share(each["busy_cycles"] / target.cores),
            share(each["busiest_core_cycles"]),
            share(each["critical_cycles"]),
        ]
        for queue, each in found["queues"].items()
    ]
    cores = f"{found['cores']} of {counted(target.cores, 'core')}"
    head = f"@{found['function']} on {ascii(target.name)[1:-1]}: "
    head += f"{duration(found['cycles'], target)}, on {cores}"
    if not rows:
        return head
    waits = [f"{text} {share(found['critical_waits'][cause])}" for cause, text in _CAUSES.items()]
    ops = [f"  {share(n):>4} {op}" for op, n in list(found["critical_ops"].items())[:_OPS_LISTED]]
    columns = ["queue", "commands", "busy", "on its busiest core", "of the critical path"]
    lines = f"The critical path waits for {', '.join(waits)}. Its longest ops:", *ops
    return "\n".join([head, table([columns, *rows]), *lines])


def as_trace(timelines: Sequence[tuple[str, Timeline]]) -> str:
    """Writes the Trace Event Format, with a process for each core and a thread for each queue.

    Its times are microseconds. Without a clock, one of them stands for a cycle.
    """
    events, processes = list[dict[str, object]](), dict[tuple[str, int], int]()
    threads: dict[tuple[int, str], int] = {}
    for name, timeline in timelines:
        scale, critical = (
            timeline.target.megahertz or 1,
            {each.run for each in timeline.critical_path()},
        )
        commands = {run.command for run in timeline.runs}
        described = {each: (name_of(each.op), str(location_of(each.op))) for each in commands}
        for number, run in enumerate(timeline.runs):
            process = processes.setdefault((name, run.core), len(processes) + 1)
            thread = threads.setdefault((process, run.command.queue), len(threads) + 1)
            # Rounded ends keep the slices of one queue from overlapping.
            start, end = (
                round(times[number] / scale, 3) for times in (timeline.starts, timeline.ends)
            )
            op, location = described[run.command]
            details = {
                "id": number,
                "location": location,
                "waits": run.waits,
                "critical": number in critical,
            }
            place = {"pid": process, "tid": thread, "ts": start, "dur": round(end - start, 3)}
            events.append({"name": op, "ph": "X", **place, "args": details})
    for (name, core), process in processes.items():
        title = f"@{name}, " * (len(timelines) > 1) + f"core {core}"
        events.append({"name": "process_name", "ph": "M", "pid": process, "args": {"name": title}})
    for (process, queue), thread in threads.items():
        events.append(
            {
                "name": "thread_name",
                "ph": "M",
                "pid": process,
                "tid": thread,
                "args": {"name": queue},
            }
        )
    return json.dumps({"displayTimeUnit": "ns", "traceEvents": events})


def _bars(timeline: Timeline, span: float) -> dict[tuple[int, str], list[list[float]]]:
    """Joins the commands of a queue that less than half a pixel parts."""
    bars: dict[tuple[int, str], list[list[float]]] = defaultdict(list)
    for run, *times in zip(timeline.runs, timeline.starts, timeline.ends, strict=True):
        start, end = (LEFT + WIDTH * time / span for time in times)
        if (row := bars[run.core, run.command.queue]) and start - row[-1][1] < 0.5:
            row[-1][1] = end
        else:
            row.append([start, end])
    return bars


def _panel(
    title: str, timeline: Timeline, queues: Sequence[str], span: float
) -> tuple[list[str], int]:
    bars, cores = _bars(timeline, span), sorted({run.core for run in timeline.runs})
    hidden = f"; the first {_MOST_LANES} cores" * (len(cores) > _MOST_LANES)
    lines, top = (
        [label(LEFT, 18, f"{title}: {duration(timeline.cycles, timeline.target)}{hidden}")],
        28,
    )
    for core in cores[:_MOST_LANES]:
        height = max(_ROW_HEIGHT * len(queues), 12)
        thickness = height / len(queues)
        lines.append(
            f'<rect x="{LEFT}" y="{top}" width="{WIDTH}" height="{height}" fill="#f6f8fa"/>'
        )
        lines.append(label(LEFT - 6, top + height / 2 + 4, f"core {core}", "end"))
        for row, queue in enumerate(queues):
            y, colour = top + height * (row + 0.5) / len(queues), _COLOURS[row % len(_COLOURS)]
            if path := "".join(
                f"M{a:.1f} {y:.1f}h{max(b - a, 0.3):.1f}" for a, b in bars[core, queue]
            ):
                lines.append(f'<path d="{path}" stroke="{colour}" stroke-width="{thickness:.1f}"/>')
        top += height + _LANE_GAP
    return lines, top


def _legend(queues: Sequence[str]) -> Iterator[str]:
    for position, queue in enumerate(queues):
        row, column = divmod(position, _LEGEND_COLUMNS)
        colour = _COLOURS[position % len(_COLOURS)]
        yield label(LEFT + column * WIDTH / _LEGEND_COLUMNS, 18 * (row + 1), queue, colour=colour)


def as_picture(timelines: Sequence[tuple[str, Timeline]]) -> str:
    """Draws a lane for each core, with a row for each queue. All panels have one scale."""
    queues = list(dict.fromkeys(run.command.queue for _, each in timelines for run in each.runs))
    span = max([1, *[each.cycles for _, each in timelines]])
    panels = [_panel(title, each, queues, span) for title, each in timelines]
    panels.append((list(_legend(queues)), 18 * (len(queues) // _LEGEND_COLUMNS + 2)))
    return charts.picture([lines for lines, _ in panels], [height for _, height in panels])
