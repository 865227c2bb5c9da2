import pytest

from tests.support.made_up import Machine
from wheelfix.systems.base import System
from wheelfix.systems.linux.system import Linux


@pytest.fixture(autouse=True)
def _made_up_binaries_have_no_code(monkeypatch):
    monkeypatch.setattr(Linux, "may_look_up_loaded", System.may_look_up_loaded)


@pytest.fixture
def machine(tmp_path):
    return Machine(tmp_path)
