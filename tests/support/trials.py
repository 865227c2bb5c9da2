"""Packages whose faults show only when they are run."""

import json
import subprocess

from tests.support import cli
from tests.support.cli import tool

WHOLE_MACHINE = ["--dev-bind", "/", "/"]
NO_NAMESPACES = ["--unshare-user", "--disable-userns", "--cap-drop", "ALL", *WHOLE_MACHINE]
PORTABLE = "manylinux_2_34_x86_64"
WORKS = ("--test-command", "python -c 'from demo import core; assert core.value() == 42'")
# A wheel with this Python tag, tested with these options, gets the loader alone, which is quick.
NO_PYTHON, LOADER_ALONE = "cp35-cp35m", ("--test", "--test-root", "/")
# name() gives a text that is in none of the binary's strings.
BACKWARDS = r"""
#include <dlfcn.h>
#include <stdio.h>
static char *name(void) {
    static volatile char backwards[] = "%s"; static char text[4096];
    for (int i = 0, n = sizeof backwards - 1; i < n; i++) text[i] = backwards[n - 1 - i];
    return text;
}
"""


def within(jail, *arguments):
    """Run wheelfix under bubblewrap with the options `jail`, which shape the machine it sees."""
    command = [tool("bwrap"), *jail, *cli.COMMAND, *map(str, arguments), "--json"]
    result = subprocess.run(command, capture_output=True, text=True, env=cli.environment())
    assert result.stdout, result.stderr
    return cli.Outcome(result.returncode, json.loads(result.stdout)["packages"][0])


def opener_of(project, name):
    opens = "int value(void) { return dlopen(name(), RTLD_NOW) ? 42 : -1; }"
    return project.module(BACKWARDS % name[::-1] + opens)


def constructor(body):
    headers = "#include <stdio.h>\n#include <stdlib.h>\n#include <unistd.h>\n"
    return f"{headers}__attribute__((constructor)) static void first(void) {{ {body} }}\n"


def with_constructor(project, body):
    core = project.module(constructor(body) + "int value(void) { return 42; }")
    return project.wheel({"demo/core.so": core}, platform=PORTABLE)
