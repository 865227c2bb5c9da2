"""The command line: parse, call the API, render."""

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
