"""Give a variable a private name in everything of a wheel that reads it.

The environment belongs to the whole process and its children. Under its public name, a variable
would lead every other copy of the library to this wheel's files too.
"""

import hashlib
from collections.abc import Collection, Iterable, Iterator, Sequence
from itertools import count
from string import ascii_uppercase, digits
from typing import NamedTuple

from wheelfix.archives.wheel.python_variables import Usage, usage_of
from wheelfix.model.binary import Role
from wheelfix.model.graph import Location, SharedObject
from wheelfix.model.package import Member
from wheelfix.model.resources import Overwrite, Readers
from wheelfix.model.sources import Setting
from wheelfix.names import is_in_tests, normalise_project
from wheelfix.patterns import lazy_pattern
from wheelfix.resolving.context.context import Context
from wheelfix.resolving.resources.name_strings import NameString, find_name, has_name

_USES_THE_ENVIRONMENT = lazy_pattern(r"(?:get|set|put|dup)env(?![a-z])|EnvironmentVariable")
# Only the start changes. A linker may have made the rest serve for other strings, such as "DATA".
_MOST_CHANGED, _FEWEST_CHANGED = 4, 2


class Renaming(NamedTuple):
    """A setting with its private names, and what has yet to be given them."""

    setting: Setting
    readers: Readers


