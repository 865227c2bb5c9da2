"""Write and read the import hook: the code that a repair inserts in a wheel's Python source."""

import ast
import codecs
import posixpath
import re
import tokenize
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

from wheelfix.archives.wheel.dll_setup import find_marker
from wheelfix.archives.wheel.python_text import LINE_END, LINE_START, find_in_code
from wheelfix.model.package import PREFIX
from wheelfix.model.sources import Hook, Setting

# A hook is a function's definition, call and deletion, with nothing else between two comments.
_BLOCK = rb"""
    %(start)b \#\ wheelfix:\ begin (?P<format>\ \(format\ \d+\))? [^\r\n]*+ [\r\n]++
    def\ _wheelfix_hook\( [^\r\n]*+ (?: [\r\n]++ [ \t] [^\r\n]*+ )*+ [\r\n]++
    _wheelfix_hook (?P<arguments> \( [^\r\n]*+ (?: [\r\n]++ [ \t)] [^\r\n]*+ )*+ ) [\r\n]++
    del\ _wheelfix_hook [\r\n]++
    \#\ wheelfix:\ end %(end)b
""" % {b"start": LINE_START, b"end": LINE_END}
_BLANKS = rb"\A(?:[ \t\f]|\\(?:\r\n|\r|\n))+"

# The hook's templates must run on any Python that a wheel may be for. They use no builtin, since
# the package may have bound its name to something else.
_START = """\
# wheelfix: begin (format 2). This leads the wheel's libraries to the files shipped with them.
def _wheelfix_hook({parameters}):
    import os

    here = os.path.dirname(os.path.abspath(__file__))
"""
_SETS = """\
    import sys

    # An imported package that bundles the same library sets its variable for that copy alone.
    def is_for_another_copy(folder, starts, shipped):
        while starts and folder != os.path.dirname(folder):
            package = sys.modules.get(os.path.basename(folder))
            init = package and package.__dict__.get("__file__") or ""
            if os.path.dirname(init) == folder and not (here + os.sep).startswith(folder + os.sep):
                for place in folder, folder + ".libs", os.path.join(folder, ".dylibs"):
                    if os.path.isdir(place) and not shipped.startswith(place + os.sep):
                        if [file for file in os.listdir(place) if file.startswith(starts)]:
                            return True
            folder = os.path.dirname(folder)
        return False

    # The wheel's libraries read each variable under a private name, so no other copy is affected.
    def set_variables():
        changed = []
        for names, path, private, adds, users_places, starts in settings:
            paths = [os.path.expanduser(place) for place in users_places]
            shipped = os.path.normpath(os.path.join(here, path))
            paths = [path for path in paths + [shipped] if os.path.exists(path)]
            # What the user has set wins. What another wheel's hook has set, and marked, does not.
            users = [name for name in names if os.getenv(name)]
            users = [name for name in users if os.getenv(name) != os.getenv("WHEELFIX_" + name)]
            users = [n for n in users if not is_for_another_copy(os.environ[n], starts, shipped)]
            for name in names:
                parts = [os.environ[name]] if name in users else []
                if adds or not users:
                    parts += [path for path in paths if path not in parts]
                own_name = private.get(name, name)
                changed.append(own_name)
                if not parts:
                    os.environ.pop(own_name, None)
                    continue
                os.environ[own_name] = os.pathsep.join(parts)
                if own_name == name and not users:
                    os.environ["WHEELFIX_" + name] = os.environ[name]
"""
_FOLLOWS = """\

    set_variables()
    # The user may also set one later.
    renamed = [name for each in settings for name, own in each[2].items() if own != name]
    watched = [mark + name.upper() for name in renamed for mark in ("", "WHEELFIX_")]
    base = os.environ.__class__
    if watched and base.__name__ != "dict":

        class Environ(base):
            def __setitem__(self, key, value):
                base.__setitem__(self, key, value)
                if key.upper() in watched:
                    set_variables()

            def __delitem__(self, key):
                base.__delitem__(self, key)
                if key.upper() in watched:
                    set_variables()

        os.environ.__class__ = Environ
"""
_COLLECTS = """\

    def never_called():
        # PyInstaller sees this import, and so collects the shipped files.
        import {module}

"""
_REDIRECTS = """\
    # A process has one library of each name, so this wheel opens its own by their paths.
    import ctypes
    import functools
    import sys

    own = {{}}
    for name, paths in redirects.items():
        paths = [os.path.normpath(os.path.join(here, path)) for path in paths]
        own.update((name, path) for path in paths[::-1] if os.path.exists(path))
    wheels = ctypes.__dict__.setdefault("_wheelfix_redirects", [])
    top = os.path.dirname(__file__)
    wheels.append(([os.path.normpath(os.path.join(top, each)) + os.sep for each in {tops!a}], own))

    def choices(name, frame):
        text = name.decode("latin-1") if name.__class__ is b"".__class__ else "%s" % (name,)
        text = text.lower() if os.name == "nt" else text
        offers = [(starts, libraries[text]) for starts, libraries in wheels if text in libraries]
        while frame and offers:
            file = os.path.normpath("%s" % (frame.f_globals.get("__file__"),)) + os.sep
            for starts, path in offers if frame.f_code.co_name != "_wheelfix_opens" else ():
                if [start for start in starts if file.startswith(start)]:
                    return [path]
            # A helper acts for its caller, but a module that is being imported acts for itself.
            frame = frame.f_back if frame.f_code.co_name != "<module>" else None
        # Any other caller gets a wheel's only if the machine has none.
        return [name] + [path for _, path in offers[:1]]

    def redirecting(opens, place):
        @functools.wraps(opens)
        def _wheelfix_opens(*arguments, **options):
            arguments += (options.pop("name"),) if "name" in options else ()
            if not arguments[place:]:
                return opens(*arguments, **options)
            before, after = arguments[:place], arguments[place + 1 :]
            names = choices(arguments[place], sys._getframe())
            for name in names:
                try:
                    return opens(*(before + (name,) + after), **options)
                except os.error:
                    if name is names[-1]:
                        raise

        return _wheelfix_opens

    # A freezer may have put a subclass in CDLL's place, and a test anything at all.
    loader = ctypes.LibraryLoader
    for library in ctypes.CDLL, ctypes.cdll._dlltype:
        if library.__class__ is loader.__class__ and "_wheelfix" not in library.__dict__:
            library.__init__, library._wheelfix = redirecting(library.__init__, 1), True
    if "_wheelfix" not in loader.__dict__:
        # A loader keeps what it has opened, under the name that it was given.
        opens_anew = loader.__getattr__

        def __getattr__(self, name):
            return self.__dict__.get(name) or opens_anew(self, name)

        loader.__getattr__ = redirecting(__getattr__, 1)
        loader.__getitem__ = redirecting(loader.__getitem__, 1)
        loader._wheelfix = True
"""
_REDIRECTS_CFFI = """\
    try:
        import _cffi_backend
    except:  # noqa: E722
        pass
    else:
        if _cffi_backend.load_library.__class__ is not redirecting.__class__:
            _cffi_backend.load_library = redirecting(_cffi_backend.load_library, 0)
            # A module that cffi has generated makes one of these, and its type cannot be changed.
            plain_ffi = _cffi_backend.FFI

            class SameAsPlain(plain_ffi.__class__):
                def __instancecheck__(cls, instance):
                    return plain_ffi in instance.__class__.__mro__

            methods = {"dlopen": redirecting(lambda *arguments: plain_ffi.dlopen(*arguments), 1)}
            _cffi_backend.FFI = SameAsPlain("FFI", (plain_ffi,), methods)
"""
_PROVIDED = """\
    # These are other projects' libraries. An installer may put those projects anywhere on sys.path.
    import sys

    entries = [text for text in ["%s" % (entry,) for entry in sys.path] if os.path.isabs(text)]
    found = {}
    for relative, below, package in provided:
        beside, tops = os.path.join(here, relative), entries
        if below.startswith("/"):  # it is below the top of an environment
            up = "../.." if os.name == "nt" else "../../.."
            tops = [os.path.join(top, up) for top in tops if top.endswith("-packages")] + tops
            # With no lib/pythonX.Y, that path would lead out of the environment.
            beside = "" if os.name == "nt" else beside
        paths = [os.path.join(top, below.lstrip("/")) for top in tops]
        paths = [path for path in paths + [beside] if os.path.exists(path.rstrip("*"))]
        key = below if below.endswith("*") else os.path.basename(below)
        if paths and key not in found:
            found[key] = paths[0], beside, package
"""
_LOADS_PROVIDED = """\
    first = [os.path.join(here, path) for path in libraries]
    libraries = [path for path in libraries if path not in [each[0] for each in provided]]
    waiting = []
    for path, beside, package in found.values():
        if beside in first or os.path.realpath(path) != os.path.realpath(beside):
            import builtins
            import ctypes

            waiting += [(builtins.__import__, package), (ctypes.CDLL, path)]
    # No search path leads to these, and one may need another, so go round until none more loads.
    # A failure shows when a binary needs the library.
    while waiting:
        failed = []
        for load, name in waiting:
            try:
                name and load(name)
            except builtins.Exception:
                failed += [(load, name)] if load is ctypes.CDLL else []
        waiting = failed if failed != waiting else []
"""
_LOADS = """\
    for path in libraries:
        if os.path.exists(os.path.join(here, path)):
            import ctypes

            ctypes.CDLL(os.path.normpath(os.path.join(here, path)))
"""
_CALL = """

_wheelfix_hook(
{arguments})
del _wheelfix_hook
# wheelfix: end
"""
_PLAIN_STRING = "(?i)[ru]?['\"]"
_NOT_CODE = (tokenize.COMMENT, tokenize.NL)


