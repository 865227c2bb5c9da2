"""What the tests install is locked, and the locks agree with what is asked for."""

import json
import re
import tomllib
from importlib import metadata
from pathlib import Path

import pytest
from packaging.requirements import Requirement
from packaging.utils import canonicalize_name

from tests.support import locks

PYPROJECT = tomllib.loads((Path(__file__).parents[1] / "pyproject.toml").read_text())
STALE = "run scripts/generate-locks, and then scripts/setup"


def entries(path):
    lines = (line.partition("#")[0].strip() for line in path.read_text().splitlines())
    return [line for line in lines if line]


def that_apply(requirements):
    parsed = map(Requirement, requirements)
    return [each for each in parsed if not each.marker or each.marker.evaluate({"extra": ""})]


def locked_versions():
    pins = that_apply(entries(locks.PYTHON_LOCK))
    return {canonicalize_name(pin.name): str(pin.specifier).removeprefix("==") for pin in pins}


def test_each_requirement_is_locked_within_its_range():
    project, locked = PYPROJECT["project"], locked_versions()
    wanted = [*project["dependencies"], *project["optional-dependencies"]["test"]]
    wanted += [*PYPROJECT["build-system"]["requires"], *entries(locks.LOCKS / "python.in")]
    for requirement in that_apply(wanted):
        version = locked.get(canonicalize_name(requirement.name))
        assert version and version in requirement.specifier, f"{requirement}: {STALE}"


def test_the_tests_run_with_the_locked_versions():
    locked = locked_versions()
    installed = {canonicalize_name(each.name): each for each in metadata.distributions()}
    for name in locked.keys() & installed.keys():
        assert installed[name].version == locked[name], f"{name}: run scripts/setup"
        for requirement in that_apply(installed[name].requires or []):
            assert canonicalize_name(requirement.name) in locked, f"{requirement}: {STALE}"


@pytest.mark.parametrize("name", locks.CONDA_ENVIRONMENTS)
def test_each_conda_environment_is_locked_to_its_builds(name):
    lock = locks.conda_lock(name)
    assert f"# From {json.dumps(locks.CONDA_ENVIRONMENTS[name])}\n" in lock.read_text(), STALE
    pins = entries(lock)
    assert pins and all(re.fullmatch(r"[\w.-]+=[\w.+!]+=[\w.+]+", pin) for pin in pins)
