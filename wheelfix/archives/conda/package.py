"""A conda package, as .conda or .tar.bz2: read in one pass, and never unpacked."""

import tempfile
from collections.abc import Collection, Mapping
from contextlib import closing
from dataclasses import replace
from pathlib import Path

from wheelfix.archives.base import Archive, Encoding
from wheelfix.archives.conda.container import CondaContainer
from wheelfix.archives.conda.contents import packaged_contents
from wheelfix.archives.conda.environment import CondaMeta
from wheelfix.archives.conda.info import Info, is_info
from wheelfix.archives.conda.scan import Scan, file_blocks, member_name
from wheelfix.archives.traits import CONDA_PACKAGE
from wheelfix.errors import UsageError
from wheelfix.host.workers import Workers
from wheelfix.model.package import PREFIX, Limits, Revision


class CondaPackage(Archive):
    """A .conda or .tar.bz2 file, read once to hash all its files and parse its binaries."""

    def __init__(self, path: Path, limits: Limits, workers: Workers, prefix: Path | None) -> None:
        self.path, self.workers = path, workers
        meta = CondaMeta(prefix, limits) if prefix else None
        self.container = CondaContainer(path, limits, workers)
        self.scan = scan = Scan(self.container, limits, workers)
        self.info = info = Info(scan.info_files)
        payload = [
            replace(m, hard_link_to=None) if is_info(m.hard_link_to or "") else m
            for m in scan.members.values()
            if not is_info(m.name)
        ]
        contents = packaged_contents(info, CONDA_PACKAGE, PREFIX, payload, meta)
        self.contents = replace(contents, stale=info.stale(scan.members, scan.directories))

    def originals(self, names: Collection[str], staging: Path) -> Mapping[str, Path]:
        """Extract the named files into `staging`. Hard links to one file share one path."""
        if not names:
            return {}
        directory = Path(tempfile.mkdtemp(prefix="originals-", dir=staging))
        holders = {name: self.scan.members[name].hard_link_to or name for name in names}
        paths = {name: directory / str(number) for number, name in enumerate(holders.values())}
        self.workers.begin("unpacking", self.container.size)
        for tarball in self.container.tarballs:
            wanted = {n: path for n, path in paths.items() if self.scan.tarball_of[n] == tarball}
            if wanted:
                self._extract(tarball, wanted)
        return {name: paths[holder] for name, holder in holders.items()}

    def _extract(self, tarball: str, wanted: dict[str, Path]) -> None:
        with closing(self.container.entries(tarball)) as entries:
            for tar, entry in entries:
                if path := wanted.pop(member_name(entry), None):
                    with open(path, "wb") as file:
                        file.writelines(file_blocks(tar, entry))
                if not wanted:
                    return

    def write(self, revision: Revision, target: Path, encoding: Encoding) -> Mapping[str, int]:
        from wheelfix.archives.conda.writer import write_conda

        keeps_version = revision.version in (None, self.contents.version)
        if not keeps_version or revision.platforms not in (None, self.contents.platforms):
            raise UsageError(
                "the version and the subdir of a conda package cannot be changed",
                "Change them in its recipe, and build it again.",
            )
        write_conda(self, revision, target, encoding)
        return {}
