"""Write to standard output and error, so that a closed or full stream never stops the work."""

import io
import os
import shutil
import sys
from typing import TextIO

from wheelfix.errors import StorageError
from wheelfix.host.os_calls import terminal_shows_colour
from wheelfix.report.lines import Lines

_LOG_WIDTH, _WIDEST = 80, 110
_lost: list[OSError] = []  # why something did not reach standard output


def prepare(encoding: str | None) -> None:
    """Reopen any closed standard stream on the null device, and set the output's encoding."""
    for name, mode in (("stdin", "r"), ("stdout", "w"), ("stderr", "w")):
        # Opened in this order, the null device takes the very descriptor that was closed. Otherwise
        # a file that wheelfix opens later would take it, and receive anything that a library
        # prints.
        if getattr(sys, name) is None:
            setattr(sys, name, open(os.devnull, mode))  # noqa: SIM115
    for stream in (sys.stdout, sys.stderr):
        if isinstance(stream, io.TextIOWrapper):
            stream.reconfigure(encoding=encoding, errors="backslashreplace")


def lines_for(stream: TextIO) -> Lines:
    """Return an empty Lines with the width and colour that suit a stream."""
    if not stream.isatty():
        return Lines(_LOG_WIDTH, colour=bool(os.environ.get("FORCE_COLOR")))
    colour = not os.environ.get("NO_COLOR") and terminal_shows_colour()
    return Lines(max(40, min(shutil.get_terminal_size().columns, _WIDEST)), colour)


def emit(text: object, stream: TextIO) -> None:
    """Write and flush text. If the stream fails, send its further output to the null device."""
    try:
        stream.write(str(text))
        stream.flush()
    except OSError as error:
        # A closed pipe is no error: its reader, such as `head`, wanted no more.
        if stream is sys.stdout and not isinstance(error, BrokenPipeError):
            _lost.append(error)
        with open(os.devnull, "w") as nowhere:
            os.dup2(nowhere.fileno(), stream.fileno())


def emit_error(message: str, kind: str = "error") -> None:
    """Print an error, or a message of another `kind` such as "warning", to stderr."""
    out = lines_for(sys.stderr)
    out.add_verbatim(f"{kind}: {message}", "red" if kind == "error" else "yellow")
    emit(out, sys.stderr)


def require_delivered() -> None:
    """Raise StorageError if writing to stdout failed, other than by a closed pipe."""
    if _lost:
        raise StorageError(
            f"standard output could not be written: {_lost[0].strerror}",
            "The work was done, and its report is lost. Send it elsewhere, or pass --report.",
        )
