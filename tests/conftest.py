import gc

import pytest

pytest.register_assert_rewrite("tests.support")

from tests.support.linux import Project  # noqa: E402


def pytest_runtest_setup():
    """Keep all that outlives a test out of later garbage collections.

    pefile asks for a full collection for each file, and pytest holds a great many objects.
    """
    gc.collect()
    gc.freeze()


@pytest.fixture
def project(tmp_path):
    return Project(tmp_path)


@pytest.fixture(autouse=True)
def _outside_the_checkout(tmp_path, monkeypatch):
    """Keeps default output directories, and this project's own pyproject.toml, out of the way."""
    monkeypatch.chdir(tmp_path)
