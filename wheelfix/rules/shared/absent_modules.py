"""Find a compiled module that a package imports at once, and that its wheel does not hold.

Only imports at the start of a line count, since nothing guards those. They are found without
parsing the source.
"""

import posixpath
import re
from collections.abc import Iterable, Iterator

from wheelfix.archives.wheel.python_source import is_python, source_of
from wheelfix.archives.wheel.python_text import LINE_START, find_in_code
from wheelfix.model.package import Contents, Member
from wheelfix.names import absolute_module, with_parents

_IMPORT = (
    LINE_START
    + rb"""(?: from\ +(?P<source>[\w.]+)\ +import\b (?:\ +(?P<first>\w+))?
             | import\ +(?P<whole>[\w.]+) )"""
)
# With one of these, a module may come from elsewhere than the package's folder.
_REDIRECTS = rb"sys\.modules|__path__|meta_path|pyximport|import_hook"
_OF_A_COMPILED_MODULE = (".pyi", ".pyx", ".pxd")
_NOT_IMPORTABLE = (*_OF_A_COMPILED_MODULE, ".c", ".cc", ".cpp", ".h", ".rs", ".in")


def absent_modules(contents: Contents) -> Iterator[tuple[Member, str]]:
    """Yield the Python file and the absent module's name, for each package whose import fails."""
    files = {path: m for path, m in contents.members.items() if contents.in_site_packages(path)}
    sources = {contents.module_name(p): m for p, m in files.items() if is_python(p, m.size)}
    held = _held_modules(contents)
    for package in sources:
        if "." in package or package.startswith("test"):
            continue
        imports = _imports_of(contents, package, sources)
        for member, name in imports:
            is_absent = name not in held and name.rpartition(".")[0] in sources
            if (
                is_absent
                and _is_compiled(contents, name)
                and not _may_be_made(contents, imports, name)
            ):
                yield member, name
                break


def _is_compiled(contents: Contents, name: str) -> bool:
    """Is the module private, or has it a stub or a source file that Python does not import?"""
    path = f"{contents.site_packages}/{name.replace('.', '/')}"
    is_described = any(path + suffix in contents.members for suffix in _OF_A_COMPILED_MODULE)
    return is_described or name.rpartition(".")[2].startswith("_")


def _may_be_made(contents: Contents, imports: list[tuple[Member, str]], name: str) -> bool:
    """May the package write or register the module itself? It then has its name in a string."""
    reached = {module for _, module in imports} | {name.partition(".")[0]}
    in_a_string = rb"""[./'"]%b(\.py)?['"]""" % re.escape(name.rpartition(".")[2].encode())
    files = (m for p, m in contents.members.items() if is_python(p, m.size))
    sources = (source_of(contents, m) for m in files if contents.module_name(m.path) in reached)
    return any(re.search(in_a_string, source) for source in sources)


def absent_behind_stubs(
    contents: Contents, stubs: Iterable[Member]
) -> Iterator[tuple[Member, str]]:
    """Yield each stub with the name of the absent module that has its code.

    A compiler such as mypyc puts the code of several modules in one. A stub imports that one, and
    fetches its own init function from a capsule there that is named after it.
    """
    held = _held_modules(contents)
    for stub in stubs:
        last = contents.module_name(stub.path).rpartition(".")[2].encode(errors="replace")
        capsule = re.search(
            rb"\0([\w.]+)\.init_\w*%b\0" % re.escape(last), source_of(contents, stub)
        )
        if capsule and (name := capsule[1].decode()) not in held:
            yield stub, name


def _held_modules(contents: Contents) -> set[str]:
    """Return the names of all that may be imported from the wheel, its folders included."""
    paths = filter(contents.in_site_packages, contents.members)
    names = (
        contents.package_name(path)
        if path.endswith(_NOT_IMPORTABLE)
        else contents.module_name(path)
        for path in paths
    )
    return {parent for name in names for parent in with_parents(name)}


def _imports_of(
    contents: Contents, package: str, sources: dict[str, Member]
) -> list[tuple[Member, str]]:
    """Return each submodule that importing a package surely imports, with the file that does."""
    found, reached = [], [package]
    seen = set(reached)
    for module in reached:
        member = sources[module]
        source = source_of(contents, member)
        if re.search(_REDIRECTS, source) and posixpath.basename(member.path) == "__init__.py":
            return []
        for statement in find_in_code(_IMPORT, source):
            written = (statement["source"] or statement["whole"]).decode()
            name = absolute_module(written, contents.package_name(member.path))
            if taken := _submodule_taken(statement, source, name == module):
                name += f".{taken}"
            for each in with_parents(name) if name.startswith(f"{package}.") else ():
                found.append((member, each))
                if each in sources and each not in seen:
                    seen.add(each)
                    reached.append(each)
    return found


def _submodule_taken(statement: re.Match[bytes], source: bytes, is_from_itself: bool) -> str:
    """Return x for `from . import x` in a package's __init__.py, if nothing before defines it."""
    name, before = statement["first"], source[: statement.start()]
    if not name or not is_from_itself or name in before or b"import *" in before:
        return ""
    return name.decode()
