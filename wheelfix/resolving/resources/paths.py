"""Find the files and folders of this machine that a library's strings name as its own."""

import glob
import os
import posixpath
import re
from collections.abc import Iterator
from functools import cached_property
from itertools import islice

from wheelfix.errors import SHORTAGES, if_readable
from wheelfix.grouping import grouped
from wheelfix.host.cache import HostCache
from wheelfix.host.paths import real_path, slashed
from wheelfix.host.related_packages import related_files
from wheelfix.model.graph import SharedObject
from wheelfix.names import family, matches_any
from wheelfix.resolving.context.context import Context
from wheelfix.resolving.context.tree import is_under
from wheelfix.resolving.resources.strings import PathText, may_call, path_texts, whole_strings
from wheelfix.settings.libraries import Family

# Files in these folders belong to each machine, so the user's own are the right ones. The exception
# is a library that is itself installed below one, as in /tmp/build.
_PER_MACHINE = ("/dev", "/proc", "/sys", "/tmp", "/var", "/run", "/etc", "/private", "/System")
_SYSTEM_PREFIXES = ("", "/usr", "/usr/local")
_STANDARD_FOLDERS = ("bin", "sbin", "include", "lib", "lib64", "libexec", "share", "etc", "var")
_NOT_READ_AT_RUN_TIME = (
    r"(?i).*(\.(c|cc|cpp|cxx|h|hh|hpp|hxx|inc|ipp|tcc|cu|cuh|f|f90|rs|go|m|mm|s|y|l|o|a|la|pc"
    r"|debug)|/(s?bin|include)(/.*)?)"
)
_IN_A_SOURCE_TREE = ("CMakeLists.txt", "CMakeCache.txt", "Makefile", "meson.build", "Cargo.toml")
_SAMPLES = 8


def files_in(place: str, strict: bool = False) -> Iterator[str]:
    """Yield the path of each regular file at or below `place`, following symlinks.

    With `strict`, a folder that may not be read is an error.
    """

    def on_error(error: OSError) -> None:
        if error.errno in SHORTAGES or (strict and isinstance(error, PermissionError)):
            raise error

    if os.path.isfile(place):
        yield place
    for top, folders, names in os.walk(place, onerror=on_error, followlinks=True):
        top, real = slashed(top), real_path(top)
        folders[:] = sorted(f for f in folders if not _leads_back(f"{top}/{f}", real, place))
        yield from filter(os.path.isfile, (f"{top}/{name}" for name in sorted(names)))


def _holds_the_main_file(table: Family, folder: str) -> bool:
    return bool(table.files and glob.glob(f"{glob.escape(folder)}/{table.files[0]}"))


def _leads_back(folder: str, real_parent: str, place: str) -> bool:
    """Return whether following a symlinked folder would walk in a circle."""
    target, above = real_path(folder), posixpath.dirname(folder)
    while is_under(above, place) and above != "/":
        if real_path(above) == target:
            return True
        above = posixpath.dirname(above)
    return is_under(real_parent, target)


def is_worth_shipping(path: str) -> bool:
    """Return whether a path that a program accessed may be data to put in the package.

    It must be a file or hold one. Left out are machine-specific places such as /etc and /proc,
    general folders such as /usr/share, sources, headers, and anything in bin/.
    """
    is_machine_specific = any(is_under(path, top) for top in _PER_MACHINE if top != "/tmp")
    parent, name = posixpath.split(path)
    is_general = name in _STANDARD_FOLDERS and parent.rstrip("/") in _SYSTEM_PREFIXES
    if is_machine_specific or is_general or parent == "/":
        return False
    return not re.fullmatch(_NOT_READ_AT_RUN_TIME, path) and _has_files(path)


def spellings(path: str) -> tuple[str, str]:
    """Return a path as given, and with its symlinks resolved."""
    return path, os.path.realpath(path)


