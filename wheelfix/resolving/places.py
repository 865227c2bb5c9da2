"""The directories on this machine that libraries may be taken from."""

import glob
import os
import re
from collections.abc import Iterable, Iterator, Mapping
from contextlib import suppress
from dataclasses import dataclass

from wheelfix.errors import UsageError
from wheelfix.model.binary import Format
from wheelfix.platforms.cpus import CPUS
from wheelfix.platforms.target import Target
from wheelfix.resolving.tree import Tree
from wheelfix.settings.options import Options


@dataclass(frozen=True)
class Places:
    """Each as the site spells it: a module's symlink outlives what it points to."""

    asked: tuple[str, ...]  # --lib-path
    library_path: tuple[str, ...]  # what the loader itself is told, as by LD_LIBRARY_PATH
    environment: tuple[str, ...]  # those, and more that hold libraries
    system: tuple[str, ...]  # what the target's loader searches unasked
    last_resort: tuple[str, ...]  # the system's, unless --ldpaths replaces them


def is_stub_directory(directory: str) -> bool:
    """Toolkits keep libraries there that exist only to be linked against."""
    return bool(re.search(r"(^|/)stubs(/lib(64)?)?$", os.path.normpath(directory)))


def was_built_for(loader: str, sysroot: str) -> bool:
    """Are the sysroot's directories among those that are compiled into a dynamic loader?"""
    with suppress(FileNotFoundError), open(loader, "rb") as file:
        code = file.read()
        spellings = (spell(sysroot).rstrip("/") for spell in (os.path.abspath, os.path.realpath))
        return any(os.fsencode(f"{top}/lib") in code for top in spellings)
    return False


def find_places(
    options: Options, target: Target, environ: Mapping[str, str], modules: bool
) -> Places:
    """`modules` adds the directories of loaded environment modules."""
    if options.sysroot and not os.path.isdir(options.sysroot):
        raise UsageError(f"--sysroot {options.sysroot} is not a directory", "Check the path.")
    root = os.path.abspath(options.sysroot).rstrip("/") if options.sysroot else ""
    if target.format is Format.MACHO:
        variables = ["DYLD_LIBRARY_PATH", "DYLD_FRAMEWORK_PATH", "DYLD_FALLBACK_LIBRARY_PATH"]
        system: tuple[str, ...] = ()
        last_resort = _existing([f"{root}/usr/local/lib"])
    else:
        variables = ["AUDITWHEEL_LD_LIBRARY_PATH"] + ["LD_LIBRARY_PATH"] * (options.ldpaths is None)
        system = last_resort = _existing(_system_directories(root, target))
    environment = [d for variable in variables for d in environ.get(variable, "").split(":")]
    library_path = _existing(environment)
    if modules:
        roots = [environ[name] for name in sorted(environ) if name.startswith("EBROOT")]
        roots += [environ.get("CONDA_PREFIX", "")]
        environment += [os.path.join(top, lib) for top in roots if top for lib in ("lib", "lib64")]
    if options.ldpaths is not None:
        environment, last_resort = [*environment, *options.ldpaths.split(":")], ()
    asked = [part for d in options.lib_path for part in ([d] if os.path.isdir(d) else d.split(":"))]
    return Places(_existing(asked), library_path, _existing(environment), system, last_resort)


def _existing(directories: Iterable[str]) -> tuple[str, ...]:
    found = filter(os.path.isdir, directories)
    usable = (d for d in found if not any(map(is_stub_directory, (d, os.path.realpath(d)))))
    return tuple(dict.fromkeys(Tree({}).tidy(os.path.join(os.getcwd(), d)) for d in usable))


def _system_directories(root: str, target: Target) -> Iterator[str]:
    cpu = CPUS.get(target.archs[0])
    if target.libc == "musl":
        listed = _words(f"{root}/etc/ld-musl-{cpu.musl if cpu else ''}.path")
        directories = [d for word in listed for d in word.split(":")]
        directories = directories or ["/lib", "/usr/local/lib", "/usr/lib"]
    else:
        directories = list(_configured(root, "/etc/ld.so.conf", set()))
        suffixes = [f"/{cpu.multiarch}", *["64"] * cpu.wide] if cpu else []
        directories += [f"{lib}{end}" for end in (*suffixes, "") for lib in ("/lib", "/usr/lib")]
    return (_rooted(root, directory) for directory in directories)


def _rooted(root: str, path: str) -> str:
    # A compatibility layer writes its own prefix in its configuration; a cross sysroot does not.
    return path if path.startswith(f"{root}/") else root + path


def _configured(root: str, file: str, seen: set[str]) -> Iterator[str]:
    path = os.path.realpath(_rooted(root, file))
    if path in seen:
        return
    seen.add(path)
    words = iter(_words(path))
    for word in words:
        if word == "include":
            pattern = os.path.join(os.path.dirname(file), next(words, ""))
            for included in sorted(glob.glob(_rooted(root, pattern))):
                yield from _configured(root, included, seen)
        elif word.startswith("/"):
            yield word


def _words(path: str) -> list[str]:
    try:
        with open(path, errors="surrogateescape") as file:
            return [word for line in file for word in line.partition("#")[0].split()]
    except OSError:
        return []