class Extras(NamedTuple):
    """Inputs for writing an import hook's source, such as Windows-only code, that `Hook` lacks."""

    after_settings: str = ""  # the system's code to run after variables are set
    with_folders: str = ""  # code that adds `folders` to the search, and then loads `libraries`
    collector: str = ""  # the module that makes PyInstaller collect the shipped files
    tops: Sequence[str] = ()  # paths of the packages and modules whose calls are redirected
    calls_dlopen: bool = False
    with_provided: str = ""  # code that leads the loader to the libraries in `found`


_NO_EXTRAS = Extras()


def split_hook(source: bytes, path: str) -> tuple[Hook, bytes]:
    """Return the import hook in a Python file, and the source without that hook or a BOM.

    `path` is where the file is installed, and the hook's relative paths are resolved from there.
    The Hook is empty if there is none, or if its block does not have the shape that wheelfix
    writes.
    """
    source = source.removeprefix(codecs.BOM_UTF8)
    for block in find_in_code(_BLOCK, source):
        try:
            arguments = ast.literal_eval(block["arguments"].decode("ascii"))
            hook = _hook_from(posixpath.dirname(path), *arguments)
        except (SyntaxError, ValueError, TypeError, AttributeError, RecursionError):
            continue
        rest = source[: block.start()] + source[block.end() :]
        return hook._replace(is_outdated=not block["format"]), rest
    return Hook(), source


