"""A module with a CUDA kernel."""

from ._core import runtime_version

__all__ = ["runtime_version"]
