"""For the survey: whole conda environments, which work, and so must pass with few warnings."""

import filecmp
import json
import re
import subprocess
from pathlib import Path

from common import WHEELFIX, conda_environment, measure, scratch_directory
from witness import Witness, readelf

SCREEN = 40  # lines


def survey_environment(name, plan, problems):
    """Returns its row of the table."""
    prefix, archives = conda_environment(plan["specs"])
    with scratch_directory() as home:
        variables = {"PATH": f"{prefix}/bin:/usr/bin:/bin", "HOME": home}
        script = ["bash", "-ec", plan["work"]]
        work = subprocess.run(script, env=variables, cwd=home, capture_output=True)
    if work.stdout.split()[-1:] != [b"42"]:
        problems.append(f"{name} does not work: {work.stderr[-500:]}")
    shown = measure(WHEELFIX, "check", prefix, env={"COLUMNS": "80"}, expect=(0, 1))
    result = subprocess.run([WHEELFIX, "check", prefix, "--json"], capture_output=True, env={})
    (report,) = json.loads(result.stdout)["packages"]
    witness = Witness(report, prefix, lambda file: prefix / file)
    faults = [finding for finding in report["findings"] if finding["severity"] != "note"]
    doubtful = [f for f in faults if f["severity"] == "error" or not is_true(f, prefix, witness)]
    problems += [f"{name}: {finding['file']} {finding['message']}" for finding in doubtful]
    lines = len(shown.output.splitlines())
    if lines > SCREEN:
        problems.append(f"{name}: its report has {lines} lines")
    errors = sum(finding["severity"] == "error" for finding in faults)
    counts = len(archives), report["binaries_examined"], errors, len(faults) - errors
    return [name, *counts, len(doubtful), lines, f"{shown.seconds:.1f} s"]


def is_true(warning, prefix, witness):
    path, subject = prefix / warning["file"], warning["subject"]
    search_paths = ":".join(re.findall(r"Library r(?:un)?path: \[(.*)\]", readelf(path))).split(":")
    if warning["rule"] == "unsafe-search-path":
        return subject in search_paths and not Path(subject).exists()
    if warning["rule"] == "duplicate-library":
        copy = prefix / re.search(r"identical copies: ([^ ,]+?)[.,]? ", warning["message"])[1]
        return not copy.is_symlink() and filecmp.cmp(path, copy, shallow=False)
    if warning["rule"] == "dlopen-library":
        folders = (Path(entry.replace("$ORIGIN", str(path.parent))) for entry in search_paths)
        is_named = subject.encode() in path.read_bytes()
        return is_named and not any((folder / subject).exists() for folder in folders)
    if warning["rule"] == "runtime-clash":
        symbols = subprocess.run(["nm", "-D", path], capture_output=True, text=True).stdout
        return bool(re.search(r" u _ZNSt7num_put\w+2idE", symbols))
    return witness.confirms(warning)
