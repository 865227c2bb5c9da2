"""The wanted version and requirements of a wheel. None leaves each as it is."""

import re
from typing import Protocol

from wheelfix.settings.options import Options
from wheelfix.settings.requirements import edited_requirements


class Metadata(Protocol):
    @property
    def version(self) -> str: ...

    @property
    def platforms(self) -> tuple[str, ...]: ...

    @property
    def requirements(self) -> tuple[str, ...]: ...


def wanted_version(wheel: Metadata, options: Options) -> str | None:
    if not options.local_version or has_label(wheel.version, options):
        return None
    is_pure = wheel.platforms == ("any",)
    if is_pure and not options.label_pure_wheels and wanted_requirements(wheel, options) is None:
        return None  # the same for every site
    return f"{wheel.version}{'.' if '+' in wheel.version else '+'}{_label(options)}"


def has_label(version: str, options: Options) -> bool:
    local = version.partition("+")[2]
    return bool(local) and f".{local}".endswith(f".{_label(options)}")


def _label(options: Options) -> str:
    return re.sub(r"[-_]", ".", options.local_version or "").lower()


def wanted_requirements(wheel: Metadata, options: Options) -> tuple[str, ...] | None:
    wanted = edited_requirements(wheel.requirements, options)
    return None if sorted(wanted) == sorted(wheel.requirements) else wanted
