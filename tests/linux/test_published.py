"""Real wheels, made to need repair, that must do real work afterwards."""

import hashlib
import os
import re
import shutil
import sys
from importlib.metadata import version

import pytest

from tests.support import locks, wheels
from tests.support.cache import cached
from tests.support.cli import check, repair, sh, unwrapped
from tests.support.published import WORK, fetch_wheel, importable
from tests.support.unrepair import unrepair


def shown_by_auditwheel(wheel):
    """auditwheel takes longer than all the rest, so its answer on the same bytes is kept."""

    def show(home):
        command = [sys.executable, "-m", "auditwheel", "show", wheel]
        (home / "shown.txt").write_text(sh(*command))

    digest = hashlib.sha256(wheel.read_bytes()).hexdigest()
    home = cached(f"auditwheel/{version('auditwheel')}-{wheel.stem}-{digest}", show)
    return (home / "shown.txt").read_text()


def require_accepted(project, result, work):
    wheels.require_true_record(result)
    (tag,) = re.findall(r'following platform tag: "(\w+)"', unwrapped(shown_by_auditwheel(result)))
    assert tag in result.stem.rpartition("-")[2].split(".")
    assert not check(result).rules("warning") - {"duplicate-library"}
    installed = wheels.Environment(project.root / "after", result, installer="pip")
    installed.prints(work)
    return installed


@pytest.mark.parametrize("requirement", WORK)
def test_a_published_wheel_without_its_libraries_is_made_whole(project, requirement):
    wheel, libs = unrepair(fetch_wheel(requirement), project.root, level=1), project.root / "libs"
    work = WORK[requirement]
    if requirement.startswith(("scipy", "h5py")):
        numpy = importable(fetch_wheel("numpy==2.4.6"))
        work = f"import sys; sys.path.append({str(numpy)!r})\n{work}"
    if any(libs.iterdir()):
        broken = wheels.Environment(project.root / "before", wheel)
        assert "cannot open shared object file" in broken.run(work).stderr

    result = repair(wheel, env={"LD_LIBRARY_PATH": libs}).output
    shutil.rmtree(libs)

    require_accepted(project, result, work)


def test_a_wheel_built_from_source_against_a_debian_library(project):
    build = ["wheel", "-qq", "--no-cache-dir", "--no-binary", "pyyaml", "-w", project.root]
    sh(
        sys.executable,
        "-m",
        "pip",
        *build,
        "--build-constraint",
        locks.PYTHON_LOCK,
        "pyyaml==6.0.3",
        env=os.environ | {"CFLAGS": "-O0"},
    )
    (wheel,) = project.root.glob("*-linux_x86_64.whl")
    assert "libyaml-0.so.2" in check(wheel, expect=1).says("external-library")

    work = "import yaml; assert yaml.load('a: [1]', yaml.CLoader) == {'a': [1]}"
    installed = require_accepted(project, repair(wheel).output, work)

    maps = installed.prints("import yaml; print(open('/proc/self/maps').read())")
    assert all("pyyaml.libs/" in line.lower() for line in maps.splitlines() if "libyaml" in line)
    assert "libyaml" in maps


def test_published_scipy_has_its_two_latent_faults_and_no_error():
    outcome = check(fetch_wheel("scipy==1.17.1"))
    assert outcome.rules("warning") == {"unreachable-library", "unsafe-search-path"}
