"""Format the command-line options that remedies suggest.

Their values come from packages and get pasted into shells, so they must be quoted.
"""

import glob

from wheelfix.host.os_calls import shell_word

# The HTML report cuts the middle out of a very long text, which could undo the quoting.
_LONGEST = 800


def option(flag: str, value: str) -> str:
    """Return "--flag value" for a remedy, with the value quoted for a shell.

    Return "--flag NAME", literally, if the value is very long or cannot be quoted safely.
    """
    # After a space, a value that starts with "-" would be taken for another option.
    joint = "=" if value.startswith("-") else " "
    quoted = shell_word(value)
    is_safe = quoted and len(ascii(quoted)) <= _LONGEST
    return f"{flag}{joint}{quoted}" if is_safe else f"{flag} NAME"


def glob_option(flag: str, name: str) -> str:
    """Format an option that takes a glob, escaped so that it matches only this name."""
    return option(flag, glob.escape(name))
