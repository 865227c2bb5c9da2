"""Packages and machines that are described instead of built, for tests that need no compiler.

    def test_a_relative_search_path_is_an_error(machine):
        package = wheel(elf("demo/core.so", rpath=["build"]))
        verdict = machine.judge(package)
        assert findings(verdict) == [("unsafe-search-path", "error", "demo/core.so")]
        assert fixes(verdict) == [DropSearchPath]

A binary's name gives its role: lib* is a library, any other *.so is an extension module, and the
rest are programs. Nothing here sees the host's libraries or its environment variables.
"""

import hashlib
import posixpath
from dataclasses import replace
from pathlib import Path
from typing import NamedTuple

from wheelfix.archives.traits import CONDA_PACKAGE, DIRECTORY, WHEEL
from wheelfix.formats.elf.image import ElfImage, ElfLinkage, SearchKind
from wheelfix.formats.macho.image import MachOImage, Signature
from wheelfix.formats.pe.image import PeImage
from wheelfix.judging.verdict import verdict_on
from wheelfix.model.binary import Binary, Import, Linkage, Role
from wheelfix.model.dlopen_names import DlopenName
from wheelfix.model.package import PREFIX, Contents, Environment, Member
from wheelfix.pipeline.contexts import context_of
from wheelfix.pipeline.run import Run
from wheelfix.planning.planner import make_plan
from wheelfix.resolving.context.files import BinaryCache
from wheelfix.settings.policy import Settings
from wheelfix.settings.values import check_values
from wheelfix.systems.choice import detector_for

SITE_PACKAGES = f"{PREFIX}/lib/python3.11/site-packages"
MANYLINUX, MUSLLINUX, MACOS = "manylinux_2_17_x86_64", "musllinux_1_2_x86_64", "macosx_11_0_arm64"
SYSTEM = "sysroot/usr/lib"  # for Machine.install: a directory that the loader searches unasked


class File(NamedTuple):
    """With no images and no link, it is a text file."""

    name: str
    images: tuple = ()
    link: str | None = None
    code: str = ""  # stands for its bytes, which otherwise differ from those of every other name
    size: int = 16_384

    def installed_at(self, path):
        digest = hashlib.sha256((self.code or self.name).encode()).hexdigest()
        binary = Binary(self.images) if self.images else None
        return Member(self.name, path, self.size, 0o755, digest, self.link, binary)


def elf(
    name,
    needs=(),
    *,
    rpath=(),
    runpath=(),
    soname=None,
    uses=(),
    defines=(),
    opens=(),
    executable_stack=False,
    code="",
    **image_fields,
):
    """`uses` holds names or Imports. `opens` holds the names or Mentions that go to dlopen."""
    role = _role(name)
    linkage = ElfLinkage(
        name=soname or (posixpath.basename(name) if role is Role.LIBRARY else None),
        needed=tuple(needs),
        search_paths=tuple(runpath or rpath),
        interpreter="/lib64/ld-linux-x86-64.so.2" if role is Role.EXECUTABLE else None,
        search_kind=SearchKind.RUNPATH if runpath else SearchKind.RPATH,
        executable_stack=executable_stack,
    )
    image = ElfImage(arch="x86_64", role=role, linkage=linkage, **_symbols(uses, defines))
    versions = {}
    for symbol in image.imports:
        if symbol.version:
            versions[symbol.library] = (*versions.get(symbol.library, ()), symbol.version)
    dlopen_names = tuple(DlopenName(text) if isinstance(text, str) else text for text in opens)
    image = replace(
        image, versions_needed=versions, dlopen_names=dlopen_names, calls_dlopen=bool(opens)
    )
    return File(name, (replace(image, **image_fields),), code=code)


def macho(
    name,
    needs=(),
    *,
    rpath=(),
    install_name=None,
    uses=(),
    defines=(),
    archs=("arm64",),
    **image_fields,
):
    """It is signed, is for macOS 11, and has room in its header."""
    role = _role(name)
    if role is Role.LIBRARY:
        install_name = install_name or f"@rpath/{posixpath.basename(name)}"
    fields = {
        "role": role,
        "linkage": Linkage(install_name, tuple(needs), tuple(rpath)),
        "minimum_os": (11, 0),
        "signature": Signature.AD_HOC,
        "spare_bytes": 4096,
        **_symbols(uses, defines),
        **image_fields,
    }
    return File(name, tuple(MachOImage(arch=arch, **fields) for arch in archs))


def dll(name, needs=(), deferred=()):
    """Or a module or a program, by its suffix."""
    role = {".pyd": Role.EXTENSION, ".exe": Role.EXECUTABLE}.get(name[-4:], Role.LIBRARY)
    needed = (*needs, "kernel32.dll")
    image = PeImage(
        arch="amd64",
        role=role,
        linkage=Linkage(needed=needed),
        linked=needed,
        deferred=frozenset(deferred),
        ordinals=frozenset([1]),
    )
    return File(name, (image,))


def symlink(name, target):
    return File(name, link=target)


def _role(name):
    if posixpath.basename(name).startswith("lib"):
        return Role.LIBRARY
    return Role.EXTENSION if name.endswith(".so") else Role.EXECUTABLE


