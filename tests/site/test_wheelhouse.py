"""A requirements file, turned into a wheelhouse. pip is real, and sees only local wheels."""

import codecs
import hashlib
import json
import os
import shutil
import sys
from pathlib import Path

import pytest

import wheelfix
from tests.support import wheels
from tests.support.cli import run, sh
from tests.support.linux import returns

PORTABLE = "manylinux_2_17_x86_64"
HERE = f"3.{sys.version_info.minor}"
NEXT = f"3.{sys.version_info.minor + 1}"
NEXT_TAG = f"cp3{sys.version_info.minor + 1}"
OFFLINE = {"PIP_NO_INDEX": "1", "PIP_CONFIG_FILE": os.devnull, "PIP_FIND_LINKS": "links"}


@pytest.fixture(autouse=True)
def _offline(monkeypatch):
    for name, value in OFFLINE.items():
        monkeypatch.setenv(name, value)


def pure(name, *requires, version="1.0", folder="links"):
    details = {"name": name, "version": version, "requires": requires}
    return wheels.pack(folder, {f"{name}.py": ""}, platform="any", python="py3-none", **details)


@pytest.fixture
def native(project):
    core = project.module(returns("value", 42))

    def pack(name, *requires, folder="links", platform=PORTABLE, **details):
        files = {f"{name}/core.so": core}
        return wheels.pack(
            folder, files, name=name, requires=requires, platform=platform, **details
        )

    return pack


def converted(*inputs, **options):
    report = wheelfix.unmanylinuxize(inputs, **options)
    assert report.exit_status == 0, [package.error for package in report.packages]
    return report.packages


def refusal(*inputs, **options):
    before = sorted(os.listdir())
    report = wheelfix.unmanylinuxize(inputs, **options)
    assert report.exit_status == 2
    assert sorted(os.listdir()) == before
    return "\n".join(package.error for package in report.packages)


def releases():
    return sorted("-".join(name.split("-")[:2]) for name in os.listdir("wheelhouse"))


def install(project, *words):
    """With its dependencies, from the wheelhouse alone."""
    environment = project.install()
    pip = [sys.executable, "-m", "pip", "--python", environment.python, "install", "--no-compile"]
    sh(*pip, *words, env=OFFLINE | {"PIP_FIND_LINKS": "wheelhouse"})
    return environment


def test_one_file_serves_two_pythons_at_a_site_that_refuses_portable_wheels(project, native):
    needs = [f'old; python_version < "{NEXT}"', f'new; python_full_version >= "{NEXT}.0"']
    for tag in (wheels.PYTHON, NEXT_TAG):
        native("app", "stable==1.0", *needs, python=f"{tag}-{tag}")
    native("stable", python="cp39-abi3")
    for name in ("old", "new", "late", "unasked"):
        pure(name)
    Path("wanted.txt").write_text(f'app\nlate; python_version == "{NEXT}"\n')
    Path("custom").mkdir()
    Path("custom/_manylinux.py").write_text("manylinux_compatible = lambda *_: False")

    words = ["-r", "wanted.txt", "--deps", "--python", HERE, "--python", NEXT, "--json"]
    done = run("unmanylinuxize", *words, env=OFFLINE | {"PYTHONPATH": "custom"})

    assert done.returncode == 0, done.stderr
    order = [package["input"].partition("-")[0] for package in json.loads(done.stdout)["packages"]]
    assert order == ["old", "stable", "app", "late", "new", "app"]
    assert releases() == [
        *("app-1.0+local", "app-1.0+local", "late-1.0", "new-1.0", "old-1.0", "stable-1.0+local")
    ]
    installed = install(project, "-r", "wanted.txt")
    assert installed.prints("import old, stable.core, app.core; print(app.core.value())") == "42"


def test_pip_resolves_with_the_requirements_as_the_site_edits_them(project, native):
    """Unedited, nothing here can be resolved: the edits are to a wheel that nobody named."""
    pure("app", "tensor[fast]", "frames>=2")
    native("tensor", "gpu-blas", "frames<2", "db-binary>=1", "absent; extra == 'slow'")
    pure("frames", version="2.0")
    pure("db")
    pure("mpi")
    Path("wanted.txt").write_text("app\n")
    Path("site.toml").write_text(
        'requirement = "wanted.txt"\ndeps = true\ndrop-requirement = "gpu-*"\n'
        'rename-requirement = "db-binary=db"\n'
        '[projects.Tensor]\nupdate-requirement = "frames<3"\nadd-requirement = "mpi"\n'
    )
    packages = converted(policy="site.toml", update_requirement="misspelt")
    assert [f.subject for p in packages for f in p.findings if f.rule == "unused-option"] == [
        "misspelt"
    ]
    assert releases() == ["app-1.0", "db-1.0", "frames-2.0", "mpi-1.0", "tensor-1.0+local"]
    assert install(project, "app").prints("import db, mpi, frames, tensor.core") == ""


@pytest.mark.parametrize(("first", "second"), [("hpc", "hpc"), ("old", "hpc"), ("", "")])
def test_the_sites_results_are_not_taken_back_in(native, monkeypatch, first, second):
    native("app", "helper", "gpu-blas")
    pure("helper")
    pure("gpu_blas")
    converted("app", deps=True, local_version=first, drop_requirement="gpu-*")

    monkeypatch.setenv("PIP_FIND_LINKS", "wheelhouse links")
    packages = converted("app", deps=True, local_version=second)

    app, *required = sorted(os.listdir("links"))
    assert [str(package.input) for package in packages] == [*required, app]
    assert b"gpu-blas" in wheels.read(packages[-1].output, "/METADATA")


