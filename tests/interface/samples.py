"""Small packages that need nothing from this machine, not even its libc."""

from pathlib import Path

from tests.support import linux, wheels

STORED = Path(__file__).with_name("stored")


def library(path, *links, source=None, flags=(), **options):
    """Unless a source is given, libfoo.so defines foo()."""
    function = path.name.removeprefix("lib").partition(".")[0]
    source = source or linux.returns(function, 42)
    return linux.library(path, source, *links, flags=["-nostdlib", *flags], **options)


def module(project, *links, source="", **options):
    source += "void PyInit_core(void) {}"
    return library(project.build / "core.so", *links, source=source, soname=None, **options)


def wheel_needing_foo(project, **options):
    """libfoo.so is outside the wheel, in project.libs."""
    foo = library(project.libs / "libfoo.so")
    return project.wheel({"demo/core.so": module(project, foo)}, **options)


def only(report):
    """The report on the one package, which must have been readable."""
    (package,) = report.packages
    assert package.error is None
    return package


def routes(package):
    """How the package's own binaries get each library."""
    found = {}
    for binary in package.binaries:
        if binary.in_package:
            found |= {need.name: need.route for need in binary.dependencies}
    return found


def severities(package, rule):
    return {finding.severity for finding in package.findings if finding.rule == rule}


def dynamic_section(wheel, member="demo/core.so"):
    path = Path("member")
    path.write_bytes(wheels.read(wheel, member))
    return linux.dynamic(path)
