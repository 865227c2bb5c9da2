"""Finding the plugins and data that a copied library takes from the build machine."""

import shlex
import sys

import pytest

from tests.support import wheels
from tests.support.cli import check, dry_run, refused, repair, run, sh
from tests.support.linux import returns
from tests.support.resources import data_folder, naming, reader, wheel_using

RULE = "outside-resource"


def places(outcome):
    return [finding["subject"] for finding in outcome.found(RULE, "warning")]


def pasted(outcome):
    words = shlex.split(outcome.found(RULE, "warning")[0]["remedy"])
    return words[words.index("--exclude") :][:2]


@pytest.mark.parametrize("name", ["share", "it's a dossié"])
def test_the_warning_names_the_place_and_ship_makes_it_work(project, name):
    folder = data_folder(project.build / name)
    wheel = wheel_using(project, reader(project, folder))
    first = repair(wheel)
    assert places(first) == [str(folder)]
    hidden = folder.rename(project.root / "hidden")
    assert project.value(first.output) == "-1"
    assert wheels.read(first.output, "demo/__init__.py") == b""

    hidden.rename(folder)
    assert places(dry_run(wheel, *pasted(first))) == []
    ship = "--ship", f"FOO_DATA={folder}"
    second = repair(wheel, *ship, again=ship)
    project.delete_build()
    assert places(second) == []
    assert project.value(second.output) == "42"
    check(second.output, "--strict")


@pytest.mark.parametrize(
    ("string", "file", "place"),
    [
        ("{top}/share/foo/", "share/foo/a.db", "share/foo"),
        ("/etc/foo:{top}/share/foo:/nowhere", "share/foo/a.db", "share/foo"),
        ("{top}/share/rules", "share/rules.db", "share/rules.db"),
        ("{top}/lib/foo/%s.plugin", "lib/foo/a.plugin", "lib/foo"),
        ("cannot read {top}/etc/foo.conf", "etc/foo.conf", "etc/foo.conf"),
        ("${{prefix}}/lib/foo", "lib/foo/a.plugin", "lib/foo"),
        ("%s/share/foo", "share/foo/a.db", "share/foo"),
        ("{top}/../elsewhere/foo", "../elsewhere/foo/a.db", "../elsewhere/foo"),
    ],
)
def test_the_forms_of_a_path(project, string, file, place):
    wheel = wheel_using(project, naming(project, string.format(top=project.build)))
    assert places(dry_run(wheel)) == []
    (project.build / file).parent.mkdir(parents=True, exist_ok=True)
    (project.build / file).write_text("data")
    assert places(dry_run(wheel)) == [str((project.build / place).resolve())]


def test_a_folder_and_a_name_that_are_joined_at_run_time(project):
    folder = data_folder(project.libs / "foo-1.0")
    data_folder(project.libs / "pkgconfig")
    wheel = wheel_using(project, naming(project, project.libs, "foo-1.0"))
    assert places(dry_run(wheel)) == [str(folder)]


def test_a_path_from_where_the_library_was_loaded(project):
    folder = data_folder(project.build / "tables")
    source = "int dladdr(void *, void *); int where(void *i) { return dladdr(where, i); }"
    wheel = wheel_using(project, naming(project, "%s/../tables", source=source))
    assert places(dry_run(wheel)) == [str(folder)]


def test_what_is_the_users_own_or_is_never_read(project):
    tree = data_folder(project.root / "src")
    (tree / "Makefile").touch()
    (tree / "foo.c").touch()
    (project.build / "empty").mkdir(parents=True)
    strings = [tree, tree / "foo.c", project.build, project.libs, project.build / "empty"]
    strings += [data_folder(project.build / "share/locale"), data_folder(project.build / "include")]
    strings += ["/", "/tmp", "/dev/null", "/proc/self/maps", "/etc/passwd", "/bin/sh", "/usr/lib"]
    strings += ["/usr/share", "/usr/share/zoneinfo", "/usr/share/perl5", "/var/log"]
    outcome = repair(wheel_using(project, naming(project, *strings)), "--strict")
    assert outcome.found(RULE) == []


