"""A published wheel, switched to Debian's build of a library that it bundles."""

import os
import shutil
from pathlib import Path

from tests.support import wheels
from tests.support.cli import refused, repair, run
from tests.support.linux import dynamic, library, returns
from tests.support.published import WORK, fetch_wheel

# Its libpq calls are all in Debian 12's libpq 15.
PSYCOPG2 = "psycopg2-binary==2.9.13"


def copy_of(project):
    published = fetch_wheel(PSYCOPG2)
    (project.root / published.name).write_bytes(published.read_bytes())
    return project.root / published.name


def test_psycopg2_uses_the_sites_libpq(project):
    result = repair(copy_of(project), "--use-system", "libpq*", command="unmanylinuxize").output
    assert not any(".libs/lib" in name for name in wheels.names(result))
    work = WORK[PSYCOPG2] + "print(open('/proc/self/maps').read())"
    maps = project.install(result, installer="pip").prints(work)
    assert os.path.realpath("/usr/lib/x86_64-linux-gnu/libpq.so.5") in maps


def test_a_libpq_that_is_too_old_is_refused_with_the_missing_symbols(project):
    old = library(project.libs / "libpq.so.5", returns("PQconnectdb", 0))
    outcome = refused(
        copy_of(project), "--use-system", "libpq*", "-l", old.parent, command="unmanylinuxize"
    )
    message = outcome.says("undefined-symbol", "error")
    assert "PQconninfo" in message and "PQconnectdb" not in message


def test_a_dry_run_lists_every_bundled_library(project):
    wheel = copy_of(project)
    printed = run("unmanylinuxize", "--dry-run", wheel).stdout
    assert all(name in printed for name in wheels.names(wheel) if ".libs/lib" in name)


def test_a_system_directory_is_not_written_into_pillow(project):
    wheel = Path(shutil.copy(fetch_wheel("pillow==13.0.0"), project.root))
    result = repair(wheel, "--use-system", "liblzma*", command="unmanylinuxize").output
    (tiff,) = project.unpack(result).glob("pillow.libs/libtiff*")
    assert "liblzma.so.5" in dynamic(tiff)["needed"]
    assert dynamic(tiff)["rpath"] == "$ORIGIN"
    project.install(result).prints(WORK["pillow==13.0.0"])


def test_mpi4py_works_with_the_one_mpi_that_the_site_has(project):
    wheel = Path(shutil.copy(fetch_wheel("mpi4py==4.1.2"), project.root))
    outcome = repair(wheel, command="unmanylinuxize")
    assert "MPI.mpich" in outcome.says("missing-library", "warning")
    work = (
        "import mpi4py; mpi4py.rc.initialize = False\n"
        "from mpi4py import MPI; print(MPI.Get_library_version())"
    )
    assert "Open MPI" in project.install(outcome.output).prints(work)
