"""Give an environment variable a private name in everything of a wheel that reads it.

The environment belongs to the whole process and its children. Under its public name, a variable
would lead every other copy of the library to this wheel's files too.
"""

import hashlib
import re
from collections.abc import Callable, Collection, Container, Iterable, Iterator, Sequence
from functools import cache, partial
from itertools import count, filterfalse
from string import ascii_uppercase, digits
from typing import NamedTuple, TypeVar

from wheelfix.archives.wheel.python_variables import Usage, usage_of
from wheelfix.host.source import Source
from wheelfix.model.graph import SharedObject
from wheelfix.model.package import Member
from wheelfix.model.resources import Overwrite, VariableReaders
from wheelfix.model.sources import Setting
from wheelfix.names import is_in_tests, normalise_project
from wheelfix.resolving.context.context import Context
from wheelfix.resolving.resources.name_strings import find_name, has_name

_USES_THE_ENVIRONMENT = r"(?:get|set|put|dup)env(?![a-z])|EnvironmentVariable"
# Only the first characters of a name are changed, since a linker may have reused its end for
# another string, such as "DATA" in "PROJ_DATA".
_MOST_CHANGED, _FEWEST_CHANGED = 4, 2
_Result = TypeVar("_Result")


class Renaming(NamedTuple):
    """Environment variables with their new wheel-private names, and the files to edit for those."""

    setting: Setting
    readers: VariableReaders


