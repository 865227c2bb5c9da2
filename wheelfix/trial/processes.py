"""Run one program of a test to its end, and leave none of its children behind."""

import os
import subprocess
import tempfile
import time
from collections.abc import Mapping, Sequence
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

from wheelfix.host import os_calls
from wheelfix.host.programs import started
from wheelfix.host.workers import TICK_SECONDS, Workers

_KEPT_BYTES = 1 << 20
_LAST_LINES, _LONGEST_LINE = 4, 300


class Ending(NamedTuple):
    status: int | None  # None where it was stopped at its time limit
    output: str

    @property
    def last_words(self) -> str:
        lines = [line.strip(" \t^~") for line in self.output.splitlines()]
        return " | ".join(line[:_LONGEST_LINE] for line in list(filter(None, lines))[-_LAST_LINES:])

    def told(self, limit: float | None) -> str:
        """It reads on from the name of what was run."""
        if self.status is None:
            how = f"was still running after {limit:g} seconds"
        elif crash := os_calls.ending_signal(self.status):
            how = f"crashed with {crash}"
        else:
            how = f"ended with status {self.status}"
        return f"{how}: {self.last_words}" if self.last_words else how


def run_to_end(
    command: Sequence[str],
    environ: Mapping[str, str],
    scratch: Path,
    workers: Workers,
    limit: float | None,
) -> Ending:
    deadline = time.monotonic() + limit if limit else float("inf")
    # A pipe would stay open for as long as any daemon that it started.
    with tempfile.TemporaryFile(dir=scratch) as log:
        with started(command, stdout=log, stderr=log, env=environ, cwd=scratch) as process:
            while process.poll() is None and time.monotonic() < deadline:
                workers.advance(0)
                with suppress(subprocess.TimeoutExpired):
                    process.wait(TICK_SECONDS)
            status = process.poll()
        log.seek(max(0, os.fstat(log.fileno()).st_size - _KEPT_BYTES))
        return Ending(status, log.read().decode(errors="replace"))
