"""The resources of a framework whose binary is copied without them."""

import os
import re
from collections.abc import Iterator

from wheelfix.model.fixes import Proposal
from wheelfix.model.graph import Graph
from wheelfix.names import listing, matches_any
from wheelfix.resolving.context.context import Context
from wheelfix.rules.outside_resource import RULE
from wheelfix.rules.shared import topics
from wheelfix.rules.shared.advice import glob_option

_BINARY = r"(.*/([^/]+)\.framework(?:/Versions/[^/]+)?)/\2(?:_debug|_profile)?"
# These serve a compiler, the Finder or a signature, and no code reads them.
_NOT_FOR_RUNNING = (
    *("Headers", "PrivateHeaders", "Modules", "Documentation", "_CodeSignature", "Versions"),
    *("Info.plist", "version.plist", "InfoPlist.strings", "*.xcprivacy", ".DS_Store", "._*"),
    *("*.prl", "*.tbd", "*.dSYM", "*.cmake", "*.pc", "*.h", "*.a", "LICEN[SC]E*", "README*"),
)


@RULE.check(topics.RESOURCES)
def frameworks(context: Context, graph: Graph) -> Iterator[Proposal]:
    """Warn of each binary that is copied out of a framework and leaves resource files behind."""
    taken = {copy.path for copy in graph.copies}
    taken.update(path for shipment in graph.resources.shipments for path in shipment.data.values())
    for copy in graph.copies:
        if not (framework := re.fullmatch(_BINARY, copy.path)):
            continue
        folder = framework[1]
        lost = [path for path in _resources(folder) if os.path.realpath(path) not in taken]
        if lost:
            names = listing((path.removeprefix(f"{folder}/") for path in lost), 3)
            problem = f"is copied out of its framework, and leaves {names} behind"
            acceptance = glob_option("--ignore", f"{RULE.name}:{copy.file_name}")
            remedy = (
                "If it reads them, put the whole framework in the wheel. "
                f"If not, {acceptance} says so."
            )
            yield RULE.warning(copy, problem, remedy, subject=folder)


def _resources(folder: str) -> Iterator[str]:
    for top, folders, files in os.walk(folder):
        folders[:] = sorted(name for name in folders if not matches_any(name, _NOT_FOR_RUNNING))
        yield from (f"{top}/{n}" for n in sorted(files) if not matches_any(n, _NOT_FOR_RUNNING))
