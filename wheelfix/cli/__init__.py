"""The command line: parse, call the API, render."""

import sys

_INTERRUPTED = 130


def main() -> None:
    """All else is imported once a signal can no longer give a traceback."""
    try:
        from wheelfix.host.stopping import stop_on_signals

        stop_on_signals()
    except KeyboardInterrupt:
        sys.exit(_INTERRUPTED)
    from wheelfix.cli.process import run

    sys.exit(run())
