"""Choose where a result goes, and put it there atomically without replacing an input."""

import filecmp
import os
import shutil
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import NamedTuple

from wheelfix.archives.base import Archive, Package
from wheelfix.errors import StorageError, UsageError
from wheelfix.host import stopping
from wheelfix.host.change_detector import has_changed
from wheelfix.host.hashing import sha256_of
from wheelfix.host.os_calls import flush_to_disk
from wheelfix.host.staging import staging_directory, sweep
from wheelfix.model.package import Revision
from wheelfix.model.plan import DebugFile
from wheelfix.pipeline.run import Run
from wheelfix.settings.options import Options


class Move(NamedTuple):
    """A temporary file, such as a debug file, to rename to `final` once the result is in place."""

    ready: Path
    final: Path
    replaces: bool  # whether it may overwrite an existing file


def directory_named(given: str) -> Path:
    """Return `given` as a Path, resolved if it contains `..` and is not yet a directory.

    Creating `absent/../dist` as it is spelt would create `absent` too.
    """
    path = Path(given)
    return Path(os.path.realpath(path)) if ".." in path.parts and not os.path.isdir(path) else path


def output_directory(package: Package, options: Options) -> Path:
    """Return the directory for the repaired package: --wheel-dir or, with --in-place, its own.

    Raise if a directory is to be repaired without --in-place, or if an archive would be replaced in
    a protected place, such as conda's package cache. For a directory, this also removes the
    temporary files that a killed run left.
    """
    if isinstance(package, Archive) and not options.in_place:
        return directory_named(options.wheel_dir)
    if isinstance(package, Archive):
        from wheelfix.archives.directory.protection import Protection

        # If the input is a symlink, the result replaces the symlink and not its target.
        folder = Path(os.path.realpath(package.path.parent))
        Protection(options, os.environ).require_unprotected(folder)
        return package.path.parent
    if not options.in_place:
        raise UsageError(
            f"a {package.contents.traits.noun} can only be repaired where it is",
            "Pass --in-place, or use `wheelfix check` to look without writing.",
        )
    root = Path(package.contents.root)
    if not options.dry_run:
        sweep(root)
    return root


@contextmanager
def staging_in(directory: Path, dry_run: bool) -> Iterator[Path]:
    """Create the output directory, and yield a temporary staging directory inside it.

    A dry run creates no output directory. It stages in the nearest one that exists, which may be a
    parent, so that it fails where the real run would and still leaves no trace.
    """
    nearest = _nearest_writable(directory, "--wheel-dir")
    if not dry_run:
        directory.mkdir(parents=True, exist_ok=True)
        nearest = directory
    with staging_directory(nearest) as staging:
        yield staging


def write_archive(
    run: Run, archive: Archive, revision: Revision | None, options: Options, staging: Path
) -> tuple[Path, Mapping[str, int]]:
    """Write the archive, with `revision` applied, to a file in `staging`.

    Return that file's path, and the compressed size of each member by name. With no revision, the
    input is copied byte for byte.
    """
    partial = staging / "partial"
    if revision is None:
        shutil.copyfile(archive.path, partial)
        return partial, archive.stored_sizes()
    encoding = archive.encoding(options.zip_compression_level, run.timestamp)
    return partial, archive.write(revision, partial, encoding)


def _nearest_writable(directory: Path, option: str) -> Path:
    """Return `directory` or its nearest existing parent. Raise unless that can be written to.

    `option` is the flag that named the directory, for the error's remedy.
    """
    nearest = next(d for d in (directory, *directory.absolute().parents) if os.path.lexists(d))
    if not nearest.is_dir():
        raise UsageError(f"{nearest} is not a directory", f"Name a directory with {option}.")
    if not os.access(nearest, os.W_OK):
        raise StorageError(f"{nearest} is not writable", "Write elsewhere, or ask its owner.")
    return nearest


@contextmanager
def staged_debug_files(
    run: Run, package: Package, files: Sequence[DebugFile], options: Options
) -> Iterator[list[Move]]:
    """Copy the debug files to a temporary folder, and yield the Moves that put them in --debug-dir.

    The list is empty in a dry run. The files are copied before the repaired package is written,
    since that may replace the only unstripped copy of a binary.
    """
    if not files or not options.debug_dir:
        yield []
        return
    directory = directory_named(options.debug_dir)
    nearest = _nearest_writable(directory, "--debug-dir")
    for file in files:
        _nearest_writable((directory / file.name).parent, "--debug-dir")
        _require_no_input(run, package, file, directory / file.name)
    if options.dry_run:
        yield []
        return
    with staging_directory(nearest) as staging:
        moves = []
        for number, file in enumerate(files):
            flush_to_disk(ready := shutil.copyfile(file.location, staging / f"debug-{number}"))
            # Only a file with debug information may replace an existing one: a binary that was
            # partly stripped before has the same build ID, but fewer symbols.
            moves.append(Move(ready, directory / file.name, replaces=file.is_full))
        yield moves


