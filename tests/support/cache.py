"""Downloads and builds that outlive a test run, and that parallel test processes share."""

import tempfile
from contextlib import suppress
from pathlib import Path

CACHE = (Path(__file__).parents[2] / ".cache").resolve()  # as a loader reports its files


def cached(name, fill):
    """A directory that `fill` has filled, once and wholly."""
    home = CACHE / name
    if not home.exists():
        home.parent.mkdir(parents=True, exist_ok=True)
        with tempfile.TemporaryDirectory(dir=home.parent) as scratch:
            (draft := Path(scratch, "draft")).mkdir()
            fill(draft)
            with suppress(OSError):  # another process was quicker
                draft.rename(home)
    return home
