"""Options for a remedy to suggest. Their values come from packages, and get pasted into shells."""

import glob
import shlex

# A page cuts the middle out of a very long text, which could undo the quoting.
_LONGEST = 800


def option(flag: str, value: str) -> str:
    joint = "=" if value.startswith("-") else " "  # or it would be taken for another option
    quoted = shlex.quote(value)
    return f"{flag}{joint}{quoted}" if len(ascii(quoted)) <= _LONGEST else f"{flag} NAME"


def glob_option(flag: str, name: str) -> str:
    """For an option that takes a glob, to match this one name."""
    return option(flag, glob.escape(name))
