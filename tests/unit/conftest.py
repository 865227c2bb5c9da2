import pytest

from tests.support.made_up import Machine
from wheelfix.planning import opened_names


@pytest.fixture(autouse=True)
def _made_up_binaries_have_no_code(monkeypatch):
    monkeypatch.setattr(opened_names, "_dlopen_arguments", lambda *_: [])


@pytest.fixture
def machine(tmp_path):
    return Machine(tmp_path)
