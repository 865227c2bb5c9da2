"""Find the libraries that Python source opens by name and that an --add-rpath directory holds.

Python's own ctypes module then calls dlopen, so none of the wheel's search paths applies.
"""

from collections.abc import Iterator
from typing import NamedTuple

from wheelfix.model.dlopen_names import DlopenName
from wheelfix.model.graph import Loaded
from wheelfix.model.package import Member
from wheelfix.model.sources import Call, NameSource
from wheelfix.resolving.context.context import Context
from wheelfix.resolving.dlopen.added_paths import Added, in_added_paths
from wheelfix.resolving.dlopen.python_calls import file_name, library_calls, python_as_caller
from wheelfix.rules.shared.advice import option


class AddedCall(NamedTuple):
    """A ctypes or cffi call for a library that is in an --add-rpath directory."""

    source: Member
    name: str
    entry: str  # the --add-rpath entry that leads to the library
    library: Loaded
    obstacle: str  # why the import hook cannot preload the library; empty if it can
    remedy: str


def added_calls(context: Context) -> Iterator[AddedCall]:
    """Yield each ctypes or cffi call for a library outside the package that --add-rpath finds."""
    if not context.options.add_rpath or not (targeted := context.with_a_target()):
        return
    caller = python_as_caller(targeted)
    for source in context.contents.sources:
        for call in _calls(targeted, source):
            name = file_name(targeted, call)
            if "/" in name or name in targeted.files.by_file_name:
                continue
            if added := in_added_paths(targeted, caller, DlopenName(name)):
                obstacle, remedy = _obstacle(context, call, name, added)
                yield AddedCall(source, name, added.entry, added.libraries[0], obstacle, remedy)


def _calls(context: Context, source: Member) -> list[Call]:
    """Return a source file's ctypes and cffi calls that name a library.

    Libraries that every user has, and names for another system, are left out. If the file also
    computes a name at run time, a call is added for each library of --include.
    """
    assert source.python
    calls = library_calls(context, source)
    if any(call.name_source is NameSource.COMPUTED for call in source.python.calls):
        named = {call.name for call in calls}
        calls += [Call(n, NameSource.COMPUTED) for n in context.options.include if n not in named]
    return calls


def _obstacle(context: Context, call: Call, name: str, added: Added) -> tuple[str, str]:
    """Return (why the import hook cannot preload an --add-rpath library, remedy), or ("", "")."""
    by_module = "Have users load the module that provides it."
    library = added.libraries[0]
    if call.name_source is NameSource.OF_THE_SYSTEM:
        return "ctypes.util.find_library does not look there", by_module
    if not library.path.endswith(f"/{name}"):
        return "no file there has that very name", f"Make {name} a link to {library.path}."
    if not context.target:
        return "the wheel is for any platform", f"Pass {option('--include', name)} too."
    can_be_hooked = context.system.supports_stub_libraries and context.traits.has_editable_metadata
    if not can_be_hooked or not added.entry.startswith("/"):
        return "no search path applies to ctypes or cffi", "Open it by its path."
    if any(map(context.is_driver, library.binary.image.linkage.needed)):
        return "to load it first would stop the import wherever its driver is absent", by_module
    return "", ""
