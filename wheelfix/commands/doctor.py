"""The doctor command: find patchelf, and test it."""

import tempfile
from pathlib import Path

from wheelfix.host.staging import staging_directory
from wheelfix.model.report import PatchelfInfo
from wheelfix.settings.options import Options
from wheelfix.systems.elf.doctor import examine_patchelf


def doctor(options: Options) -> PatchelfInfo:
    """Test the patchelf that a repair would use, and describe it. Raises ToolError."""
    with staging_directory(Path(tempfile.gettempdir())) as scratch:
        return examine_patchelf(options, scratch).info()
