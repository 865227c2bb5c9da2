"""Load a package's modules, programs and libraries for --test, each in a process of its own."""

import json
import posixpath
import re
from collections.abc import Iterator

from wheelfix.grouping import grouped
from wheelfix.loadtest.environment import LoadTestEnv
from wheelfix.loadtest.processes import ProcessResult
from wheelfix.model.binary import Role
from wheelfix.model.graph import Link, LoadGroup, Location, SharedObject
from wheelfix.model.load_test import LEFT_TO_THE_USER, Load

TIME_LIMIT = 30  # seconds, for each entry point
_LOADED, _REFUSED = "wheelfix loaded: ", "wheelfix refused: "
# The script that the test's Python runs. It takes the modules to import, then the files to load.
_PROBE = f"""
import ctypes, importlib, json, os, sys
def say(text):
    os.write(1, ("\\n" + text + "\\n").encode(errors="replace"))
for name in sys.argv[1].split():
    try:
        importlib.import_module(name)
    except Exception:
        pass
try:
    for path in sys.argv[2:]:
        ctypes.CDLL(path, os.RTLD_NOW)
except OSError as error:
    say({_REFUSED!r} + str(error))
    os._exit(1)
class Loaded(ctypes.Structure):
    _fields_ = [("address", ctypes.c_void_p), ("name", ctypes.c_char_p)]
@ctypes.CFUNCTYPE(ctypes.c_int, ctypes.POINTER(Loaded), ctypes.c_size_t, ctypes.c_void_p)
def note(loaded, size, data):
    paths.append(os.path.realpath(os.fsdecode(loaded[0].name or b"/")))
    return 0
paths = []
if hasattr(ctypes.CDLL(None), "dl_iterate_phdr"):
    ctypes.CDLL(None).dl_iterate_phdr(note, None)
say({_LOADED!r} + json.dumps(paths))
os._exit(0)
"""


def groups_to_load(test_env: LoadTestEnv) -> Iterator[LoadGroup]:
    """Yield a load group for each of the package's binaries that is imported, run or dlopened.

    If a file starts several groups, only the first is yielded.
    """
    own = (group for group in test_env.graph.groups if group.entry.location is Location.PACKAGE)
    return (first for first, *_ in grouped(own, lambda group: group.entry.path).values())


def load(test_env: LoadTestEnv, group: LoadGroup) -> Load:
    """Load the binary `group.entry` and its dependencies with the real loader, for --test.

    Return what happened. If it cannot be tried here, as without a GPU driver, the result's
    `lacking` names what is absent.
    """
    entry = group.entry
    if (lacking := _first_unavailable(test_env, group)) is not None:
        return Load(entry, lacking=lacking)
    if entry.image.role is not Role.EXECUTABLE and test_env.interpreter:
        return _load_with_python(test_env, group)
    tried = test_env.load_without_python(entry, TIME_LIMIT)
    return tried or Load(entry, lacking="a way to load it without running it")


def _first_unavailable(test_env: LoadTestEnv, group: LoadGroup) -> str | None:
    """Return the name of a library whose absence makes --test skip `group.entry`, or None.

    That is either one that users must supply and the test environment lacks, such as a GPU driver,
    or one that this machine lacks and that only an optional feature of the package needs.
    """
    chain = group.chain
    for each in chain:
        if lacks := test_env.graph.optional_parts.get(each.entry):
            return lacks[0]
    for link in (link for each in chain for link in each.links):
        is_promised = link.leads_to(Location.PROMISED) or link.route in LEFT_TO_THE_USER
        if is_promised and test_env.lacks(link.name) and not _was_installed(test_env, link):
            return link.name
    return None


def _was_installed(test_env: LoadTestEnv, link: Link) -> bool:
    """Did pip install, with the requirements, a library of a project that was not at hand?"""
    paths = (test_env.inside(way.path) for way in test_env.context.projects.providing(link.name))
    return any(test_env.on_disk(path).is_file() for path in paths)