class Renamer:
    """Works out the private names for one wheel."""

    def __init__(self, context: Context) -> None:
        self._context = context
        self._found: dict[tuple[SharedObject, str], list[NameString]] = {}
        self._has: dict[tuple[SharedObject, str], bool] = {}
        self._chosen = {each.variables: each.private for each in context.contents.settings()}

    def rename(
        self, setting: Setting, libraries: Sequence[SharedObject], binaries: Sequence[SharedObject]
    ) -> Renaming | None:
        """None where there is no private way.

        `libraries` are known to read the variables, and `binaries` are all that are shipped.
        """
        variables = setting.variables
        private = self._chosen.get(variables, ())
        is_to_be_public = not set(variables).isdisjoint(self._context.options.public_variable)
        if private == variables or (is_to_be_public and not private):
            return Renaming(setting._replace(private=variables), Readers())
        binaries, paths = list(filter(self._is_served, binaries)), {each.path for each in libraries}
        libraries = [binary for binary in binaries if binary.path in paths]  # with every image
        holders = self._holders(variables, libraries, binaries)
        chosen = private or tuple(self._private_name(name, holders) for name in variables)
        setting = setting._replace(private=chosen)
        overwrites = {holder: tuple(self._overwrites(holder, setting)) for holder in holders}
        edited = {holder: each for holder, each in overwrites.items() if each}
        if not setting.renames or not self._reaches(libraries or holders, edited, setting):
            return None
        sources, doubtful = self._sources(setting)
        if not (edited or sources or private):
            return None
        others = [binary for binary in binaries if binary not in edited]
        doubtful += (each.label for each in self._doubtful(variables, others))
        return Renaming(setting, Readers(edited, tuple(sources), tuple(dict.fromkeys(doubtful))))

    def likely_readers(self, name: str, binaries: Iterable[SharedObject]) -> list[SharedObject]:
        """Those that use the environment, and have the name in some form."""
        has = self._strings if _is_a_plain_word(name) else self._has_name
        return [each for each in binaries if _uses_the_environment(each) and has(each, name)]

    def _reaches(
        self, readers: Sequence[SharedObject], edited: Collection[SharedObject], setting: Setting
    ) -> bool:
        """Whether one of them gets the private name, and none stays with the public one."""
        names = setting.renames
        missed = [
            reader
            for reader in readers
            if reader not in edited and not any(self._strings(reader, n) for n in names.values())
        ]
        if missed and len(missed) == len(readers):
            return False
        # A table of the policy may match a library that leaves the reading to another.
        return not any(self._has_name(reader, name) for reader in missed for name in names)

    def _doubtful(
        self, variables: Sequence[str], binaries: Sequence[SharedObject]
    ) -> Iterator[SharedObject]:
        own = [binary for binary in binaries if binary.location is Location.PACKAGE]
        for name in variables:
            yield from self.likely_readers(name, own if _is_a_plain_word(name) else binaries)

    def _has_name(self, binary: SharedObject, name: str) -> bool:
        if (binary, name) not in self._has:
            with self._context.open(binary) as source:
                self._has[binary, name] = has_name(source, binary.image.arch, name)
        return self._has[binary, name]

    def _is_served(self, binary: SharedObject) -> bool:
        """One that no hook can run before must go on reading the user's variable."""
        contents = self._context.contents
        return binary.location is Location.COPY or contents.can_be_hooked(binary.member)

    def _holders(
        self,
        variables: Sequence[str],
        libraries: Sequence[SharedObject],
        binaries: Sequence[SharedObject],
    ) -> list[SharedObject]:
        """The binaries in which one of the names is surely the variable's."""

        def holding(candidates: Sequence[SharedObject], names: Sequence[str]) -> list[SharedObject]:
            return [each for each in candidates if any(self._strings(each, n) for n in names)]

        telling = [name for name in variables if not _is_a_plain_word(name)]
        users = [b for b in binaries if b not in libraries and _uses_the_environment(b)]
        # A module's strings may be the names of its attributes, so it comes last.
        others = [binary for binary in users if binary.image.role is not Role.EXTENSION]
        if libraries:
            return holding(libraries, variables) + holding(others, telling)
        # A copy may read the variable through another library's function.
        copies = [binary for binary in binaries if binary.location is Location.COPY]
        found = holding(others, variables) or holding(copies, telling)
        if not found and not self._chosen.get(tuple(variables)):
            found = holding(users, variables)
        return found if telling or len({binary.path for binary in found}) == 1 else []

    def _strings(self, binary: SharedObject, name: str) -> list[NameString]:
        if (binary, name) not in self._found:
            with self._context.open(binary) as source:
                self._found[binary, name] = find_name(source, binary.image.arch, name)
        return self._found[binary, name]

    def _sources(self, setting: Setting) -> tuple[list[Member], list[str]]:
        """The Python files whose reads can be renamed, and the names of those that are unclear."""
        from wheelfix.archives.wheel.hook import split_hook

        contents, plain, unclear = self._context.contents, [], []
        assert contents.read_member
        for path, member in sorted(contents.members.items()):
            if not path.endswith(".py") or not contents.in_site_packages(path):
                continue
            source = contents.read_member(member)
            if member.python and member.python.hook.settings:
                _, source = split_hook(source, path)
            usages = {usage_of(name, source) for name in setting.renames}
            if Usage.UNCLEAR in usages and _may_matter(path, source, setting):
                unclear.append(member.name)
            elif Usage.PLAIN in usages and Usage.UNCLEAR not in usages:
                plain.append(member)
        return plain, unclear

    def _private_name(self, name: str, holders: Sequence[SharedObject]) -> str:
        """The same for every build of a project. It is the public one if too little may change."""
        strings = (string for holder in holders for string in self._strings(holder, name))
        free = [string.free for string in strings if string.free >= _FEWEST_CHANGED]
        changed = min(_MOST_CHANGED, len(name) - 1, *free)
        if changed < _FEWEST_CHANGED:
            return name
        project = normalise_project(self._context.contents.project)
        # A letter and then a digit start few real variables.
        alphabets = (ascii_uppercase, digits, *[ascii_uppercase + digits] * 2)[:changed]
        for attempt in count():
            digest = hashlib.sha256(f"{project} {name} {attempt}".encode()).digest()
            start = "".join(each[digest[n] % len(each)] for n, each in enumerate(alphabets))
            if start != name[:changed].upper():
                break
        return start + name[changed:]

    def _overwrites(self, binary: SharedObject, setting: Setting) -> Iterator[Overwrite]:
        for public, private in setting.renames.items():
            strings = self._strings(binary, public)
            if all(public[string.free :] == private[string.free :] for string in strings):
                yield from (Overwrite(s.offset, public, private, s.encoding) for s in strings)


def _may_matter(path: str, source: bytes, setting: Setting) -> bool:
    if is_in_tests(path):
        return False
    uses_the_environment = b"environ" in source or b"env(" in source
    return uses_the_environment or not all(map(_is_a_plain_word, setting.variables))


def _is_a_plain_word(name: str) -> bool:
    """A string such as DATA may well mean something else in a library."""
    return "_" not in name


def _uses_the_environment(binary: SharedObject) -> bool:
    names = binary.image.import_names
    return not names or any(map(_USES_THE_ENVIRONMENT.search, names))
