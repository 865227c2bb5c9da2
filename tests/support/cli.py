"""Run wheelfix as a user does: a whole process, with next to nothing in its environment."""

import json
import os
import shutil
import subprocess
import sys
from dataclasses import dataclass
from pathlib import Path

from tests.support import warm

COMMAND = [sys.executable, "-m", "wheelfix"]
SCHEMA = Path(__file__).parents[2] / "wheelfix" / "report" / "schema.json"


def environment(**more):
    # WHEELFIX_DEBUG turns a bug into a traceback, where it would otherwise pass for a refusal.
    variables = {"PATH": os.defpath, "WHEELFIX_DEBUG": "1"}
    # Under `scripts/test --coverage`, the first makes a new Python process measure itself too.
    # Without the second, none starts on Windows.
    for name in {"COVERAGE_PROCESS_CONFIG", "SYSTEMROOT"} & os.environ.keys():
        variables[name] = os.environ[name]
    return variables | {name: str(value) for name, value in more.items()}


def tool(name):
    folders = [str(Path(sys.executable).parent), os.environ["PATH"]]
    found = shutil.which(name, path=os.pathsep.join(folders))
    assert found, f"{name} is not installed: run scripts/test"
    return found


def sh(*command, **options):
    """Run a command that must succeed, and return its output."""
    result = subprocess.run([*map(str, command)], capture_output=True, text=True, **options)
    assert result.returncode == 0, f"{command}\n{result.stdout}{result.stderr}"
    return result.stdout


def run(*arguments, env=None, cwd=None, cold=False, **options):
    """Forks a process that has imported wheelfix, unless the call bears on how a process starts.

    Some variables do that, and any option of `subprocess` may.
    """
    words = [*map(str, arguments)]
    command = [*COMMAND, *words]
    more = {name: str(value) for name, value in (env or {}).items()}
    if cold or options or not warm.can_run(words, more):
        variables = environment(**more)
        result = subprocess.run(
            command, capture_output=True, text=True, env=variables, cwd=cwd, **options
        )
    else:
        result = subprocess.CompletedProcess(command, *warm.run(words, environment(), more, cwd))
    assert "Traceback" not in result.stderr, result.stderr
    return result


def unwrapped(text):
    return " ".join(text.split())


@dataclass
class Outcome:
    """The JSON report on one package."""

    exit: int
    package: dict

    def __getattr__(self, name):
        return self.package[name]

    @property
    def output(self):
        return self.package["output"] and Path(self.package["output"])

    def found(self, rule=None, severity=None):
        return [
            finding
            for finding in self.findings
            if rule in (None, finding["rule"]) and severity in (None, finding["severity"])
        ]

    def rules(self, severity):
        return {finding["rule"] for finding in self.found(severity=severity)}

    def says(self, rule, severity=None):
        return "\n".join(f"{f['file']} {f['message']}" for f in self.found(rule, severity))

    def __repr__(self):
        lines = [f"{f['severity']} [{f['rule']}] {f['file']} {f['message']}" for f in self.findings]
        return "\n".join([f"{self.status} {self.error or ''}", *lines])


def report(command, *arguments, expect=None, **options):
    result = run(command, *arguments, "--json", **options)
    assert result.stdout, result.stderr
    (package,) = json.loads(result.stdout)["packages"]
    outcome = Outcome(result.returncode, package)
    assert expect in (None, outcome.exit), outcome
    return outcome


def check(*arguments, expect=0, **options):
    return report("check", *arguments, expect=expect, **options)


def dry_run(*arguments, expect=0, **options):
    """Unlike `check`, it reports on what would be copied too."""
    return report("repair", *arguments, "--dry-run", expect=expect, **options)


def refused(package, *arguments, expect=1, command="repair", **options):
    """A repair that must fail, leave its input alone and write nothing."""
    out, before = package.parent / "refused", package.read_bytes()
    outcome = report(command, package, "-w", out, *arguments, expect=expect, **options)
    assert outcome.output is None
    assert not out.exists() or not list(out.iterdir())
    assert package.read_bytes() == before
    return outcome


def repair(package, *arguments, command="repair", again=(), **options):
    """A repair that must succeed, pass `check`, and be the last that changes anything.

    `again` holds the options that the later runs need. They get none of the first run's.
    """
    out, before = package.parent / "wheelhouse", package.read_bytes()
    outcome = report(command, package, "-w", out, *arguments, expect=0, **options)
    assert outcome.status == "repaired", outcome
    assert package.read_bytes() == before
    assert not list(out.glob(".*"))
    second = report("repair", outcome.output, "-w", out / "again", *again, expect=0)
    assert second.status == "ok", second
    assert not second.found(severity="error"), second
    assert second.output.read_bytes() == outcome.output.read_bytes()
    return outcome
