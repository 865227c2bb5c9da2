"""Find what stops the native code in a package from loading, repair it, and verify the repair."""

# The public names are imported lazily, so that the command line can set its signal handlers first.
TYPE_CHECKING = False
if TYPE_CHECKING:
    from wheelfix.api import check, repair, unmanylinuxize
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
    "unmanylinuxize",
]


def __getattr__(name: str) -> object:
    from importlib import import_module

    if name in __all__:
        for module in ("version", "errors", "model.report", "api"):
            if name in (found := vars(import_module(f"{__name__}.{module}"))):
                return found[name]
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")


def __dir__() -> list[str]:
    return sorted({*globals(), *__all__})
