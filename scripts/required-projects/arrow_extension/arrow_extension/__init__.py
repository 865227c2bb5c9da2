"""An extension of pyarrow."""

from ._core import running_total

__all__ = ["running_total"]
