"""Score `check`, and `auditwheel show`, on the published releases in scripts/releases.toml."""

import json
import re
import subprocess
import tomllib
from collections import Counter
from typing import NamedTuple

from common import BIN, ROOT, WHEELFIX, print_table

from tests.support.published import fetch_wheel

OLD_NAMES = {"manylinux1": 5, "manylinux2010": 12, "manylinux2014": 17}


class Answer(NamedTuple):
    """What a tool says of a wheel: the text of its errors, and of its warnings."""

    errors: list
    warnings: list


def wheel_of(row):
    """A manylinux platform stands for the older ones too."""
    platforms = [row["platform"]]
    if tag := re.fullmatch(r"manylinux_2_(\d+)_(.+)", row["platform"]):
        names = [f"manylinux_2_{minor}" for minor in range(int(tag[1]), 4, -1)]
        platforms = [f"{name}_{tag[2]}" for name in (*names, *reversed(OLD_NAMES))]
    return fetch_wheel(row["requirement"], *platforms, python=row["python"])


def ask_wheelfix(wheel):
    printed = subprocess.run([WHEELFIX, "check", "--json", wheel], capture_output=True, env={})
    (package,) = json.loads(printed.stdout)["packages"]
    if package["error"]:
        raise SystemExit(package["error"])
    texts = {"error": [], "warning": [], "note": []}
    for f in package["findings"]:
        texts[f["severity"]].append(f"{f['rule']} {f['file']}: {f['message']} {f['subject']}")
    return Answer(texts["error"], texts["warning"])


def ask_auditwheel(wheel):
    """It has an error if it fails, or if the wheel does not earn the oldest of its own tags."""
    shown = subprocess.run([BIN / "auditwheel", "show", wheel], capture_output=True, text=True)
    text = " ".join((shown.stdout + shown.stderr).split())
    earned = re.search(r'consistent with the following platform tag: "(\w+)"', text)
    if not earned:
        return Answer([text], [])
    claimed = min(map(libc_of, wheel.stem.rpartition("-")[2].split(".")))
    said = [text[earned.start() :]]  # the text before it has the wheel's own name
    return Answer(said, []) if libc_of(earned[1]) > claimed else Answer([], said)


def libc_of(tag):
    """The minor version of the libc that a tag asks for. A plain linux tag promises nothing."""
    numbered = re.match(r"(?:many|musl)linux_\d_(\d+)", tag)
    return int(numbered[1]) if numbered else OLD_NAMES.get(tag.partition("_")[0], 1000)


def naming(words, texts):
    return [text for text in texts if any(word.lower() in text.lower() for word in words)]


def is_caught(row, answer):
    """A fault that every user hits must be an error, and any other at least a warning."""
    texts = answer.errors if row.get("severity") == "error" else answer.errors + answer.warnings
    return bool(naming(row["names"], texts))


def is_caught_by_auditwheel(row, answer):
    """Any error counts, even one about something else."""
    return bool(answer.errors or naming(row["names"], answer.warnings))


def false_alarms(row, answer, mended_names):
    errors = [] if "still" in row else answer.errors
    return errors + naming(mended_names, answer.errors + answer.warnings)


def survey_releases(problems):
    table = tomllib.loads((ROOT / "scripts" / "releases.toml").read_text())
    names = {(row["requirement"], row["platform"]): row["names"] for row in table["broken"]}
    counts = Counter()

    def count(kind, row, ours, peers):
        counts.update({(kind, "all"): 1, (kind, "ours"): ours})
        if "linux" in row["platform"]:
            theirs = peers(ask_auditwheel(wheel_of(row)))
            counts.update(
                {(kind, "linux"): 1, (kind, "ours on linux"): ours, (kind, "peer"): theirs}
            )

    for row in table["broken"]:
        caught = is_caught(row, ask_wheelfix(wheel_of(row)))
        count("broken", row, caught, lambda answer, row=row: is_caught_by_auditwheel(row, answer))
        print(f"{row['requirement']}, {row['report']}: {'caught' if caught else 'missed'}")
        if caught == ("missed" in row):
            problems.append(f"{row['requirement']}: it is {'no longer ' * caught}missed")
    for row in table["healthy"]:
        mended = names[row["mends"], row["platform"]] if "mends" in row else []
        alarms = false_alarms(row, ask_wheelfix(wheel_of(row)), mended)
        count("healthy", row, bool(alarms), lambda a, row=row: bool(false_alarms(row, a, [])))
        problems += [f"{row['requirement']}: a false alarm: {alarm}" for alarm in alarms[:1]]

    def figures(kind):
        pairs = ("ours", "all"), ("ours on linux", "linux"), ("peer", "linux")
        return [f"{counts[kind, part]} of {counts[kind, whole]}" for part, whole in pairs]

    header = ["Releases", "wheelfix", "wheelfix, on Linux", "auditwheel, on Linux"]
    rows = [
        ["Broken, and caught", *figures("broken")],
        ["Healthy, and failed", *figures("healthy")],
    ]
    print_table(header, rows)
