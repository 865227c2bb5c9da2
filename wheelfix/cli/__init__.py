"""The command line: parse, call the API, render."""

import gc
import io
import signal
import sys
from types import FrameType

from wheelfix.cli.commands import dispatch
from wheelfix.cli.parser import parse
from wheelfix.cli.session import emit_error
from wheelfix.errors import WheelfixError
from wheelfix.pipeline.run import storage_error

_STOPPING = (signal.SIGINT, signal.SIGTERM, signal.SIGHUP)


class _Stopped(BaseException):
    """Unwinds the run, so that its staging files are removed."""


def _stop(number: int, _: FrameType | None) -> None:
    for other in _STOPPING:
        signal.signal(other, signal.SIG_IGN)  # a second one must not cut the clean-up short
    raise _Stopped(number)


def main() -> None:
    # Nearly all that is made lives until the end, so collecting often only costs time.
    gc.set_threshold(200_000)
    for stream in (sys.stdout, sys.stderr):
        if isinstance(stream, io.TextIOWrapper):
            stream.reconfigure(errors="backslashreplace")
    for number in _STOPPING:
        if signal.getsignal(number) is not signal.SIG_IGN:  # as under nohup
            signal.signal(number, _stop)
    try:
        sys.exit(dispatch(*parse(sys.argv[1:])))
    except (WheelfixError, OSError) as error:
        emit_error(str(storage_error(error) if isinstance(error, OSError) else error))
        sys.exit(2)
    except _Stopped as stopped:
        emit_error(
            f"stopped by {signal.Signals(stopped.args[0]).name}. No file was left half-written."
        )
        sys.exit(128 + stopped.args[0])
    finally:
        gc.freeze()  # spares the interpreter its last collection