def _hook_from(
    here: str,
    settings: Any,
    loads: Any,
    folders: Any = (),
    redirects: Any = (),
    provided: Any = (),
) -> Hook:
    """Read what an import hook does from the literal arguments of its `_wheelfix_hook(...)` call.

    The call may be in the current "format 2" or in the unnumbered format before it. The paths are
    relative to `here`, the folder of the file that holds the hook.
    """
    readers: list[tuple[str, str]] = []

    def installed(relative: str) -> str:
        return posixpath.normpath(posixpath.join(here, relative))

    def setting(
        names: Any,
        path: str,
        private: Any = None,
        adds: bool = False,
        places: Any = (),
        starts: Any = (),
    ) -> Setting:
        if not names:
            raise ValueError("a setting has no variable")
        readers.extend((str(names[0]), start) for start in _as_strings(starts))
        own_names = [private[name] for name in names if name in private] if private else ()
        return Setting(
            _as_strings(names),
            installed(path),
            _as_strings(own_names),
            bool(adds),
            _as_strings(places),
        )

    def redirect(name: Any, paths: Any) -> tuple[str, tuple[str, ...]]:
        if not paths:
            raise ValueError("a redirect has no path")
        return str(name), tuple(map(installed, paths))

    return Hook(
        tuple(setting(*each) for each in settings),
        tuple(map(installed, loads)),
        tuple(map(installed, folders)),
        tuple(redirect(*each) for each in dict(redirects).items()),
        tuple(sorted(readers)),
        tuple(installed(beside) for beside, _, _ in provided),
    )


def _as_strings(items: Sequence[object]) -> tuple[str, ...]:
    return tuple(map(str, items))


def with_hook(
    source: bytes, path: str, hook: Hook, extras: Extras = _NO_EXTRAS, at_marker: bool = False
) -> bytes:
    """Return Python source with the import hook inserted, in place of any hook that it had.

    `path` is where the file is installed, so that the hook can use relative paths. The hook goes
    after the docstring and __future__ imports or, with `at_marker`, at a marker comment (see
    `find_marker`) if there is one. Raises SyntaxError, ValueError or tokenize.TokenError if the
    start of the source is not Python.
    """
    _, body = split_hook(source, path)
    mark = codecs.BOM_UTF8 if source.startswith(codecs.BOM_UTF8) else b""
    first_line_end = re.search(rb"\r\n|\r|\n", body)
    newline = first_line_end[0] if first_line_end else b"\n"
    marker = find_marker(body) if at_marker else None
    at = _end_of_preamble(body) if marker is None else marker
    before, after = body[:at], body[at:]
    if before and not before.endswith((b"\n", b"\r")):
        before, after = before + newline, re.sub(_BLANKS, b"", after)
    text = _hook_text(hook, posixpath.dirname(path), extras)
    return mark + before + text.encode().replace(b"\n", newline) + after


