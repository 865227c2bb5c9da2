"""The command line: parse, call the API, render."""

import os
import sys

_INTERRUPTED = 130


def main() -> None:
    """All else is imported once a signal can no longer give a traceback."""
    try:
        from wheelfix.host.stopping import stop_on_signals

        stop_on_signals()
        from wheelfix.cli.process import run

        sys.exit(run())
    except KeyboardInterrupt:  # before the handlers are in place, or on a host that has none
        sys.exit(_INTERRUPTED)


def script() -> None:
    """`main`, as a process of its own. Taking the interpreter down would add 5% to a short run."""
    try:
        main()
    except SystemExit as ending:
        try:
            sys.stdout.flush()
            sys.stderr.flush()
        except (AttributeError, OSError, ValueError):
            raise ending from None  # the interpreter deals with a stream that is closed or full
        if not isinstance(ending.code, int):
            raise
        os._exit(ending.code)
