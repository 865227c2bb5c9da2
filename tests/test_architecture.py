"""The source keeps to docs/architecture.md, and each guard fails on the fault that it is for."""

import shutil
import subprocess
import sys
import tomllib
from pathlib import Path

import pytest

from tests.support import walls

ROOT = Path(__file__).parents[1]
PATHS = sorted(path.relative_to(ROOT).as_posix() for path in (ROOT / "wheelfix").rglob("*.py"))

FAULTS = {
    walls.the_core_names_no_system: [
        ("resolving/walk/walk.py", "if isinstance(image, ElfImage): pass"),
        ("resolving/walk/walk.py", "if isinstance(image, MachOImage): pass"),
        ("resolving/walk/walk.py", "is_musl = loader.name == name"),
        ("planning/drafts.py", "same = system.name == 'macOS'"),
        ("planning/drafts.py", "entry = f'$ORIGIN/{name}'"),
        ("rules/platform_tag.py", "tag.startswith('manylinux')"),
        ("archives/safety.py", "name.endswith('.dylib')"),
        ("archives/safety.py", "head.startswith(b'\\x7fELF')"),
    ],
    walls.no_code_names_a_library: [
        ("rules/driver_library.py", "name == 'libjvm.so'"),
        ("systems/linux/symbol_providers.py", "RUNTIMES = ['libstdc++.so.6']"),
    ],
    walls.the_core_does_not_ask_for_the_kind: [
        ("planning/drafts.py", "from wheelfix.archives.traits import WHEEL"),
        ("planning/drafts.py", "if context.traits.noun == 'wheel': pass"),
    ],
    walls.one_file_knows_the_host: [
        ("host/staging.py", "import fcntl"),
        ("cli/__init__.py", "from signal import SIGHUP"),
        ("archives/zip/reader.py", "os.pread(descriptor, 1, 0)"),
        ("resolving/context/search_order.py", "from os import pathsep"),
    ],
    walls.findings_come_from_rules: [
        ("planning/changes.py", "Finding('stale-metadata', severity, None, '')"),
        ("pipeline/edit_and_verify.py", "dataclasses.replace(finding, severity=worse)"),
    ],
    walls.a_rule_is_one_file: [
        ("rules/soname_clash.py", "OTHER = Rule(name='runtime-clash')"),
        ("planning/new_rule.py", "RULE = Rule(name='new-rule')"),
        ("rules/soname_clash.py", "from wheelfix.rules.missing_library import RULE"),
        ("rules/soname_clash.py", "@missing_library.RULE.check(topic)\ndef other(): pass"),
        ("rules/shared/advice.py", "@RULE.check_each(topic)\ndef never_found(): pass"),
    ],
    walls.functions_are_simple: [
        ("names.py", "def chain(a): return " + " or ".join("a" * 16)),
        ("names.py", "def nested(a): return [" + ", ".join(["[b for b in a if b]"] * 8) + "]"),
    ],
    walls.public_names_have_docstrings: [
        ("names.py", "def bare(): pass"),
        ("names.py", '"""Names."""\nclass Bare: pass'),
        ("names.py", '"""Names."""\nclass Name:\n    """A name."""\n    def bare(self): pass'),
    ],
}


@pytest.fixture(scope="module")
def sources():
    return {path: walls.Source(path, (ROOT / path).read_text()) for path in PATHS}


def name_of(value):
    return getattr(value, "__name__", None)


@pytest.mark.parametrize("guard", walls.GUARDS, ids=name_of)
def test_the_source_passes(sources, guard):
    faults = [f"{path} {fault}" for path in PATHS for fault in guard(sources[path])]
    assert faults == []


@pytest.mark.parametrize(
    ("guard", "path", "text"),
    [(guard, *fault) for guard in walls.GUARDS for fault in FAULTS[guard]],
    ids=name_of,
)
def test_a_fault_is_caught(guard, path, text):
    assert list(guard(walls.Source(f"wheelfix/{path}", text)))


def test_comments_and_docstrings_may_name_anything():
    text = '"""As libz.so.1 in an ELF file."""\n# from wheelfix.cli import main\nitself = 1'
    source = walls.Source("wheelfix/model/graph.py", text)
    assert [fault for guard in walls.GUARDS for fault in guard(source)] == []


def lint_imports(top):
    command = [Path(sys.executable).with_name("lint-imports"), "--no-cache"]
    return subprocess.run(command, cwd=top, capture_output=True, text=True)


def test_imports_run_one_way():
    result = lint_imports(ROOT)
    assert result.returncode == 0, result.stdout
    assert "ignore_imports" not in (ROOT / "pyproject.toml").read_text()


def test_each_contract_on_imports_can_be_broken(tmp_path):
    forbidden = {
        "model.graph": "cli.session",
        "formats.elf.reader": "formats.pe.layout",
        "resolving.context.tree": "resolving.walk.walk",
        "systems.macos.tags": "systems.linux.glibc",
        "rules.shared.advice": "rules.missing_library",
        "pipeline.run": "systems.windows.loader",
        "planning.drafts": "formats.macho.image",
    }
    shutil.copytree(ROOT / "wheelfix", tmp_path / "wheelfix", ignore=lambda *_: ["__pycache__"])
    shutil.copy(ROOT / "pyproject.toml", tmp_path)
    for importer, imported in forbidden.items():
        with (tmp_path / "wheelfix" / f"{importer.replace('.', '/')}.py").open("a") as file:
            file.write(f"def late():\n    if TYPE_CHECKING:\n        import wheelfix.{imported}\n")
    assert f"0 kept, {len(forbidden)} broken" in lint_imports(tmp_path).stdout


def test_every_package_is_listed_for_the_build():
    listed = tomllib.loads((ROOT / "pyproject.toml").read_text())["tool"]["setuptools"]["packages"]
    folders = {path.rpartition("/")[0].replace("/", ".") for path in PATHS}
    assert set(listed) == folders | {"wheelfix.policies"}