class Renamer:
    """Renames environment variables for one wheel, so that only its own libraries read them."""

    def __init__(self, context: Context) -> None:
        self._context = context
        self._strings = cache(partial(_search_for_name, context, find_name))
        self._has_name = cache(partial(_search_for_name, context, has_name))
        self._chosen = {each.variables: each.private for each in context.contents.settings()}

    def rename(
        self, setting: Setting, libraries: Sequence[SharedObject], binaries: Sequence[SharedObject]
    ) -> Renaming | None:
        """Choose wheel-private names for environment variables, and find the files to edit.

        Return None if the variables cannot be made private. `libraries` are known to read them, and
        `binaries` are all that will be in the repaired package.
        """
        variables = setting.variables
        private = self._chosen.get(variables, ())
        if self._stays_public(variables, private):
            return Renaming(setting._replace(private=variables), VariableReaders())
        binaries = list(filter(self._runs_after_hook, binaries))
        paths = {each.path for each in libraries}
        # Each CPU's image of those files.
        libraries = [binary for binary in binaries if binary.path in paths]
        holders = self._holders(variables, libraries, binaries)
        chosen = private or tuple(self._private_name(name, holders) for name in variables)
        setting = setting._replace(private=chosen)
        edited = self._overwrites_in(holders, setting)
        if not setting.renames or not self._reaches(libraries or holders, edited, setting):
            return None
        sources, doubtful = self._sources(setting)
        if not (edited or sources or private):
            return None
        doubtful += self._doubtful(variables, binaries, edited)
        readers = VariableReaders(edited, tuple(sources), tuple(dict.fromkeys(doubtful)))
        return Renaming(setting, readers)

    def likely_readers(self, name: str, binaries: Iterable[SharedObject]) -> list[SharedObject]:
        """Return the binaries that may read the environment, and contain the variable's name."""
        has = self._strings if _is_a_plain_word(name) else self._has_name
        return [each for each in binaries if _uses_the_environment(each) and has(each, name)]

    def _reaches(
        self, readers: Sequence[SharedObject], edited: Collection[SharedObject], setting: Setting
    ) -> bool:
        """Return whether a variable's renaming works for `readers`, if only `edited` are changed.

        A reader gets the private name if it is in `edited`, or holds that name already. The result
        is false if any other reader holds the public name, or if there are readers and none gets
        the private name.
        """
        names = setting.renames
        missed = [
            reader
            for reader in readers
            if reader not in edited and not any(self._strings(reader, n) for n in names.values())
        ]
        if missed and len(missed) == len(readers):
            return False
        # A policy entry may match a library that leaves it to another to read the variable. So an
        # unedited reader is a fault only if it holds the public name.
        return not any(self._has_name(reader, name) for reader in missed for name in names)

    def _stays_public(self, variables: tuple[str, ...], earlier: tuple[str, ...]) -> bool:
        """Return whether the variables keep their public names, and get no private ones.

        `earlier` has the names that an earlier repair chose. If it is empty, --public-variable
        decides.
        """
        is_asked_for = not set(variables).isdisjoint(self._context.options.public_variable)
        return earlier == variables or (is_asked_for and not earlier)

    def _doubtful(
        self, names: Sequence[str], binaries: Sequence[SharedObject], edited: Container[object]
    ) -> Iterator[str]:
        """Yield the labels of the binaries that may read a variable, but are not `edited`."""
        others = [binary for binary in binaries if binary not in edited]
        own = [binary for binary in others if binary.in_package]
        for name in names:
            for reader in self.likely_readers(name, own if _is_a_plain_word(name) else others):
                yield reader.label

    def _runs_after_hook(self, binary: SharedObject) -> bool:
        """Return whether the import hook can set variables before a binary is loaded.

        If not, the binary must keep reading the public name.
        """
        contents = self._context.contents
        return binary.is_copy or contents.can_be_hooked(binary.member)

    def _holders(
        self,
        variables: Sequence[str],
        libraries: Sequence[SharedObject],
        binaries: Sequence[SharedObject],
    ) -> list[SharedObject]:
        """Return the binaries in which the environment variables' names should be overwritten.

        Each holds one of the names as a whole string. They are chosen from the known readers,
        `libraries`, and from the other `binaries` that seem to read the environment, as by
        importing getenv. A name with no underscore, such as DATA, may be an ordinary word. So it
        counts only in a known reader or, if no reader is known, when just one file holds it.
        """
        distinctive = list(filterfalse(_is_a_plain_word, variables))
        users = [b for b in binaries if b not in libraries and _uses_the_environment(b)]
        # An extension module's string may be the name of a Python attribute, so modules are edited
        # only as a last resort.
        others = [binary for binary in users if not binary.is_module]
        if libraries:
            return self._holding(libraries, variables) + self._holding(others, distinctive)
        # A copy may read the variable through another library's function.
        copies = [binary for binary in binaries if binary.is_copy]
        found = self._holding(others, variables) or self._holding(copies, distinctive)
        if not found and not self._chosen.get(tuple(variables)):
            found = self._holding(users, variables)
        return found if distinctive or len({binary.path for binary in found}) == 1 else []

    def _holding(self, among: Sequence[SharedObject], names: Sequence[str]) -> list[SharedObject]:
        return [binary for binary in among if any(self._strings(binary, n) for n in names)]

    def _sources(self, setting: Setting) -> tuple[list[Member], list[str]]:
        """Return (Python files to edit, names of those to warn of) for a variable's renaming.

        A file is edited if it uses the environment variable only in ways that can be renamed. A
        file that names the variable in an unclear way is not edited, and is warned of if
        `_may_matter`.
        """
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
        """Return a variable's private name, which is the same for every build of a project.

        It differs from `name` in its first two to four characters. Return `name` itself if it is
        too short for that. `holders` are the binaries to edit, in which other strings may share the
        name's end and so limit the change.
        """
        strings = (string for holder in holders for string in self._strings(holder, name))
        free = [string.free for string in strings if string.free >= _FEWEST_CHANGED]
        changed = min(_MOST_CHANGED, len(name) - 1, *free)
        if changed < _FEWEST_CHANGED:
            return name
        project = normalise_project(self._context.contents.project)
        # Few real variables start with a letter and then a digit, so a clash is unlikely.
        alphabets = (ascii_uppercase, digits, *[ascii_uppercase + digits] * 2)[:changed]
        for attempt in count():
            digest = hashlib.sha256(f"{project} {name} {attempt}".encode()).digest()
            start = "".join(each[digest[n] % len(each)] for n, each in enumerate(alphabets))
            if start != name[:changed].upper():
                break
        return start + name[changed:]

    def _overwrites_in(
        self, holders: Sequence[SharedObject], setting: Setting
    ) -> dict[SharedObject, tuple[Overwrite, ...]]:
        """Return, by binary, the edits that overwrite public variable names with private ones.

        A name is skipped in a binary where another string shares the characters that would change.
        """
        edited: dict[SharedObject, tuple[Overwrite, ...]] = {}
        for binary in holders:
            found: list[Overwrite] = []
            for public, private in setting.renames.items():
                strings = self._strings(binary, public)
                if all(public[string.free :] == private[string.free :] for string in strings):
                    found += (Overwrite(s.offset, public, private, s.encoding) for s in strings)
            if found:
                edited[binary] = tuple(found)
        return edited


def _search_for_name(
    context: Context, search: Callable[[Source, str, str], _Result], binary: SharedObject, name: str
) -> _Result:
    with context.open(binary) as source:
        return search(source, binary.image.arch, name)


def _may_matter(path: str, source: bytes, setting: Setting) -> bool:
    """Return whether to warn that a Python file names an environment variable in an unclear way.

    There is no warning for a test file, or for a plain word such as DATA in a file that does not
    use the environment.
    """
    if is_in_tests(path):
        return False
    uses_the_environment = b"environ" in source or b"env(" in source
    return uses_the_environment or not all(map(_is_a_plain_word, setting.variables))


def _is_a_plain_word(name: str) -> bool:
    """Return whether a variable's name has no underscore, so may be an ordinary word like DATA."""
    return "_" not in name


def _uses_the_environment(binary: SharedObject) -> bool:
    names = binary.image.import_names
    return not names or any(map(re.compile(_USES_THE_ENVIRONMENT).search, names))
