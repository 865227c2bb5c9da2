"""Faults in one binary by itself: its pages, its stack, its signature and its CPU."""

import posixpath
from collections.abc import Iterator

from wheelfix.binaries.elf.pages import Damage, worst_damage
from wheelfix.model.binary import ElfImage, MachOImage, Role, Signature
from wheelfix.model.fixes import ClearStack, Diagnosis, Rewrite
from wheelfix.model.package import Kind, Member
from wheelfix.names import listing
from wheelfix.platforms.target import describe
from wheelfix.resolving.analysis import Analysis
from wheelfix.resolving.scene import Scene
from wheelfix.rules.base import error, error_if, unverified, warning

_DAMAGE = {
    Damage.ALIGNMENT_FIELD: "has a segment whose alignment field is wrong for {}, so glibc "
    "before 2.35 refuses it",
    Damage.OFFSET: "has a segment whose offset and address differ modulo {}, so it is refused",
    Damage.OFFSET_AND_SHARED_PAGE: "has a misplaced segment that shares one of its {} with the "
    "data before it, so it is refused",
    Damage.SHARED_PAGE: "has a segment that shares one of its {} with the data before it, so it "
    "loads with corrupt variables",
    Damage.LINKED_FOR_SMALL_PAGES: "has code or data that is not laid out for {}, so a kernel "
    "that uses them refuses it",
}
# Most aarch64 kernels use 4K pages, and some toolchains link for them on purpose.
_SMALL_PAGES_ARE_USUAL = ("aarch64",)


def page_alignment(analysis: Analysis) -> Iterator[Diagnosis]:
    for module in analysis.graph.shipped:
        image, page = module.image, analysis.scene.policy.page_sizes.get(module.image.arch)
        if not isinstance(image, ElfImage) or not page:
            continue
        damage = worst_damage(image.segments, page)
        # The kernel maps an executable, and does not look at the alignment field.
        if damage is Damage.NONE or (
            damage is Damage.ALIGNMENT_FIELD and image.role is Role.EXECUTABLE
        ):
            continue
        problem = _DAMAGE[damage].format(f"{page // 1024}K pages")
        if damage is Damage.LINKED_FOR_SMALL_PAGES:
            remedy = f"Relink it with -Wl,-z,max-page-size={page}, and keep old patchelf off it."
            hit = image.arch not in _SMALL_PAGES_ARE_USUAL
            yield error_if(hit)("page-alignment", module, problem, remedy)
        else:
            remedy = "`wheelfix repair` heals it."
            yield error("page-alignment", module, problem, remedy, Rewrite(module))


def executable_stacks(analysis: Analysis) -> Iterator[Diagnosis]:
    scene = analysis.scene
    for module in analysis.graph.shipped if scene.target.libc == "glibc" else ():
        if module.image.linkage.executable_stack and module.image.role is not Role.EXECUTABLE:
            yield warning(
                "executable-stack",
                module,
                "asks for an executable stack, so glibc 2.41 and later refuse to dlopen it",
                "Link with -Wl,-z,noexecstack, or pass --clear-execstack if no code runs there.",
                *[ClearStack(module)] * scene.options.clear_execstack,
                requested=True,
            )


def signatures(analysis: Analysis) -> Iterator[Diagnosis]:
    for module in analysis.graph.shipped:
        image = module.image
        if not isinstance(image, MachOImage):
            continue
        enforced = image.arch.startswith("arm64")
        if image.signature is Signature.STALE or (enforced and image.signature is Signature.NONE):
            state = "a stale" if image.signature is Signature.STALE else "no"
            problem = f"has {state} signature on its {image.arch} code"
            problem += ", so macOS kills the process that loads it" * enforced
            remedy = "`wheelfix repair` signs it."
            yield error_if(enforced)(
                "code-signature", module, problem, remedy, Rewrite(module), subject=image.arch
            )


def instruction_sets(analysis: Analysis) -> Iterator[Diagnosis]:
    for module in () if analysis.scene.options.disable_isa_ext_check else analysis.graph.shipped:
        if isinstance(module.image, ElfImage) and module.image.isa_level > 1:
            level = f"x86-64-v{module.image.isa_level}"
            problem = f"needs the {level} instruction set (ISA), which older CPUs do not have"
            remedy = "Build with -march=x86-64, or pass --disable-isa-ext-check."
            yield error("wrong-architecture", module, problem, remedy, subject=level)


def foreign_binaries(analysis: Analysis) -> Iterator[Diagnosis]:
    scene = analysis.scene
    native = {module.path for module in scene.files.own}
    modules = {_import_name(m.member) for m in scene.files.own if m.image.role is Role.EXTENSION}
    wanted = describe(scene.files.own[0].image) if native else listing(scene.target.archs)
    for member in scene.contents.members.values():
        if not member.binary or member.path in native:
            continue
        built_for = listing(map(describe, member.binary.images))
        if _is_meant_to_run(scene, member, bool(native)) and _import_name(member) not in modules:
            problem = f"is built for {built_for}, and the package is for {wanted}"
            yield error("wrong-architecture", member.name, problem, "Build it for the target.")
        else:
            problem = f"is built for {built_for}, not {wanted}, so it was not examined"
            yield unverified("wrong-architecture", member.name, problem)


def _import_name(member: Member) -> tuple[str, str]:
    directory, file_name = posixpath.split(member.path)
    return directory, file_name.partition(".")[0]


def _is_meant_to_run(scene: Scene, member: Member, has_native: bool) -> bool:
    """Debuggers and launchers carry helpers for other machines, and those are no fault."""
    assert member.binary
    contents = scene.contents
    if not contents.platforms or contents.kind is Kind.BINARY:
        return False
    in_wheel = contents.kind is Kind.WHEEL
    if not in_wheel and member.binary.format is not scene.target.format:
        return False
    on_path = posixpath.dirname(member.path) in (f"{contents.root}/bin", f"{contents.root}/lib")
    is_extension = member.binary.images[0].role is Role.EXTENSION
    return is_extension or on_path or (in_wheel and not has_native)
