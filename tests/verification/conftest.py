from tests.interface.conftest import _bare_environment  # noqa: F401
