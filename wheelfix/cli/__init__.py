"""The command line: parse, call the API, render."""

import os
import sys

_INTERRUPTED = 130


def main() -> None:
    """Run the command line, and exit with its status.

    The signal handlers are set before the other imports, so that Ctrl-C gives no traceback.
    """
    try:
        from wheelfix.host.stopping import stop_on_signals

        stop_on_signals()
        from wheelfix.cli.process import run

        sys.exit(run())
    except KeyboardInterrupt:  # before the handlers are in place, or on a host that has none
        sys.exit(_INTERRUPTED)


def script() -> None:
    """Run `main`, then exit at once without shutting the interpreter down.

    This is the console script. A normal shutdown would add 5% to a short run.
    """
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
