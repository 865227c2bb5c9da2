"""Does a macOS package run on the versions and CPUs that its tag, or its __osx, promises?"""

import re
from collections.abc import Iterator

from wheelfix.model.binary import Format, MachOImage, Role
from wheelfix.model.fixes import Diagnosis, Retag
from wheelfix.model.graph import Module, Origin
from wheelfix.model.package import Kind
from wheelfix.names import dotted, listing, version_key
from wheelfix.platforms.macos import MacTag, earned_tag, parse_mac_tag, slices, tag_version
from wheelfix.resolving.analysis import Analysis
from wheelfix.rules.base import error, error_if, grouped, note

_RULE = "deployment-target"
_CPU_SPELLINGS = {"x86_64": "x86[-_]64|amd64|x64", "arm64": "arm64|aarch64"}


def minimums(analysis: Analysis) -> list[tuple[Module, tuple[int, int]]]:
    return [
        (module, module.image.minimum_os)
        for module in analysis.graph.shipped
        if isinstance(module.image, MachOImage) and module.image.minimum_os
    ]


def _earned(analysis: Analysis, archs: tuple[str, ...]) -> MacTag:
    needs = [(m.image.arch, version) for m, version in minimums(analysis) if m.image.arch in archs]
    return earned_tag(archs, needs)


def _held(analysis: Analysis) -> tuple[str, ...]:
    held = {module.image.arch for module in analysis.scene.files.own}
    return tuple(arch for arch in analysis.scene.target.archs if arch in held)


def best_tag(analysis: Analysis) -> tuple[str, tuple[str, ...]]:
    """The oldest tag that is true, and the binaries that set it."""
    best = _earned(analysis, _held(analysis))
    setting = [(m, v) for m, v in minimums(analysis) if tag_version(v) == best.version]
    return str(best), tuple(f"macOS {dotted(v)} in {m.label}" for m, v in setting)[:10]


def _required(analysis: Analysis) -> MacTag | None:
    options, archs = analysis.scene.options, analysis.scene.target.archs
    if options.require_target_macos_version:
        major, minor, *_ = *version_key(options.require_target_macos_version), 0
        return MacTag((major, minor), archs)
    return parse_mac_tag(options.plat or "")


def macos_tags(analysis: Analysis) -> Iterator[Diagnosis]:
    scene = analysis.scene
    if scene.target.format is not Format.MACHO or not scene.files.own:
        return
    retag: list[Retag] = []
    if scene.contents.kind is Kind.WHEEL:
        claimed = [tag for tag in map(parse_mac_tag, scene.contents.platforms) if tag]
        required = _required(analysis)
        wanted, true = (
            _wanted(analysis, claimed, floor)
            for floor in (required.version if required else None, None)
        )
        retag = [Retag(wanted)] if scene.options.update_tags else []
        yield from _deployment_targets(analysis, claimed, retag)
        if set(wanted) != set(scene.contents.platforms):
            problem = f"is tagged {listing(scene.contents.platforms)}, but earns {listing(wanted)}"
            remedy = "`wheelfix repair` writes that tag."
            # As in delocate, a required target becomes the tag. An older one is no fault.
            say = note if set(true) == set(scene.contents.platforms) else error
            yield say(
                "platform-tag", None, problem, remedy, *retag, subject=wanted[0], requested=required
            )
    yield from _slices(analysis, retag)


def _wanted(
    analysis: Analysis, claimed: list[MacTag], floor: tuple[int, int] | None
) -> tuple[str, ...]:
    """Tags are raised and never lowered: a wheel may need a newer macOS for other reasons."""
    held, asked = _held(analysis), parse_mac_tag(analysis.scene.options.plat or "")
    wanted = set()
    for tag in [asked] if asked else claimed or [_earned(analysis, held)]:
        if archs := tuple(arch for arch in tag.archs if arch in held):
            needs = [v for m, v in minimums(analysis) if m.image.arch in archs]
            earned = _earned(analysis, archs).version
            # Below the usual floor, a tag stands if its binaries are as old.
            is_old = archs != ("arm64",) and max(needs, default=(0, 0)) <= tag.version
            version = tag.version if is_old else max(tag.version, earned)
            wanted.add(str(MacTag(tag_version(max(version, floor or version)), archs)))
    return tuple(sorted(wanted)) or (str(_earned(analysis, held)),)


def _deployment_targets(
    analysis: Analysis, claimed: list[MacTag], retag: list[Retag]
) -> Iterator[Diagnosis]:
    required = _required(analysis)
    for module, minimum in minimums(analysis):
        arch = module.image.arch
        needs = f"needs macOS {dotted(minimum)} on {arch}"
        promised = min((t.oldest_system(arch) for t in claimed if arch in t.archs), default=minimum)
        if required and minimum > required.oldest_system(arch):
            target = dotted(required.oldest_system(arch))
            remedy = (
                f"Build it with MACOSX_DEPLOYMENT_TARGET={target}, or require {dotted(minimum)}."
            )
            yield error(_RULE, module, f"{needs}, and {target} is required", remedy, subject=arch)
        elif tag_version(minimum) > promised:
            problem = f"{needs}, and the tag promises {dotted(promised)}"
            remedy = "`wheelfix repair` raises the tag. To keep it, set MACOSX_DEPLOYMENT_TARGET."
            yield error(_RULE, module, problem, remedy, *retag, subject=arch)


def _is_for_one_cpu(module: Module) -> bool:
    """As lib/arm64/libx.dylib and attach_x86_64.dylib are, which the package chooses between."""
    spellings = _CPU_SPELLINGS.get(module.image.arch, module.image.arch)
    named = re.search(f"(?i)(?<![a-z0-9])({spellings})(?![a-z0-9])", module.label)
    return (
        bool(named) and module.image.role is not Role.EXTENSION and module.origin is Origin.PACKAGE
    )


def _slices(analysis: Analysis, retag: list[Retag]) -> Iterator[Diagnosis]:
    scene, held = analysis.scene, _held(analysis)
    words = (scene.options.require_archs or "").replace(",", " ").split()
    plat = parse_mac_tag(scene.options.plat or "")
    required = [arch for word in words for arch in slices(word)] + [*(plat.archs if plat else ())]
    entries = {load.entry for load in analysis.graph.loads}
    claimed = scene.target.archs if scene.contents.platforms else ()
    for modules in grouped(analysis.graph.shipped, lambda module: module.path).values():
        module = modules[0]
        present = {image.arch for image in module.binary.images}
        for arch in dict.fromkeys((*required, *claimed)):
            # No Mac that runs a current Python needs the 32-bit half of an old tag.
            if arch in present or (arch not in required and arch in ("i386", "ppc", "ppc64")):
                continue
            # Where nothing has the slice, it is the tag that is wrong.
            fixes = retag if arch not in held and arch not in required else []
            hit = arch in required or arch not in held or module in entries
            if arch in held and _is_for_one_cpu(module):
                continue
            remedy = f"Build it for {arch} too, or join two wheels with `wheelfix merge`."
            yield error_if(hit)(
                "wrong-architecture", module, f"has no {arch} slice", remedy, *fixes, subject=arch
            )
