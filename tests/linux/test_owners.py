"""Who owns a file, held against the package managers' own answers."""

import os
from pathlib import Path

from tests.support.cli import sh, tool
from wheelfix.host import owners
from wheelfix.host.dpkg import Dpkg
from wheelfix.host.related_packages import related_files


def test_each_system_library_has_the_owner_that_dpkg_query_gives():
    paths = {os.path.realpath(path) for path in Path("/usr/lib/x86_64-linux-gnu").glob("lib*.so*")}
    form = "--showformat=${binary:Package} ${Version}\n"
    versions = dict(line.split(" ") for line in sh("dpkg-query", "--show", form).splitlines())
    expected = {}
    for line in sh("dpkg-query", "--search", "*.so*").splitlines():
        package, _, path = line.partition(": ")
        for spelling in {path, f"/usr{path}"} & paths:
            expected[spelling] = f"{package.partition(':')[0]} {versions[package]}"
    found = owners.Owners().of([*paths, "/opt/nobodys/libfoo.so"])
    assert len(expected) > 100
    assert {path: str(owner) for path, owner in found.items()} == expected


def test_two_architectures_and_a_diversion(tmp_path):
    lists = {
        "libgl1:amd64": "/usr/lib/libGL.so.1\n/usr/lib/64/libx.so\n",
        "libgl1:i386": "/lib/32/libx.so\n",
        "vendor": "/usr/lib/libGL.so.1\n",
    }
    (tmp_path / "info").mkdir()
    for package, text in lists.items():
        (tmp_path / f"info/{package}.list").write_text(text)
    (tmp_path / "diversions").write_text("/usr/lib/libGL.so.1\n/usr/lib/libGL.old\nvendor\n")
    (tmp_path / "status").write_text(
        "Package: libgl1\nArchitecture: amd64\nVersion: 1\nDescription: x\n Version: 9\n\n"
        "Package: libgl1\nArchitecture: i386\nVersion: 2"
    )
    dpkg = Dpkg(tmp_path)
    paths = ["/usr/lib/libGL.so.1", "/usr/lib/64/libx.so", "/usr/lib/32/libx.so", "/usr/lib/no"]
    packages = ["vendor", "libgl1:amd64", "libgl1:i386"]
    assert dict(dpkg.packages_of(paths)) == dict(zip(paths, packages, strict=False))
    assert [dpkg.entry(package).get("Version") for package in packages] == [None, "1", "2"]
    assert not list(Dpkg(tmp_path / "absent").packages_of(paths))


def record_rpm(root, name, *files):
    """Enter a real package in a database of the test's own."""
    made = "".join(f"install -D /dev/null %{{buildroot}}{file}\n" for file in files)
    head = f"Name: {name}\nVersion: 1.2\nRelease: 3\nSummary: x\nLicense: MIT\nBuildArch: noarch\n"
    listed = "".join(f"{file}\n" for file in files)
    (spec := root / "x.spec").write_text(f"{head}%description\n%install\n{made}%files\n{listed}")
    database = ("--dbpath", root / "db")
    sh(tool("rpmbuild"), *database, "-bb", "--nodeps", "--define", f"_topdir {root}/top", spec)
    sh("rpm", *database, "-i", "--justdb", "--nodeps", *root.glob(f"top/RPMS/*/{name}-*.rpm"))


def test_rpm_is_asked_once_unless_a_file_has_two_owners(tmp_path, monkeypatch):
    one, two, both, nobodys = (str(tmp_path / name) for name in ("1.so", "2.so", "b.so", "n.so"))
    for path in (one, two, both, nobodys):
        Path(path).touch()
    record_rpm(tmp_path, "one", one, both)
    record_rpm(tmp_path, "two", two, both)
    real, asked = owners.output_of, []

    def in_our_database(program, *arguments):
        asked.append(program)
        return real(program, "--dbpath", str(tmp_path / "db"), *arguments)

    def names(*paths):
        return {path: str(owner) for path, owner in owners.Owners().of(paths).items()}

    monkeypatch.setattr(owners, "output_of", in_our_database)
    monkeypatch.setattr(owners, "_SYSTEM_DIRECTORIES", (str(tmp_path),))
    assert names(one, nobodys, two) == {one: "one 1.2-3", two: "two 1.2-3"}
    assert asked.count("rpm") == 1
    assert names(both, nobodys, two, one) == {both: "one 1.2-3", two: "two 1.2-3", one: "one 1.2-3"}


def test_one_version_relates_only_the_debs_of_one_source(tmp_path):
    sources = {"libfoo1": "foo", "foo": "", "foo-data": "foo (1.0)", "bar": "", "baz-data": "baz"}
    (tmp_path / "info").mkdir()
    with open(tmp_path / "status", "w") as status:
        for name, source in sources.items():
            (tmp_path / f"info/{name}.list").write_text(f"/opt/{name}\n")
            print(f"Package: {name}\nVersion: 1.0-1", file=status)
            print(source and f"Source: {source}\n", file=status)
    known = owners.Owners()
    known.dpkg = Dpkg(tmp_path)
    expected = {"/opt/foo": True, "/opt/foo-data": True, "/opt/bar": False, "/opt/baz-data": False}
    assert related_files("/opt/libfoo1", expected, known) == expected
    assert related_files("/opt/bar", ["/opt/foo"], known) == {"/opt/foo": True}  # as a vendor's
