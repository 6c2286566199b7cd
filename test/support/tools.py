"""Runs the installed tools."""

import subprocess
from pathlib import Path

ROOT = Path(__file__).parent.parent.parent
EXAMPLES = ROOT / "examples"


def tool(*command, stdin="", **options):
    done = subprocess.run(
        list(map(str, command)), input=stdin, capture_output=True, text=True, timeout=300, **options
    )
    assert "Traceback" not in done.stderr and "internal error" not in done.stderr, done.stderr
    return done


def succeeds(*command, **options):
    done = tool(*command, **options)
    assert done.returncode == 0, done.stdout + done.stderr
    return done


def refusal(*command, **options):
    """What a tool says as it exits with 1, without any output."""
    done = tool(*command, **options)
    assert (done.returncode, done.stdout) == (1, ""), done.stderr
    return done.stderr
