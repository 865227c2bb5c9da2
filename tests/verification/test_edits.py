"""An edit that changes more than it was asked to fails its proof, and nothing is written."""

import pytest

from tests.interface.samples import library, module, wheel_needing_foo
from tests.support import editing, elf_bytes, handmade, linux
from tests.support.sabotage import after_each_edit, errors_of_a_failed_repair, repaired
from wheelfix.formats.elf.layout import Layout
from wheelfix.formats.elf.section_map import SectionMap
from wheelfix.formats.elf.table_proof import table_difference
from wheelfix.host.source import open_source
from wheelfix.pipeline import overwriting
from wheelfix.systems.apple.editor import MachOEditor
from wheelfix.systems.elf.editor import ElfEditor
from wheelfix.systems.windows.editor import PeEditor


def spoil_elf_code(path):
    elf_bytes.poke(path, elf_bytes.section_offset(path, ".text"), "B", 0xCC)


def spoil_handmade_code(path):
    path.write_bytes(path.read_bytes().replace(handmade.CODE, handmade.CODE.upper()))


def test_changed_code_in_an_elf_file(project, monkeypatch):
    wheel = wheel_needing_foo(project)
    repaired(wheel, lib_path=project.libs)
    after_each_edit(monkeypatch, ElfEditor, spoil_elf_code)
    assert "its section .text changed" in errors_of_a_failed_repair(wheel, lib_path=project.libs)


def test_changed_code_in_a_macho_file(project, monkeypatch):
    files = {"demo/libx.dylib": handmade.dylib("@rpath/libx.dylib", rpath="build")}
    wheel = project.wheel(files, platform="macosx_11_0_x86_64")
    repaired(wheel)
    after_each_edit(monkeypatch, MachOEditor, spoil_handmade_code)
    assert "the byte at 0x800 differs" in errors_of_a_failed_repair(wheel)


@pytest.mark.parametrize(
    ("spoilt", "fault"),
    [(b"dep.dll", "its code or data has changed"), (b"kernel32.dll", "it is no true copy")],
    ids=["edited", "copied"],
)
def test_changed_code_in_a_pe_file(project, monkeypatch, spoilt, fault):
    project.libs.mkdir(parents=True)
    (project.libs / "dep.dll").write_bytes(handmade.dll("kernel32.dll"))
    wheel = project.wheel({"demo/core.pyd": handmade.dll("dep.dll")}, platform="win_amd64")
    repaired(wheel, lib_path=project.libs)

    def spoil_one(path):
        if spoilt in path.read_bytes():
            spoil_handmade_code(path)

    after_each_edit(monkeypatch, PeEditor, spoil_one)
    assert fault in errors_of_a_failed_repair(wheel, lib_path=project.libs)


def test_code_that_changes_along_with_an_opened_name(project, monkeypatch):
    """The editor's own proof cannot see this, since it starts from the overwritten file."""
    plugin = library(project.libs / "libplugin.so")
    core = module(project, plugin, source=linux.opens("value", plugin.name, "plugin"))
    wheel, overwrite = project.wheel({"demo/core.so": core}), overwriting.overwrite
    repaired(wheel, lib_path=project.libs)

    def overwrite_and_spoil(original, target, overwrites):
        overwrite(original, target, overwrites)
        spoil_elf_code(target)

    monkeypatch.setattr(overwriting, "overwrite", overwrite_and_spoil)
    errors = errors_of_a_failed_repair(wheel, lib_path=project.libs)
    assert "more than libplugin.so changed" in errors


def test_a_slip_in_the_symbol_versions_that_an_elf_file_needs(project):
    foo = library(project.libs / "libfoo.so", versions="V1 { global: foo; };")
    old = module(project, foo, source=linux.returns("value", "foo()", "foo"))
    renames = {"libfoo.so": "libfoo-new.so"}
    new = editing.edit(old, project.build / "new.so", renames)

    def difference(renames):
        with open_source(old) as before, open_source(new) as after:
            return table_difference(SectionMap(Layout(before)), Layout(after), renames)

    assert difference(renames) is None
    assert "from the wrong library" in difference({"libfoo.so": "libfoo-other.so"})
    hash_of_v1 = elf_bytes.section_offset(new, ".gnu.version_r") + 16
    elf_bytes.poke(new, hash_of_v1, "<I", 0)
    assert "the symbol versions that it needs changed" in difference(renames)
