"""Order the inputs of --together, so that a wheel is repaired after those that it requires."""

from collections.abc import Sequence
from pathlib import Path

from wheelfix.archives.wheel.outline import Outline, read_outline
from wheelfix.errors import WheelfixError
from wheelfix.model.closure import required_projects
from wheelfix.pipeline.run import Run


def required_first(run: Run, paths: Sequence[Path]) -> list[Path]:
    """Sort the inputs so that each wheel follows those that it requires, if --together is set."""
    if not run.settings.options().together:
        return list(paths)
    outlines: dict[Path, Outline] = {}
    for path in (path for path in paths if path.suffix == ".whl"):
        try:
            outlines[path] = read_outline(path, run.settings.wheel_limits(path))
        except (OSError, WheelfixError):
            continue  # the error is reported when that input is processed
    known: dict[str, tuple[str, ...]] = {}  # what any of a project's releases requires
    for outline in outlines.values():
        known[outline.project] = (*known.get(outline.project, ()), *outline.requirements)

    def depth(path: Path) -> int:
        """Count the projects that a wheel requires, directly or not."""
        requirements = known[outlines[path].project] if path in outlines else ()
        return len(required_projects(requirements, known))

    # Each wheel is judged beside the repaired earlier ones, so the order can change the results.
    # Ties are broken by name, to make it independent of the command line.
    return sorted(paths, key=lambda path: (depth(path), path.name))
