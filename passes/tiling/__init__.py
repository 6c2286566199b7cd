"""Writes tiles and loops: those of a schedule, and those of `--expand-function`."""