def _require_no_input(run: Run, package: Package, file: DebugFile, final: Path) -> None:
    """Raise UsageError if moving a debug file to `final` would change one of the run's inputs."""
    if not file.is_full or not os.path.isfile(final):
        return
    inputs = filter(os.path.isfile, (*map(str, run.inputs), *package.files_read()))
    if any(map(final.samefile, inputs)) and not filecmp.cmp(file.location, final, shallow=False):
        remedy = "Name another directory with --debug-dir."
        raise UsageError(f"a debug file would replace {final}, which is an input", remedy)


@contextmanager
def committing(run: Run, along: Sequence[Move] = ()) -> Iterator[None]:
    """Wrap a block that renames a result into place, and afterwards make the moves in `along`.

    Signals are held back meanwhile. If an input has changed since it was read, this raises before
    the block runs.
    """
    with stopping.unbroken():
        run.change_detector.require_unchanged()
        yield
        for ready, final, replaces in along:
            if replaces or not final.exists():
                final.parent.mkdir(parents=True, exist_ok=True)
                os.replace(ready, final)


def _reason_to_protect(run: Run, options: Options, final: Path, staging: Path) -> str | None:
    """Return why the file at `final` must not be replaced, such as "an input", or None."""
    if not os.path.exists(final):
        return None
    given = [*map(str, run.inputs), *options.with_wheels]
    for path, reason in (dict.fromkeys(given, "an input") | run.protected).items():
        if os.path.isfile(path) and _would_replace(final, Path(path), staging):
            return reason
    return None


def _would_replace(final: Path, file: Path, staging: Path) -> bool:
    """Return whether a rename onto `final` would replace `file`, even by another path or mount.

    `staging` is this run's temporary folder. If a folder of that name also appears beside `file`,
    the folder of `file` is taken to be the one that holds `staging`, perhaps under another mount.
    """
    # Two mounts of one folder may differ in their device numbers, which defeats `samefile`. But the
    # staging folder appears in both.
    shows_staging = os.path.lexists(file.parent / staging.name)
    is_beside = shows_staging and final.parent.samefile(staging.parent)
    if is_beside and os.path.lexists(twin := file.with_name(final.name)) and twin.samefile(file):
        return True
    if not final.samefile(file):
        return False
    is_another_hard_link = final.lstat().st_nlink > 1 and not final.is_symlink()
    return not is_another_hard_link or final.parent.samefile(file.parent)


def deliver(
    run: Run,
    archive: Archive,
    written: Path,
    final: Path,
    options: Options,
    along: Sequence[Move] = (),
) -> tuple[Path | None, int]:
    """Rename the staged archive `written` to `final`, unless this is a dry run.

    Return the result's path, which is None in a dry run, and its size in bytes.

    `along` has further files, such as debug files, to move at the same time. Raises UsageError if
    the rename would change an input or an earlier result. With --in-place, `archive` itself may be
    replaced, and it is removed if its result has a new name.
    """
    size, source = written.stat().st_size, archive.path
    replaces_input = options.in_place and final == source
    reason = None if replaces_input else _reason_to_protect(run, options, final, written.parent)
    if reason and final.exists() and not filecmp.cmp(written, final, shallow=False):
        raise _refusal_to_replace(final, reason)
    as_result = f"the result for {source}"
    if options.dry_run:
        # No earlier result is on disk to compare with, so its hash stands in for it.
        digest, place = sha256_of(written), Path(os.path.realpath(final.parent), final.name)
        earlier, its_digest = run.unwritten.setdefault(place, (as_result, digest))
        if its_digest != digest and not replaces_input:
            raise _refusal_to_replace(final, earlier)
        return None, size
    if options.in_place:
        shutil.copymode(source, written)
    flush_to_disk(written)  # slow, so do it before checking that the input is unchanged
    archive.close()  # not every system lets a file that is open be replaced
    as_read = run.change_detector.status_of(source)
    with committing(run, along):
        if not (reason and final.exists()):
            os.replace(written, final)
        if options.in_place and final != source and not has_changed(source, as_read):
            source.unlink(missing_ok=True)
    run.protected.setdefault(os.path.realpath(final), as_result)
    return final, size


def _refusal_to_replace(final: Path, reason: str) -> UsageError:
    remedy = "Write to another directory with --wheel-dir, or pass --in-place."
    return UsageError(f"its result would replace {final}, which is {reason}", remedy)
