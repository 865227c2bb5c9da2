"""Run another program, so that neither it nor its children outlive the work that wanted it."""

import os
import subprocess
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from typing import Any, NamedTuple

from wheelfix.errors import ToolStoppedError
from wheelfix.host import os_calls, stopping
from wheelfix.host.workers import TICK_SECONDS, leave_if_abandoned


class ProgramResult(NamedTuple):
    """The exit status, standard output and standard error of a program that has ended."""

    status: int
    output: str
    error_output: str


@contextmanager
def running_program(command: Sequence[str], **options: Any) -> Iterator["subprocess.Popen[bytes]"]:
    """Start a program and yield its process. Kill it and its children when the block ends.

    `options` go to `subprocess.Popen`. The program has no standard input.
    """
    with stopping.unbroken():
        process = subprocess.Popen(
            command, stdin=subprocess.DEVNULL, start_new_session=True, **options
        )
        stopping.sessions.add(process.pid)
    with process:
        try:
            yield process
        finally:
            os_calls.kill_session(process.pid)
            stopping.sessions.discard(process.pid)


def run_program(
    command: Sequence[str],
    *,
    environ: Mapping[str, str] | None = None,
    seconds: float = float("inf"),
    if_it_hangs: str = "Find out what it waits for, and run wheelfix again.",
) -> ProgramResult:
    """Run a program to its end, and return its exit status and output.

    Raises ToolStoppedError if it outlasts `seconds` or is killed from outside, since that says
    nothing about its input. `if_it_hangs` is the remedy that the error shows for a timeout. A crash
    or a failure status is returned, not raised.
    """
    with running_program(
        command, env=environ, stdout=subprocess.PIPE, stderr=subprocess.PIPE
    ) as process:
        # Count ticks and not clock time, so that a suspended job (Ctrl-Z) does not time out.
        waited = 0.0
        while waited < seconds:
            with suppress(subprocess.TimeoutExpired):
                output, errors = process.communicate(timeout=TICK_SECONDS)
                _require_not_killed(command[0], process.returncode)
                return ProgramResult(process.returncode, os.fsdecode(output), os.fsdecode(errors))
            leave_if_abandoned()
            waited += TICK_SECONDS
    problem = f"{command[0]} hung: it had not finished after {seconds:.0f} s, and was stopped"
    raise ToolStoppedError(problem, if_it_hangs)


def _require_not_killed(program: str, status: int) -> None:
    name = os_calls.ending_signal(status)
    if name and name not in os_calls.CRASHES and status != os_calls.FILE_TOO_LARGE_STATUS:
        raise ToolStoppedError(
            f"{program} was killed by {name}",
            "A machine that is short of memory does that, and so does a scheduler at a job's "
            "limits. Allow it more, or pass --jobs 1.",
        )
