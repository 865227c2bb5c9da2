"""Finding the plugins and data that a copied library takes from the build machine."""

import shlex

import pytest

from tests.support import wheels
from tests.support.cli import check, dry_run, refused, repair, run
from tests.support.linux import returns
from tests.support.resources import data_folder, naming, reader, wheel_using

RULE = "outside-resource"


def places(outcome):
    return [finding["subject"] for finding in outcome.found(RULE, "warning")]


def pasted(outcome):
    words = shlex.split(outcome.found(RULE, "warning")[0]["remedy"])
    return words[words.index("--ship") :][:2]


@pytest.mark.parametrize("name", ["share", "it's a dossié"])
def test_the_warning_has_a_line_that_makes_it_work(project, name):
    folder = data_folder(project.build / name)
    wheel = wheel_using(project, reader(project, folder))
    first = repair(wheel)
    assert places(first) == [str(folder)]
    hidden = folder.rename(project.root / "hidden")
    assert project.value(first.output) == "-1"
    assert wheels.read(first.output, "demo/__init__.py") == b""

    hidden.rename(folder)
    second = repair(wheel, *pasted(first), again=pasted(first))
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


def test_a_system_library_that_no_table_describes(project, monkeypatch):
    """Its plugins are known to be its own by their package."""
    import wheelfix
    from wheelfix.settings.libraries import Family, Libraries

    everything = Libraries([Family(match=("*",))])
    monkeypatch.setattr("wheelfix.settings.policy.known_libraries", lambda: everything)
    core = project.module(returns("value", 42), "-l:libsasl2.so.2")
    (package,) = wheelfix.repair(project.wheel({"demo/core.so": core}), dry_run=True).packages
    found = [finding.subject for finding in package.findings if finding.rule == RULE]
    assert found == ["/usr/lib/x86_64-linux-gnu/sasl2"]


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


def test_a_misspelt_variable_does_not_silence_the_warning(project):
    folder = data_folder(project.build / "share")
    outcome = repair(wheel_using(project, reader(project, folder)), "--ship", f"FO_DATA={folder}")
    assert places(outcome) == [str(folder)]
    assert "no copied library has that name" in outcome.says(RULE, "note")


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


def test_a_variable_for_a_file_is_not_offered_for_a_folder(project):
    foo = reader(project, data_folder(project.build / "share/foo"), "FOO_CACHE_FILE")
    assert "No variable is known" in repair(wheel_using(project, foo)).says(RULE, "warning")
