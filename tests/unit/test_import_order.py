"""Whether a wheel's Python source imports another project before it loads a binary."""

import pytest

from tests.support.made_up import SITE_PACKAGES, File, elf, wheel
from wheelfix.resolving.context.import_order import ImportOrder

INIT, OPS = "demo/__init__.py", "demo/ops.py"


def order_of(sources):
    files = elf("demo/_core.so"), *map(File, sources)
    return ImportOrder(wheel(*files, read_member=lambda member: sources[member.name].encode()))


@pytest.mark.parametrize(
    ("sources", "is_first"),
    [
        ({INIT: "import torch"}, True),
        ({INIT: "from torch.nn import Module\nfrom . import _core"}, True),
        ({INIT: "from . import ops, _core", OPS: "import demo, torch"}, True),
        ({INIT: "", OPS: "import torch\nfrom ._core import f"}, True),
        ({INIT: "", OPS: "import torch\ndef f():\n    load('_core.so')"}, True),
        ({INIT: ""}, False),
        ({INIT: "from . import _core\nimport torch"}, False),
        ({INIT: "import torchvision_like, demo._core"}, False),
        ({INIT: "# import torch\nfrom . import _core"}, False),
        ({INIT: "def f():\n    import torch\nfrom . import _core"}, False),
        ({INIT: "if TYPE_CHECKING:\n    import torch\nfrom . import _core"}, False),
        ({INIT: "", OPS: "import torch, demo._core", "demo/raw.py": "import demo._core"}, False),
        ({INIT: "", "demo/tests/test_it.py": "import torch, demo._core"}, False),
    ],
)
def test_an_import_comes_first_if_no_way_to_the_binary_avoids_it(sources, is_first):
    assert order_of(sources).comes_first(["torch"], f"{SITE_PACKAGES}/demo/_core.so") == is_first


@pytest.mark.parametrize(
    ("sources", "is_imported"),
    [
        ({OPS: "import torch.nn"}, True),
        ({OPS: "try:\n    import torch\nexcept ImportError:\n    pass"}, False),
        ({OPS: "def f():\n    import torch"}, False),
        ({OPS: "from . import torch"}, False),
        ({"demo/tests/test_it.py": "import torch"}, False),
    ],
)
def test_a_project_is_imported_if_a_module_fails_without_it(sources, is_imported):
    assert order_of(sources).imports(["torch"]) == is_imported
