"""Convert one manylinux or musllinux wheel into a wheel that uses this machine's libraries."""

from pathlib import Path

from wheelfix.commands.repair import repair_one
from wheelfix.errors import UsageError
from wheelfix.host.os_calls import is_musl_host
from wheelfix.model.report import PackageReport
from wheelfix.pipeline.run import Run
from wheelfix.systems.linux.baselines import is_portable

SITE_PLAT = "linux"  # the value of --plat that unmanylinuxize always uses


def unmanylinuxize_one(run: Run, wheel: Path) -> PackageReport:
    """Convert one portable wheel into a linux_* wheel for this machine, and return its report."""
    _require_for_this_site(run, wheel)
    return repair_one(run, wheel)


def _require_for_this_site(run: Run, wheel: Path) -> None:
    """Raise UsageError if the wheel is for macOS or Windows, or for another libc than this host's.

    Another libc is allowed if --sysroot is given.
    """
    platforms = wheel.stem.rpartition("-")[2]
    if platforms.startswith(("macosx", "win")):
        raise UsageError(f"it is a wheel for {platforms}", "unmanylinuxize takes Linux wheels.")
    here = "musllinux" if is_musl_host() else "manylinux"
    only_for_others = all(
        is_portable(tag) and not tag.startswith(here) for tag in platforms.split(".")
    )
    if only_for_others and not run.settings.options(wheel.name.partition("-")[0]).sysroot:
        raise UsageError(
            f"it is a wheel for {platforms}, and a linux_* tag would hide that from pip",
            f"Name the {here} wheel, or the tree of the other libc with --sysroot.",
        )
