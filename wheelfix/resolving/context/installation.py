"""The packages that are installed together, and what is known of each one's files."""

import posixpath
from collections.abc import Collection, Sequence
from dataclasses import replace
from functools import cached_property

from wheelfix.grouping import grouped
from wheelfix.model.closure import required_projects
from wheelfix.model.graph import Location, SharedObject
from wheelfix.model.package import PREFIX, Contents, Member, RepairRecord
from wheelfix.names import normalise_project, requirement_name
from wheelfix.resolving.context.tree import Tree, is_under
from wheelfix.settings.options import Options
from wheelfix.settings.requirements import edited_requirements, is_dropped


class Installation:
    """The package that is judged and those installed beside it, merged into one file tree.

    The class knows which project owns each path. What it knows of another package may come from
    that package's archive, an environment on disk, the record of an earlier repair, or just a
    requirement. Callers need not know which.
    """

    def __init__(
        self,
        subject: Contents,
        companions: Sequence[Contents],
        options: Options,
        sees_this_machine: bool,
        unrequired_companions: Collection[str] = (),
        linked_projects: Collection[str] = (),
    ) -> None:
        """Merge the files of `subject`, the package that is judged, with those of `companions`.

        `sees_this_machine` means that the package will run on this machine. `unrequired_companions`
        names the companions that it does not require, and `linked_projects` those that were read
        only for their libraries.
        """
        self.subject, self._unrequired = subject, unrequired_companions
        self._linked_projects = linked_projects
        self.at_hand = {normalise_project(each.project): each for each in companions}
        self.requirements = edited_requirements(subject.requirements, options)
        self.record = _valid_record(subject, companions, options, sees_this_machine)
        self._owners = dict(self.record.libraries)
        self._environment = subject.environment
        members: dict[str, Member] = {}
        for companion in companions:
            members.update(companion.members)
            self._owners.update(dict.fromkeys(companion.members, companion.project))
        self._directory = subject.environment.top if subject.environment else ""
        self._mount = subject.environment_mount
        members.update(subject.members)
        vacated = {f"{subject.root}/{folder}" for folder in subject.layout.moves}
        self.tree = Tree(members, subject.environment, options.sysroot, vacated)

    @property
    def is_complete(self) -> bool:
        """Whether the whole environment is on disk, so that a file not found in it is missing."""
        return bool(self._directory)

    @property
    def may_lack_packages(self) -> bool:
        """Whether this is a conda package with requirements, judged without its environment.

        A library that is not found may then come from one of those requirements.
        """
        # conda's virtual packages, such as __unix, hold nothing.
        has_requirements = any(not text.startswith("__") for text in self.requirements)
        return self.subject.traits.shares_prefix and has_requirements and not self.is_complete

    def is_related_to(self, package: str) -> bool:
        """Return whether the judged package requires `package`, or the reverse, even indirectly.

        If the judged package states no requirements and is not installed, every `package` counts as
        related.
        """
        if not self.requirements and not self.subject.traits.is_installed:
            return True  # a build's prefix holds only the packages that the build requires
        theirs = required_projects(self._depends.get(normalise_project(package), ()), self._depends)
        is_required = normalise_project(package) in self.indirectly_required_projects
        return is_required or normalise_project(self.subject.project) in theirs

    def lacks_a_requirement(self) -> bool:
        """Return whether the environment lacks an unconditional requirement of the package."""
        always = (text for text in self.requirements if ";" not in text)
        return any(requirement_name(text) not in self._depends for text in always)

    def owner_of(self, path: str) -> str:
        """Return the project that installs a path; empty if none is known to."""
        name = self.name_in_environment(path) or path.removeprefix(f"{self._mount}/")
        if self._environment and name in self._environment.owners:
            return self._environment.owners[name]
        return self._owners.get(path, "")

    def unread_paths_with(self, text: str) -> list[str]:
        """Return the paths of the environment's files whose lower-case paths contain `text`.

        Only the lists of installed files are consulted, and no file is opened.
        """
        names = self._environment.names_with(text) if self._environment else ()
        return [f"{self._mount}/{name}" for name in names]

    def unread_path_like(self, path: str) -> str:
        """Return the environment's path that differs from `path` at most in case, or empty."""
        if not self._environment or not is_under(path, self._mount):
            return ""
        name = self._environment.by_folded_name.get(path.removeprefix(f"{self._mount}/").casefold())
        return f"{self._mount}/{name}" if name else ""

    def already_read(self, path: str) -> Member | None:
        """Return the environment's binary or symlink at a path if it has been read, else None."""
        return self._environment.read.get(path) if self._environment else None

    def is_judged_too(self, binary: SharedObject) -> bool:
        """Return whether a binary belongs to another package that the same report covers."""
        judged = self._environment.judged if self._environment else ()
        return binary.location is Location.COMPANION and binary.owner in judged

    def is_judged_elsewhere(self, binary: SharedObject) -> bool:
        """Return whether a binary is another package's, whose unmet needs are not reported here.

        That is so if the same report covers that package, if the two share a conda prefix, or if
        nobody asked about that package.
        """
        is_condas = binary.location is Location.COMPANION and self.subject.traits.shares_prefix
        return is_condas or self.is_judged_too(binary) or self.is_of_a_linked_project(binary)

    def is_of_a_linked_project(self, binary: SharedObject) -> bool:
        """Return whether a binary's project was read for its libraries, and named by no option."""
        return bool(self._linked_projects) and (
            normalise_project(binary.owner) in self._linked_projects
        )

    def may_rely_on(self, library: SharedObject) -> bool:
        """Return whether a repair may link the judged package to this installed library.

        The principle is that a project which the package does not require can be uninstalled at any
        time. So an archive may not rely on `unrequired_companions`. A package that is checked only
        where it is installed (`is_in_use`) may rely on the projects that it requires, even
        indirectly, and a conda package also on anything directly in the prefix's lib/. A library
        that no project owns is always allowed.
        """
        traits, owner = self.subject.traits, normalise_project(library.owner)
        if not owner or not traits.is_in_use:
            return owner not in self._unrequired
        is_in_the_common_folder = library.directory == f"{self.subject.root}/lib"
        if traits.shares_prefix and is_in_the_common_folder:
            return True
        return owner in self.indirectly_required_projects

    def name_in_environment(self, path_on_disk: str) -> str:
        """Return a path relative to the environment's directory; empty if it is outside."""
        if self._directory and is_under(path_on_disk, self._directory):
            return path_on_disk.removeprefix(f"{self._directory}/")
        return ""

    def is_promised(self, path: str) -> bool:
        """Return whether wheelfix.json says that the user will have a library at `path`.

        An entry that no longer applies, as for a project that can now be read, does not count.
        """
        return posixpath.normpath(path) in self.record.libraries

    @cached_property
    def promised_by_projects(self) -> dict[str, list[str]]:
        """The paths, by file name, of libraries that an earlier repair found in other projects."""
        paths = (path for path, project in self.record.libraries.items() if project)
        return grouped(paths, posixpath.basename)

    def is_inside(self, path: str) -> bool:
        """Return whether `path` is under the package's root, and moves with it when installed.

        A relative search path can then lead there.
        """
        return self.subject.traits.moves_as_a_whole and is_under(path, self.subject.root)

    def required_projects(self) -> set[str]:
        """Return the normalised names of the projects that the package requires directly."""
        return set(map(requirement_name, self.requirements))

    @cached_property
    def indirectly_required_projects(self) -> set[str]:
        """The normalised names of the projects that the package requires, directly or not.

        Indirect requirements are known only from an environment on disk.
        """
        return required_projects(self.requirements, self._depends)

    @cached_property
    def _depends(self) -> dict[str, Sequence[str]]:
        """The requirements of each package of the environment."""
        depends = self._environment.depends if self._environment else {}
        return {normalise_project(project): texts for project, texts in depends.items()}

    def may_be_in_required_project(self, path: str) -> bool:
        """Return whether a path in site-packages may belong to a project that the wheel requires.

        It is a guess from the name of the top folder: nvidia/ may belong to nvidia-cublas-cu12. A
        folder that the wheel's own package already has is normally ruled out. The result is always
        false for an installed package.
        """
        subject = self.subject
        if not subject.in_site_packages(path) or subject.traits.is_installed:
            return False
        top = subject.top_level(path)
        itself = normalise_project(subject.project)
        # A folder such as numpy.libs or cmeel.prefix is named after its project, with a suffix.
        owner = normalise_project(top.rpartition(".")[0] or top).strip("-")
        # Wheels share a namespace package such as nvidia/, but rarely a regular package. They can,
        # though: PyQt6-Qt6 adds a folder to the package PyQt6.
        is_regular_package = f"{subject.site_packages}/{top}/__init__.py" in subject.members
        requirements: Sequence[str] = self.requirements
        if self._is_split_with_a_requirement(owner):
            return True
        if is_regular_package or owner == itself:
            if top.endswith(".libs") or self.tree.is_directory(posixpath.dirname(path)):
                return False
            # Ignore the extras. They are often stubs or plugins that are named after the wheel's
            # own package, and so would match by name.
            requirements = [r for r in requirements if "extra" not in r.partition(";")[2]]
        projects = set(map(requirement_name, requirements)) - {itself} - self.at_hand.keys()
        return any(f"{project}-".startswith(f"{owner}-") for project in projects)

    def _is_split_with_a_requirement(self, package: str) -> bool:
        """Return whether this wheel shares the top-level `package` with a wheel not at hand.

        Both projects must have names that start with `package` and a hyphen, and this wheel must
        require the other at exactly this wheel's version.
        """
        subject = self.subject
        pin = f"=={subject.version.partition('+')[0]}"
        pinned = (r for r in self.requirements if r.replace(" ", "").rstrip(")").endswith(pin))
        is_a_part = normalise_project(subject.project).startswith(f"{package}-")
        parts = {name for name in map(requirement_name, pinned) if name.startswith(f"{package}-")}
        if not is_a_part or not parts or self.is_complete:
            return False
        return not parts <= set(map(normalise_project, set(self._owners.values())))

    def display(self, path: str) -> str:
        """Return an installed path as messages show it, such as pkg/x.so or $PREFIX/lib/libx.so."""
        if is_under(path, PREFIX):
            path = path.removeprefix(f"{self.subject.site_packages or PREFIX}/")
        return path.replace(PREFIX, "$PREFIX")


def _valid_record(
    subject: Contents, companions: Sequence[Contents], options: Options, on_site: bool
) -> RepairRecord:
    """Return the package's wheelfix.json record, without the entries that no longer apply.

    A library of another project is dropped if that project can now be read, or if an option drops
    or renames the requirement on it. For a package that is not installed yet but will run on this
    machine (`on_site`), the exclusions are dropped too, unless the `local` policy recorded them.
    """
    record = subject.record
    if subject.traits.is_installed:
        # Drop the libraries of other projects, since the environment shows which are really there.
        outside = {path: "" for path, project in record.libraries.items() if not project}
        return replace(record, libraries=outside)
    at_hand = {normalise_project(companion.project) for companion in companions}

    def is_superseded(project: str) -> bool:
        return normalise_project(project) in at_hand or is_dropped(project, options)

    libraries = {
        path: project
        for path, project in record.libraries.items()
        if not (project and is_superseded(project))
    }
    # A portable repair left its excluded libraries to the user's machine. This is that machine, so
    # they must now be found.
    is_new_to_site = on_site and record.policy != "local"
    return replace(record, libraries=libraries, excluded=() if is_new_to_site else record.excluded)
