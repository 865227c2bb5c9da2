"""Set up the process's encoding and standard streams for a command, and choose its exit status."""

import gc
import os
import sys

from wheelfix.cli import streams
from wheelfix.pipeline.failures import explain

# An -X option of our own, which tells the restarted process how the terminal is encoded.
_TERMINAL = "wheelfix_terminal"


def run() -> int:
    """Set up the encoding and streams, run the command, and return its exit status."""
    # Nearly every object lives until the end, so frequent garbage collection only costs time.
    gc.set_threshold(200_000)
    if sys.getfilesystemencoding() != "utf-8" and sys.orig_argv:
        _restart_with_utf8()
    streams.prepare(sys._xoptions.get(_TERMINAL))
    try:
        from wheelfix.cli.commands import dispatch

        status = dispatch(sys.argv[1:])
        streams.require_delivered()
    except Exception as error:
        streams.emit_error(str(explain(error, os.environ)))
        return 2
    finally:
        gc.freeze()  # spares the interpreter its last collection
    return status


def _restart_with_utf8() -> None:
    """Replace this process with one in Python's UTF-8 mode.

    File names in packages are UTF-8, and Python fixes its file system encoding when it starts.
    """
    terminal = f"{_TERMINAL}={getattr(sys.stdout, 'encoding', 'ascii')}"
    os.execv(sys.executable, [sys.executable, "-X", "utf8", "-X", terminal, *sys.orig_argv[1:]])