def test_debug_information_names_no_resource(project):
    folder = data_folder(project.build / "share")
    flags = ["-g", f"-fdebug-prefix-map={project.root}={folder}"]
    foo = reader(project, "/nowhere", flags=flags)
    assert bytes(folder) in foo.read_bytes()
    assert places(dry_run(wheel_using(project, foo))) == []


def test_self_contained_libraries_of_the_system(project):
    names = ["libyaml-0.so.2", "libsqlite3.so.0", "libzstd.so.1", "libpng16.so.16"]
    names += ["libtiff.so.6", "libgmp.so.10", "libgomp.so.1"]
    core = project.module(returns("value", 42), *(f"-l:{name}" for name in names))
    result = repair(project.wheel({"demo/core.so": core}), "--strict").output
    assert wheels.read(result, "demo/__init__.py") == b""


WITH_NO_TABLES = """
import sys, wheelfix, wheelfix.settings.policy as policy
from wheelfix.settings.libraries import Family, Libraries
policy.known_libraries = lambda: Libraries([Family(match=("*",))])
(package,) = wheelfix.repair(sys.argv[1], dry_run=True).packages
print(*[finding.subject for finding in package.findings if finding.rule == sys.argv[2]])
"""


def test_a_system_library_that_no_table_describes(project):
    """Its plugins are known to be its own by their package. A process keeps the policy it read."""
    core = project.module(returns("value", 42), "-l:libsasl2.so.2")
    found = sh(sys.executable, "-c", WITH_NO_TABLES, project.wheel({"demo/core.so": core}), RULE)
    assert found == "/usr/lib/x86_64-linux-gnu/sasl2\n"


def test_strict_fails_until_the_place_is_excluded(project):
    folder = data_folder(project.build / "share")
    wheel = wheel_using(project, reader(project, folder))
    assert f"--exclude {folder}" in refused(wheel, "--strict").says(RULE)
    assert repair(wheel, "--strict", "--exclude", f"{folder}/").found(RULE) == []


def test_a_library_that_reads_no_variable_gets_no_line_to_paste(project):
    folder = data_folder(project.build / "share")
    wheel = wheel_using(project, reader(project, folder, variable=None))
    assert "No variable is known" in repair(wheel).says(RULE)
    assert "no variable is known" in refused(wheel, "--ship", folder).says(RULE, "error")


def test_a_misspelt_variable_is_refused(project):
    folder = data_folder(project.build / "share")
    outcome = refused(wheel_using(project, reader(project, folder)), "--ship", f"FO_DATA={folder}")
    assert places(outcome) == [str(folder)]
    assert "no string that is surely FO_DATA" in outcome.says(RULE, "error")


def test_a_variable_that_nothing_reads_is_not_set(project):
    ship = "--ship", f"FOO_DATA={data_folder(project.root / 'share')}"
    outcome = repair(project.simple(), "-l", project.libs, *ship)
    assert "nothing in the wheel has the name FOO_DATA" in outcome.says(RULE, "warning")
    assert wheels.read(outcome.output, "demo/__init__.py") == b""
    assert wheels.read(outcome.output, "foo_data/number") == b"42"


def test_a_site_keeps_its_libraries_and_their_data(project):
    folder = data_folder(project.build / "share")
    wheel = wheel_using(project, reader(project, folder))
    outcome = check(wheel, "--policy", "local", "--ship", f"FOO_DATA={folder}")
    assert outcome.found(RULE) == []
    assert "--ship has no effect" in outcome.says("unused-option")


def test_the_terminal_hides_no_line_to_paste(project):
    folders = [data_folder(project.build / f"share/foo-{number}") for number in range(6)]
    text = run("repair", wheel_using(project, naming(project, *folders))).stdout
    assert [folder for folder in folders if str(folder) not in text] == []


def test_no_variable_is_guessed(project):
    foo = reader(project, data_folder(project.build / "share/foo"))
    warning = repair(wheel_using(project, foo)).says(RULE, "warning")
    assert "No variable is known" in warning and "FOO_DATA" not in warning
