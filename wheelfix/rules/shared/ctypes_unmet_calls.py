"""Find the libraries that a wheel's Python source opens with ctypes or cffi, and does not get."""

from collections.abc import Iterator
from typing import NamedTuple

from wheelfix.model.dlopen_names import DlopenName
from wheelfix.model.graph import Graph
from wheelfix.model.package import Member
from wheelfix.model.report import Severity
from wheelfix.model.sources import Call, NameSource
from wheelfix.names import family, listing
from wheelfix.resolving.context.context import Context
from wheelfix.resolving.dlopen.python_calls import (
    file_name,
    library_calls,
    may_mean,
    on_this_machine,
)
from wheelfix.rules.shared.advice import option
from wheelfix.rules.shared.second_instances import advice_to_load
from wheelfix.settings.libraries import LibraryRole


class UnmetCall(NamedTuple):
    """The finding on a library that Python source opens and that the wheel does not provide."""

    severity: Severity
    name: str
    problem: str
    remedy: str


def unmet_calls(context: Context, graph: Graph) -> Iterator[tuple[Member, UnmetCall]]:
    """Yield (source file, finding) for the ctypes and cffi calls whose library the wheel lacks.

    Excluded libraries, and those that every user has, are left out. Nothing is yielded for a
    package that libraries are not copied into.
    """
    contents = context.contents
    if not any(contents.calls()) or not context.copies_libraries:
        return
    if not (targeted := context.with_a_target()):
        return
    checker = _CallChecker(targeted, graph)
    for source in contents.sources:
        yield from ((source, unmet) for unmet in checker.of(source))


