"""Options for a remedy to suggest. Their values come from packages, and get pasted into shells."""

import glob

from wheelfix.host.os_calls import shell_word

# A page cuts the middle out of a very long text, which could undo the quoting.
_LONGEST = 800


def option(flag: str, value: str) -> str:
    joint = "=" if value.startswith("-") else " "  # or it would be taken for another option
    quoted = shell_word(value)
    is_safe = quoted and len(ascii(quoted)) <= _LONGEST
    return f"{flag}{joint}{quoted}" if is_safe else f"{flag} NAME"


def glob_option(flag: str, name: str) -> str:
    """For an option that takes a glob, to match this one name."""
    return option(flag, glob.escape(name))
