"""The smallest system that works. test_extending.py installs it as a format and a system.

A toy binary is its magic number and some JSON. Its loader searches the binary's own paths, which
may start with "~" for its directory.
"""

import json
import posixpath
from dataclasses import asdict, replace
from typing import ClassVar

from wheelfix.formats.base import Format
from wheelfix.model.binary import Binary, Image, Linkage, Role
from wheelfix.model.graph import Attempt
from wheelfix.model.plan import Edit, Plan, name_differences
from wheelfix.names import without_hashes
from wheelfix.planning.editor import Editor
from wheelfix.planning.relinker import Relinker
from wheelfix.resolving.context.loader import Loader
from wheelfix.resolving.context.system import Naming, Platform, System
from wheelfix.structures import structure
from wheelfix.systems.detector import SystemDetector

MAGIC = b"TOY1"


@structure(eq=False, kw_only=True)
class ToyImage(Image):
    format: ClassVar[str] = "toy"


class ToyFormat(Format):
    def read(self, source, label, *, with_code):
        header = json.loads(source.read(len(MAGIC), source.size - len(MAGIC)))
        linkage = Linkage(None, tuple(header["needed"]), tuple(header["search_paths"]))
        role = Role.EXTENSION if label.endswith(".module") else Role.LIBRARY
        return Binary((ToyImage(arch="z80", role=role, linkage=linkage),))


class ToyDetector(SystemDetector):
    def claimed_archs(self, platforms):
        return ("z80",)

    def system(self, archs, contents, plat):
        return Toy("Toy", archs, "toy", ToyLoader(), ToyNaming())

    def relinker(self):
        return ToyRelinker()


class Toy(System):
    def runs(self, image):
        return isinstance(image, ToyImage)

    def platform(self, context):
        return ToyPlatform(context)


class ToyRelinker(Relinker):
    def relink(self, drafts):
        edits = []
        for draft in drafts:
            old = draft.binary.image.linkage
            renames = {b.link.name: posixpath.basename(b.path) for b in draft.bindings}
            paths = [*draft.search_paths, *(d for b in draft.bindings for d in b.directories)]
            needed = tuple(renames.get(name, name) for name in old.needed)
            new = replace(old, needed=needed, search_paths=tuple(dict.fromkeys(paths)))
            edits.append(ToyEdit(draft.binary, drafts.member_for(draft), {"z80": new}, False))
        return Plan(tuple(edits), expectations=drafts.expectations())

    def editor(self, context, edits, scratch):
        return ToyEditor()


class ToyLoader(Loader):
    name, origin = "the toy loader", "~"

    def attempts(self, name, requester, program, opened=False):
        for entry in requester.binary.image.linkage.search_paths:
            path = f"{self.expand(entry, requester.directory)}/{name}"
            yield Attempt(path, requester.binary, "search_paths", entry)

    def names_for(self, binary, asked_as):
        return [binary.file_name]

    def expand(self, entry, directory):
        return entry.replace("~", directory)

    def host_process(self, module, contents):
        return None


class ToyNaming(Naming):
    suffixes, hashes_copies = (".toy",), True

    def original_names(self, file_name):
        return [without_hashes(file_name)]

    def version(self, file_name):
        return ()

    def copies_folder(self, contents, name, in_site_packages):
        return f"{contents.project}.toys"


class ToyPlatform(Platform):
    def path_variables(self):
        return ["TOY_PATH"]

    def is_listed(self, name):
        return name in self.context.policy.system_libraries

    def best_tag(self, graph):
        return "toy_z80", ()


class ToyEdit(Edit):
    def differences(self, image):
        return name_differences(image.linkage, self.wanted[image.arch], {})


class ToyEditor(Editor):
    def edit(self, edit, original, target):
        target.write_bytes(MAGIC + json.dumps(asdict(edit.wanted["z80"])).encode())

    def fault(self, edit, original, edited, result):
        return None if result.images[0].linkage == edit.wanted["z80"] else "its header is wrong"


FORMAT, DETECTOR = ToyFormat(), ToyDetector()
