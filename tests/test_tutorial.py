"""The tutorial's own commands run in one shell, and print what the page shows."""

import os
import re
import sys
from pathlib import Path
from typing import NamedTuple

from tests.support.cli import environment, sh, unwrapped

PAGE = Path(__file__).parents[1] / "docs" / "tutorial.md"
DIRECTORY_ON_THE_PAGE = "/home/me/demo"
END_OF_STEP = "--- exit status "
# What depends on the compiler.
VARYING = re.compile(r"-[0-9a-f]{8}(?=\.so)|[\d.]+ kB|\d+%")


class Step(NamedTuple):
    commands: str
    shown: list[str]  # the lines of its output on the page


def steps_of(page):
    """An `sh` block is one step. In a `console` block, each line that starts with $ is one."""
    for language, block in re.findall(r"(?ms)^```(\w*)\n(.*?)^```$", page):
        assert language in ("sh", "console"), f"this block would not be run:\n{block}"
        if language == "sh":
            yield Step(f"set -e\n{block}set +e", [])
            continue
        for exchange in re.split(r"(?m)^\$ ", block)[1:]:
            command, *shown = exchange.splitlines()
            yield Step(command, shown)


def run_in_one_shell(steps, directory):
    """The output and exit status of each step. `$?` carries over, as it does for the reader."""
    end = f'status=$?; echo "{END_OF_STEP}$status"; (exit $status)'
    script = "\n".join(["exec 2>&1", *(f"{step.commands}\n{end}" for step in steps)])
    env = environment(
        PATH=f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}",
        PIP_NO_INDEX=1,
        PIP_DISABLE_PIP_VERSION_CHECK=1,
    )
    output = sh("bash", "-c", script, cwd=directory, env=env)
    output = output.replace(str(directory.resolve()), DIRECTORY_ON_THE_PAGE)
    return re.findall(rf"(?s)(.*?){END_OF_STEP}(\d+)\n", output)


def comparable(text):
    """Padded with spaces, so that only whole words match."""
    return f" {unwrapped(VARYING.sub('*', text))} "


def first_line_not_printed(shown, output):
    """The order matters, and wrapping does not. Newer Pythons print more lines in a traceback."""
    rest = comparable(output)
    for line in filter(None, shown):
        _, found, after = rest.partition(comparable(line))
        if not found:
            return line
        rest = f" {after}"
    return None


def test_the_commands_print_what_the_page_shows(tmp_path):
    steps = list(steps_of(PAGE.read_text()))

    results = run_in_one_shell(steps, tmp_path)

    for step, (output, status) in zip(steps, results, strict=True):
        transcript = f"$ {step.commands}\n{output}"
        assert first_line_not_printed(step.shown, output) is None, transcript
        shows_a_failure = any("error" in line.lower() for line in step.shown)
        assert status == ("1" if shows_a_failure else "0"), transcript
    assert "libanswer.so.1" in (tmp_path / "report.html").read_text()
