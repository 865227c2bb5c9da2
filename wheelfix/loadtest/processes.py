"""Run one program for --test to its end, and then kill the processes that it started."""

import subprocess
import time
from collections.abc import Mapping, Sequence
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

from wheelfix.host import os_calls
from wheelfix.host.programs import running_program
from wheelfix.host.workers import TICK_SECONDS, Workers
from wheelfix.model.load_test import IllegalInstruction

_KEPT_BYTES = 1 << 20  # how much of the output's end is kept. One such read empties any pipe
_LAST_LINES, _LONGEST_LINE = 4, 300


class ProcessResult(NamedTuple):
    """The exit status of a tested program, and the end of its combined stdout and stderr."""

    status: int | None  # None where it was stopped at its time limit
    output: str
    illegal: IllegalInstruction | None = None  # set if it or a child was seen to die of SIGILL

    @property
    def last_lines(self) -> str:
        """The last few non-blank lines of the output, shortened and joined into one line."""
        lines = [line.strip(" \t^~") for line in self.output.splitlines()]
        return " | ".join(line[:_LONGEST_LINE] for line in list(filter(None, lines))[-_LAST_LINES:])

    def describe(self, limit: float | None) -> str:
        """Describe how the program ended, in words that follow its name: "crashed with SIGSEGV".

        Its last lines of output follow. `limit` is the time limit in seconds that it ran under.
        """
        if self.status is None:
            how = f"was still running after {limit:g} seconds"
        elif crash := os_calls.ending_signal(self.status):
            how = f"crashed with {crash}"
        else:
            how = f"ended with status {self.status}"
        told = f"{how}: {self.last_lines}" if self.last_lines else how
        return f"{told.rstrip('.')}. {self.illegal.account}" if self.illegal else told


def run_to_end(
    command: Sequence[str],
    environ: Mapping[str, str],
    scratch: Path,
    workers: Workers,
    limit: float | None,
) -> ProcessResult:
    """Run a command in `scratch` until it exits or `limit` seconds pass, then end its children.

    A child that has left the command's process group survives. `workers` is only polled while
    waiting, so that progress is drawn and the run can be cancelled.
    """
    deadline = time.monotonic() + limit if limit else float("inf")
    tail = bytearray()
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.STDOUT}
    with running_program(command, env=environ, cwd=scratch, **pipes) as process:
        assert process.stdout
        pipe = process.stdout.fileno()
        # Wait for the process and not for the pipe, which a daemon that it started would keep open.
        while process.poll() is None and time.monotonic() < deadline:
            workers.advance(0)
            output = os_calls.read_within(pipe, _KEPT_BYTES, TICK_SECONDS)
            if output:
                tail += output
                del tail[:-_KEPT_BYTES]
            elif output is not None:
                with suppress(subprocess.TimeoutExpired):
                    process.wait(TICK_SECONDS)
        status = process.poll()
        tail += os_calls.read_within(pipe, _KEPT_BYTES, 0) or b""
    return ProcessResult(status, tail.decode(errors="replace"))
