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

_CLEAR_MAJORITY = 3  # PE libraries must outnumber the other binaries by this factor


def detector_for(name: str) -> SystemDetector:
    """Import the system of this name, and return its detector."""
    module = import_module(f"wheelfix.systems.{SYSTEMS[name].folder}.detector")
    detector: SystemDetector = module.DETECTOR
    return detector


def choose_system(contents: Contents, plat: str | None) -> System | None:
    """Return the system that a package is for, or None if it is pure or for an unknown system.

    The package's tags decide. Its binaries do if it has no tags, is tagged `any` or is noarch.
    `plat` is the value of --plat.
    """
    plat = plat or ""
    if not contents.platforms:
        return _majority_system(_native_images(contents.images(), contents), contents, plat)
    if contents.platforms == ("any",):
        return _majority_system(_meant_to_load(contents, plat), contents, plat)
    if contents.is_noarch_python:
        return _majority_system(_meant_to_load_in_noarch(contents), contents, plat)
    return _tagged_system(contents.platforms, contents, plat)


def assumed_system(contents: Contents, plat: str | None = None) -> System | None:
    """Return the system that the tag `plat` names, or else this machine's; None if unknown.

    This is for a pure wheel that has no binary to go by, but opens libraries with ctypes.
    """
    import sysconfig

    here = re.sub(r"[-.]", "_", sysconfig.get_platform())
    plat = plat or ""
    return _tagged_system([plat], contents, plat) or _tagged_system([here], contents, plat)


def _tagged_system(platforms: Sequence[str], contents: Contents, plat: str) -> System | None:
    """Return the system that these platform tags name, or None if no system recognises them."""
    for detector in _detectors_of(platforms):
        if archs := detector.claimed_archs(platforms):
            return detector.system(archs, contents, plat)
    return None


def can_share_a_python(
    contents: Contents, interpreters: Sequence[str], platforms: Sequence[str]
) -> bool:
    """Could a wheel with these tags be installed in the same Python as the package?

    Only a different system, libc, CPU or exact ABI, such as cp311 against cp312, rules that out.
    """
    ours, theirs = _machines(contents.platforms), _machines(platforms)
    if ours and theirs and ours.isdisjoint(theirs):
        return False
    ours, theirs = _exact_abis(contents.interpreters), _exact_abis(interpreters)
    return not (ours and theirs and ours.isdisjoint(theirs))


def _machines(platforms: Sequence[str]) -> set[str]:
    """Return a key for each system, libc and CPU that the tags name; none for the tag `any`."""
    return {
        f"{type(detector).__name__} {platform.startswith('musl')} {arch}"
        for platform in platforms
        for detector in _detectors_of([platform])
        for arch in detector.claimed_archs([platform])
    }


def _exact_abis(interpreters: Sequence[str]) -> set[str]:
    """Return the ABI parts of tags such as cp311-cp311; an empty set if any is abi3 or none."""
    abis = {tag.partition("-")[2] for tag in interpreters}
    return set() if any(abi.startswith(("none", "abi3")) for abi in abis) else abis


def _detectors_of(platforms: Sequence[str]) -> Iterator[SystemDetector]:
    return (detector_for(info.name) for info in systems_named_by(platforms))


def _meant_to_load(contents: Contents, plat: str) -> list[Image]:
    """Return the binaries that decide the system of a wheel tagged `any`; empty if it stays pure.

    Those are its extension modules. Failing that, they are its ELF or Mach-O files, if one is
    installed as a command and all have one format and CPU. Failing that, they are the files for the
    CPU of --plat.
    """
    images = contents.images()
    if extensions := [image for image in images if image.role is Role.EXTENSION]:
        return _native_images(extensions, contents)
    scripts = [m.binary for m in contents.members.values() if m.binary and contents.script_name(m)]
    has_a_script = any(_without_foreign(script.images) for script in scripts)
    if has_a_script and _are_for_one_machine(natives := _without_foreign(images)):
        return natives
    asked = [arch for detector in _detectors_of([plat]) for arch in detector.asked_archs(plat)]
    return [image for image in images if image.arch in asked]


def _meant_to_load_in_noarch(contents: Contents) -> list[Image]:
    """Return the binaries that decide the system of a noarch conda package.

    The list is empty unless one is an extension module or is in bin/, and all have one format and
    CPU.
    """
    images = _native_images(contents.images(), contents)
    commands = (m for m in contents.members.values() if m.path.startswith(f"{contents.root}/bin/"))
    has_a_command = any(member.binary for member in commands)
    has_a_module = _count(images, Role.EXTENSION) > 0
    return images if (has_a_module or has_a_command) and _are_for_one_machine(images) else []


def system_of_libraries(contents: Contents, plat: str | None = None) -> System | None:
    """Return the system that a pure package's ELF or Mach-O files are for.

    Return None if it has none, or if they differ in format or CPU.
    """
    images = _without_foreign(contents.images())
    return _majority_system(images, contents, plat or "") if _are_for_one_machine(images) else None


def system_of_helpers(contents: Contents, plat: str | None) -> System | None:
    """Return the system of a pure wheel's ELF or Mach-O files, if one of them is a program.

    Return None if none is, or if they differ in format or CPU.
    """
    has_programs = _count(_without_foreign(contents.images()), Role.EXECUTABLE) > 0
    return system_of_libraries(contents, plat) if has_programs else None


def _are_for_one_machine(images: list[Image]) -> bool:
    """Do all the images have one format and one CPU?

    A wheel with a build for each of several machines chooses between them itself.
    """
    return len({(image.format, image.arch) for image in images}) == 1


def _without_foreign(images: Sequence[Image]) -> list[Image]:
    return [image for image in images if not is_foreign_binary(image)]


def _native_images(images: list[Image], contents: Contents) -> list[Image]:
    """Return either the PE images or all the others: whichever are for the package's own system.

    This is for a package whose tags name no system. PE files, such as pip's launchers, are often
    mere data in another system's package, so their number alone does not tell.
    """
    foreign = list(filter(is_foreign_binary, images))
    others = _without_foreign(images)
    if not foreign:
        return others
    if subdir := contents.environment and contents.environment.subdir:
        are_native = subdir.startswith(default_system(foreign[0].format).platforms)
    elif others:
        has_more_modules = _count(foreign, Role.EXTENSION) > _count(others, Role.EXTENSION)
        libraries = len(foreign) - _count(foreign, Role.EXECUTABLE)
        are_native = has_more_modules and libraries > _CLEAR_MAJORITY * len(others)
    else:
        are_launchers = _count(foreign, Role.EXECUTABLE) == len(foreign)
        are_native = not are_launchers or len({image.arch for image in foreign}) == 1
    return foreign if are_native else others


def _count(images: list[Image], role: Role) -> int:
    return sum(image.role is role for image in images)


def _majority_system(images: list[Image], contents: Contents, plat: str) -> System | None:
    """Return the system for the commonest format and CPU of the images; None if there are none."""
    counts = Counter((image.format, image.arch) for image in images)
    if not counts:
        return None
    (name, _), most = counts.most_common(1)[0]
    tied = tuple(arch for each, arch in counts if each == name and counts[name, arch] == most)
    return detector_for(default_system(name).name).system(tied, contents, plat)
