"""The manual covers every rule, option, command and public name, and its examples are valid."""

import json
import re
import tomllib
from pathlib import Path

import jsonschema
import pytest

import wheelfix
from tests.support.cli import SCHEMA
from wheelfix.cli.parser import COMMANDS
from wheelfix.judging.catalogue import all_rules
from wheelfix.settings.options import SPECS
from wheelfix.settings.policy import Settings
from wheelfix.settings.values import check_values

ROOT = Path(__file__).parents[1]
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]


def page(name):
    return (ROOT / "docs" / f"{name}.md").read_text()


def blocks(text, language):
    return re.findall(f"```{language}\n(.*?)```", text, re.DOTALL)


def test_the_rules_are_those_of_the_page_and_of_the_policies():
    assert re.findall(r"(?m)^\| `([a-z-]+)` \|", page("rules")) == list(all_rules())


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
    assert path.name == "README.md" or f"docs/{path.name}" in PAGES[0].read_text()


def test_the_examples_are_valid():
    policy, pyproject = blocks(page("policies"), "toml")
    Path("mine.toml").write_text(policy)
    assert Settings({"policy": "mine.toml"}).options("torch").exclude == ("libmkl_*",)
    assert check_values(tomllib.loads(pyproject)["tool"]["wheelfix"])["strict"]
    (example,) = blocks(page("commands"), "json")
    jsonschema.validate(json.loads(example), json.loads(SCHEMA.read_text()))
