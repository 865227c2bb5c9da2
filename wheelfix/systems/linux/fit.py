"""Which manylinux and musllinux tags are true of a package, and why the others are not."""

from collections.abc import Iterator
from functools import cached_property
from typing import TYPE_CHECKING, NamedTuple

from wheelfix.formats.elf.image import elf
from wheelfix.model.graph import Graph, Link, Location
from wheelfix.model.report import Route
from wheelfix.names import version_key
from wheelfix.systems.linux.baselines import (
    Baseline,
    LinuxTag,
    baseline_for,
    glibc_release,
    parse_linux_tag,
)
from wheelfix.systems.linux.needs import Need, UnstatedNeeds

if TYPE_CHECKING:
    from wheelfix.systems.linux.platform import LinuxPlatform


class TagViolation(NamedTuple):
    """Why a platform tag is wrong for a package, such as "it holds nothing for aarch64"."""

    why: str
    already: bool = True  # False where only the repair would make the tag untrue


def newest_first(needs: list[Need]) -> list[Need]:
    """Return the requirements sorted by version, such as GLIBC_2.28 before GLIBC_2.17."""
    return sorted(
        needs, key=lambda n: glibc_release(n.version) or version_key(n.version), reverse=True
    )


def system_links(graph: Graph) -> list[Link]:
    """Return each dependency that a binary of the repaired package has on a system library."""
    return [link for link in graph.shipped_links if link.route is Route.SYSTEM]


class Fit:
    """Compares what a Linux package needs from the system with what each tag promises."""

    def __init__(self, platform: "LinuxPlatform", graph: Graph) -> None:
        self._platform, self._context, self._graph = platform, platform.context, graph
        self._unmet: dict[str, list[Need]] = {}
        self._links = system_links(graph)
        self.unstated = UnstatedNeeds(graph, platform.libc)

    def unmet_needs(self, baseline: Baseline) -> list[Need]:
        """Return the system libraries, symbols and versions that the tag lacks, newest first.

        Only those that the package needs are listed. `baseline` is what the tag promises.
        """
        if baseline.name not in self._unmet:
            found = [n for n in self.unstated.certain if not baseline.provides(n.version)]
            for link in self._links:
                found += self._unmet_by_link(link, baseline)
            self._unmet[baseline.name] = newest_first(found)
        return self._unmet[baseline.name]

    def _unmet_by_link(self, link: Link, baseline: Baseline) -> Iterator[Need]:
        user, name, image = link.user, link.name, elf(link.user)
        if name not in baseline.libraries and not self._is_on_every_machine(name):
            yield Need(user, name)
            return
        # Compilers' runtime libraries have always used ld.so's GLIBC_PRIVATE symbols, so those are
        # allowed in the package's own files.
        may_be_private = name.startswith("ld") and user.in_package
        for version in image.versions_needed.get(name, ()):
            is_tolerated = may_be_private and "PRIVATE" in version
            if not is_tolerated and not baseline.provides(version):
                yield Need(user, name, version)
        if forbidden := baseline.forbidden.get(name):
            too_new = (n for n in self.unstated.certain if not baseline.provides(n.version))
            listed_already = {need.symbol for need in too_new if need.binary is user}
            for symbol in sorted((forbidden & image.import_names) - listed_already):
                yield Need(user, name, symbol=symbol)

    def _is_on_every_machine(self, name: str) -> bool:
        # A site's policy may list system libraries that other machines lack, so under such a policy
        # only libc and its loader are taken for granted.
        if self._context.sees_this_machine:
            return name.startswith(("ld", "libc."))
        return self._platform.is_listed(name)

    @cached_property
    def best(self) -> Baseline | None:
        """The oldest tag, as a Baseline, that has all that the package needs, or None if none does.

        It is also None if the package loads a library that only this machine has.
        """
        if self._depends_on_site:
            return None
        return next((b for b in self._candidates() if not self.unmet_needs(b)), None)

    def _candidates(self) -> Iterator[Baseline]:
        """Yield the known baselines, oldest first, then one more if a newer glibc is needed."""
        known = self._platform.known
        yield from known
        if known and self._platform.libc == "glibc":
            releases = (glibc_release(need.version) for need in self.unmet_needs(known[-1]))
            if newest := max(releases, default=()):
                arch = self._platform.arch
                yield baseline_for(LinuxTag(self._platform.family, newest, arch), arch)

    def reasons(self) -> tuple[str, ...]:
        """Return up to ten texts, each "NEED in FILE", that say why the tag cannot be older.

        The needs are those that the next older baseline than `best` does not meet. If `best` is
        None or newer than all known baselines, the newest known one is used.
        """
        known = self._platform.known
        older = known[: known.index(self.best)] if self.best in known else known
        found = self.unmet_needs(older[-1]) if older else []
        return tuple(dict.fromkeys(f"{s} in {s.binary.label}" for s in found))[:10]

    @cached_property
    def _depends_on_site(self) -> bool:
        """Does the package load a library from this machine, other than a system library?

        That can be so only under a policy such as `local`, and it rules out every portable tag.
        """
        if not self._context.sees_this_machine:
            return False
        from_site = (link for link in self._graph.shipped_links if link.leads_to(Location.SITE))
        return any(link.route is not Route.SYSTEM for link in from_site)

    def violation(self, text: str) -> TagViolation | None:
        """Return why the platform tag `text` is wrong for the package, or None if it fits."""
        tag = parse_linux_tag(text)
        if tag is None:
            return TagViolation(f"it holds binaries for Linux {self._platform.arch}")
        if tag.family == "linux":
            return None
        if tag.arch != self._platform.arch:
            is_held = any(image.arch == tag.arch for image in self._context.contents.images())
            return None if is_held else TagViolation(f"it holds nothing for {tag.arch}")
        if tag.family != self._platform.family:
            return self._for_the_other_libc()
        if self._depends_on_site:
            return TagViolation("it uses this site's libraries")
        return self._too_old(tag) if self._platform.known else None

    def _for_the_other_libc(self) -> TagViolation | None:
        """Return why a musllinux tag is wrong for a glibc package, or the reverse.

        Return None if no binary uses a libc, since a static program runs with either.
        """
        user = next((binary for binary in self._graph.shipped if elf(binary).libc), None)
        return TagViolation(f"{user.label} needs {self._platform.libc}") if user else None

    def _too_old(self, tag: LinuxTag) -> TagViolation | None:
        found = self.unmet_needs(baseline_for(tag, tag.arch))
        if not found:
            return None
        worst = min(found, key=lambda need: need.binary.is_copy)
        why = f"{worst.binary.label} needs {worst}"
        if worst.binary.is_copy:
            return TagViolation(f"once it is copied in, {why}", already=False)
        return TagViolation(why)
