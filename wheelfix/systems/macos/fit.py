"""The tags that a macOS package has, those that were asked for, and those its binaries allow."""

from functools import cached_property

from wheelfix.formats.macho.image import macho
from wheelfix.model.fixes import Retag
from wheelfix.model.graph import Graph, SharedObject
from wheelfix.names import dotted, listing, version_key
from wheelfix.resolving.context.context import Context
from wheelfix.systems.macos.symbols import Version, newer_than_itself
from wheelfix.systems.macos.tags import MacTag, earned_tag, parse_mac_tag, tag_version


class Fit:
    """Compares a macOS package's tags with the CPUs and minimum macOS versions of its binaries."""

    def __init__(self, context: Context, graph: Graph) -> None:
        self._context = context
        self.has_tags = context.traits.has_tags and bool(context.files.own)
        self.claimed = [tag for tag in map(parse_mac_tag, context.contents.platforms) if tag]
        self.asked = parse_mac_tag(context.options.plat or "")
        slices = {binary.image.arch for binary in context.files.own}
        # CPUs with a binary
        self.held = tuple(arch for arch in context.system.archs if arch in slices)
        self.minimums: dict[SharedObject, Version] = {}
        # The imports that make a binary need a newer macOS than it is marked for, newest first.
        self.new_symbols: dict[SharedObject, dict[str, Version]] = {}
        for binary in graph.shipped:
            if symbols := newer_than_itself(graph, binary):
                self.new_symbols[binary], self.minimums[binary] = symbols, max(symbols.values())
            elif minimum := macho(binary).minimum_os:
                self.minimums[binary] = minimum

    @cached_property
    def required(self) -> MacTag | None:
        """A tag for --require-target-macos-version, or else that of --plat; None with neither."""
        if version := self._context.options.require_target_macos_version:
            major, minor, *_ = *version_key(version), 0
            return MacTag((major, minor), self._context.system.archs)
        return self.asked

    def best(self) -> tuple[str, tuple[str, ...]]:
        """Return the oldest tag that the binaries allow, and up to ten reasons for its version.

        A reason reads like "macOS 12.0 in libfoo.dylib".
        """
        best = self._earned(self.held)
        reasons = [
            f"macOS {dotted(minimum)} in {binary.label}{self.because(binary)}"
            for binary, minimum in self.minimums.items()
            if tag_version(minimum) == best.version
        ]
        return str(best), tuple(reasons[:10])

    def because(self, binary: SharedObject) -> str:
        """Return " for SYMBOL" if imports set a binary's minimum macOS, and otherwise ""."""
        symbols = self.new_symbols.get(binary, {})
        newest = [name for name, age in symbols.items() if age == self.minimums[binary]]
        return f" for {listing(newest, 2)}" if newest else ""

    @cached_property
    def wanted(self) -> tuple[str, ...]:
        """The tags that a repair writes: `true_tags`, raised to the required macOS version.

        As in delocate, a required version becomes the tag even if the binaries run on an older one.
        """
        return self.true_tags(self.required.version if self.required else (0, 0))

    @property
    def retag(self) -> tuple[Retag, ...]:
        """The fix that writes the `wanted` tags, in a tuple of one.

        The tuple is empty if the package has no tags or no binaries, or if the options forbid
        changing the tags.
        """
        return (Retag(self.wanted),) if self.has_tags and self._context.options.update_tags else ()

    def true_tags(self, floor: Version = (0, 0)) -> tuple[str, ...]:
        """Return the tag of --plat, or else the wheel's own tags, corrected to fit the binaries.

        Each loses the CPUs that no binary has, and its version is raised to what the binaries need
        and to `floor`. It is never lowered, since a wheel may need a newer macOS for other reasons.
        """
        starts = [self.asked] if self.asked else self.claimed or [self._earned(self.held)]
        wanted = set()
        for tag in starts:
            if archs := tuple(arch for arch in tag.archs if arch in self.held):
                version = max(self._raised(tag.version, archs), floor)
                wanted.add(str(MacTag(tag_version(version), archs)))
        return tuple(sorted(wanted)) or (str(self._earned(self.held)),)

    def _raised(self, version: Version, archs: tuple[str, ...]) -> Version:
        """Return a tag's version, raised if the binaries for these CPUs need a newer macOS."""
        newest = max((minimum for _, minimum in self._minimums_for(archs)), default=(0, 0))
        # A tag older than 10.9 is kept if its binaries run on that version.
        if archs != ("arm64",) and newest <= version:
            return version
        return max(version, self._earned(archs).version)

    def _minimums_for(self, archs: tuple[str, ...]) -> list[tuple[str, Version]]:
        return [(b.image.arch, v) for b, v in self.minimums.items() if b.image.arch in archs]

    def _earned(self, archs: tuple[str, ...]) -> MacTag:
        return earned_tag(archs, self._minimums_for(archs))
