"""Work out which system a package is for."""

import re
from collections import Counter
from collections.abc import Iterator, Sequence

from wheelfix.model.binary import Image, Role
from wheelfix.model.package import Contents
from wheelfix.systems import SYSTEMS, is_a_guest
from wheelfix.systems.base import Recogniser, System

_CLEAR_MAJORITY = 3  # times as many


def choose_system(contents: Contents, plat: str | None) -> System | None:
    """None where there is nothing to examine: a pure package, or one for another system."""
    plat = plat or ""
    if not contents.platforms:
        return _of_most(_at_home(contents.images(), contents), contents, plat)
    if contents.platforms == ("any",):
        return _of_most(_meant_to_load(contents, plat), contents, plat)
    if contents.is_noarch_python:
        return _of_most(_of_a_noarch_package(contents), contents, plat)
    for recogniser in _recognisers_of(contents.platforms):
        if archs := recogniser.claimed_archs(contents.platforms):
            return recogniser.system(archs, contents, plat)
    return None


def assumed_system(contents: Contents, plat: str | None) -> System | None:
    """For a pure wheel that opens a library: the system of --plat, or else this machine's."""
    import sysconfig

    here = re.sub(r"[-.]", "_", sysconfig.get_platform())
    for platform in filter(None, (plat, here)):
        for recogniser in _recognisers_of([platform]):
            if archs := recogniser.claimed_archs([platform]):
                return recogniser.system(archs, contents, plat or "")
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


def fixed_python_folders(subdirs: Sequence[str], images: Sequence[Image]) -> tuple[str, str] | None:
    """Of a conda prefix's site-packages and commands, where they are the same for every Python.

    The first subdir that names a system decides, or else the package's modules and libraries do.
    """
    named = (e for subdir in subdirs for e in SYSTEMS.values() if subdir.startswith(e.platforms))
    if entry := next(named, None):
        return entry.python_folders
    systems = {image.system for image in images if image.role is not Role.EXECUTABLE}
    return SYSTEMS[systems.pop()].python_folders if len(systems) == 1 else None


def _machines(platforms: Sequence[str]) -> set[str]:
    """Empty for a wheel that suits any."""
    return {
        f"{type(recogniser).__name__} {platform.startswith('musl')} {arch}"
        for platform in platforms
        for recogniser in _recognisers_of([platform])
        for arch in recogniser.claimed_archs([platform])
    }


def _exact_abis(interpreters: Sequence[str]) -> set[str]:
    """Empty for a wheel that suits several Pythons."""
    abis = {tag.partition("-")[2] for tag in interpreters}
    return set() if any(abi.startswith(("none", "abi3")) for abi in abis) else abis


def _recognisers_of(platforms: Sequence[str]) -> Iterator[Recogniser]:
    for entry in SYSTEMS.values():
        if any(platform.startswith(entry.platforms) for platform in platforms):
            yield entry.recogniser()


def _meant_to_load(contents: Contents, plat: str) -> list[Image]:
    """A pure wheel's binaries are data or optional helpers, unless one is a module or a command."""
    images = contents.images()
    if extensions := [image for image in images if image.role is Role.EXTENSION]:
        return _at_home(extensions, contents)
    scripts = [m.binary for m in contents.members.values() if m.binary and contents.script_name(m)]
    has_a_script = any(_without_guests(script.images) for script in scripts)
    if has_a_script and _are_for_one_machine(natives := _without_guests(images)):
        return natives
    asked = [
        arch for recogniser in _recognisers_of([plat]) for arch in recogniser.asked_archs(plat)
    ]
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
    return len({(image.system, image.arch) for image in images}) == 1


def _without_guests(images: Sequence[Image]) -> list[Image]:
    return [image for image in images if not is_a_guest(image)]


def _at_home(images: list[Image], contents: Contents) -> list[Image]:
    """Either those that may be guests, or the others: numbers alone do not tell."""
    guests = list(filter(is_a_guest, images))
    others = _without_guests(images)
    if not guests:
        return others
    if subdir := contents.environment and contents.environment.subdir:
        are_at_home = subdir.startswith(SYSTEMS[guests[0].system].platforms)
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
    counts = Counter((image.system, image.arch) for image in images)
    if not counts:
        return None
    (name, _), most = counts.most_common(1)[0]
    tied = tuple(arch for system, arch in counts if system == name and counts[name, arch] == most)
    return SYSTEMS[name].recogniser().system(tied, contents, plat)