class ResourcePaths:
    """Finds the plugins and data files that a library has on this machine, from its strings."""

    def __init__(self, context: Context, library: SharedObject) -> None:
        self._context, self._library = context, library
        self._host_cache = context.binary_cache.host_cache
        sysroot = os.path.realpath(context.options.sysroot or "/").rstrip("/")
        self._root = sysroot if is_under(library.path, sysroot or "/") else ""
        self._prefix = _install_prefix(library.directory)
        self._families = context.families_of(library)
        self._is_never_read = re.compile(_NOT_READ_AT_RUN_TIME).fullmatch

    def of(self, table: Family) -> list[str]:
        """Return the library's existing plugin and data paths that a policy entry describes.

        `table` is the entry of policies/libraries.toml, and its `places` are the path patterns.
        """
        found = [path for path in self._named if table.describes(path)]
        for pattern in table.places:
            if not pattern.startswith(("/", "*")):
                found += sorted(glob.glob(f"{glob.escape(self._library.directory)}/{pattern}"))
        found = [posixpath.normpath(path) for path in found if _has_files(path)]
        # An install prefix or a source tree may match by its name alone. Drop a folder if it only
        # encloses another match that holds the entry's main file.
        sure = [path for path in found if _holds_the_main_file(table, path)]
        around = {path for path in found if any(is_under(data, path) for data in sure)} - {*sure}
        return _outermost([path for path in found if path not in around])

    def unknown(self) -> list[str]:
        """Return the library's likely plugin and data paths that no policy entry describes.

        They are the existing paths that its strings name, and that seem to be part of its
        installation. General folders such as /usr/share, sources and the like are left out.
        """
        described = [place for table in self._families if table.places for place in self.of(table)]
        paths = [*self._named, *self._joined()]
        paths = [path for path in paths if self._may_matter(path) and _has_files(path)]
        paths = [p for p in paths if not any(overlap(p, other) for other in described)]
        return _outermost(self._belonging(paths))

    def _belonging(self, paths: list[str]) -> list[str]:
        """Return the paths that seem to be part of the library's installation.

        `_belongs` decides, from the system packages that own the first few files under each path.
        """
        samples = {p: [*map(os.path.realpath, islice(files_in(p), _SAMPLES))] for p in paths}
        files = [file for each in samples.values() for file in each]
        related = related_files(self._library.path, files, self._host_cache.owners)
        return [path for path in paths if self._belongs(path, [related[f] for f in samples[path]])]

    @cached_property
    def _named(self) -> list[str]:
        """The existing paths on this machine that the library's path-like strings may refer to."""
        library, cache = self._library, self._host_cache
        texts = cache.fact("paths", library.path, lambda: path_texts(library))
        paths = {posixpath.normpath(p): None for text in texts for p in self._paths_meant(text)}
        return list(dict.fromkeys(found for path in paths for found in _completed(path, cache)))

    def _paths_meant(self, text: PathText) -> Iterator[str]:
        first, *others = re.split("[:;]", text.rest)
        for path in (first, *others):
            if path.startswith("/") and not self._is_never_read(path):
                yield self._root + "/" + _fixed_part(path).lstrip("/")
        if not self._is_never_read(first):
            yield from self._relative_paths_meant(text.lead, _fixed_part(first))

    def _relative_paths_meant(self, lead: str, rest: str) -> Iterator[str]:
        """Yield the absolute paths, if any, that a library may build from a relative path string.

        `lead` is the text before the first slash, such as "share", "${prefix}" or "%s", and `rest`
        is the remainder. A path that starts with a variable, share/, lib/ or libexec/ is put under
        the install prefix. One that starts with a variable, or any path if the library may call
        dladdr to locate itself, is put under the library's folder.
        """
        is_filled_in = not lead or lead.startswith(("$", "%"))
        relative = rest if is_filled_in else f"/{lead}{rest}"
        if lead.startswith("$") or relative.split("/")[1:2] in (["share"], ["lib"], ["libexec"]):
            yield self._prefix + relative
        if lead.startswith("$") or self._knows_where_it_is:
            yield self._library.directory + relative

    @cached_property
    def _knows_where_it_is(self) -> bool:
        return may_call(self._library, "dladdr")

    def _joined(self) -> Iterator[str]:
        """Yield paths that the library may join from two of its strings, as /opt/x/share and "db".

        The first string is a folder that `_is_general` accepts, and the second is a name in it.
        """
        for folder in filter(self._is_general, self._named):
            if self._is_shared_prefix and os.path.realpath(folder) != self._library.directory:
                continue  # in a folder like /usr/share, almost any word would match a name
            names = [n for n in self._context.tree.names_in(folder) if n not in _STANDARD_FOLDERS]
            if self._is_shared_prefix:
                distinctive = filter(self._is_distinctive, names)
                names = [name for name in distinctive if os.path.isdir(f"{folder}/{name}")]
            stems = {name: name.partition(".")[0] for name in names}
            held = whole_strings(self._library, {*names, *stems.values()} - {""})
            yield from (f"{folder}/{name}" for name in names if held & {name, stems[name]})

    def _is_distinctive(self, name: str) -> bool:
        """Return whether a name has a non-letter in it, or is part of the library's file name.

        A plain word, such as "locale", might be in the strings of any library.
        """
        return not name.isalpha() or name in self._library.file_name

    @cached_property
    def _is_shared_prefix(self) -> bool:
        is_the_systems = self._prefix.removeprefix(self._root) in _SYSTEM_PREFIXES
        return is_the_systems or os.path.isdir(f"{self._prefix}/conda-meta")

    def _is_general(self, path: str) -> bool:
        """Return whether a folder serves more than this library, as /usr/share or a prefix does."""
        if is_under(self._library.path, os.path.realpath(path)):
            return os.path.isdir(path) and is_under(os.path.realpath(path), self._prefix or "/")
        parent, name = posixpath.split(path)
        is_ours = self._is_shared_prefix and parent == self._prefix
        is_the_systems = parent.rstrip("/").removeprefix(self._root) in _SYSTEM_PREFIXES
        return name in _STANDARD_FOLDERS and (is_ours or is_the_systems)

    def _may_matter(self, path: str) -> bool:
        """Return whether a path could be the library's own plugins or data, judging by its kind."""
        if is_under(self._library.path, os.path.realpath(path)) or self._is_general(path):
            return False
        ignored = [pattern for table in self._families for pattern in table.ignores]
        if any(matches_any(each.removeprefix(self._root), ignored) for each in spellings(path)):
            return False
        if self._is_never_read(path) or self._is_machine_specific(path):
            return False
        is_source = any(os.path.exists(f"{path}/{name}") for name in _IN_A_SOURCE_TREE)
        return not is_source and not self._is_for_the_loader(path)

    def _is_machine_specific(self, path: str) -> bool:
        shared = posixpath.commonpath([path, self._library.label]).removeprefix(self._root)
        for top in _PER_MACHINE:
            if is_under(path.removeprefix(self._root), top):
                return not shared.startswith(f"{top}/")
        return False

    def _is_for_the_loader(self, path: str) -> bool:
        """Return whether a path names a shared library that other rules cover, and so no plugin.

        That is one which this library needs, one with the same stem, a system library or a driver.
        """
        context, name = self._context, posixpath.basename(path)
        if not context.naming.is_library(name):
            return False
        is_sibling = family(name) == family(self._library.file_name)
        is_needed = name in map(posixpath.basename, self._library.image.linkage.needed)
        return is_sibling or is_needed or context.platform.provides(name) or context.is_driver(name)

    def _belongs(self, path: str, related: list[bool | None]) -> bool:
        """Return whether a path is taken to be part of the library's installation.

        A path under an install prefix that the library has to itself always is. For any other,
        `related` decides, with one value for each of a few files under the path. One True is
        enough: the file's system package is the library's, or is related to it. So is one None: no
        system package owns the file or the library.
        """
        if any(related):
            return True
        if not self._is_shared_prefix and is_under(os.path.realpath(path), self._prefix):
            return True
        return None in related


