"""Published wheels do real work after repair, and sound ones are left as they are."""

import pytest

from tests.support import cli, pe, wine
from tests.support.published import WINDOWS_WORK, WORK, importable, windows_wheel
from tests.support.unrepair_windows import unrepair

NEEDS = {
    "pandas": ("numpy==2.4.6", "python-dateutil", "six", "tzdata"),
    "shapely": ("numpy==2.4.6",),
    "h5py": ("numpy==2.4.6",),
}
UNTOUCHED = {
    "h5py==3.16.0": WORK["h5py==3.16.0"].replace(', compression="szip"', ', compression="gzip"'),
    "pillow==13.0.0": WORK["pillow==13.0.0"],
    "pyzmq==27.3.0": "import zmq; assert zmq.curve_public(zmq.curve_keypair()[1])",
}


def install(site, wheel):
    """The folders to import from: the wheel's own, and those of its requirements."""
    needs = map(windows_wheel, NEEDS.get(wheel.name.split("-")[0], ()))
    return wine.install(site, wheel), *map(importable, needs)


@pytest.mark.parametrize("requirement", WINDOWS_WORK)
def test_it_does_real_work_after_repair(tmp_path, requirement):
    published, work = windows_wheel(requirement), WINDOWS_WORK[requirement]
    assert not cli.check(published, "--strict").found(severity="error")
    broken = unrepair(published, tmp_path, level=1)
    assert cli.check(broken, expect=1).rules("error") == {"missing-library"}
    # A machine that builds has the C++ runtime in System32, and pandas lacks only that.
    if not wine.IS_WINDOWS:
        assert "DLL load failed" in wine.python(work, *install(tmp_path / "before", broken)).stderr

    result = cli.repair(broken, "-l", tmp_path / "libs").output
    assert len(pe.images(result)) == len(pe.images(published))
    wine.prints(work, *install(tmp_path / "after", result))


@pytest.mark.parametrize("requirement", UNTOUCHED)
def test_a_sound_one_is_copied_byte_for_byte(tmp_path, requirement):
    published = windows_wheel(requirement)
    result = cli.report("repair", published, "-w", "out", expect=0).output
    assert result.read_bytes() == published.read_bytes()
    wine.prints(UNTOUCHED[requirement], *install(tmp_path / "site", result), cwd=tmp_path)


def test_the_arm64x_runtime_of_numpy_is_copied_as_it_is(tmp_path):
    published = windows_wheel("numpy==2.4.6", "win_arm64")
    result = cli.repair(unrepair(published, tmp_path, level=1), "-l", tmp_path / "libs").output
    files = pe.images(result)
    assert (tmp_path / "libs/msvcp140.dll").read_bytes() in files.values()
    needed = {name for data in files.values() if len(data) < 1e6 for name in pe.imported(data)}
    assert {f"numpy.libs/{name}" for name in needed if "-" in name and "api-" not in name} <= {
        *files
    }