def _symbols(uses, defines):
    imports = tuple(Import(symbol) if isinstance(symbol, str) else symbol for symbol in uses)
    return {"imports": imports, "exports": dict.fromkeys(defines, ("",))}


def wheel(*files, project="demo", tag=None, interpreters=("cp311-cp311",), **contents_fields):
    """Unless a tag is given, it has one that is true of plain made-up binaries."""
    members = [file.installed_at(_path_from_wheel(file.name)) for file in files]
    return Contents(
        WHEEL,
        project,
        PREFIX,
        {member.path: member for member in members},
        version="1.0",
        platforms=(tag or (MACOS if _are_for_macos(files) else MANYLINUX),),
        interpreters=interpreters,
        site_packages=SITE_PACKAGES,
        info_directory=f"{project}-1.0.dist-info",
        **contents_fields,
    )


def _path_from_wheel(name):
    if script := name.partition(".data/scripts/")[2]:
        return f"{PREFIX}/bin/{script}"
    if data := name.partition(".data/data/")[2]:
        return f"{PREFIX}/{data}"
    return f"{SITE_PACKAGES}/{name}"


def conda_package(*files, **contents_fields):
    subdir = "osx-arm64" if _are_for_macos(files) else "linux-64"
    members = _members_under(PREFIX, files)
    return Contents(CONDA_PACKAGE, "demo", PREFIX, members, "1.0", (subdir,), **contents_fields)


def _are_for_macos(files):
    return any(isinstance(image, MachOImage) for file in files for image in file.images)


def _members_under(root, files):
    return {f"{root}/{file.name}": file.installed_at(f"{root}/{file.name}") for file in files}


class _MadeUpDisk(BinaryCache):
    def __init__(self):
        super().__init__()
        self.members = {}
        self.digests = {}

    def member(self, path):
        return self.members.get(path)


class Machine:
    """The build machine. Its libraries are empty files, which read as made-up binaries."""

    def __init__(self, top):
        self._top = top.resolve() / "machine"
        self._disk = _MadeUpDisk()
        self.sysroot = self.install("sysroot")

    def path(self, name):
        return str(self._top / name)

    def install(self, directory, *files):
        """Put files in a directory, and return its absolute path."""
        (self._top / directory).mkdir(parents=True, exist_ok=True)
        for file in files:
            path = self._top / directory / file.name
            path.parent.mkdir(parents=True, exist_ok=True)
            if file.link:
                path.symlink_to(file.link)
                continue
            path.touch()
            member = file._replace(name=f"{directory}/{file.name}").installed_at(str(path))
            self._disk.members[member.path] = member
            self._disk.digests[member.path] = member.sha256
        return self.path(directory)

    def directory(self, *files):
        """A directory as the package that is judged."""
        root = self.install("tree", *files)
        return Contents(DIRECTORY, "tree", root, _members_under(root, files))

    def environment(self, packages, depends=None):
        """A conda environment, from the files of each package and what each depends on."""
        owners = {}
        for project, files in packages.items():
            self.install("env", *files)
            owners.update((file.name, project) for file in files)
        return Environment(Path(self.install("env")), owners, depends or {})

    def policy(self, text):
        """The path of a policy file, for the option of that name."""
        path = self._top / "policy.toml"
        path.write_text(text)
        return str(path)

    def context(self, package, *, beside=(), environ=None, **options):
        """`beside` holds the wheels of --with. The options have the names of the Python API.

        Pass ldpaths=None to take libraries from LD_LIBRARY_PATH and from SYSTEM too.
        """
        values = check_values({"ldpaths": "", "sysroot": self.sysroot, **options})
        context = context_of(Run(Settings(values), environ or {}), package)
        return replace(context, companions=beside, binary_cache=self._disk)

    def judge(self, package, **options):
        return verdict_on(self.context(package, **options))

    def plan(self, package, **options):
        return self.plan_for(self.judge(package, **options))[0]

    def plan_for(self, verdict):
        """The plan, and the proposals less the fixes that proved impossible."""
        context, digests = verdict.context, self._disk.digests
        relinker = detector_for(context.target.name).relinker() if context.target else None
        return make_plan(context, verdict.graph, verdict.proposals, digests, relinker)


def findings(verdict, rule=None):
    """The rule, severity and file of each finding, or of those of one rule."""
    return [(p.finding.rule, p.finding.severity, p.finding.file) for p in _proposals(verdict, rule)]


def fixes(verdict, rule=None):
    """The class of each fix."""
    return [type(fix) for proposal in _proposals(verdict, rule) for fix in proposal.fixes]


def _proposals(verdict, rule):
    return [proposal for proposal in verdict.proposals if rule in (None, proposal.finding.rule)]


def link_to(verdict, name, by=None):
    """The one need of this name. `by` is the file name of its user, where there are several."""
    links = [link for link in verdict.graph.links if link.name == name]
    (link,) = [link for link in links if by in (None, link.user.file_name)]
    return link


def linkages(plan):
    """The wanted linkage of each edited file that has one image, by its name in the result."""
    wanted = {}
    for edit in plan.edits:
        (wanted[edit.member.name],) = edit.wanted.values()
    return wanted
