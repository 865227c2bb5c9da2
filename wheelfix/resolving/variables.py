"""Give a variable a private name in everything of a wheel that reads it.

The environment belongs to the whole process and its children. Under its public name, a variable
would lead every other copy of the library to this wheel's files too.
"""

import hashlib
from collections.abc import Iterator, Sequence
from contextlib import AbstractContextManager, nullcontext
from itertools import count
from string import ascii_uppercase, digits
from typing import NamedTuple

from wheelfix.archives.wheel.python_variables import may_use, uses_of
from wheelfix.host.source import BytesSource, Source, open_source
from wheelfix.model.graph import Location, SharedObject
from wheelfix.model.package import Member
from wheelfix.model.resources import Overwrite, Readers
from wheelfix.model.sources import Setting
from wheelfix.names import normalise_project
from wheelfix.patterns import lazy_pattern
from wheelfix.resolving.context import Context
from wheelfix.resolving.name_strings import NameString, find_name, has_traces

_USES_THE_ENVIRONMENT = lazy_pattern(r"(?i)(?:get|set|put|dup)env|EnvironmentVariable")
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
        hooks = context.contents.hooks().values()
        self._chosen = {s.variables: s.private for hook in hooks for s in hook.settings}

    def rename(
        self, setting: Setting, libraries: Sequence[SharedObject], binaries: Sequence[SharedObject]
    ) -> Renaming | None:
        """None where there is no private way.

        `libraries` are known to read the variables, and `binaries` are all that are shipped.
        """
        variables = setting.variables
        if not set(variables).isdisjoint(self._context.options.public_variable):
            return Renaming(setting._replace(private=variables), Readers())
        binaries, paths = list(filter(self._is_served, binaries)), {each.path for each in libraries}
        libraries = [binary for binary in binaries if binary.path in paths]  # with every image
        holders = self._holders(variables, libraries, binaries)
        earlier = self._chosen.get(variables)
        private = earlier or tuple(self._private_name(name, holders) for name in variables)
        setting = setting._replace(private=private)
        if earlier and not setting.renames:
            return Renaming(setting, Readers())
        edited = {
            each: made for each in holders if (made := tuple(self._overwrites(each, setting)))
        }
        meant = libraries or holders or self.likely_readers(variables[0], binaries)
        unled = [each for each in meant if each not in edited and not self._is_led(each, setting)]
        if any(self._has_traces(each, name) for each in unled for name in variables):
            return None
        sources, doubtful = self._sources(variables)
        has_a_reader = len(unled) < len(meant) if meant else bool(sources or earlier)
        if not has_a_reader or not setting.renames:
            return None
        return Renaming(setting, Readers(edited, sources, doubtful))

    def likely_readers(self, name: str, binaries: Sequence[SharedObject]) -> list[SharedObject]:
        """Those that have the name in any form, such as the end of a longer string."""
        users = filter(_uses_the_environment, binaries)
        if _is_a_plain_word(name):
            return [binary for binary in users if self._strings(binary, name)]
        return [binary for binary in users if self._has_traces(binary, name)]

    def _is_led(self, binary: SharedObject, setting: Setting) -> bool:
        """Whether an earlier repair has renamed the variable in it."""
        return any(self._strings(binary, name) for name in setting.renames.values())

    def _has_traces(self, binary: SharedObject, name: str) -> bool:
        with self._open(binary) as source:
            return has_traces(source, name)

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
        others = [b for b in binaries if b not in libraries and _uses_the_environment(b)]
        if libraries:
            return holding(libraries, variables) + holding(others, telling)
        # A copy may read the variable through another library's function.
        copies = [binary for binary in binaries if binary.location is Location.COPY]
        found = holding(others, variables) or holding(copies, telling)
        return found if telling or len({binary.path for binary in found}) == 1 else []

    def _strings(self, binary: SharedObject, name: str) -> list[NameString]:
        if (binary, name) not in self._found:
            with self._open(binary) as source:
                self._found[binary, name] = find_name(source, binary.image.arch, name)
        return self._found[binary, name]

    def _open(self, binary: SharedObject) -> AbstractContextManager[Source]:
        if binary.location is Location.COPY:
            return open_source(binary.path)
        return nullcontext(BytesSource(self._read(binary.member)))

    def _read(self, member: Member) -> bytes:
        assert self._context.contents.read_member
        return self._context.contents.read_member(member)

    def _sources(self, variables: Sequence[str]) -> tuple[tuple[Member, ...], tuple[Member, ...]]:
        """The Python files that use one of the variables, and those that only may."""
        from wheelfix.archives.wheel.hook import split_hook

        contents, users, doubtful = self._context.contents, [], []
        for path, member in sorted(contents.members.items()):
            if not path.endswith(".py") or not contents.in_site_packages(path):
                continue
            source = self._read(member)
            if member.python and member.python.hook.settings:
                _, source = split_hook(source, path)
            if any(uses_of(name, source) for name in variables):
                users.append(member)
            elif any(may_use(name, source) for name in variables):
                doubtful.append(member)
        return tuple(users), tuple(doubtful)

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
            start = "".join(
                each[byte % len(each)] for each, byte in zip(alphabets, digest, strict=False)
            )
            if start != name[:changed].upper():
                break
        return start + name[changed:]

    def _overwrites(self, binary: SharedObject, setting: Setting) -> Iterator[Overwrite]:
        for public, private in setting.renames.items():
            strings = self._strings(binary, public)
            if all(public[string.free :] == private[string.free :] for string in strings):
                yield from (Overwrite(s.offset, public, private, s.encoding) for s in strings)


def _is_a_plain_word(name: str) -> bool:
    """A string such as DATA may well mean something else in a library."""
    return "_" not in name


def _uses_the_environment(binary: SharedObject) -> bool:
    names = binary.image.import_names
    return not names or any(map(_USES_THE_ENVIRONMENT.search, names))