def _install_prefix(directory: str) -> str:
    """Return the install prefix of a library directory, such as /usr for /usr/lib64.

    One folder below lib/ is allowed. Any other directory is returned unchanged.
    """
    above = re.fullmatch(r"(.*)/lib(?:32|64)?(?:/[^/]+)?", directory)
    return above[1] if above else directory


def _fixed_part(path: str) -> str:
    """Return the folder before the placeholder in a format string; any other path unchanged."""
    head, placeholder, _ = path.replace("{", "%").partition("%")
    return posixpath.dirname(head) if placeholder and not os.path.lexists(path) else path


def _completed(path: str, host_cache: HostCache) -> Iterator[str]:
    """Yield `path` if it exists, and the files that add an extension to it, as x.db does to x."""
    folder, name = posixpath.split(path)
    if os.path.exists(path):
        yield path
    if folder != "/" and "." not in name:
        with if_readable():
            by_stem = host_cache.fact("stems", folder, lambda: _names_by_stem(folder))
            yield from filter(os.path.isfile, (f"{folder}/{n}" for n in by_stem.get(name, ())))


def _names_by_stem(folder: str) -> dict[str, list[str]]:
    return grouped(sorted(os.listdir(folder)), lambda name: name.rpartition(".")[0])


def _has_files(place: str) -> bool:
    return any(files_in(place))


def overlap(one: str, other: str) -> bool:
    """Return whether one path is the other or lies below it, once symlinks are resolved."""
    one, other = os.path.realpath(one), os.path.realpath(other)
    return is_under(one, other) or is_under(other, one)


def _outermost(paths: list[str]) -> list[str]:
    by_real: dict[str, str] = {}
    for path in paths:
        by_real.setdefault(os.path.realpath(path), path)
    return [
        path
        for real, path in by_real.items()
        if not any(real.startswith(f"{other}/") for other in by_real)
    ]
