"""Published wheels, made to need repair, and real work for each to do."""

import compileall
import re
import sys
import sysconfig
import zipfile
from pathlib import Path

from wheel.wheelfile import WheelFile

from tests.support import wheels
from tests.support.cache import cached
from tests.support.cli import sh

_PYTHON = sysconfig.get_python_version()
MACOS_WHEELS = ("pillow==13.0.0", "h5py==3.16.0", "psycopg2-binary==2.9.13")

WORK = {
    "psycopg2-binary==2.9.13": """
import psycopg2, psycopg2.extensions as e
assert e.parse_dsn("postgresql://me@db/x") == {"user": "me", "host": "db", "dbname": "x"}
assert e.encrypt_password("a", "b", algorithm="md5") == "md5187ef4436122d1cc2f40dc2b92f0eba0"
""",
    "pillow==13.0.0": """
import io
from PIL import Image, ImageFont
for kind in ("JPEG", "WEBP", "TIFF", "JPEG2000", "AVIF", "PNG"):
    Image.new("RGB", (32, 32), (200, 0, 0)).save(file := io.BytesIO(), kind)
    assert abs(Image.open(file).getpixel((5, 5))[0] - 200) < 9, kind
assert ImageFont.load_default(20).getlength("wheel") > 30
""",
    "numpy==2.4.6": """
import numpy
assert numpy.allclose(numpy.linalg.solve([[3.0, 1.0], [1.0, 2.0]], [9.0, 8.0]), [2, 3])
""",
    "h5py==3.16.0": """
import h5py
with h5py.File("data.h5", "w") as file:
    file.create_dataset("x", data=list(range(1000)), compression="szip")
assert h5py.File("data.h5")["x"][:].sum() == 499500
""",
    "scipy==1.17.1": """
import scipy.integrate, scipy.interpolate, scipy.linalg, scipy.special.cython_special
assert abs(scipy.linalg.det([[1.0, 2.0], [3.0, 4.0]]) + 2) < 1e-9
assert abs(scipy.integrate.quad(lambda x: x * x, 0, 3)[0] - 9) < 1e-9
assert scipy.special.cython_special.gamma(5.0) == 24
""",
    "pyarrow==27.0.0": """
import pyarrow, pyarrow.compute, pyarrow.dataset, pyarrow.flight, pyarrow.parquet
pyarrow.parquet.write_table(pyarrow.table({"x": [1, 2, 3]}), "data.parquet")
assert pyarrow.compute.sum(pyarrow.parquet.read_table("data.parquet")["x"]).as_py() == 6
""",
}


WINDOWS_WORK = {
    "numpy==2.4.6": WORK["numpy==2.4.6"],
    "pandas==3.1.2": """
import pandas
frame = pandas.DataFrame({"key": list("abab"), "x": [1.0, 2.0, 3.0, 4.0]})
assert frame.groupby("key").x.sum().tolist() == [4, 6]
assert frame.x.rolling(2).max().tolist()[1:] == [2, 3, 4]
""",
    "shapely==2.2.0": """
import shapely
assert shapely.box(0, 0, 6, 8).intersection(shapely.box(0, 1, 9, 9)).area == 42
""",
    "psycopg2-binary==2.9.13": WORK["psycopg2-binary==2.9.13"],
}


def fetch_wheel(requirement, *platforms, python=_PYTHON):
    """Download a published wheel, once. The default is this Python, on x86-64 with glibc."""
    platforms = platforms or manylinux("x86_64")
    command = [sys.executable, "-m", "pip", "download", "-qq", "--no-deps", "--only-binary=:all:"]
    command += ["--ignore-requires-python"] * ("==" in requirement)
    command += [f"--python-version={python}", *(f"--platform={p}" for p in platforms), requirement]
    name = f"wheels/{requirement}-{platforms[0]}-{python}"
    home = cached(name, lambda directory: sh(*command, "--dest", directory))
    return next(home.glob("*.whl"))


def windows_wheel(requirement, platform="win_amd64"):
    """For the Python that runs under wine."""
    return fetch_wheel(requirement, platform, python="3.11")


def importable(wheel):
    """A folder from which a published wheel can be imported, for tests that only depend on it."""

    def fill(home):
        wheels.unpack(wheel, home)
        compileall.compile_dir(home, rx=re.compile(r"\W(tests|f2py)\W"), quiet=2)

    return cached(f"importable/{wheel.stem}", fill)


def manylinux(arch):
    newer = [f"manylinux_2_{minor}_{arch}" for minor in range(36, 4, -1)]
    return (*newer, f"manylinux2014_{arch}")


def without_dylibs(wheel, directory, edit=lambda data: data):
    """Move a macOS wheel's bundled libraries out, to directory/libs."""
    (directory / "libs").mkdir(parents=True)
    with zipfile.ZipFile(wheel) as old, WheelFile(directory / wheel.name, "w") as new:
        for entry in old.infolist():
            if entry.is_dir() or entry.filename.endswith(".dist-info/RECORD"):
                continue
            if "/.dylibs/" in entry.filename:
                (directory / "libs" / Path(entry.filename).name).write_bytes(edit(old.read(entry)))
            else:
                new.writestr(entry, edit(old.read(entry)))
    return directory / wheel.name