class _CallChecker:
    """Finds which of a wheel's ctypes and cffi calls may not get their library once installed."""

    def __init__(self, context: Context, graph: Graph) -> None:
        self._context = context
        self._included = [name.rpartition("/")[2] for name in graph.included]
        self._preloaded = context.contents.hooked_libraries()
        hooks = context.contents.hooks().values()
        self._redirected = {name for hook in hooks for name, _ in hook.redirects}
        # If a wheel already has binaries and a portable tag, its publisher chose what to ship. No
        # --include is then suggested just because this machine has the library.
        self._is_published = context.platform.is_portable() and any(context.files.own)

    def of(self, source: Member) -> Iterator[UnmetCall]:
        """Yield the findings on one file's ctypes and cffi calls whose library may be absent.

        A call gets a warning if it always runs on import or its library could be copied from here.
        The other calls share one note, except that each find_library call has its own finding.
        """
        calls = library_calls(self._context, source)
        by_name = [call for call in calls if call.name_source is not NameSource.OF_THE_SYSTEM]
        optional = []
        for call in calls:
            name = file_name(self._context, call)
            if call.name_source is NameSource.OF_THE_SYSTEM:
                has_a_fallback = any(family(other.name) == family(name) for other in by_name)
                yield from self._find_library_call(call, name, has_a_fallback)
            elif self._is_met(call):
                continue
            elif unmet := self._in_a_project(name) or self._likely_failure(call):
                yield unmet
            else:
                optional.append(name)
        if optional:
            problem = f"may open {listing(optional)} from the user's machine, with ctypes or cffi"
            yield UnmetCall(Severity.NOTE, optional[0], problem, "--include ships one.")

    def _in_a_project(self, name: str) -> UnmetCall | None:
        """Return a note if a required project has the library, which must then not be copied."""
        if "/" in name or not (remedy := advice_to_load(self._context, name)):
            return None
        problem = f"may open {name} with ctypes or cffi, which do not look in other wheels"
        return UnmetCall(Severity.NOTE, name, problem, remedy)

    def _is_met(self, call: Call) -> bool:
        """Will the ctypes or cffi call find its library in the wheel, or is that excluded?"""
        context, name = self._context, file_name(self._context, call)
        if context.preloader_path(name) in self._preloaded or name in self._redirected:
            return True
        if context.is_excluded(name):
            return True
        if not context.loader.has_search_paths and self._is_held(name):
            return self._is_in_an_added_folder(name)
        if any(may_mean(name, included) for included in self._included):
            return True
        # A name that is not the call's own argument is usually joined to a directory first, so the
        # file may be anywhere in the wheel.
        return call.name_source is NameSource.NEARBY and self._is_held(name)

    def _is_in_an_added_folder(self, name: str) -> bool:
        """May the wheel's Python code make its DLL `name` findable, as with os.add_dll_directory?

        It may if it preloads DLLs, adds the DLL's folder, or adds a folder that cannot be worked
        out.
        """
        sources = (source.python for source in self._context.contents.sources if source.python)
        paths = self._context.files.by_file_name.get(name, ())
        folders = {path.rpartition("/")[0] for path in paths}
        return any(
            python.dll_setup.adds_folders
            or python.dll_setup.loads_first
            or not folders.isdisjoint((*python.hook.folders, *python.dll_setup.folders))
            for python in sources
        )

    def _is_held(self, name: str) -> bool:
        """Does the wheel have a file that matches this library name, in any folder?"""
        return bool(name) and any(DlopenName(name).among(self._context.files.file_names))

    def _copyable(self, name: str) -> str:
        """Return the value to suggest for --include to copy this library from this machine.

        Return "" if it is not here, is in the wheel, or is left to the user's machine, or if the
        wheel already has binaries and a portable tag.
        """
        context = self._context
        if self._is_published or self._is_held(name):
            return ""
        found = on_this_machine(context, name)
        if context.has_role(found, LibraryRole.DESKTOP) or context.is_uncopyable(found):
            return ""
        return "" if context.is_excluded(found) or context.platform.provides(found) else found

    def _likely_failure(self, call: Call) -> UnmetCall | None:
        """Return a warning for a call whose library may not be found; None if that may be harmless.

        A call gets the warning if --include could copy its library from this machine. So does a
        call that always runs on import, unless the wheel holds the library and links to it.
        """
        name = file_name(self._context, call)
        if "/" in name:
            if call.name_source is not NameSource.ALWAYS:
                return None
            problem = f"opens {name} by that very path, which no repair can put there"
            remedy = "Open it by its name, and --include that."
            return UnmetCall(Severity.WARNING, name, problem, remedy)
        copyable = self._copyable(name)
        is_certain = call.name_source is NameSource.ALWAYS and not self._is_linked(name)
        if not copyable and not is_certain:
            return None
        verb = "opens" if call.name_source is NameSource.ALWAYS else "may open"
        problem = (
            f"{verb} {name} with ctypes or cffi, and gets it only if the user's machine has it"
        )
        remedy = f"To ship it, pass {option('--include', copyable or name)}."
        return UnmetCall(Severity.WARNING, name, problem, remedy)

    def _is_linked(self, name: str) -> bool:
        """Does the wheel hold the library and link to it, so that it may be loaded already?"""
        needed = any(name in binary.image.linkage.needed for binary in self._context.files.own)
        return needed and self._is_held(name)

    def _find_library_call(
        self, call: Call, name: str, has_a_fallback: bool
    ) -> Iterator[UnmetCall]:
        """Report a call of ctypes.util.find_library, which never looks inside the wheel.

        Nothing is reported if the library is excluded, if every user's system has it, or if
        `has_a_fallback` says that the same file also opens it by a file name.
        """
        if has_a_fallback or self._context.is_excluded(name):
            return
        here = on_this_machine(self._context, name)
        if here and self._context.platform.provides(here):
            return
        is_included = any(may_mean(name, included) for included in self._included)
        problem = (
            f"asks ctypes.util.find_library for {call.name}, which looks only at the user's machine"
        )
        remedy = (
            f"Tell users to install {name}. Or make the source open it by its file name, and "
            "--include that."
        )
        is_likely = is_included or self._copyable(name)
        yield UnmetCall(Severity.WARNING if is_likely else Severity.NOTE, name, problem, remedy)
