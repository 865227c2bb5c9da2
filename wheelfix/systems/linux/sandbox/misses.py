"""Read from the loader's and strace's logs what a run looked for in vain."""

import codecs
import os
import posixpath
from collections.abc import Iterable, Iterator
from pathlib import Path

from wheelfix.model.load_test import Misses
from wheelfix.patterns import lazy_pattern

# Each call that names a file and fails, in any process.
STRACE_OPTIONS = ("-f", "-qq", "-Z", "-s", "4096", "-e", "trace=file")
_ASKED = lazy_pattern(r"\bfile=(\S+) \[\d+\];\s+(?:needed|dynamically loaded) by")
_MAPPED = lazy_pattern(r"\bfile=(\S+) \[\d+\];\s+generating link map")
_ABSENT = lazy_pattern(r'"(/(?:[^"\\]|\\.)*)".* = -1 ENOENT')
_LIBRARY_FOLDERS = lazy_pattern(r"(/usr)?(/local)?/lib(64)?(/[\w-]+-linux-\w+)?")
# Each search of the loader passes through these.
_SEARCHED_IN_PASSING = lazy_pattern(r"/(tls|glibc-hwcaps|x86_64|haswell|avx512_1)(/|$)")


def read_misses(loader_logs: Iterable[Path], trace: Path) -> Misses:
    asked, libraries, files = set(), [], []
    for log in map(_text, loader_logs):
        names, mapped = _ASKED.findall(log), set(_MAPPED.findall(log))
        asked.update(names)
        libraries += [name for name in names if name not in mapped]
    absent = [posixpath.split(path) for path in _absent(_text(trace))]
    searched = {folder for folder, name in absent if name in asked}
    for folder, name in absent:
        path = posixpath.join(folder, name)
        if name in asked or path in searched or _SEARCHED_IN_PASSING.search(path):
            continue  # the loader's own log says how that search ended
        if _LIBRARY_FOLDERS.fullmatch(folder) and ".so" in name:
            libraries.append(name)
        else:
            files.append(path)
    files += [name for name in libraries if name.startswith("/")]
    libraries = [name for name in libraries if "/" not in name]
    return Misses(tuple(dict.fromkeys(libraries)), tuple(dict.fromkeys(files)))


def _text(log: Path) -> str:
    """The run could have put anything at that path."""
    return log.read_text(errors="replace") if log.is_file() and not log.is_symlink() else ""


def _absent(trace: str) -> Iterator[str]:
    for escaped in _ABSENT.findall(trace):
        raw = codecs.decode(escaped, "unicode_escape").encode("latin-1", "replace")
        yield posixpath.normpath(os.fsdecode(raw))
