"""The doctor command: find patchelf, and test it."""

import tempfile
from pathlib import Path

from wheelfix.host.staging import staging_directory
from wheelfix.model.report import PatchelfInfo
from wheelfix.settings.options import Options
from wheelfix.systems.elf.doctor import examine_patchelf


def doctor(options: Options) -> PatchelfInfo:
    """Check that the patchelf which a repair would use works, and return its path and version.

    Raises ToolError if it is missing or does not work.
    """
    with staging_directory(Path(tempfile.gettempdir())) as scratch:
        return examine_patchelf(options, scratch).info()
