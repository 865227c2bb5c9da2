"""Find what a package that uses a GPU needs from this machine under --test."""

import glob
import os
import posixpath
from collections.abc import Iterable, Iterator, Mapping
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

from wheelfix.errors import DamagedBinaryError
from wheelfix.formats.reading import read_binary_file
from wheelfix.model.graph import Graph
from wheelfix.resolving.context.context import Context


class GpuAccess(NamedTuple):
    """The parts of this machine through which a process uses its GPUs."""

    devices: tuple[str, ...] = ()
    files: tuple[str, ...] = ()  # to be read only
    variables: Mapping[str, str] = {}


def gpu_access(context: Context, graph: Graph, installed: Iterable[Path]) -> GpuAccess:
    """Return the access to each kind of GPU that this machine has and that the package uses.

    The package uses one if it names a library with `devices` in libraries.toml, or if a binary in
    the folders `installed`, such as a requirement's, does.
    """
    families = [f for f in context.policy.libraries.with_devices if _existing(f.devices)]
    if not families:
        return GpuAccess()
    names = {*_named_by_the_package(context, graph), *_named_in(installed)}
    used = [f for f in families if any(f.has(posixpath.basename(name)) for name in names)]
    selecting = {name for family in used for name in family.device_variables}
    return GpuAccess(
        _existing(pattern for family in used for pattern in family.devices),
        _existing(pattern for family in used for pattern in family.device_files),
        {name: value for name, value in context.environ.items() if name in selecting},
    )


def _existing(patterns: Iterable[str]) -> tuple[str, ...]:
    paths = {path for pattern in patterns for path in glob.glob(pattern)}
    return tuple(sorted(filter(os.path.exists, paths)))


def _named_by_the_package(context: Context, graph: Graph) -> Iterator[str]:
    yield from (link.name for link in graph.links)
    yield from (name for names in graph.unopened.values() for name in names)
    yield from (call.name for _, call in context.contents.calls())


def _named_in(folders: Iterable[Path]) -> Iterator[str]:
    """Yield the name of each library in the folders, and the names that it needs or opens."""
    for path in (path for folder in folders for path in folder.rglob("*.so*")):
        if path.is_symlink() or not path.is_file():
            continue
        yield path.name
        with suppress(DamagedBinaryError):
            binary = read_binary_file(path, path.name)
            for image in binary.images if binary else ():
                yield from image.linkage.needed
                yield from (each.name for each in image.dlopen_names)
