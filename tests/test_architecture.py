"""Imports run the way the data does, and every folder is shipped."""

import re
import tomllib
from pathlib import Path

ROOT = Path(__file__).parents[1]
# Each may import from those before it. docs/architecture.md has the same order.
LAYERS = [
    *("version", "errors", "data", "names", "workers", "staging", "model", "platforms", "settings"),
    *("binaries", "archives", "loaders", "resolving", "rules", "planning", "editors", "pipeline"),
    *("report", "api", "cli", "__init__", "__main__"),
]


def test_no_layer_imports_from_a_later_one():
    for path in (ROOT / "wheelfix").rglob("*.py"):
        layer = path.relative_to(ROOT).parts[1].removesuffix(".py")
        for imported in re.findall(r"from wheelfix(?:\.| import )(\w+)", path.read_text()):
            assert LAYERS.index(imported) <= LAYERS.index(layer), f"{path} imports {imported}"


def test_every_package_is_listed_for_the_build():
    listed = tomllib.loads((ROOT / "pyproject.toml").read_text())["tool"]["setuptools"]["packages"]
    folders = (path.parent.relative_to(ROOT) for path in (ROOT / "wheelfix").rglob("*.py"))
    assert set(listed) == {".".join(folder.parts) for folder in folders} | {"wheelfix.policies"}
