"""What is to become of one ELF file."""

from collections.abc import Iterator, Mapping

from wheelfix.formats.elf.flaws import Flaw
from wheelfix.formats.elf.image import ElfImage, ElfLinkage, Rebinding, elf
from wheelfix.formats.elf.pages import Damage, worst_damage
from wheelfix.model.binary import Image
from wheelfix.model.plan import Difference, Edit, name_differences, search_path_text
from wheelfix.structures import structure


def is_relinked(old: ElfLinkage, new: ElfLinkage) -> bool:
    """The stack's flag is apart: it is in a program header."""
    names = (old.name, old.needed, old.interpreter) != (new.name, new.needed, new.interpreter)
    return names or (old.search_paths, old.search_kind) != (new.search_paths, new.search_kind)


@structure()
class ElfEdit(Edit):
    wanted: Mapping[str, ElfLinkage]
    renames: Mapping[str, str]  # of needed libraries
    page: int  # the largest page size that must work
    mends: frozenset[Flaw] = frozenset()
    rebinding: Rebinding | None = None

    @property
    def before(self) -> ElfImage:
        return elf(self.source)

    @property
    def linkage(self) -> ElfLinkage:
        """The one that is wanted."""
        return self.wanted[self.before.arch]

    @property
    def relinks(self) -> bool:
        """Do its names, search paths or interpreter change?"""
        if Flaw.STATIC_WITH_SEARCH_PATH in self.mends:
            return False  # mending takes the search path, and it has no other linkage
        return is_relinked(self.before.linkage, self.linkage)

    @property
    def clears_stack(self) -> bool:
        return self.before.linkage.executable_stack and not self.linkage.executable_stack

    @property
    def adds_stack_header(self) -> bool:
        return self.clears_stack and not self.before.has_stack_header

    @property
    def needs_an_editor(self) -> bool:
        """Does it take more than strip, and changes to the headers that it has?"""
        return self.relinks or self.adds_stack_header

    @property
    def realigns(self) -> bool:
        damage = worst_damage(self.before.segments, self.page)
        return damage not in (Damage.NONE, Damage.LINKED_FOR_SMALL_PAGES)

    @property
    def only_rebinds(self) -> bool:
        others = (self.needs_an_editor, self.clears_stack, self.realigns, self.strip, self.mends)
        return not any(others)

    def differences(self, image: Image) -> Iterator[Difference]:
        old, new = self.before.linkage, self.linkage
        yield from name_differences(old, new, self.renames)
        if (old.search_paths, old.search_kind) != (new.search_paths, new.search_kind):
            texts = (search_path_text(side.search_kind.upper(), side) for side in (old, new))
            yield Difference("search-path", *texts)
        if old.interpreter != new.interpreter:
            yield Difference("interpreter", old.interpreter, new.interpreter)
        if old.executable_stack != new.executable_stack:
            yield Difference("executable-stack", "executable", "not executable")
        for text in sorted(flaw.value for flaw in self.mends):
            yield Difference("header", f"it {text}", None)
        if self.rebinding:
            yield from _binding_differences(self.rebinding)
        if self.realigns:
            yield Difference("alignment", "misaligned", f"{self.page // 1024}K pages")


def _binding_differences(rebinding: Rebinding) -> Iterator[Difference]:
    if weakened := rebinding.weak - rebinding.imported:
        binding = "weak, and set up at load" if rebinding.initializer else "weak"
        yield Difference("binding", f"{len(weakened)} unique", binding)
    elif rebinding.initializer:
        yield Difference("binding", None, "set up at load")
    if rebinding.protected:
        yield Difference("binding", f"{len(rebinding.protected)} preemptible", "protected")
    if rebinding.imported:
        yield Difference("binding", f"{len(rebinding.imported)} defined", "imported")
