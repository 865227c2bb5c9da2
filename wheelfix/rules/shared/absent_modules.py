"""Find a compiled module that a package imports at once, and that its wheel does not hold.

Only imports at the start of a line count, since nothing guards those. They are found without
parsing the source.
"""

import posixpath
import re
from collections.abc import Iterable, Iterator
from itertools import islice

from wheelfix.archives.wheel.python_source import is_python, source_of
from wheelfix.archives.wheel.python_text import LINE_START, find_in_code
from wheelfix.model.package import Contents, Member
from wheelfix.names import with_parents

_IMPORT = LINE_START + rb"(?: from\ +(?P<source>[\w.]+)\ +import\b | import\ +(?P<whole>[\w.]+) )"
# With one of these, a module may come from elsewhere than the package's folder.
_REDIRECTS = rb"sys\.modules|__path__|meta_path"
_OF_A_COMPILED_MODULE = (".pyi", ".pyx", ".pxd")
_NOT_IMPORTABLE = (*_OF_A_COMPILED_MODULE, ".c", ".cc", ".cpp", ".h", ".rs", ".in")


def absent_modules(contents: Contents) -> Iterator[tuple[Member, str]]:
    """Yield the Python file and the absent module's name, for each package whose import fails."""
    files = {path: m for path, m in contents.members.items() if contents.in_site_packages(path)}
    sources = {contents.module_name(p): m for p, m in files.items() if is_python(p, m.size)}
    held = _held_modules(contents)
    described = {contents.module_name(p) for p in files if p.endswith(_OF_A_COMPILED_MODULE)}

    def is_absent(name: str) -> bool:
        package, _, last = name.rpartition(".")
        return name not in held and package in sources and (last[:1] == "_" or name in described)

    for package in sources:
        if "." not in package and not package.startswith("test"):
            imports = _imports_of(contents, package, sources)
            yield from islice((each for each in imports if is_absent(each[1])), 1)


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
            name = _absolute(written, contents.package_name(member.path))
            for each in with_parents(name) if name.startswith(f"{package}.") else ():
                found.append((member, each))
                if each in sources and each not in seen:
                    seen.add(each)
                    reached.append(each)
    return found


def _absolute(written: str, package: str) -> str:
    name = written.lstrip(".")
    if name == written:
        return name
    start = package.rsplit(".", len(written) - len(name) - 1)[0]
    return f"{start}.{name}".strip(".")
