"""The conda recipe has the version and the dependencies of the project."""

import tomllib
from pathlib import Path

import pytest
import yaml
from packaging.requirements import Requirement
from packaging.specifiers import SpecifierSet

import wheelfix

ROOT = Path(__file__).parents[1]
PROJECT = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]
RECIPE = yaml.safe_load((ROOT / "recipe" / "recipe.yaml").read_text())
RUN = RECIPE["requirements"]["run"]

# Where the recipe differs from pyproject.toml on purpose. Its comments say why.
CONDA_NAMES = {"zlib-ng": "python-zlib-ng"}
CONDA_VERSIONS = {"patchelf": ">=0.17.2,!=0.18.0"}
LEFT_OUT = {"deflate"}


def wanted_requirements():
    wanted = {"python": SpecifierSet(PROJECT["requires-python"])}
    for dependency in map(Requirement, PROJECT["dependencies"]):
        if dependency.name in LEFT_OUT:
            continue
        name = CONDA_NAMES.get(dependency.name, dependency.name)
        versions = CONDA_VERSIONS.get(dependency.name, str(dependency.specifier))
        wanted[name] = SpecifierSet(versions)
    return wanted


def disagreements(run_requirements):
    """The conda packages that are missing, not wanted, or at other versions."""
    wanted = wanted_requirements()
    found = {each.name: each.specifier for each in map(Requirement, run_requirements)}
    return {name for name in wanted | found if wanted.get(name) != found.get(name)}


def without(name):
    return [line for line in RUN if Requirement(line).name != name]


def test_the_version_is_the_projects():
    assert RECIPE["context"]["version"] == wheelfix.__version__


def test_the_run_requirements_are_the_projects_dependencies():
    assert disagreements(RUN) == set()


def test_each_exception_is_for_a_dependency():
    dependencies = {Requirement(line).name for line in PROJECT["dependencies"]}
    assert {*CONDA_NAMES, *CONDA_VERSIONS, *LEFT_OUT} <= dependencies


@pytest.mark.parametrize("name", wanted_requirements())
def test_a_deleted_dependency_is_noticed(name):
    assert disagreements(without(name)) == {name}


def test_another_version_is_noticed():
    assert disagreements([*without("packaging"), "packaging >=1"]) == {"packaging"}


def test_a_needless_dependency_is_noticed():
    assert disagreements([*RUN, "numpy"]) == {"numpy"}
