"""What a Linux machine is known to have, by the policy and the manylinux or musllinux tag."""

import posixpath
import re
from collections.abc import Collection, Iterable, Sequence
from functools import cached_property

from wheelfix.formats.elf.image import GLIBC_SONAME
from wheelfix.model.binary import Image
from wheelfix.model.graph import Graph, Link
from wheelfix.names import matches_any
from wheelfix.resolving.context.context import Context
from wheelfix.resolving.context.system import Platform
from wheelfix.resolving.search.lookup import Lookup
from wheelfix.systems.linux import musl
from wheelfix.systems.linux.baselines import (
    FAMILIES,
    Baseline,
    baseline_for,
    baselines,
    is_portable,
    parse_linux_tag,
)
from wheelfix.systems.linux.directories import system_directories
from wheelfix.systems.linux.fit import Fit
from wheelfix.systems.linux.symbols import in_libc, in_python, is_libc, system_symbols


class LinuxPlatform(Platform):
    """The libraries that a user's Linux has, by the policy and by the package's tag."""

    def __init__(self, context: Context, libc: str) -> None:
        super().__init__(context)
        self.libc, self.family, self.arch = libc, FAMILIES[libc], context.system.archs[0]
        self.known: tuple[Baseline, ...] = ()  # the tags that a wheel could earn, oldest first
        self.asked: Baseline | None = None  # by --plat
        if context.policy.tags != "none":
            self._choose_baselines()
        self._provided: dict[str, bool] = {}
        self._fits: dict[Graph, Fit] = {}

    def _choose_baselines(self) -> None:
        self.known = baselines(self.family, self.arch)
        plat = parse_linux_tag(self.context.options.plat or "")
        if self.known and plat and plat.family == self.family and plat.arch in ("", self.arch):
            self.asked = baseline_for(plat, self.arch)
        if self.libc == "musl":
            # musl has no symbol versions, so nothing shows that a binary would run on an older one.
            self.known = (self.asked,) if self.asked else self.known[-1:]

    def path_variables(self) -> Sequence[str]:
        if self.context.options.ldpaths is None:
            return "AUDITWHEEL_LD_LIBRARY_PATH", "LD_LIBRARY_PATH"
        return ("AUDITWHEEL_LD_LIBRARY_PATH",)

    def overriding_variables(self) -> Sequence[str]:
        return self.path_variables() if self.libc == "musl" else ()

    def system_directories(self, sysroot: str) -> Iterable[str]:
        return system_directories(sysroot, self.arch, self.libc)

    def is_listed(self, name: str) -> bool:
        if self.libc == "musl" and re.fullmatch(musl.BUILT_IN, name):
            return True
        return "/" not in name and matches_any(name, self.context.policy.system_libraries)

    def provides(self, name: str) -> bool:
        if name not in self._provided:
            self._provided[name] = name in self._tag_libraries or self.is_listed(name)
        return self._provided[name]

    @cached_property
    def _tag_libraries(self) -> Collection[str]:
        if self.context.sees_this_machine or not self.known:
            return ()
        # Without --plat, a library that any tag provides raises the tag instead of being copied.
        return (self.asked or self.known[-1]).libraries

    def is_readable(self) -> bool:
        """Is the package for glibc, and does this machine or --sysroot have glibc for its CPU?"""
        if self.libc != "glibc":
            return False
        return self.context.in_system_directories(GLIBC_SONAME, self.arch) is not None

    def lacks(self, name: str, user: Image, own_build: Image) -> Collection[str]:
        listed = None if is_libc(name) else system_symbols(name, self.libc)
        if listed is None:
            return set()
        return (own_build.exports.keys() & user.import_names) - listed.keys()

    def uses_unlinked(self, link: Link, linked: Sequence[Link]) -> bool:
        user, image = link.user, link.user.image
        loaded = {user, *filter(None, (other.library for other in linked))}
        if link.library in loaded:
            return False
        if image.calls_dlopen and link.name in self.context.options.include:
            return True
        if self.context.dlopen_names.may_name(user, posixpath.basename(link.name)):
            return True
        offered = self._symbols_of(link)
        wanted = [s for s in image.imports if s.name in offered and not s.version]
        for binary in loaded:
            wanted = binary.image.leaves_undefined(wanted)
        return not all(in_python(s.name) or in_libc(s.name, self.libc) for s in wanted)

    def _symbols_of(self, link: Link) -> Collection[str]:
        if listed := system_symbols(link.name, self.libc):
            return listed
        # A library that is left to the user's machine may be on this one too, and can then be read.
        lookup = Lookup(self.context, link.name, link.requester)
        library = link.provider or next(lookup.on_machine(), None)
        return library.binary.image.exports if library else ()

    def is_portable(self) -> bool:
        return any(map(is_portable, self.context.contents.platforms))

    def is_for_one_site(self, platforms: Sequence[str]) -> bool:
        return any(tag.startswith("linux") for tag in platforms)

    def best_tag(self, graph: Graph) -> tuple[str, tuple[str, ...]]:
        fit = self.fit(graph)
        return fit.best.name if fit.best else f"linux_{self.arch}", fit.reasons()

    def fit(self, graph: Graph) -> Fit:
        """Return the `Fit` that says which platform tags suit the graph. It is cached by graph."""
        if graph not in self._fits:
            self._fits[graph] = Fit(self, graph)
        return self._fits[graph]


def linux(context: Context) -> LinuxPlatform:
    """Return `context.platform`, asserting for the type checker that it is a LinuxPlatform."""
    assert isinstance(context.platform, LinuxPlatform)
    return context.platform
