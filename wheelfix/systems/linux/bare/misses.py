"""Read from the loader's and strace's logs what a run looked for in vain."""

import codecs
import os
import posixpath
import re
from collections.abc import Iterable, Iterator

from wheelfix.model.trial import Misses

_ASKED = re.compile(r"\bfile=(\S+) \[\d+\];\s+(?:needed|dynamically loaded) by")
_MAPPED = re.compile(r"\bfile=(\S+) \[\d+\];\s+generating link map")
_ABSENT = re.compile(r'"(/(?:[^"\\]|\\.)*)".* = -1 ENOENT')
_LIBRARY_FOLDERS = re.compile(r"(/usr)?(/local)?/lib(64)?(/[\w-]+-linux-\w+)?")
# Each search of the loader passes through these.
_SEARCHED_IN_PASSING = re.compile(r"/(tls|glibc-hwcaps|x86_64|haswell|avx512_1)(/|$)")


def read_misses(loader_logs: Iterable[str], trace: str) -> Misses:
    libraries, files = [], []
    for log in loader_logs:
        mapped = set(_MAPPED.findall(log))
        libraries += [name for name in _ASKED.findall(log) if name not in mapped]
    for path in _absent(trace):
        folder, name = posixpath.split(path)
        if _LIBRARY_FOLDERS.fullmatch(folder) and ".so" in name:
            libraries.append(name)
        elif not _SEARCHED_IN_PASSING.search(path):
            files.append(path)
    files += [name for name in libraries if name.startswith("/")]
    names = (name for name in libraries if "/" not in name)
    return Misses(tuple(dict.fromkeys(names)), tuple(dict.fromkeys(files)))


def _absent(trace: str) -> Iterator[str]:
    for escaped in _ABSENT.findall(trace):
        raw = codecs.decode(escaped, "unicode_escape").encode("latin-1", "replace")
        yield posixpath.normpath(os.fsdecode(raw))
