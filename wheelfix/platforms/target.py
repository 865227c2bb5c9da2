"""Work out which system a package is for."""

from collections import Counter
from collections.abc import Iterable
from dataclasses import dataclass

from wheelfix.model.binary import ElfImage, Format, Image, MachOImage, Role
from wheelfix.model.package import Contents, Kind
from wheelfix.platforms.baselines import is_portable, parse_linux_tag
from wheelfix.platforms.cpus import CPUS
from wheelfix.platforms.macos import CONDA_SUBDIRS, parse_mac_tag

FAMILIES = {"glibc": "manylinux", "musl": "musllinux"}
_LINUX_SUBDIRS = {cpu.conda: arch for arch, cpu in CPUS.items()}


@dataclass(frozen=True)
class Target:
    format: Format
    archs: tuple[str, ...]  # several only for a universal macOS package
    libc: str = ""  # glibc or musl

    def runs(self, image: Image) -> bool:
        if isinstance(image, MachOImage):
            fits = self.format is Format.MACHO and image.platform == "macos"
        else:
            fits = self.format is Format.ELF and libc_of(image) in ("", self.libc)
        return fits and image.arch in self.archs


def libc_of(image: Image) -> str:
    """Empty where it names none, as small libraries and static programs do."""
    if not isinstance(image, ElfImage):
        return ""
    names = image.linkage.needed
    if any(name == "libc.so" or name.startswith(("libc.musl-", "ld-musl-")) for name in names):
        return "musl"
    return "glibc" if "libc.so.6" in names or "libm.so.6" in names else ""


def describe(image: Image) -> str:
    if isinstance(image, MachOImage):
        return f"{'macOS' if image.platform == 'macos' else image.platform} {image.arch}"
    return f"{image.arch} with musl" if libc_of(image) == "musl" else image.arch


def choose_target(contents: Contents, plat: str | None) -> Target | None:
    """None where there is nothing to examine: a pure or noarch package, or one for Windows."""
    images = [image for m in contents.members.values() if m.binary for image in m.binary.images]
    extensions = [image for image in images if image.role is Role.EXTENSION]
    if contents.platforms == ("any",):
        # Its binaries are data or optional helpers, unless Python would import one.
        asked = parse_linux_tag(plat or "")
        witnesses = extensions or [image for image in images if asked and image.arch == asked.arch]
        claimed = _commonest(witnesses)
    else:
        claimed = _claimed(contents.platforms) if contents.platforms else _commonest(images)
    if claimed is None or claimed.format is Format.MACHO:
        return claimed
    for group in (extensions, images):
        named = Counter(libc_of(image) for image in group if image.arch in claimed.archs)
        del named[""]
        if named:
            return Target(Format.ELF, claimed.archs, named.most_common(1)[0][0])
    hints = [tag for tag in (plat or "", *contents.platforms) if is_portable(tag)]
    musl = bool(hints) and hints[0].startswith("musl")
    return Target(Format.ELF, claimed.archs, "musl" if musl else "glibc")


def _claimed(platforms: Iterable[str]) -> Target | None:
    mac_archs: list[str] = []
    for platform in platforms:
        linux = parse_linux_tag(platform)
        if arch := (linux.arch if linux else _LINUX_SUBDIRS.get(platform)):
            return Target(Format.ELF, ("armv7l" if arch in ("armv6l", "armv8l") else arch,))
        if mac := parse_mac_tag(platform):
            mac_archs += mac.archs
        elif platform in CONDA_SUBDIRS:
            mac_archs.append(CONDA_SUBDIRS[platform])
    return Target(Format.MACHO, tuple(dict.fromkeys(mac_archs))) if mac_archs else None


def _commonest(images: list[Image]) -> Target | None:
    counts = Counter((isinstance(image, MachOImage), image.arch) for image in images)
    if not counts:
        return None
    (is_macho, arch), most = counts.most_common(1)[0]
    if not is_macho:
        return Target(Format.ELF, (arch,))
    return Target(Format.MACHO, tuple(a for (m, a), n in counts.items() if m and n == most))


def default_policy(contents: Contents, target: Target | None) -> str:
    if contents.conda:
        return "conda"
    if contents.kind is not Kind.WHEEL or contents.promises.policy == "local":
        return "local"
    if target and target.format is Format.MACHO:
        return "macos"
    return FAMILIES[target.libc] if target else "manylinux"
