import pytest

from tests.support.pe import Build


@pytest.fixture
def build(tmp_path):
    return Build(tmp_path)
