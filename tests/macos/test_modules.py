"""The names that Python looks for on macOS."""

import pytest

from tests.support import macho, wheels
from tests.support.cli import check


@pytest.mark.parametrize(
    ("name", "says"),
    [
        ("core.cpython-311-darwin.so", ""),
        ("core.so", ""),
        ("core.cpython-39-darwin.so", "Python 3.11 would not look for"),
        ("core.dylib", "Python 3.11 would not look for"),
        ("other.cpython-311-darwin.so", "exports PyInit_core and not PyInit_other"),
    ],
)
def test_a_module_of_two_slices_gets_one_finding(tmp_path, name, says):
    core = macho.bundle(tmp_path / "core.so", arch=macho.UNIVERSAL)
    files = {f"demo/{name}": core, "demo/__init__.py": ""}
    wheel = wheels.pack(tmp_path, files, platform="macosx_11_0_universal2", python="cp311-cp311")
    found = check(wheel, expect=int(bool(says))).found("python-module", "error")
    assert [says in finding["message"] for finding in found] == [True] * bool(says)
