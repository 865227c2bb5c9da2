"""The process around a command: its encoding, its streams and its exit status."""

import gc
import os
import sys

from wheelfix.cli import streams
from wheelfix.pipeline.failures import explain

# An -X option of our own, which tells the restarted process how the terminal is encoded.
_TERMINAL = "wheelfix_terminal"


def run() -> int:
    # Nearly all that is made lives until the end, so collecting often only costs time.
    gc.set_threshold(200_000)
    if sys.getfilesystemencoding() != "utf-8" and sys.orig_argv:
        _restart_with_utf8()
    streams.prepare(sys._xoptions.get(_TERMINAL))
    try:
        from wheelfix.cli.commands import dispatch

        status = dispatch(sys.argv[1:])
        streams.require_delivered()
    except Exception as error:
        streams.emit_error(str(explain(error, debug=bool(os.environ.get("WHEELFIX_DEBUG")))))
        return 2
    finally:
        gc.freeze()  # spares the interpreter its last collection
    return status


def _restart_with_utf8() -> None:
    """Names in packages are UTF-8, and Python settles how it spells paths when it starts."""
    terminal = f"{_TERMINAL}={getattr(sys.stdout, 'encoding', 'ascii')}"
    os.execv(sys.executable, [sys.executable, "-X", "utf8", "-X", terminal, *sys.orig_argv[1:]])
