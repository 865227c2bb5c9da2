"""The planned edit of one ELF file."""

from collections.abc import Iterator, Mapping

from wheelfix.formats.elf.flaws import Flaw
from wheelfix.formats.elf.image import ElfImage, ElfLinkage, Rebinding, elf
from wheelfix.formats.elf.pages import Damage, worst_damage
from wheelfix.model.binary import Image
from wheelfix.model.plan import Difference, Edit, name_differences, search_path_text
from wheelfix.structures import structure


def is_relinked(old: ElfLinkage, new: ElfLinkage) -> bool:
    """Do two linkages differ in SONAME, DT_NEEDED, search paths or interpreter?

    The executable-stack flag is not compared, since it is in a program header.
    """
    names = (old.name, old.needed, old.interpreter) != (new.name, new.needed, new.interpreter)
    return names or (old.search_paths, old.search_kind) != (new.search_paths, new.search_kind)


@structure()
class ElfEdit(Edit):
    """Everything that a repair will change in one ELF file."""

    wanted: Mapping[str, ElfLinkage]
    renames: Mapping[str, str]  # the new name of each DT_NEEDED that changes, by its old name
    page: int  # the largest page size that must work
    mends: frozenset[Flaw] = frozenset()
    rebinding: Rebinding | None = None

    @property
    def before(self) -> ElfImage:
        """What the reader learned from the file before the edit."""
        return elf(self.source)

    @property
    def linkage(self) -> ElfLinkage:
        """The SONAME, DT_NEEDED, search paths, interpreter and stack flag after the edit."""
        return self.wanted[self.before.arch]

    @property
    def relinks(self) -> bool:
        """Does the edit change the SONAME, DT_NEEDED, search paths or interpreter?"""
        if Flaw.STATIC_WITH_SEARCH_PATH in self.mends:
            return False  # mending removes the search path, and a static program has nothing else
        return is_relinked(self.before.linkage, self.linkage)

    @property
    def clears_stack(self) -> bool:
        """Does the edit stop the file from asking for an executable stack?"""
        return self.before.linkage.executable_stack and not self.linkage.executable_stack

    @property
    def adds_stack_header(self) -> bool:
        """Must a PT_GNU_STACK header be added, because the file has none to clear?"""
        return self.clears_stack and not self.before.has_stack_header

    @property
    def needs_an_editor(self) -> bool:
        """Does the edit change names, search paths or interpreter, or add a PT_GNU_STACK?

        Only those changes need the built-in editor or patchelf.
        """
        return self.relinks or self.adds_stack_header

    @property
    def realigns(self) -> bool:
        """Does the file have misaligned segments that the edit will realign?"""
        damage = worst_damage(self.before.segments, self.page)
        return damage not in (Damage.NONE, Damage.LINKED_FOR_SMALL_PAGES)

    @property
    def only_rebinds(self) -> bool:
        """Does the edit leave all but symbol bindings alone? True also if it changes nothing."""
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
