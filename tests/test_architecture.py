"""The source keeps to docs/architecture.md, and each guard fails on the fault that it is for."""

import tomllib
from pathlib import Path

import pytest

from tests.support import walls

ROOT = Path(__file__).parents[1]
PATHS = sorted(path.relative_to(ROOT).as_posix() for path in (ROOT / "wheelfix").rglob("*.py"))
MODULES = {path.removesuffix(".py").removesuffix("/__init__").replace("/", ".") for path in PATHS}

FAULTS = {
    walls.imports_run_one_way: [
        ("model/graph.py", "import wheelfix.cli.session"),
        ("model/graph.py", "import os, wheelfix.cli.session as session"),
        ("model/graph.py", "from ..cli import session"),
        ("model/graph.py", "from .. import api"),
        ("model/__init__.py", "from ..resolving.walk import walk"),
        ("model/graph.py", "from wheelfix import (errors, report)"),
        ("model/graph.py", "from wheelfix import repair"),
        ("model/graph.py", "import wheelfix"),
        ("model/graph.py", "def late():\n    from wheelfix.planning import planner"),
        ("model/graph.py", "importlib.import_module('wheelfix.cli')"),
        ("model/graph.py", "if TYPE_CHECKING:\n    from wheelfix.pipeline.run import Run"),
        ("model/graph.py", "from wheelfix.systems import read_binary"),
        ("rules/platform_tag.py", "from wheelfix.planning.drafts import Drafts"),
    ],
    walls.only_the_register_imports_a_system: [
        ("pipeline/judge.py", "from wheelfix.systems.linux.cpus import CPUS"),
        ("pipeline/judge.py", "from wheelfix.systems import macos"),
        ("api.py", "import wheelfix.systems.linux"),
        ("api.py", "from .systems.macos import merge"),
        ("cli/commands.py", "__import__('wheelfix.systems.linux.site')"),
        ("resolving/walk.py", "from wheelfix.systems.unix import original_names"),
        ("systems/macos/dyld.py", "from ..linux.glibc import ORIGIN"),
        ("systems/base.py", "from wheelfix.systems.linux.musl import Musl"),
    ],
    walls.the_core_names_no_system: [
        ("resolving/walk.py", "if isinstance(image, ElfImage): pass"),
        ("resolving/walk.py", "if isinstance(image, MachOImage): pass"),
        ("resolving/walk.py", "is_musl = loader.name == name"),
        ("planning/drafts.py", "same = system.name == 'macOS'"),
        ("planning/drafts.py", "entry = f'$ORIGIN/{name}'"),
        ("rules/platform_tag.py", "tag.startswith('manylinux')"),
        ("archives/safety.py", "name.endswith('.dylib')"),
        ("archives/safety.py", "head.startswith(b'\\x7fELF')"),
    ],
    walls.no_code_names_a_library: [
        ("rules/driver_library.py", "name == 'libjvm.so'"),
        ("systems/linux/definers.py", "RUNTIMES = ['libstdc++.so.6']"),
    ],
    walls.the_core_does_not_ask_for_the_kind: [
        ("planning/drafts.py", "from wheelfix.archives.traits import WHEEL"),
        ("planning/drafts.py", "if context.traits.noun == 'wheel': pass"),
    ],
    walls.one_file_knows_the_host: [
        ("host/staging.py", "import fcntl"),
        ("cli/__init__.py", "from signal import SIGHUP"),
        ("archives/zip/reader.py", "os.pread(descriptor, 1, 0)"),
        ("resolving/search_order.py", "from os import pathsep"),
    ],
    walls.findings_come_from_rules: [
        ("planning/changes.py", "Finding('stale-metadata', severity, None, '')"),
        ("pipeline/rounds.py", "dataclasses.replace(finding, severity=worse)"),
    ],
    walls.a_rule_is_one_file: [
        ("rules/soname_clash.py", "OTHER = Rule(name='runtime-clash')"),
        ("planning/new_rule.py", "RULE = Rule(name='new-rule')"),
        ("rules/soname_clash.py", "from wheelfix.rules.missing_library import RULE"),
        ("rules/soname_clash.py", "@missing_library.RULE.check(topic)\ndef other(): pass"),
        ("judging/swaps.py", "@RULE.check_each(topic)\ndef never_found(): pass"),
    ],
}


@pytest.fixture(scope="module")
def sources():
    return {path: walls.Source(path, (ROOT / path).read_text()) for path in PATHS}


def name_of(value):
    return getattr(value, "__name__", None)


@pytest.mark.parametrize("guard", walls.GUARDS, ids=name_of)
def test_the_source_passes(sources, guard):
    faults = [f"{path} {fault}" for path in PATHS for fault in guard(sources[path], MODULES)]
    assert faults == []


@pytest.mark.parametrize(
    ("guard", "path", "text"),
    [(guard, *fault) for guard in walls.GUARDS for fault in FAULTS[guard]],
    ids=name_of,
)
def test_a_fault_is_caught(guard, path, text):
    assert list(guard(walls.Source(f"wheelfix/{path}", text), MODULES))


def test_comments_and_docstrings_may_name_anything():
    text = '"""As libz.so.1 in an ELF file."""\n# from wheelfix.cli import main\nitself = 1'
    source = walls.Source("wheelfix/model/graph.py", text)
    assert [fault for guard in walls.GUARDS for fault in guard(source, MODULES)] == []


def test_every_package_is_listed_for_the_build():
    listed = tomllib.loads((ROOT / "pyproject.toml").read_text())["tool"]["setuptools"]["packages"]
    folders = {path.rpartition("/")[0].replace("/", ".") for path in PATHS}
    assert set(listed) == folders | {"wheelfix.policies"}
