import os
from unittest import mock

import pytest

from tests.support.cli import environment


@pytest.fixture(autouse=True)
def _bare_environment():
    """These tests call wheelfix in this process, where it would read the contributor's settings."""
    with mock.patch.dict(os.environ, environment(PATH=os.environ["PATH"]), clear=True):
        yield
