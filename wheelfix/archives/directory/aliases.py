"""Find the paths that a directory has through symlinks, which may put it in an environment."""

import os
from collections.abc import Iterator, Mapping
from pathlib import Path

from wheelfix.archives.directory.markers import environment_around
from wheelfix.archives.directory.projects import records_in
from wheelfix.errors import if_readable
from wheelfix.host.paths import links_on_the_way


def aliases_of(root: Path, given: Path, environ: Mapping[str, str]) -> list[Path]:
    """Return other paths that lead through symlinks to the folder whose real path is `root`.

    They let a repair find the RECORD of a folder that was moved out of site-packages and linked
    back. The symlinks tried are those along `given`, the path as the user typed it. If neither
    those symlinks nor `root` lie in an environment, the symlinks in the active environment's
    site-packages are tried too.
    """
    # os.getcwd() resolves symlinks, but the shell's PWD keeps those that the user went through.
    by_shell = Path(environ.get("PWD", ""), given).absolute()
    is_the_same = os.path.exists(by_shell) and by_shell.samefile(given)
    links = dict.fromkeys(links_on_the_way(by_shell if is_the_same else given.absolute()))
    if not any(map(environment_around, (root, *links))):
        links.update(dict.fromkeys(_links_in_the_active_environment(environ)))
    targets = ((link, Path(os.path.realpath(link))) for link in links)
    return [link / root.relative_to(real) for link, real in targets if root.is_relative_to(real)]


def _links_in_the_active_environment(environ: Mapping[str, str]) -> Iterator[Path]:
    """Yield the symlinks in the top two levels of the active environment's site-packages."""
    for prefix in filter(None, map(environ.get, ("VIRTUAL_ENV", "CONDA_PREFIX"))):
        with if_readable():
            for site in sorted({record.parents[1] for record in records_in(Path(prefix))}):
                yield from filter(os.path.islink, (*site.glob("*"), *site.glob("*/*")))
