"""Where a result goes, and how it gets there whole or not at all."""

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
from wheelfix.host.staging import flush, staging_directory, sweep
from wheelfix.model.package import Revision
from wheelfix.model.plan import DebugFile
from wheelfix.pipeline.run import Run
from wheelfix.settings.options import Options


class Delivery(NamedTuple):
    output: Path | None  # None in a dry run
    size: int


class Move(NamedTuple):
    ready: Path
    final: Path
    replaces: bool  # a file that is already there


def directory_named(given: str) -> Path:
    """For an output. To make `absent/../dist` as it is spelt would make `absent` too."""
    path = Path(given)
    return Path(os.path.realpath(path)) if ".." in path.parts and not os.path.isdir(path) else path


def output_directory(package: Package, options: Options) -> Path:
    if isinstance(package, Archive) and not options.in_place:
        return directory_named(options.wheel_dir)
    if isinstance(package, Archive):
        from wheelfix.archives.directory.protection import Protection

        # Where the input is a symlink, the result takes the place of that, and not of its file.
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
    """A dry run stages too, so that it fails where the real one would, and leaves no trace."""
    nearest = _nearest_writable(directory, "--wheel-dir")
    if not dry_run:
        directory.mkdir(parents=True, exist_ok=True)
        nearest = directory
    with staging_directory(nearest) as staging:
        yield staging


def write_archive(
    run: Run, archive: Archive, revision: Revision | None, options: Options, staging: Path
) -> tuple[Path, Mapping[str, int]]:
    """The staged result and its stored sizes. With no revision, it has the input's own bytes."""
    partial = staging / "partial"
    if revision is None:
        shutil.copyfile(archive.path, partial)
        return partial, archive.stored_sizes()
    encoding = archive.encoding(options.zip_compression_level, run.timestamp)
    return partial, archive.write(revision, partial, encoding)


def _nearest_writable(directory: Path, option: str) -> Path:
    nearest = next(d for d in (directory, *directory.absolute().parents) if os.path.lexists(d))
    if not nearest.is_dir():
        raise UsageError(f"{nearest} is not a directory", f"Name a directory with {option}.")
    if not os.access(nearest, os.W_OK):
        raise StorageError(f"{nearest} is not writable", "Write elsewhere, or ask its owner.")
    return nearest


@contextmanager
def ready_debug_files(
    run: Run, package: Package, files: Sequence[DebugFile], options: Options
) -> Iterator[list[Move]]:
    """They reach their file system first, since the result may replace the only unstripped copy."""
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
            flush(ready := shutil.copyfile(file.location, staging / f"debug-{number}"))
            # A binary that was partly stripped before has the same build ID, and less to give.
            moves.append(Move(ready, directory / file.name, replaces=file.is_full))
        yield moves


def _require_no_input(run: Run, package: Package, file: DebugFile, final: Path) -> None:
    if not file.is_full or not os.path.isfile(final):
        return
    inputs = filter(os.path.isfile, (*map(str, run.inputs), *package.files_read()))
    if any(map(final.samefile, inputs)) and not filecmp.cmp(file.location, final, shallow=False):
        remedy = "Name another directory with --debug-dir."
        raise UsageError(f"a debug file would replace {final}, which is an input", remedy)


@contextmanager
def committing(run: Run, along: Sequence[Move] = ()) -> Iterator[None]:
    """Around the renames that give a result its name. `along` goes with it, or not at all."""
    with stopping.unbroken():
        run.change_detector.settle()
        yield
        for ready, final, replaces in along:
            if replaces or not final.exists():
                final.parent.mkdir(parents=True, exist_ok=True)
                os.replace(ready, final)


def _why_it_must_stay(run: Run, options: Options, final: Path, staging: Path) -> str | None:
    """What the file that has a result's name is to this call, by whichever path or mount."""
    if not os.path.exists(final):
        return None
    given = [*map(str, run.inputs), *options.with_wheels]
    for path, reason in (dict.fromkeys(given, "an input") | run.protected).items():
        if os.path.isfile(path) and _would_replace(final, Path(path), staging):
            return reason
    return None


def _would_replace(final: Path, file: Path, staging: Path) -> bool:
    # Two mounts of one folder may differ in their device numbers, but both show what is staged.
    is_beside = os.path.lexists(file.parent / staging.name) and final.parent.samefile(
        staging.parent
    )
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
) -> Delivery:
    size, source = written.stat().st_size, archive.path
    replaces_input = options.in_place and final == source
    reason = None if replaces_input else _why_it_must_stay(run, options, final, written.parent)
    if reason and final.exists() and not filecmp.cmp(written, final, shallow=False):
        remedy = "Write to another directory with --wheel-dir, or pass --in-place."
        raise UsageError(f"its result would replace {final}, which is {reason}", remedy)
    if options.dry_run:
        return Delivery(None, size)
    if options.in_place:
        shutil.copymode(source, written)
    flush(written)  # which takes time, and so comes before the last look at the input
    archive.close()  # not every system lets a file that is open be replaced
    as_read = run.change_detector.status_of(source)
    with committing(run, along):
        if not (reason and final.exists()):
            os.replace(written, final)
        if options.in_place and final != source and not has_changed(source, as_read):
            source.unlink(missing_ok=True)
    run.protected.setdefault(os.path.realpath(final), f"the result for {source}")
    return Delivery(final, size)