def _hook_text(hook: Hook, here: str, extras: Extras) -> str:
    """Return the source code of an import hook for a file in the folder `here`."""
    arguments = _call_arguments(hook, here)
    parts = [_START.format(parameters=", ".join(arguments))]
    if hook.settings:
        parts += [_SETS, extras.after_settings, _FOLLOWS]
        if extras.collector:
            parts.append(_COLLECTS.format(module=extras.collector))
    if hook.redirects:
        parts.append(_REDIRECTS.format(tops=_relative(extras.tops, here)))
        if extras.calls_dlopen:
            parts.append(_REDIRECTS_CFFI)
    if hook.provided:
        parts += [_PROVIDED, extras.with_provided or _LOADS_PROVIDED]
    if hook.folders:
        parts.append(extras.with_folders)
    elif hook.loads:
        parts.append(_LOADS)
    parts.append(_CALL.format(arguments="".join(f"    {each!a},\n" for each in arguments.values())))
    return "".join(parts)


def _call_arguments(hook: Hook, here: str) -> dict[str, object]:
    """Return the literals that the import hook's function is called with, by parameter name."""
    arguments: dict[str, object] = {
        "settings": [_setting_literal(setting, hook, here) for setting in hook.settings],
        "libraries": _relative(hook.loads, here),
    }
    if hook.folders or hook.redirects or hook.provided:
        arguments["folders"] = _relative(hook.folders, here)
    if hook.redirects or hook.provided:
        arguments["redirects"] = {name: _relative(paths, here) for name, paths in hook.redirects}
    if hook.provided:
        arguments["provided"] = [_provided_literal(path, here) for path in hook.provided]
    return arguments


def _provided_literal(path: str, here: str) -> tuple[str, str, str]:
    """Return a library's path from `here`, its path in any installation, and the package to import.

    The second is relative to site-packages or, with a leading slash, to the prefix.
    """
    _, site, below = path.partition("/site-packages/")
    top = below.partition("/")[0]
    package = top if top.isidentifier() else ""
    return posixpath.relpath(path, here), below if site else path.removeprefix(PREFIX), package


def _relative(paths: Sequence[str], here: str) -> list[str]:
    return [posixpath.relpath(path, here) for path in paths]


def _setting_literal(setting: Setting, hook: Hook, here: str) -> object:
    path = posixpath.relpath(setting.path, here)
    private = dict(zip(setting.variables, setting.private, strict=False))
    starts = tuple(start for variable, start in hook.readers if variable == setting.variables[0])
    return list(setting.variables), path, private, setting.adds, list(setting.users_places), starts


def _end_of_preamble(body: bytes) -> int:
    """Return the offset just after the leading comments, the docstring and __future__ imports."""
    lines = body.splitlines(keepends=True)
    encoding, _ = tokenize.detect_encoding(iter(lines).__next__)
    # Only tokens are read, and only the first few: the rest may be for a newer Python.
    texts = (line.rstrip(b"\r\n").decode(encoding) + "\n" for line in lines)
    ends = list(_ends_in_preamble(tokenize.generate_tokens(texts.__next__)))
    if not ends:
        return 0
    row, column = ends[-1].end
    if ends[-1].string != ";":
        return sum(map(len, lines[:row]))
    within = lines[row - 1].decode(encoding)[:column].encode(encoding)
    return sum(map(len, lines[: row - 1])) + len(within)


def _ends_in_preamble(tokens: Iterator[tokenize.TokenInfo]) -> Iterator[tokenize.TokenInfo]:
    """Yield the last token of each leading comment, docstring and __future__ import."""
    words: list[str] = []  # the statement's tokens so far, with '"' for each string
    is_first = True
    for token in tokens:
        if token.type in _NOT_CODE:
            if is_first and not words:
                yield token
        elif token.type == tokenize.NEWLINE or token.string == ";":
            is_docstring = is_first and '"' in words
            if words and not is_docstring and words[0] != "from":
                return
            yield token
            words, is_first = [], False
        else:
            is_text = token.type == tokenize.STRING and re.match(_PLAIN_STRING, token.string)
            words.append('"' if is_text else token.string)
            if not _may_stay_in_front(words, is_first):
                return


def _may_stay_in_front(words: list[str], is_first: bool) -> bool:
    """Can a statement that starts with these tokens be the docstring or a __future__ import?

    Only those may come before the import hook. `words` has '"' for each string, and `is_first` says
    that this is the file's first statement.
    """
    if words[0] == "from":
        return words[1:2] in ([], ["__future__"])
    calls_something = words[-1] == "(" and '"' in words
    return is_first and words[-1] in ('"', "(", ")") and not calls_something
