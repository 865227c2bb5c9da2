"""Where a result goes, and how it gets there whole or not at all."""

import filecmp
import os
import shutil
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import NamedTuple

from wheelfix.archives.base import Archive, Package
from wheelfix.errors import StorageError, UsageError
from wheelfix.host.staging import publish, staging_directory, sweep
from wheelfix.model.package import Revision
from wheelfix.pipeline.run import Run
from wheelfix.settings.options import Options


class Delivery(NamedTuple):
    output: Path | None  # None in a dry run
    size: int


def output_directory(package: Package, options: Options) -> Path:
    if isinstance(package, Archive):
        return package.path.parent if options.in_place else Path(options.wheel_dir)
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
def staging_in(directory: Path, dry_run: bool, option: str = "--wheel-dir") -> Iterator[Path]:
    """A dry run stages too, so that it fails where the real one would, and leaves no trace."""
    nearest = next(d for d in (directory, *directory.absolute().parents) if d.exists())
    if not nearest.is_dir():
        raise UsageError(f"{nearest} is not a directory", f"Name a directory with {option}.")
    if not os.access(nearest, os.W_OK):
        raise StorageError(f"{nearest} is not writable", "Write elsewhere, or ask its owner.")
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


def deliver_debug_files(files: Mapping[str, Path], options: Options) -> None:
    if not files or not options.debug_dir:
        return
    with staging_in(Path(options.debug_dir), options.dry_run, "--debug-dir") as staging:
        if options.dry_run:
            return
        for name, file in sorted(files.items()):
            final = Path(options.debug_dir, name)
            # A build that is stripped in two steps has less to give the second time.
            if name.startswith(".build-id/") and final.exists():
                continue
            final.parent.mkdir(parents=True, exist_ok=True)
            publish(Path(shutil.copyfile(file, staging / "debug")), final)


def deliver(run: Run, archive: Archive, written: Path, final: Path, options: Options) -> Delivery:
    size, source = written.stat().st_size, archive.path
    replaces_input = options.in_place and final == source
    reason = None if replaces_input else run.protected.get(os.path.realpath(final))
    if reason and final.exists() and not filecmp.cmp(written, final, shallow=False):
        remedy = "Write to another directory with --wheel-dir, or pass --in-place."
        raise UsageError(f"its result would replace {final}, which is {reason}", remedy)
    if options.dry_run:
        return Delivery(None, size)
    if options.in_place:
        shutil.copymode(source, written)
    if not (reason and final.exists()):
        publish(written, final)
    if options.in_place and final != source:
        source.unlink(missing_ok=True)
    run.protected.setdefault(os.path.realpath(final), f"the result for {source}")
    return Delivery(final, size)
