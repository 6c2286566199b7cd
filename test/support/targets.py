"""Seeded descriptions of tiny machines, so that small programs need tiles."""

from random import Random

# The paths, then what the matrix unit reads and writes, then what the vector unit does.
KINDS = [
    ("ddr-a a-ddr", "a a", "a", "a", "a"),
    ("ddr-a a-ddr ddr-b b-c b-d e-ddr e-b", "c d", "e", "a", "a"),
    ("ddr-a a-ddr a-b b-a", "", "", "b", "b"),
    ("ddr-a a-ddr a-b c-a a-c", "a b", "c", "a", "a"),
    ("ddr-a a-ddr a-b c-a", "b", "c", "a", "a"),
    ("ddr-a b-ddr ddr-b", "a", "b", "a", "b"),
    ("ddr-a b-ddr", "a", "b", "ddr", "ddr"),
]


def random_target(seed, scale=1):
    random = Random(seed)
    paths, reads, writes, vector_reads, vector_writes = KINDS[seed % len(KINDS)]
    paths = [each.split("-") for each in paths.split()]
    lines = [
        'name = "tiny"',
        f"cores = {random.choice([1, 2, 5])}",
        'home = "ddr"',
        f"paths = {paths}",
    ]
    lines += ["[memory.ddr]", "bytes_per_cycle = 8"]
    for name in sorted({name for path in paths for name in path} - {"ddr"}):
        lines += [f"[memory.{name}]", f"size = {random.choice([2048, 3000, 4096, 8192]) * scale}"]
        lines += [f"alignment = {random.choice([8, 32, 64])}", "bytes_per_cycle = 32"]
        lines += [f"row_multiple = {random.choice([1, 8, 16])}"]
    if reads:
        lines += [
            "[unit.matrix]",
            'runs = "contraction"',
            f"reads = {reads.split()}",
            "per_cycle = 512",
        ]
        lines += [
            f'writes = "{writes}"',
            f"multiple = {[random.choice([1, 2, 3, 4]) for _ in 'MNK']}",
        ]
    lines += ["[unit.vector]", 'runs = "any"', f'reads = ["{vector_reads}"]', "per_cycle = 4"]
    return "\n".join([*lines, f'writes = "{vector_writes}"', ""])
