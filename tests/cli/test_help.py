"""Typer's help and completion, and argparse's parser, come from one table and stay in step."""

import os
import pty
import re
import select
import shlex
import subprocess
import sys
from contextlib import closing
from pathlib import Path

import pytest
import typer.main

from tests.support.cli import environment, run
from tests.support.faults import broken
from wheelfix.cli.help import build_app
from wheelfix.cli.parser import command_parser, parse
from wheelfix.cli.table import COMMANDS
from wheelfix.settings.options import SPECS, Group


def test_a_bare_wheelfix_lists_the_commands():
    done = run()
    assert done.returncode == 2
    assert re.findall(r"(?m)^  ([a-z]+) ", done.stdout.partition("Commands:")[2]) == list(COMMANDS)
    assert run("-h").stdout == done.stdout
    assert "Did you mean repair?" in run("repiar").stderr


@pytest.mark.parametrize("name", COMMANDS)
def test_typer_and_argparse_take_the_same_flags(name):
    typers = {}
    for parameter in typer.main.get_command(build_app()).commands[name].params:
        if parameter.param_type_name == "option":
            form = parameter.name, not parameter.is_flag, parameter.multiple
            typers |= dict.fromkeys((*parameter.opts, *parameter.secondary_opts), form)
    argparses = {
        flag: (action.dest, action.nargs != 0, type(action).__name__ == "_AppendAction")
        for action in command_parser(name)._actions
        for flag in action.option_strings
    }
    assert typers.items() <= argparses.items()
    unlisted = {flag for spec in SPECS.values() if spec.default is False for flag in spec.negations}
    assert argparses.keys() - typers.keys() - unlisted == {"-h", "--help", "--version"}


@pytest.mark.parametrize("name", COMMANDS)
def test_help_starts_with_examples_that_parse_and_the_common_options(name):
    command, done = COMMANDS[name], run(name, "--help")
    headings = re.findall(r"(?m)^ *([A-Z][\w ]+):$", done.stdout)
    assert done.returncode == 0 and headings[0] == "Examples"
    assert not command.common or "Common options" in headings[1:3]
    examples = re.findall(r"(?m)^    wheelfix (.*)", done.stdout)
    assert [parse(shlex.split(example))[0] for example in examples] == [name] * len(
        command.examples
    )
    listed = set(re.findall(r"(?m)^  (?:-\w, )?(--[\w-]+)", done.stdout))
    assert listed == {spec.flags[0] for spec in command.specs() if command.shows_in_help(spec)}
    assert {*command.common, *command.hidden} <= {*(spec.name for spec in command.specs()), *Group}


@pytest.mark.parametrize(
    ("name", "flag"),
    [("check", "--only-plat"), ("why", "--strict"), ("unmanylinuxize", "--dylibs-only")],
)
def test_an_option_that_does_not_apply_is_left_out_and_still_accepted(name, flag):
    assert flag in run("repair", "--help").stdout and flag not in run(name, "--help").stdout
    assert parse([name, "a", "b", flag])[0] == name


def test_a_real_run_never_imports_typer(project):
    def imports(*words):
        said = run(*words, env={"PYTHONPROFILEIMPORTTIME": 1}).stderr
        return set(re.findall(r"(?m)\| +(\w+)$", said))

    assert "typer" in imports("check", "--help")
    for words in (["repair", broken(project, "wheel")], ["check", "--nonsense"], ["--version"]):
        assert imports(*words).isdisjoint({"typer", "click", "pydantic", "rich"})


def test_a_second_value_replaces_the_first_and_says_so():
    done = run("check", "x", "--plat", "linux", "--plat", "auto", "-j1", "-j1")
    assert done.stderr.startswith(
        "warning: --plat takes one value, so auto replaces linux.\nerror: x"
    )


class Bash:
    """An interactive one, at a terminal."""

    def __init__(self):
        self._terminal, its_end = pty.openpty()
        path = f"{Path(sys.executable).parent}:{os.defpath}"
        self._process = subprocess.Popen(
            ["bash", "--norc", "-i"],
            **dict.fromkeys(("stdin", "stdout", "stderr"), its_end),
            env=environment(PATH=path, HOME=os.getcwd(), TERM="dumb"),
            start_new_session=True,
        )
        os.close(its_end)

    def type(self, keys, until):
        os.write(self._terminal, keys.encode())
        said = ""
        while not (found := re.search(until, said)):
            assert select.select([self._terminal], [], [], 60)[0], said
            said += os.read(self._terminal, 4096).decode()
        return found

    def completed(self, line):
        """What the line has become after a tab: it is then made the argument of an echo."""
        return self.type(f"{line}\t\x05 end\x01echo RESULT=\n", r"(?m)^RESULT= ?(.*) end\r")[1]

    def close(self):
        self._process.kill()
        self._process.wait()
        os.close(self._terminal)


@pytest.mark.parametrize(
    "set_up", ['eval "$(wheelfix --show-completion)"', "wheelfix --install-completion; . ~/.bashrc"]
)
def test_completion_in_a_real_bash(set_up):
    Path("some-1.0-py3-none-any.whl").touch()
    with closing(Bash()) as bash:
        bash.type(f"{set_up}; echo READY$?\n", "READY0")
        for typed, rest in [
            ("wheelfix unm", "anylinuxize"),
            ("wheelfix repair --only-f", "rom"),
            ("wheelfix check x.whl --ignore static-", "tls"),
            ("wheelfix repair --strip-level d", "ebug"),
            ("wheelfix rules page", "-alignment"),
            ("wheelfix check som", "e-1.0-py3-none-any.whl"),
        ]:
            assert bash.completed(typed) == typed + rest
