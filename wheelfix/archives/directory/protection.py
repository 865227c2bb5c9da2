"""Refuse to change a package cache, a frozen conda environment or an externally managed Python."""

import configparser
import json
import os
import re
from collections.abc import Iterable, Iterator, Mapping
from contextlib import suppress
from pathlib import Path

from wheelfix.archives.directory.markers import (
    CONDA_META,
    PYVENV,
    environment_around,
    package_cache_around,
)
from wheelfix.errors import UsageError, if_readable
from wheelfix.host.os_calls import open_regular
from wheelfix.settings.options import Options

_MANAGED = "EXTERNALLY-MANAGED"
_LONGEST_MARKER, _LONGEST_MESSAGE = 1 << 20, 2000


class Protection:
    """Refuses to repair a package cache, a frozen environment or an externally managed Python.

    --override-frozen lifts the second refusal, and --break-system-packages the third.
    """

    def __init__(self, options: Options, environ: Mapping[str, str]) -> None:
        self._options, self._environ = options, environ
        self._unmanaged: set[Path] = set()

    def require_unprotected(self, path: Path) -> None:
        """Raise UsageError for a path in a package cache, frozen environment or managed Python.

        "Frozen" is as in conda's CEP 22, and "managed" as in PEP 668. Options can lift those two.
        """
        if cache := package_cache_around(path):  # no option lifts this
            raise UsageError(
                f"it would change the package cache {cache}, which every environment shares",
                "Repair a copy, or the environment that the package is installed in.",
            )
        self.require_not_frozen(path)
        self.require_not_managed([path])

    def require_not_frozen(self, folder: Path) -> None:
        """Raise UsageError if the folder is in a conda environment that is frozen (CEP 22).

        Only the innermost environment around the folder counts. Nothing is raised for a folder
        below that environment's conda-bld, or under --override-frozen.
        """
        prefix = environment_around(folder)
        if self._options.override_frozen or not prefix:
            return
        # conda-build works below the base environment, but its files are no part of it.
        is_a_build = folder.is_relative_to(prefix / "conda-bld")
        marker = prefix / CONDA_META / "frozen"
        if os.path.lexists(marker) and not is_a_build:
            raise UsageError(
                f"the conda environment {prefix} is frozen{_quoted(_frozen_message(marker))}",
                "Repair a clone of it, or pass --override-frozen at your own risk.",
            )

    def require_not_managed(self, paths: Iterable[Path]) -> None:
        """Raise UsageError if any path belongs to an externally managed Python (PEP 668).

        Under --break-system-packages, nothing is raised.
        """
        if self._options.break_system_packages:
            return
        for marker in filter(None, map(self._marker_for, paths)):
            message = _managed_message(marker, self._environ)
            raise UsageError(
                f"the Python of {marker.parent} is externally managed{_quoted(message)}",
                "Repair a virtual environment, or pass --break-system-packages at your own risk.",
            )

    def _marker_for(self, path: Path) -> Path | None:
        """Return the EXTERNALLY-MANAGED file that covers a path, if there is one.

        The marker covers Python's executable, libpython, and folders such as lib/python3.13. It
        does not cover the rest of a prefix like /usr, or a virtual environment's own folders.
        """
        if re.match(r"(lib)?(python|pypy)(\d|\.|$)", path.name) and os.path.isfile(path):
            is_in_a_folder = re.fullmatch(r"bin|lib\d*", path.parent.name)
            prefix = path.parent.parent if is_in_a_folder else path.parent
            if prefix != prefix.parent and (marker := next(_markers_in(prefix, "*"), None)):
                return marker
        for folder in (path, *path.parents):
            if folder in self._unmanaged or os.path.isfile(folder / PYVENV):
                break
            if marker := _marker_of_library(folder):
                return marker
            self._unmanaged.add(folder)
        return None


def _marker_of_library(folder: Path) -> Path | None:
    """Return the EXTERNALLY-MANAGED file for a folder such as lib/python3.13, if any.

    A folder that holds only site packages, such as /usr/local/lib/python3.13, gets the marker of
    the Python installation that imports from it.
    """
    if folder.name == "DLLs":
        folder = folder.with_name("Lib")
    if not re.fullmatch(r"(python|pypy)3(\.\d+t?)?|Lib", folder.name):
        return None
    if os.path.isfile(folder / _MANAGED):
        return folder / _MANAGED
    prefix = folder.parent.parent
    is_own_installation = os.path.isfile(folder / "os.py") or os.path.isfile(prefix / PYVENV)
    if is_own_installation or not folder.parent.name.startswith("lib"):
        return None
    # Debian and Fedora have site directories in /usr/local, and Homebrew links to its program.
    program = Path(os.path.realpath(prefix / "bin" / folder.name))
    prefixes = [prefix, program.parent.parent]
    if prefix.match("usr/local"):
        prefixes.append(prefix.parent)
    pattern = "python3.*" if folder.name == "python3" else folder.name
    return next((marker for each in prefixes for marker in _markers_in(each, pattern)), None)


def _markers_in(prefix: Path, pattern: str) -> Iterator[Path]:
    yield from prefix.glob(f"lib*/{pattern}/{_MANAGED}")
    yield from prefix.glob(f"Lib/{_MANAGED}")


def _text_of(marker: Path) -> str:
    """Return the text of an EXTERNALLY-MANAGED or conda `frozen` file, or "" if unreadable."""
    with if_readable(), open_regular(marker) as file:
        data = file.read(_LONGEST_MARKER)
        return data.decode(json.detect_encoding(data), "replace")
    return ""


def _frozen_message(marker: Path) -> str:
    text = _text_of(marker)
    with suppress(ValueError, RecursionError):
        document = json.loads(text)
        return str(document.get("message") or "") if isinstance(document, dict) else text
    return text


def _managed_message(marker: Path, environ: Mapping[str, str]) -> str:
    parser = configparser.ConfigParser(interpolation=None, strict=False)
    with suppress(configparser.Error):
        parser.read_string(_text_of(marker))
    if not parser.has_section("externally-managed"):
        return ""
    locale = environ.get("LC_ALL") or environ.get("LC_MESSAGES") or environ.get("LANG", "")
    language = re.split("[.@]", locale)[0]
    keys = (f"Error-{language}", f"Error-{re.split('[-_]', language)[0]}", "Error")
    return next(filter(None, map(parser["externally-managed"].get, keys)), "")


def _quoted(message: str) -> str:
    words = " ".join(message.split())[:_LONGEST_MESSAGE]
    return f' ("{words}")' if words else ""
