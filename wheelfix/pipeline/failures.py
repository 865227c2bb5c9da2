"""Turn any exception into an error message with a remedy."""

import errno
import os
import re
from collections.abc import Mapping
from pathlib import Path

from wheelfix.errors import DISK_FULL, SHORTAGES, LimitError, StorageError, WheelfixError
from wheelfix.model.report import PackageReport, Status

# Matches "user:password@" in a URL. One slash is enough, since Path turns "//" into "/".
_CREDENTIALS = r"(\w\w:[/\\]{1,2})[^/\\\s]+@"
_SHORTAGE_MESSAGES = {
    errno.ENOMEM: ("there is not enough memory", "Raise `ulimit -v`, or give the job more."),
    errno.EMFILE: ("too many files are open", "Raise `ulimit -n`."),
    errno.ENFILE: ("this machine has too many open files", "Try again when it is less busy."),
    errno.EAGAIN: ("no more processes or threads can be started", "Raise `ulimit -u` or `-v`."),
}


def shortage(error: BaseException) -> int | None:
    """Return the errno of the resource that ran out, such as ENOMEM, or None for other errors."""
    is_for_a_lock = isinstance(error, RuntimeError) and "can't allocate" in str(error)
    if isinstance(error, MemoryError) or is_for_a_lock:
        return errno.ENOMEM
    if isinstance(error, OSError) and error.errno in SHORTAGES:
        return error.errno
    if isinstance(error, ImportError):  # it has no errno, only the dynamic loader's message
        if "failed to map segment" in str(error):
            return errno.ENOMEM
        return next((code for code in SHORTAGES if os.strerror(code) in str(error)), None)
    return None


def explain(error: Exception, environ: Mapping[str, str]) -> WheelfixError:
    """Return a WheelfixError that tells the user what any exception means.

    If WHEELFIX_DEBUG is set, an exception that points to a bug is raised again, for its traceback.
    """
    if isinstance(error, WheelfixError):
        return error
    if lacking := shortage(error):
        return StorageError(*_SHORTAGE_MESSAGES[lacking])
    if isinstance(error, OSError):
        return _storage_error(error)
    if isinstance(error, RecursionError):
        remedy = "wheelfix follows about 900 levels of folders, data or libraries."
        return LimitError("something in it is nested too deeply", remedy)
    debug = environ.get("WHEELFIX_DEBUG")
    if isinstance(error, UnicodeEncodeError) and not (debug and error.encoding == "utf-8"):
        name = error.object[max(0, error.start - 60) : error.end + 60]
        remedy = "Rename it." if error.encoding == "utf-8" else "Set PYTHONUTF8=1."
        return StorageError(f"the name {name} cannot be spelt in {error.encoding}", remedy)
    if debug:
        raise error
    remedy = "Set WHEELFIX_DEBUG=1 for a traceback, and report it as a bug."
    return WheelfixError(f"wheelfix itself failed with {error!r}", remedy)


def report_on_failure(source: Path, failure: object) -> PackageReport:
    """Return the report for an input that could not be processed.

    Reports get published, so the credentials in any URL are masked.
    """
    texts = str(source), f"{source}: {failure}"
    label, error = (re.sub(_CREDENTIALS, r"\1****@", text) for text in texts)
    return PackageReport(Path(label), Status.ERROR, error=error)


def _storage_error(error: OSError) -> StorageError:
    if error.errno in DISK_FULL:
        return StorageError(
            f"the disk is full ({error.strerror})", "Free some space, or write to another disk."
        )
    name = error.filename2 or error.filename
    where = f"{os.fsdecode(name)}: " if isinstance(name, str | bytes | Path) else ""
    return StorageError(f"{where}{error.strerror or error}", "Check the path and its permissions.")