def test_a_result_alone_is_no_source_but_a_wheel_built_on_the_site_is(native):
    converted(native("app", folder="elsewhere"), wheel_dir="links")
    assert "never taken back in: app 1.0+local" in refusal("app")
    wheelfix.repair(native("own", folder="dist", platform="linux_x86_64"), policy="local")
    (package,) = converted("own", find_links="wheelhouse")
    assert package.output.name.startswith("own-1.0+local-")


def test_a_file_is_read_as_pip_reads_it():
    digest = hashlib.sha256(pure("app", "unasked", folder="lists/more").read_bytes()).hexdigest()
    Path("lists/base.txt").write_text(f"-f more\napp==1.0 \\\n  --hash=sha256:{digest}  # pinned\n")
    Path("lists/all.txt").write_bytes(codecs.BOM_UTF8 + b"# ours\r\n\r\n-r base.txt\r\n")
    # The result of an earlier run has another hash, and pip would stop at it.
    pure("app", version="1.0+local")
    converted(requirement="lists/all.txt")
    assert releases() == ["app-1.0"]

    shutil.rmtree("links")
    pure("app", "another", folder="lists/more")
    assert "DO NOT MATCH THE HASHES" in refusal(requirement="lists/all.txt")


def test_wheels_at_hand_get_their_dependencies_under_pips_constraints(native, monkeypatch):
    here = native("app", "helper", folder="dist")
    later = native("app", folder="dist", python=f"{NEXT_TAG}-{NEXT_TAG}")
    assert f"{later}: it is not for Python {HERE}" in refusal("dist", deps=True)
    pure("helper")
    pure("helper", version="2.0")
    Path("pins.txt").write_text("helper<2\n")
    monkeypatch.setenv("PIP_CONSTRAINT", "pins.txt")
    before = sorted(os.listdir())

    packages = converted("dist", deps=True, python=[HERE, NEXT], dry_run=True)

    assert [p.input for p in packages] == [Path("helper-1.0-py3-none-any.whl"), here, later]
    assert sorted(os.listdir()) == before


def test_a_conflict_is_told_with_both_its_sides():
    pure("one", "shared<2")
    pure("two", "shared>=2")
    pure("shared")
    pure("shared", version="2.0")
    said = refusal("one", "two", deps=True)
    assert "one 1.0 depends on shared<2; two 1.0 depends on shared>=2" in said
    assert "--update-requirement" in said


def test_source_is_refused_and_never_run():
    pure("app", "source")
    Path("links/source-1.0.tar.gz").touch()
    said = refusal("app", deps=True)
    assert "source (from app)" in said and "build its wheel" in said

    Path("source").mkdir()
    Path("source/pyproject.toml").write_text(
        '[build-system]\nrequires = []\nbuild-backend = "backend"\nbackend-path = ["."]\n'
    )
    Path("source/backend.py").write_text(f"open({os.path.abspath('was-run')!r}, 'w')")
    Path("wanted.txt").write_text("./source\n")
    assert "./source would have to be built" in refusal(requirement="wanted.txt")


def test_a_set_that_pip_could_not_install_is_refused(native, monkeypatch):
    pure("vision", "tensor==1.0+cpu")
    native("tensor", version="1.0+cpu")
    said = refusal("vision", deps=True)
    assert "1.0+cpu.local would not satisfy. Pass --update-requirement tensor==1.0" in said
    monkeypatch.setenv("PIP_NO_DEPS", "1")
    assert "which pip did not fetch" in refusal("vision", deps=True)


def test_a_request_for_nothing_is_an_error():
    assert "absent.txt: there is no such requirements file" in refusal(requirement="absent.txt")
    assert "asks for nothing" in refusal('app; python_version < "3"')
    Path("wanted.txt").write_text("app\n")
    assert "with -r" in refusal("wanted.txt")
    done = run("unmanylinuxize")
    assert done.returncode == 2 and "nothing to convert" in done.stderr


def test_an_explicit_label_reaches_pure_wheels_and_repair(project, native):
    wheel = pure("helper")
    Path("site.toml").write_text('local-version = "hpc"\n')
    Path("all.toml").write_text('local-version = "hpc"\nlabel-pure-wheels = true\n')
    Path("pyproject.toml").write_text('[tool.wheelfix]\nlocal-version = "hpc"\n')

    def version(*words):
        (package,) = json.loads(run(*words, "--json").stdout)["packages"]
        return Path(package["output"]).name.split("-")[1]

    assert version("unmanylinuxize", wheel, "--policy", "site.toml") == "1.0"
    assert version("repair", native("app")) == "1.0"
    assert version("repair", native("app"), "--local-version", "x") == "1.0+x"
    assert version("unmanylinuxize", wheel, "--local-version", "x") == "1.0+x"
    (package,) = converted(wheel, policy="all.toml")
    code = "import helper, importlib.metadata as m; print(m.version('helper'))"
    assert project.install(package.output).prints(code) == "1.0+hpc"


def test_an_edit_that_meets_no_requirement_is_noted():
    edits = {"update_requirement": ["new<2", "absent<2"], "rename_requirement": ["old=new", "a=b"]}
    (package,) = converted(pure("app", "old>=1"), **edits)
    assert {f.subject for f in package.findings if f.rule == "unused-option"} == {"absent<2", "a=b"}
    assert b"Requires-Dist: new<2\n" in wheels.read(package.output, "/METADATA")


def test_an_extra_that_is_not_declared_is_passed_over_as_pip_does(project):
    pure("app", "helper[gone]")
    pure("helper", "absent; extra == 'gone'")
    converted("app", deps=True)
    assert releases() == ["app-1.0", "helper-1.0"]
    assert install(project, "app").prints("import app, helper") == ""
