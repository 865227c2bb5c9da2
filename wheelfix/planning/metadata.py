"""The wanted version and requirements of a wheel. None leaves each as it is."""

import re

from wheelfix.model.package import Contents
from wheelfix.settings.options import Options
from wheelfix.settings.requirements import edited_requirements


def wanted_version(contents: Contents, options: Options) -> str | None:
    if not options.local_version:
        return None
    if contents.platforms == ("any",) and wanted_requirements(contents, options) is None:
        return None  # the same for every site
    label = re.sub(r"[-_]", ".", options.local_version).lower()
    local = contents.version.partition("+")[2]
    if f".{local}".endswith(f".{label}"):
        return None
    return f"{contents.version}{'.' if local else '+'}{label}"


def wanted_requirements(contents: Contents, options: Options) -> tuple[str, ...] | None:
    wanted = edited_requirements(contents.requirements, options)
    return None if sorted(wanted) == sorted(contents.requirements) else wanted
