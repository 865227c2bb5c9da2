"""The manual covers every rule, option, command and public name, and its examples are valid."""

import json
import re
import tomllib
from pathlib import Path

import jsonschema
import pytest

import wheelfix
from tests.support.cli import SCHEMA
from tests.support.rules_table import rules_table
from wheelfix.cli.table import COMMANDS
from wheelfix.settings.options import SPECS
from wheelfix.settings.policy import Settings
from wheelfix.settings.values import check_values

ROOT = Path(__file__).parents[1]
PAGES = sorted([*ROOT.glob("*.md"), *ROOT.glob("docs/*.md")])


def page(name):
    return (ROOT / "docs" / f"{name}.md").read_text()


def blocks(text, language):
    return re.findall(f"```{language}\n(.*?)```", text, re.DOTALL)


def test_the_table_of_rules_is_current():
    assert f"\n\n{rules_table()}\n" in page("rules"), "run scripts/generate-rules"


def test_every_command_option_and_public_name_is_documented():
    assert all(f"| `{command}" in page("commands") for command in COMMANDS)
    flags = {flag for spec in SPECS.values() for flag in spec.flags}
    assert flags - set(re.findall(r"`(-[\w-]+)", page("commands"))) == set()
    assert {name for name in wheelfix.__all__ if f"`{name}`" not in page("python")} == {
        "__version__"
    }


@pytest.mark.parametrize("path", PAGES, ids=lambda path: path.name)
def test_links_lead_somewhere(path):
    for target, anchor in re.findall(r"\]\((?!https?:)([^)#]*)#?([^)]*)\)", path.read_text()):
        linked = path.parent / target if target else path
        assert linked.exists()
        if anchor:
            headings = re.findall(r"(?m)^#+ (.*)", linked.read_text())
            assert anchor in {re.sub(r"[^\w-]", "", h.lower().replace(" ", "-")) for h in headings}
    is_listed = f"]({path.relative_to(ROOT)})" in (ROOT / "README.md").read_text()
    assert is_listed or path.name == "README.md"


def test_the_examples_are_valid():
    policy, libraries, pyproject = blocks(page("policies"), "toml")
    Path("mine.toml").write_text(f"{policy}\n{libraries}")
    assert Settings({"policy": "mine.toml"}).options("torch").exclude == ("libmkl_*",)
    assert check_values(tomllib.loads(pyproject)["tool"]["wheelfix"])["strict"]
    (example,) = blocks(page("commands"), "json")
    jsonschema.validate(json.loads(example), json.loads(SCHEMA.read_text()))
