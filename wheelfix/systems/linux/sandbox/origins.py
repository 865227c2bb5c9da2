"""Make $ORIGIN work for the programs in a --test sandbox that has no /proc.

A loader learns a program's directory from /proc/self/exe. So in the root's copy of the program,
$ORIGIN is replaced by the path of a symlink to that directory. The path is just as long, so no byte
moves.
"""

import os
import re
from collections.abc import Iterator
from pathlib import Path

from wheelfix.systems.linux.sandbox.library_dirs import image_of

_ORIGIN = rb"\$ORIGIN|\$\{ORIGIN\}"


def spell_out_origins(top: Path) -> None:
    """Replace $ORIGIN in each program under `top` by a fixed path to the program's directory."""
    (links := top / "o").mkdir(exist_ok=True)
    for program, entries in list(_programs_with_an_origin(top)):
        link = links / f"{len(os.listdir(links)):04x}"
        link.symlink_to("/" / program.parent.relative_to(top))
        data = program.read_bytes()
        for entry in entries:
            data = data.replace(entry, _with_origin(entry, b"/o/" + link.name.encode()))
        program.chmod(0o755)
        program.write_bytes(data)


def _with_origin(entry: bytes, origin: bytes) -> bytes:
    return re.sub(_ORIGIN, lambda word: origin.ljust(len(word[0]), b"/"), entry)


def runnable_files(top: Path) -> Iterator[Path]:
    """Yield the executable files under `top`, without symlinks and those named like libraries."""
    for folder, _, names in os.walk(top):
        for path in (Path(folder, name) for name in names if ".so" not in Path(name).suffixes):
            if not path.is_symlink() and path.stat().st_mode & 0o100:
                yield path


def _programs_with_an_origin(top: Path) -> Iterator[tuple[Path, list[bytes]]]:
    for path in runnable_files(top):
        image = image_of(str(path))
        if image and image.linkage.interpreter:
            entries = map(os.fsencode, (*image.linkage.search_paths, *image.linkage.needed))
            if relative := [entry for entry in entries if re.search(_ORIGIN, entry)]:
                yield path, relative
