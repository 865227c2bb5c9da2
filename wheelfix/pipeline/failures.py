"""Say what went wrong, whatever was raised."""

import errno
import os
from pathlib import Path

from wheelfix.errors import DISK_FULL, SHORTAGES, LimitError, StorageError, WheelfixError
from wheelfix.model.report import PackageReport, Status
from wheelfix.patterns import lazy_pattern

# A URL that was taken for a path has lost one of its slashes.
_CREDENTIALS = lazy_pattern(r"(\w\w:[/\\]{1,2})[^/\\\s]+@")
_NO_MEMORY = "there is not enough memory", "Raise `ulimit -v`, or give the job more."
_NO_DESCRIPTORS = "too many files are open", "Raise `ulimit -n`."
_LACKS = {
    errno.ENOMEM: _NO_MEMORY,
    errno.EMFILE: _NO_DESCRIPTORS,
    errno.ENFILE: ("this machine has too many open files", "Try again when it is less busy."),
    errno.EAGAIN: ("no more processes or threads can be started", "Raise `ulimit -u` or `-v`."),
}


def shortage(error: BaseException) -> int | None:
    """The error number for what the machine lacked, if that is the cause."""
    is_for_a_lock = isinstance(error, RuntimeError) and "can't allocate" in str(error)
    if isinstance(error, MemoryError) or is_for_a_lock:
        return errno.ENOMEM
    if isinstance(error, OSError) and error.errno in SHORTAGES:
        return error.errno
    if isinstance(error, ImportError):  # the loader gives only text
        if "failed to map segment" in str(error):
            return errno.ENOMEM
        return next((code for code in SHORTAGES if os.strerror(code) in str(error)), None)
    return None


def explain(error: Exception, debug: bool) -> WheelfixError:
    """With `debug`, a bug is raised again for its traceback."""
    if isinstance(error, WheelfixError):
        return error
    if lacking := shortage(error):
        return StorageError(*_LACKS[lacking])
    if isinstance(error, OSError):
        return _storage_error(error)
    if isinstance(error, RecursionError):
        remedy = "wheelfix follows about 900 levels of folders, data or libraries."
        return LimitError("something in it is nested too deeply", remedy)
    if isinstance(error, UnicodeEncodeError) and not (debug and error.encoding == "utf-8"):
        name = error.object[max(0, error.start - 60) : error.end + 60]
        remedy = "Rename it." if error.encoding == "utf-8" else "Set PYTHONUTF8=1."
        return StorageError(f"the name {name} cannot be spelt in {error.encoding}", remedy)
    if debug:
        raise error
    remedy = "Set WHEELFIX_DEBUG=1 for a traceback, and report it as a bug."
    return WheelfixError(f"wheelfix itself failed with {error!r}", remedy)


def report_on_failure(source: Path, failure: object) -> PackageReport:
    """Reports get published, so this one leaves out the credentials of any URL."""
    label, error = (_CREDENTIALS.sub(r"\1****@", t) for t in (str(source), f"{source}: {failure}"))
    return PackageReport(Path(label), Status.ERROR, error=error)


def _storage_error(error: OSError) -> StorageError:
    if error.errno in DISK_FULL:
        return StorageError(
            f"the disk is full ({error.strerror})", "Free some space, or write to another disk."
        )
    name = error.filename2 or error.filename
    where = f"{os.fsdecode(name)}: " if isinstance(name, str | bytes | Path) else ""
    return StorageError(f"{where}{error.strerror or error}", "Check the path and its permissions.")
