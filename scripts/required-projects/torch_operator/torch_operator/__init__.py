"""An operator for torch."""

import torch  # noqa: F401 (it loads the libraries that _C needs)

from . import _C  # noqa: F401 (it registers the operator)
