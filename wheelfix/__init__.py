"""Find, repair and prove away what stops native code from loading."""

from wheelfix.api import check, repair
from wheelfix.errors import (
    DamagedBinaryError,
    DamagedPackageError,
    LimitError,
    StorageError,
    ToolError,
    UnfixableError,
    UsageError,
    WheelfixError,
)
from wheelfix.model.report import (
    BinaryInfo,
    Change,
    Dependency,
    Finding,
    PackageReport,
    PatchelfInfo,
    Report,
    Route,
    Search,
    Severity,
    SizeChange,
    Status,
    Step,
)
from wheelfix.version import __version__

__all__ = [
    "BinaryInfo",
    "Change",
    "DamagedBinaryError",
    "DamagedPackageError",
    "Dependency",
    "Finding",
    "LimitError",
    "PackageReport",
    "PatchelfInfo",
    "Report",
    "Route",
    "Search",
    "Severity",
    "SizeChange",
    "Status",
    "Step",
    "StorageError",
    "ToolError",
    "UnfixableError",
    "UsageError",
    "WheelfixError",
    "__version__",
    "check",
    "repair",
]
