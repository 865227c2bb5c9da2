"""Find a compiled module that a package imports at once, and that its wheel does not hold.

Only imports at the start of a line count, since nothing guards those. They are found without
parsing the source.
"""

import posixpath
import re
from collections.abc import Iterator

from wheelfix.archives.wheel.python_source import is_python, source_of
from wheelfix.archives.wheel.python_text import LINE_START, find_in_code
from wheelfix.model.package import Contents, Member
from wheelfix.names import with_parents

_IMPORT = LINE_START + rb"(?: from\ +(?P<source>[\w.]+)\ +import\b | import\ +(?P<whole>[\w.]+) )"
# With one of these, a module may come from elsewhere than the package's folder.
_REDIRECTS = rb"sys\.modules|__path__|meta_path"
_IMPORTABLE = (".py", ".pyc", ".so", ".pyd")
_OF_A_COMPILED_MODULE = (".pyi", ".pyx", ".pxd")


def absent_modules(contents: Contents) -> Iterator[tuple[Member, str]]:
    """Yield the Python file and the absent module's name, for each package whose import fails."""
    files = {path: m for path, m in contents.members.items() if contents.in_site_packages(path)}
    sources = {contents.module_name(p): m for p, m in files.items() if is_python(p, m.size)}
    held = {name for path in files if path.endswith(_IMPORTABLE) for name in _names(contents, path)}
    held.update(name for path in files for name in with_parents(contents.package_name(path)))
    described = {contents.module_name(p) for p in files if p.endswith(_OF_A_COMPILED_MODULE)}
    for package in (name for name in sources if "." not in name and not name.startswith("test")):
        for member, name in _imports_of(contents, package, sources):
            is_compiled = name.rpartition(".")[2].startswith("_") or name in described
            if is_compiled and name not in held and name.rpartition(".")[0] in sources:
                yield member, name
                break


def _names(contents: Contents, path: str) -> list[str]:
    return with_parents(contents.module_name(path))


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
