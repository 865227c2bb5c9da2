"""Options for a remedy to suggest. Their values come from packages, and get pasted into shells."""

import glob
import shlex


def option(flag: str, value: str) -> str:
    joint = "=" if value.startswith("-") else " "  # or it would be taken for another option
    return f"{flag}{joint}{shlex.quote(value)}"


def glob_option(flag: str, name: str) -> str:
    """For an option that takes a glob, to match this one name."""
    return option(flag, glob.escape(name))
