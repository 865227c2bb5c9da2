"""The paths of wheelfix's own source and of its built-in policies."""

from importlib import import_module
from pathlib import Path

SOURCE_DIRECTORY = Path(__file__).parent
# This folder is at the top of a checkout, and inside the package once installed.
POLICY_DIRECTORY = Path(import_module("wheelfix.policies").__file__ or "").parent
