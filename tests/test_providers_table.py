"""scripts/generate-providers draws the right table from small made-up wheels."""

import io
import json
import tomllib
import zipfile
from datetime import date
from pathlib import Path

import pytest

from scripts.provider_table import PLATFORMS, Table, Wheel, listing_of, projects_in, to_text

ROOT = Path(__file__).parents[1]
LINUX = "py3-none-manylinux_2_28_x86_64"


class Index:
    def __init__(self):
        self._published = {}

    def add(self, release, files=(), requires=(), extras=(), tag=LINUX, **upload):
        metadata = [f"Requires-Dist: {each}" for each in requires]
        metadata += [f"Provides-Extra: {each}" for each in extras]
        with zipfile.ZipFile(io.BytesIO(), "w") as archive:
            archive.writestr(f"{release}.dist-info/METADATA", "\n".join(metadata))
            for name in files:
                archive.writestr(name, "")
            self._published[Wheel(f"{release}-{tag}.whl", "", **upload)] = listing_of(archive)

    def wheels(self, name):
        return [wheel for wheel in self._published if wheel.filename.startswith(f"{name}-")]

    def listing(self, wheel):
        return self._published[wheel]

    def table(self, platform="linux-x86_64", **settings):
        names = {wheel.filename.partition("-")[0] for wheel in self._published}
        defaults = {"since": date(2023, 1, 1), "skip-extras": ["test*"]}
        group = {"projects": names, "abi": "minor", "include": ["*"], **settings}
        projects = projects_in({"defaults": defaults, "group": [group]})
        return json.loads(to_text(Table(projects, self, PLATFORMS[platform]).entries()))


@pytest.fixture
def index():
    return Index()


def test_the_newest_final_wheel_of_each_series_is_read(index):
    index.add("core-1.8.0", ["liba.so"], uploaded=date(2022, 1, 1))
    index.add("core-1.9.0", ["liba.so", "libb.so"])
    index.add("core-1.10.0", ["liba.so", "libb.so"])
    index.add("core-1.10.1", ["liba.so"])
    index.add("core-1.10.2", ["libyanked.so"], yanked=True)
    index.add("core-1.11.0", ["a.dll"], tag="cp312-cp312-win_amd64")
    index.add("core-2.0.0", ["liba.so", "libb.so"])
    index.add("core-2.1.0rc1", ["libnew.so"])
    assert index.table()["core"] == {
        "abi": "minor",
        "releases": ["1.9", "1.10", "2.0"],
        "libraries": {"liba.so": ["1.9", "2.0"], "libb.so": ["1.9", "1.9", "2.0", "2.0"]},
    }
    assert index.table("macos-arm64") == {}


def test_the_last_series_is_read_however_old(index):
    index.add("core-1.0", ["liba.so"], uploaded=date(2020, 1, 1))
    index.add("core-1.1", ["liba.so"], uploaded=date(2021, 1, 1))
    assert index.table()["core"]["releases"] == ["1.1"]


def test_libraries_are_listed_where_they_install_and_under_one_name(index):
    framework = "core/Ui.framework/Versions/A/Ui"
    files = [f"core-1.0.data/data/lib/liba.so{version}" for version in ("", ".1", ".1.5", ".12")]
    files += ["core/libb.dylib", "core/libb.2.dylib", "core-1.0.data/platlib/core/C.dll"]
    files += [framework, "core/Ui.framework/Resources/Info.plist", "core/liba.so.1-gdb.py"]
    files += ["core.libs/libz-0a1b2c3d.so.1", "core/libgomp.so.1"]
    index.add("core-1.0", files)
    assert list(index.table(exclude=["*gomp*"])["core"]["libraries"]) == [
        "/lib/liba.so.1",
        "/lib/liba.so.12",
        "core/C.dll",
        framework,
        "core/libb.2.dylib",
    ]


def test_markers_are_evaluated_for_the_platform(index):
    requires = ["gpu; platform_system == 'Linux'", "omp; platform_machine == 'AMD64'", "numpy"]
    index.add("core-1.0", requires=requires, tag="py3-none-any")
    index.add("gpu-1.0", ["libgpu.so"], tag="py3-none-any")
    index.add("omp-1.0", ["omp.dll"], tag="py3-none-any")
    assert list(index.table()["core"]["requires"]) == ["gpu"]
    assert list(index.table("windows-amd64")["core"]["requires"]) == ["omp"]
    assert "core" not in index.table("macos-arm64")


def test_requirements_are_followed_through_pins_and_extras(index):
    index.add("core-1.0", requires=["Kit[Fast_Blas]==1.0.0"])
    index.add("core-2.0", requires=["kit[fast-blas]>=1"])
    for release, blas in (("kit-1.0.0", "old"), ("kit-1.0.1", "new")):
        index.add(release, requires=[f"{blas}; extra == 'fast-blas'", "fft; extra == 'fft'"])
    for name in ("old", "new", "fft"):
        index.add(f"{name}-1.0", [f"lib{name}.so"], ["core"])
    assert index.table()["core"]["requires"] == {"new": ["2.0", "2.0"], "old": ["1.0", "1.0"]}


def test_a_pin_holds_for_every_project_that_requires_the_same_one(index):
    index.add("core-1.0", requires=["solver", "blas==1.0"])
    index.add("solver-1.0", ["libsolver.so"], ["blas"])
    index.add("blas-1.0", ["libblas.so"])
    index.add("blas-2.0", ["libblas.so"], ["jit"])
    index.add("jit-1.0", ["libjit.so"])
    table = index.table()
    assert list(table["core"]["requires"]) == ["blas", "solver"]
    assert list(table["solver"]["requires"]) == ["blas", "jit"]


def test_an_extra_lists_only_what_it_adds(index):
    requires = ["blas", "blas; extra == 'cpu'", "gpu; extra == 'and-gpu' or extra == 'tests'"]
    index.add("core-1.0", requires=["blas"])
    index.add("core-1.1", requires=requires, extras=["And_GPU", "cpu", "tests"])
    index.add("blas-1.0", ["libblas.so"])
    index.add("gpu-1.0", ["libgpu.so"], ["blas"])
    assert {key: entry for key, entry in index.table().items() if "[" in key} == {
        "core[and-gpu]": {"releases": ["1.0", "1.1"], "requires": {"gpu": ["1.1", "1.1"]}}
    }


@pytest.mark.parametrize("platform", PLATFORMS)
def test_the_stored_table_agrees_with_its_settings_and_itself(platform):
    projects = projects_in(tomllib.loads((ROOT / "scripts/providers.toml").read_text()))
    table = json.loads((ROOT / f"policies/providers/{platform}.json").read_text())
    assert table["torch"]["libraries"]
    for key, entry in table.items():
        assert all("libraries" in table[name] for name in entry.get("requires", {})), key
        if "libraries" in entry:
            for field in ("abi", "imports", "for-bundling"):
                assert entry.get(field) == projects[key].get(field), (
                    "run scripts/generate-providers"
                )
