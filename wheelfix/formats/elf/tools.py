"""Run patchelf or strip, and tell a fault of the file from a fault of the machine."""

import errno
import os
from pathlib import Path

from wheelfix.errors import DISK_FULL, SHORTAGES, ToolError, reraise_shortage
from wheelfix.host.os_calls import FILE_TOO_LARGE_STATUS, ending_signal
from wheelfix.host.programs import ProgramResult, run_program

_IF_IT_HANGS = "Run `wheelfix doctor`. If it is only slow on this machine, raise --tool-timeout."
# How the C++ runtime, binutils and the loader say that they ran out of memory.
_OUT_OF_MEMORY = ("bad_alloc", "memory exhausted", "failed to map segment")


def extra_seconds(file: Path) -> float:
    """Return the time to add to a tool's timeout for this file: a second for each megabyte.

    That is a hundred times what a local disk needs.
    """
    return file.stat().st_size / 1e6


def run_tool(command: list[str], seconds: float) -> ProgramResult:
    """Run a command with a timeout. Raises ToolError if it cannot be started, or hangs."""
    try:
        return run_program(command, seconds=seconds, if_it_hangs=_IF_IT_HANGS)
    except OSError as error:
        reraise_shortage(error)
        raise ToolError(f"{command[0]} cannot be run: {error.strerror}") from None


def complaint_of(result: ProgramResult, written: Path) -> str:
    """Return a one-line reason why a tool failed, or "" if it succeeded.

    If it ran out of disk, memory or another resource, raise OSError or MemoryError instead.
    `written` is its output file, which the reason calls "the file".
    """
    if result.status == 0:
        return ""
    complaint = result.error_output.strip().replace(str(written), "the file")
    if result.status == FILE_TOO_LARGE_STATUS:
        complaint = os.strerror(errno.EFBIG)
    for code in (*DISK_FULL, *SHORTAGES):
        if os.strerror(code) in complaint:
            raise OSError(code, os.strerror(code), str(written))
    if any(words in complaint for words in _OUT_OF_MEMORY):
        raise MemoryError
    last_line = complaint.rpartition("\n")[2]
    if crash := ending_signal(result.status):
        return f"it crashed with {crash}" + (f" ({last_line})" if last_line else "")
    return last_line or f"it ended with status {result.status}"
