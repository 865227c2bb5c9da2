"""The command line: parse, call the API, render."""

import gc
import io
import sys
from typing import NoReturn

from wheelfix.cli.commands import dispatch
from wheelfix.cli.parser import parse
from wheelfix.cli.session import emit_error
from wheelfix.errors import WheelfixError
from wheelfix.host.os_calls import on_first_stopping_signal
from wheelfix.pipeline.run import storage_error


class _Stopped(BaseException):
    """Unwinds the run, so that its staging files are removed."""

    def __init__(self, signal_name: str, number: int) -> None:
        self.signal_name, self.number = signal_name, number


def _stop(signal_name: str, number: int) -> NoReturn:
    raise _Stopped(signal_name, number)


def main() -> None:
    # Nearly all that is made lives until the end, so collecting often only costs time.
    gc.set_threshold(200_000)
    for stream in (sys.stdout, sys.stderr):
        if isinstance(stream, io.TextIOWrapper):
            stream.reconfigure(errors="backslashreplace")
    on_first_stopping_signal(_stop)
    try:
        sys.exit(dispatch(*parse(sys.argv[1:])))
    except (WheelfixError, OSError) as error:
        emit_error(str(storage_error(error) if isinstance(error, OSError) else error))
        sys.exit(2)
    except _Stopped as stopped:
        emit_error(f"stopped by {stopped.signal_name}. No file was left half-written.")
        sys.exit(128 + stopped.number)
    finally:
        gc.freeze()  # spares the interpreter its last collection
