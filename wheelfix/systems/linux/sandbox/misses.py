"""Read from the logs of the loader and of strace what a run looked for and did not find."""

import codecs
import os
import posixpath
import re
from collections.abc import Iterable, Iterator
from pathlib import Path

from wheelfix.model.load_test import Misses

# These make strace log each failed system call that takes a path, in child processes too.
STRACE_OPTIONS = ("-f", "-qq", "-Z", "-s", "4096", "-e", "trace=file")
_ASKED = r"\bfile=(\S+) \[\d+\];\s+(?:needed|dynamically loaded) by"
_MAPPED = r"\bfile=(\S+) \[\d+\];\s+generating link map"
_ABSENT = r'"(/(?:[^"\\]|\\.)*)".* = -1 ENOENT'
_LIBRARY_FOLDERS = r"(/usr)?(/local)?/lib(64)?(/[\w-]+-linux-\w+)?"
# glibc tries these subfolders in every directory that it searches, so their absence is no miss.
_SEARCHED_IN_PASSING = r"/(tls|glibc-hwcaps|x86_64|haswell|avx512_1)(/|$)"


def read_misses(loader_logs: Iterable[Path], trace: str) -> Misses:
    """Return the libraries and files that a run did not find, by its LD_DEBUG and strace logs."""
    asked, libraries, files = set(), [], []
    for log in map(log_text, loader_logs):
        names, mapped = re.findall(_ASKED, log), set(re.findall(_MAPPED, log))
        asked.update(names)
        libraries += [name for name in names if name not in mapped]
    for path in _absent(trace, asked):
        folder, name = posixpath.split(path)
        if ".so" in name and re.fullmatch(_LIBRARY_FOLDERS, folder):
            libraries.append(name)
        else:
            files.append(path)
    files += [name for name in libraries if name.startswith("/")]
    libraries = [name for name in libraries if "/" not in name]
    return Misses(tuple(dict.fromkeys(libraries)), tuple(dict.fromkeys(files)))


def log_text(log: Path) -> str:
    """Return a log's text, or "" if it is missing, a symlink or not a regular file."""
    return log.read_text(errors="replace") if log.is_file() and not log.is_symlink() else ""


def _absent(trace: str, asked: set[str]) -> Iterator[str]:
    """Yield the paths that strace saw missing, except those of searches for `asked` libraries.

    The loader's own log says how those searches ended.
    """
    absent = [posixpath.split(_unescaped(text)) for text in re.findall(_ABSENT, trace)]
    searched = {folder for folder, name in absent if name in asked}
    in_passing = re.compile(_SEARCHED_IN_PASSING)
    for folder, name in absent:
        path = posixpath.join(folder, name)
        if name not in asked and path not in searched and not in_passing.search(path):
            yield path


def _unescaped(path: str) -> str:
    raw = codecs.decode(path, "unicode_escape").encode("latin-1", "replace")
    return posixpath.normpath(os.fsdecode(raw))
