"""Group the inputs of unmanylinuxize by what pip is to resolve in one go."""

import shlex
from pathlib import Path
from typing import NamedTuple

from wheelfix.archives.wheel.metadata import WheelName
from wheelfix.errors import UsageError
from wheelfix.names import listing, requirement_name
from wheelfix.settings.options import Options
from wheelfix.settings.policy import Settings

_NEITHER = "it is neither a wheel nor a requirement"


class Request(NamedTuple):
    """The wheels, requirements and requirements files that pip resolves together."""

    options: Options
    inputs: tuple[Path, ...] = ()  # wheel paths and requirement strings
    files: tuple[str, ...] = ()  # requirements files

    @property
    def label(self) -> Path:
        """The name of the request in a report: its first few files and inputs."""
        return Path(listing(map(str, (*self.files, *self.inputs)), most=2))

    @property
    def wheels(self) -> list[Path]:
        """The inputs that are paths of wheels."""
        return [source for source in self.inputs if is_wheel(source)]

    @property
    def requirements(self) -> list[str]:
        """The inputs that are requirement strings, such as numpy==2.4.6."""
        return [str(source) for source in self.inputs if not is_wheel(source)]

    @property
    def is_one_wheel(self) -> bool:
        """Whether the request yields just one wheel for each Python: it has no -r and no --deps."""
        return not self.files and not self.options.deps


def is_wheel(source: Path) -> bool:
    """Return whether an input names a wheel file, and not a requirement."""
    return source.suffix == ".whl"


def requests_for(inputs: list[Path], settings: Settings) -> list[Request]:
    """Group the inputs for pip to resolve: all together with --deps, and otherwise one by one.

    Without --deps, the requirements files together make one more group.
    """
    options = settings.options()
    if not inputs and not options.requirement:
        raise UsageError(
            "there is nothing to convert", "Name a wheel or a requirement, or a file with -r."
        )
    if options.deps:
        return [Request(options, tuple(inputs), options.requirement)]
    alone = [Request(settings.options(_project(source)), (source,)) for source in inputs]
    return [*alone, Request(options, files=options.requirement)] if options.requirement else alone


def _project(source: Path) -> str:
    return source.name.partition("-")[0] if is_wheel(source) else requirement_name(str(source))


def require_valid_input(source: Path) -> None:
    """Raise unless an input is an existing, well-named wheel or a requirement without a URL."""
    if is_wheel(source):
        source.stat()
        WheelName.parse(source.name)
    elif source.is_dir():
        requirement = shlex.quote(f"{source}>=0")
        remedy = f"Name a folder of wheels, or write {requirement} for a requirement."
        raise UsageError(_NEITHER, remedy)
    elif source.exists():
        raise UsageError(_NEITHER, "Name a .whl file, or a requirements file with -r.")
    elif not _is_requirement(str(source)):
        raise UsageError(_NEITHER, "Name a .whl file, or a requirement such as numpy==2.4.6.")


def _is_requirement(text: str) -> bool:
    from packaging.requirements import InvalidRequirement, Requirement

    try:
        has_url = Requirement(text).url is not None
    except InvalidRequirement:
        return False
    return not has_url and not text.endswith((".conda", ".tar.bz2", ".tar.gz", ".zip", ".txt"))


def require_requirements_file(file: str) -> None:
    """Raise UsageError unless the argument of -r is a URL or a regular file."""
    if "://" in file or Path(file).is_file():
        return
    if Path(file).exists():
        raise UsageError("it is not a regular file", "Give -r a file that lists requirements.")
    raise UsageError("there is no such requirements file", "Check the path.")
