"""The directories on this machine that libraries may be taken from."""

import os
import re
from collections.abc import Iterable, Iterator, Mapping
from typing import NamedTuple

from wheelfix.errors import UsageError
from wheelfix.host.os_calls import split_directories
from wheelfix.host.paths import slashed
from wheelfix.resolving.context.system import Platform
from wheelfix.resolving.context.tree import Tree
from wheelfix.settings.options import Options


class SearchOrder(NamedTuple):
    """The directories on this machine in which a repair looks for libraries, grouped by source.

    Symlinks in them are not resolved, since an environment module's symlink outlives its target.
    """

    asked: tuple[str, ...]  # --lib-path
    library_path: tuple[str, ...]  # from the loader's variables, such as LD_LIBRARY_PATH
    # The part of `library_path` that is tried before a binary's search paths.
    overriding: tuple[str, ...]
    environment: tuple[str, ...]  # `library_path`, loaded environment modules and --ldpaths
    system: tuple[str, ...]  # what the target's loader searches by default
    last_resort: tuple[str, ...]  # `system` and the customary folders; empty if --ldpaths is given

    @property
    def offered(self) -> tuple[str, ...]:
        """The directories from --lib-path, environment variables and --ldpaths, in that order.

        Those that do not exist, and a toolkit's stubs/ folders, are left out.
        """
        return (*self.asked, *self.environment)


def is_stub_directory(directory: str) -> bool:
    """Return whether it is a toolkit's stubs/ folder, whose libraries are only for linking."""
    if "stubs" not in directory:
        return False
    return bool(re.search(r"(^|/)stubs(/lib(64)?)?$", slashed(os.path.normpath(directory))))


def find_search_order(
    options: Options, platform: Platform, environ: Mapping[str, str], with_modules: bool
) -> SearchOrder:
    """Collect the existing library directories from the options, the environment and the system.

    `with_modules` adds those of loaded environment modules and of the active conda environment.
    """
    if options.sysroot and not os.path.isdir(options.sysroot):
        raise UsageError(f"--sysroot {options.sysroot} is not a directory", "Check the path.")
    root = slashed(os.path.abspath(options.sysroot)).rstrip("/") if options.sysroot else ""
    system = _existing(platform.system_directories(root))
    last_resort = (*system, *_existing(platform.customary_directories(root)))
    environment = list(_listed_in(platform.path_variables(), environ))
    library_path = _existing(environment)
    overriding = _existing(_listed_in(platform.overriding_variables(), environ))
    if with_modules:
        environment += _module_directories(environ)
    if options.ldpaths is not None:
        environment += split_directories(options.ldpaths)
        last_resort = ()
    asked = []
    for given in options.lib_path:
        asked += [given] if os.path.isdir(given) else split_directories(given)
    return SearchOrder(
        _existing(asked), library_path, overriding, _existing(environment), system, last_resort
    )


def _listed_in(variables: Iterable[str], environ: Mapping[str, str]) -> Iterator[str]:
    for variable in variables:
        yield from split_directories(environ.get(variable, ""))


def _module_directories(environ: Mapping[str, str]) -> Iterator[str]:
    """Yield the library folders of loaded EasyBuild modules and of the active conda environment."""
    variables = [name for name in sorted(environ) if name.startswith("EBROOT")]
    for variable in (*variables, "CONDA_PREFIX"):
        if top := environ.get(variable):
            yield os.path.join(top, "lib")
            yield os.path.join(top, "lib64")


def _existing(directories: Iterable[str]) -> tuple[str, ...]:
    usable = []
    for directory in filter(os.path.isdir, directories):
        if not is_stub_directory(directory) and not is_stub_directory(os.path.realpath(directory)):
            usable.append(Tree({}).tidy(slashed(os.path.join(os.getcwd(), directory))))
    return tuple(dict.fromkeys(usable))