def _load_with_python(test_env: LoadTestEnv, group: LoadGroup) -> Load:
    """Load the binary `group.entry` with ctypes in a new Python, and return what happened.

    The libraries that dlopen it are loaded first. A failed load is retried after importing the
    enclosing Python packages, which may preload libraries. If that fails too, and the first try
    crashed or exited, the load is traced to list the files that it did not find.
    """
    entry = group.entry
    libraries = [each.entry for each in group.chain if each.entry.image.role is not Role.EXECUTABLE]
    paths = [b.path if b.location is Location.SITE else test_env.inside(b.path) for b in libraries]
    result = test_env.run(_command(test_env, [], paths), TIME_LIMIT)
    complaint, loaded = _outcome(result)
    if not complaint:
        return Load(entry, unexpected=_only_in_the_model(test_env, group, loaded))
    # The Python package around the binary may preload the libraries that it needs.
    modules = _packages_above(test_env, group.root)
    if modules:
        second = test_env.run(_command(test_env, modules, paths), TIME_LIMIT)
        if not _outcome(second)[0]:
            return Load(entry)
        if second.illegal and not result.illegal:
            result = second
    if result.illegal:
        return Load(entry, result.describe(TIME_LIMIT), illegal=result.illegal)
    # The graph does not show what the libraries of a project that was not at hand need.
    absent = re.search(r"([^\s/]+): cannot open shared object file", complaint)
    if absent and test_env.context.is_driver(absent[1]):
        return Load(entry, lacking=absent[1])
    if complaint.startswith("cannot") or "still running" in complaint:
        return Load(entry, complaint)  # a trace adds nothing to a loader error or a hang
    misses = test_env.misses_of(_command(test_env, [], paths), TIME_LIMIT)
    return Load(entry, complaint, misses=misses)


def _command(test_env: LoadTestEnv, modules: list[str], paths: list[str]) -> list[str]:
    """Return the command that imports `modules`, ignoring failures, and then loads `paths`."""
    return [test_env.interpreter, "-s", "-c", _PROBE, " ".join(modules), *paths]


def _outcome(result: ProcessResult) -> tuple[str, list[str]]:
    """Return ("", the paths of all loaded libraries) for a run of the probe, or (its error, [])."""
    if loaded := re.search(rf"(?m)^{_LOADED}(\[.*\])$", result.output):
        return "", json.loads(loaded[1])
    if refused := re.search(rf"(?m)^{_REFUSED}(.*)$", result.output):
        return f"cannot be loaded: {refused[1]}", []
    return result.describe(TIME_LIMIT), []


def _packages_above(test_env: LoadTestEnv, binary: SharedObject) -> list[str]:
    """Return the Python packages that contain a binary: a and a.b, for a/b/x.so.

    If its folder is not importable, as demo.libs is not, return the wheel's top-level packages.
    """
    contents = test_env.context.contents
    tops = (f"{top}/" for top in contents.import_paths if binary.path.startswith(f"{top}/"))
    folders = posixpath.dirname(binary.path).partition(next(tops, "/site-packages/"))[2].split("/")
    if all(map(str.isidentifier, folders)):
        return [".".join(folders[: depth + 1]) for depth in range(len(folders))]
    inits = (
        path.removeprefix(f"{contents.site_packages}/").partition("/") for path in contents.members
    )
    return [top for top, _, rest in inits if rest == "__init__.py" and top.isidentifier()]


def _only_in_the_model(
    test_env: LoadTestEnv, group: LoadGroup, loaded: list[str]
) -> tuple[str, ...]:
    """Return the package's binaries that wheelfix expected to load, but are not in `loaded`.

    The result is empty if `loaded` is, since the loader then gave no list.
    """
    ours = (binary for binary in group.scope if binary.location is Location.PACKAGE)
    return tuple(b.label for b in ours if loaded and test_env.inside(b.path) not in loaded)
