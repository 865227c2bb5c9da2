"""Run the command line, for `python -m wheelfix`."""

from wheelfix.cli import script

script()
