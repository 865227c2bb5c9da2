import pytest

from tests.support.resources import data_folder


@pytest.fixture
def folder(project):
    """A folder of data for libfoo, in the build tree."""
    return data_folder(project.build / "share/foo")


@pytest.fixture
def ship(folder):
    return "--ship", f"FOO_DATA={folder}"
