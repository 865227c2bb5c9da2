"""List the rules by the names of their files, without importing any of them."""

import os
from functools import cache

from wheelfix.data import SOURCE_DIRECTORY
from wheelfix.errors import UsageError
from wheelfix.names import suggest
from wheelfix.settings.systems import SYSTEMS


@cache
def rule_modules(system: str | None) -> dict[str, str]:
    """Map rule names to modules, for one system's own rules or, given None, the common rules."""
    folders = ("systems", SYSTEMS[system].folder, "rules") if system else ("rules",)
    modules = {}
    # Not pkgutil: it treats a folder that it cannot list as empty, and then no rule would run.
    for file in sorted(os.listdir(SOURCE_DIRECTORY.joinpath(*folders))):
        stem, suffix = os.path.splitext(file)
        if suffix == ".py" and stem.isidentifier() and stem != "__init__":
            modules[stem.replace("_", "-")] = ".".join(("wheelfix", *folders, stem))
    return modules


@cache
def defining_modules() -> dict[str, str]:
    """Map each rule's name to its module: "external-library" to wheelfix.rules.external_library."""
    modules: dict[str, str] = {}
    for system in (*SYSTEMS, None):  # common rules win: a system's file only adds checks to one
        modules |= rule_modules(system)
    return modules


def require_rule(name: str, where: str = "") -> None:
    """Raise UsageError, with `where` at the start of its message, unless a rule has this name."""
    if name not in defining_modules():
        remedy = suggest(name, defining_modules()) or "Run `wheelfix rules`."
        raise UsageError(f"{where}there is no rule named {name}", remedy)
