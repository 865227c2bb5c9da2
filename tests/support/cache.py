"""Caches of downloads, builds and the answers of slow tools."""

import atexit
import hashlib
import shutil
import tempfile
from contextlib import suppress
from pathlib import Path

CACHE = (Path(__file__).parents[2] / ".cache").resolve()  # as a loader reports its files


def cached(name, fill):
    """A directory that `fill` has filled, once and wholly.

    It outlives the test run, and parallel test processes share it.
    """
    home = CACHE / name
    if not home.exists():
        home.parent.mkdir(parents=True, exist_ok=True)
        with tempfile.TemporaryDirectory(dir=home.parent) as scratch:
            (draft := Path(scratch, "draft")).mkdir()
            fill(draft)
            with suppress(OSError):  # another process was quicker
                draft.rename(home)
    return home


def scratch_folder():
    """A new folder that lasts as long as this process."""
    folder = tempfile.mkdtemp(prefix="wheelfix-tests-")
    atexit.register(shutil.rmtree, folder, ignore_errors=True)
    return Path(folder)


def by_content(function):
    """Turn a function of a file into one of bytes, which runs once for the same arguments."""
    answers = {}

    def answer(data, *arguments):
        key = hashlib.sha256(data).digest(), *arguments
        if key not in answers:
            with tempfile.TemporaryDirectory() as folder:
                (path := Path(folder, "file")).write_bytes(data)
                answers[key] = function(path, *arguments)
        return answers[key]

    return answer
