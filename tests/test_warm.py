"""Most tests fork a process that has imported all of wheelfix. That must hide nothing."""

import ast
import os
from graphlib import CycleError, TopologicalSorter
from importlib.util import find_spec
from pathlib import Path

import pytest

from tests.support import faults, walls
from tests.support.cli import run

ROOT = Path(__file__).parents[1]


@pytest.fixture(scope="module")
def sources():
    paths = (ROOT / "wheelfix").rglob("*.py")
    return [walls.Source(path.relative_to(ROOT).as_posix(), path.read_text()) for path in paths]


def test_a_fork_answers_as_a_new_process_does(project):
    wheel = project.simple()
    calls = [
        ["repair", wheel.name, "-l", project.libs, "--dry-run"],
        ["check", wheel.name],  # which must have forgotten the libraries
        ["check", os.fsdecode(b"\xff \xc3\xa9.whl")],
        ["rules", "missing-library"],
    ]
    for words, status in zip(calls, (0, 1, 2, 0), strict=True):
        fork, new = (run(*words, cwd=wheel.parent, cold=cold) for cold in (False, True))
        assert vars(fork) == vars(new)
        assert fork.returncode == status


def test_a_fork_has_the_variables_and_streams_of_a_new_process_and_can_be_killed():
    spy = "cat /proc/$PPID/environ >&3; stat -Lc %F /proc/$PPID/fd/[012] >&3; kill -KILL $PPID"
    options = faults.patchelf_that(f"exec 3>{Path.cwd()}/seen; {spy}", when="*")
    seen = []
    for cold in (False, True):
        assert run("doctor", *options, cold=cold).returncode == -9
        seen.append(Path("seen").read_text())
    assert seen[0] == seen[1]
    assert "WHEELFIX_DEBUG=1" in seen[0] and "PYTEST" not in seen[0]


def test_a_variable_reaches_one_fork_and_no_later_one(project):
    wheel = project.simple()
    assert run("repair", wheel, env={"LD_LIBRARY_PATH": project.libs}).returncode == 0
    assert [run("repair", wheel).returncode for _ in range(2)] == [1, 1]  # one for each server


def with_parents(name):
    parts = name.split(".")
    return {".".join(parts[:length]) for length in range(1, len(parts) + 1)}


def require_no_circle(sources):
    """Modules that import each other as they start may work only if a certain one comes first."""
    modules, graph = {source.module for source in sources}, TopologicalSorter()
    for source in sources:
        for name in source.imports_at_start():
            module = name if name in modules else name.rpartition(".")[0]
            # Its own packages have been started, but have perhaps not yet defined anything.
            graph.add(source.module, module, *with_parents(module) - with_parents(source.module))
    graph.prepare()


def test_any_module_can_be_the_first_to_be_imported(sources):
    require_no_circle(sources)


@pytest.mark.parametrize(
    "text", ["from wheelfix.a import one", "import wheelfix.a.part", "from . import a"]
)
def test_a_circle_is_caught(text):
    first = walls.Source("wheelfix/a/__init__.py", "from wheelfix.b import two")
    part = walls.Source("wheelfix/a/part.py", "")
    require_no_circle([first, part, walls.Source("wheelfix/b.py", f"def late():\n    {text}")])
    with pytest.raises(CycleError):
        require_no_circle([first, part, walls.Source("wheelfix/b.py", text)])


def borrowed_submodules(source):
    """As `importlib.util` after `import importlib`: there only if another file has imported it."""
    imported = {
        parent
        for name, only_for_types in source.imports()
        if not only_for_types
        for parent in with_parents(name)
    }
    bound = {}
    for node in source.nodes:
        if isinstance(node, ast.Import):
            tops = (alias.name.partition(".")[0] for alias in node.names)
            bound |= {top: top for top in tops}
        elif isinstance(node, ast.ImportFrom):
            bound |= {each.asname or each.name: f"{node.module}.{each.name}" for each in node.names}
    used = set()
    for node in source.nodes:
        if isinstance(node, ast.Attribute):
            first, _, rest = ast.unparse(node).partition(".")
            if first in bound:
                used.add(f"{bound[first]}.{rest}")
    return {name for name in used - imported if is_a_submodule(name)}


def is_a_submodule(name):
    try:
        spec = find_spec(name)
    except ModuleNotFoundError:
        return False
    return spec is not None and spec.name == name  # os.path is posixpath, which os imports


def test_each_file_imports_the_submodules_that_it_uses(sources):
    assert [(each.module, name) for each in sources for name in borrowed_submodules(each)] == []


@pytest.mark.parametrize(
    ("text", "borrowed"),
    [
        ("import importlib.abc\nimportlib.util.find_spec('a')", "importlib.util"),
        ("from wheelfix import systems\nsystems.linux.tags", "wheelfix.systems.linux"),
    ],
)
def test_a_borrowed_submodule_is_caught(text, borrowed):
    assert borrowed in borrowed_submodules(walls.Source("wheelfix/a.py", text))
    mended = f"import {borrowed}\n{text}"
    assert borrowed not in borrowed_submodules(walls.Source("wheelfix/a.py", mended))
