"""Work out which system a package is for."""

import re
from collections import Counter
from collections.abc import Iterator, Sequence
from importlib import import_module

from wheelfix.formats.reading import is_foreign_binary
from wheelfix.model.binary import Image, Role
from wheelfix.model.package import Contents
from wheelfix.resolving.context.system import System
from wheelfix.settings.systems import SYSTEMS, default_system, systems_named_by
from wheelfix.systems.detector import SystemDetector

_CLEAR_MAJORITY = 3  # times as many


def detector_for(name: str) -> SystemDetector:
    """Import the system of this name, and return its detector."""
    module = import_module(f"wheelfix.systems.{SYSTEMS[name].folder}.detector")
    detector: SystemDetector = module.DETECTOR
    return detector


def choose_system(contents: Contents, plat: str | None) -> System | None:
    """None where there is nothing to examine: a pure package, or one for another system."""
    plat = plat or ""
    if not contents.platforms:
        return _of_most(_at_home(contents.images(), contents), contents, plat)
    if contents.platforms == ("any",):
        return _of_most(_meant_to_load(contents, plat), contents, plat)
    if contents.is_noarch_python:
        return _of_most(_of_a_noarch_package(contents), contents, plat)
    for detector in _detectors_of(contents.platforms):
        if archs := detector.claimed_archs(contents.platforms):
            return detector.system(archs, contents, plat)
    return None


def assumed_system(contents: Contents, plat: str | None = None) -> System | None:
    """For a pure wheel that opens a library: the system of --plat, or else this machine's."""
    import sysconfig

    here = re.sub(r"[-.]", "_", sysconfig.get_platform())
    for platform in filter(None, (plat, here)):
        for detector in _detectors_of([platform]):
            if archs := detector.claimed_archs([platform]):
                return detector.system(archs, contents, plat or "")
    return None


def can_share_a_python(
    contents: Contents, interpreters: Sequence[str], platforms: Sequence[str]
) -> bool:
    """Could a wheel with these tags be installed beside it?"""
    ours, theirs = _machines(contents.platforms), _machines(platforms)
    if ours and theirs and ours.isdisjoint(theirs):
        return False
    ours, theirs = _exact_abis(contents.interpreters), _exact_abis(interpreters)
    return not (ours and theirs and ours.isdisjoint(theirs))


def _machines(platforms: Sequence[str]) -> set[str]:
    """Empty for a wheel that suits any."""
    return {
        f"{type(detector).__name__} {platform.startswith('musl')} {arch}"
        for platform in platforms
        for detector in _detectors_of([platform])
        for arch in detector.claimed_archs([platform])
    }


def _exact_abis(interpreters: Sequence[str]) -> set[str]:
    """Empty for a wheel that suits several Pythons."""
    abis = {tag.partition("-")[2] for tag in interpreters}
    return set() if any(abi.startswith(("none", "abi3")) for abi in abis) else abis


def _detectors_of(platforms: Sequence[str]) -> Iterator[SystemDetector]:
    return (detector_for(info.name) for info in systems_named_by(platforms))


def _meant_to_load(contents: Contents, plat: str) -> list[Image]:
    """A pure wheel's binaries are data or optional helpers, unless one is a module or a command."""
    images = contents.images()
    if extensions := [image for image in images if image.role is Role.EXTENSION]:
        return _at_home(extensions, contents)
    scripts = [m.binary for m in contents.members.values() if m.binary and contents.script_name(m)]
    has_a_script = any(_without_guests(script.images) for script in scripts)
    if has_a_script and _are_for_one_machine(natives := _without_guests(images)):
        return natives
    asked = [arch for detector in _detectors_of([plat]) for arch in detector.asked_archs(plat)]
    return [image for image in images if image.arch in asked]


def _of_a_noarch_package(contents: Contents) -> list[Image]:
    """As in a pure wheel, they count only with a module or a command, all for one machine."""
    images = _at_home(contents.images(), contents)
    commands = (m for m in contents.members.values() if m.path.startswith(f"{contents.root}/bin/"))
    has_a_command = any(member.binary for member in commands)
    has_a_module = _count(images, Role.EXTENSION) > 0
    return images if (has_a_module or has_a_command) and _are_for_one_machine(images) else []


def system_of_libraries(contents: Contents) -> System | None:
    """For a package for any platform, if all of its binaries are for one machine."""
    images = _without_guests(contents.images())
    return _of_most(images, contents, "") if _are_for_one_machine(images) else None


def system_of_helpers(contents: Contents, plat: str | None) -> System | None:
    """For a pure wheel that holds programs, if all of its binaries are for one machine."""
    images = _without_guests(contents.images())
    has_programs = any(image.role is Role.EXECUTABLE for image in images)
    if has_programs and _are_for_one_machine(images):
        return _of_most(images, contents, plat or "")
    return None


def _are_for_one_machine(images: list[Image]) -> bool:
    """A wheel with a build for each of several chooses between them itself."""
    return len({(image.format, image.arch) for image in images}) == 1


def _without_guests(images: Sequence[Image]) -> list[Image]:
    return [image for image in images if not is_foreign_binary(image)]


def _at_home(images: list[Image], contents: Contents) -> list[Image]:
    """Either those that may be guests, or the others: numbers alone do not tell."""
    guests = list(filter(is_foreign_binary, images))
    others = _without_guests(images)
    if not guests:
        return others
    if subdir := contents.environment and contents.environment.subdir:
        are_at_home = subdir.startswith(default_system(guests[0].format).platforms)
    elif others:
        has_more_modules = _count(guests, Role.EXTENSION) > _count(others, Role.EXTENSION)
        libraries = len(guests) - _count(guests, Role.EXECUTABLE)
        are_at_home = has_more_modules and libraries > _CLEAR_MAJORITY * len(others)
    else:
        are_launchers = _count(guests, Role.EXECUTABLE) == len(guests)
        are_at_home = not are_launchers or len({image.arch for image in guests}) == 1
    return guests if are_at_home else others


def _count(images: list[Image], role: Role) -> int:
    return sum(image.role is role for image in images)


def _of_most(images: list[Image], contents: Contents, plat: str) -> System | None:
    counts = Counter((image.format, image.arch) for image in images)
    if not counts:
        return None
    (name, _), most = counts.most_common(1)[0]
    tied = tuple(arch for each, arch in counts if each == name and counts[name, arch] == most)
    return detector_for(default_system(name).name).system(tied, contents, plat)
