"""A program that imports wheelfix once, and forks a `python -m wheelfix` for each request.

It never runs wheelfix itself, so that no run leaves anything for the next. warm.py is its client.
"""

import gc
import json
import os
import re
import runpy
import socket
import sys
import warnings
from contextlib import suppress
from importlib import import_module
from pathlib import Path

LONGEST_REQUEST = 100_000
# Programs, and what only help and a terminal need: the more is imported, the slower a fork.
_LEFT_OUT = {"__main__", "host.pip_launcher", "cli.help", "cli.progress"}


def import_wheelfix():
    top = Path(import_module("wheelfix").__file__).parent
    for path in sorted(top.rglob("*.py")):
        name = ".".join(path.relative_to(top).with_suffix("").parts)
        if name not in _LEFT_OUT:
            import_module(f"wheelfix.{name}".removesuffix(".__init__"))


def read_its_tables():
    """Those that ship with wheelfix, and that nearly every run would read."""
    from wheelfix.judging.catalogue import checks_for
    from wheelfix.settings.libraries import known_libraries
    from wheelfix.settings.policy import Settings
    from wheelfix.settings.symbol_lists import symbol_list
    from wheelfix.systems.linux.baselines import baselines

    for system in (None, "Linux", "macOS", "Windows"):
        checks_for(system)
    known_libraries().families_of([""])  # compiles the patterns
    symbol_list("python")
    symbol_list("glibc")
    baselines("manylinux", "x86_64")
    for policy in ("manylinux", "macos", "windows", "conda", "local"):
        Settings({}).policy("", policy)


def build_its_parsers():
    """Each run would build its command's anew, which takes a tenth of a short one."""
    from wheelfix.cli import parser
    from wheelfix.cli.table import COMMANDS

    parser.command_parser = {name: parser.command_parser(name) for name in COMMANDS}.get


def compile_its_patterns():
    """Put each constant that looks like a regular expression in the cache of `re`."""
    modules = [module for name, module in sys.modules.items() if name.startswith("wheelfix.")]
    texts = (value for module in modules for name, value in vars(module).items() if name.isupper())
    with warnings.catch_warnings(action="error"):
        for text in texts:
            if isinstance(text, str | bytes) and re.search(r"[*+?|]", repr(text)):
                with suppress(re.error, Warning):
                    re.compile(text)


def serve(client):
    """Returns only in a child, with its arguments and its further variables."""
    while True:
        request, descriptors, _, _ = socket.recv_fds(client, LONGEST_REQUEST, 3)
        if not request:
            sys.exit()
        if not (child := os.fork()):
            directory, output, errors = descriptors
            os.fchdir(directory)
            os.dup2(output, 1)
            os.dup2(errors, 2)
        for descriptor in descriptors:
            os.close(descriptor)
        if not child:
            return json.loads(request)
        client.send(b"%d" % os.waitstatus_to_exitcode(os.waitpid(child, 0)[1]))


if __name__ == "__main__":
    import_wheelfix()
    read_its_tables()
    build_its_parsers()
    compile_its_patterns()
    gc.freeze()  # or a child's first collection would copy every page
    with socket.socket(fileno=int(sys.argv[1])) as client:
        sys.argv[1:], variables = serve(client)
    os.environ.update(variables)
    sys.orig_argv[1:] = ["-m", "wheelfix", *sys.argv[1:]]
    runpy.run_module("wheelfix", run_name="__main__", alter_sys=True)
