"""What the measuring and proving scripts share. Importing it enters the project's environment."""

import hashlib
import json
import os
import subprocess
import sys
import tempfile
import time
from dataclasses import dataclass
from pathlib import Path

ROOT = Path(__file__).resolve().parent.parent
CACHE = (ROOT / ".cache").resolve()  # as a loader reports its files
BIN = ROOT / ".venv" / "bin"

if Path(sys.prefix).resolve() != BIN.parent.resolve():
    subprocess.run([ROOT / "scripts" / "setup"], check=True)
    os.environ["PATH"] = f"{BIN}{os.pathsep}{os.environ['PATH']}"
    os.execv(BIN / "python", [BIN / "python", *sys.argv])

sys.path.insert(0, str(ROOT))
WHEELFIX = BIN / "wheelfix"


def cudnn_user(scratch):
    """Two wheels linked to the real cuDNN, cuDNN's own wheel, and its unpacked libraries.

    The first requires cuDNN's wheel, so a repair leads it there. The second gets a copy.
    """
    from tests.support import linux, published

    cudnn = published.fetch_wheel("nvidia-cudnn-cu12==9.29.0.40")
    subprocess.run([sys.executable, "-m", "zipfile", "-e", cudnn, scratch / "cudnn"], check=True)
    libraries, project = scratch / "cudnn/nvidia/cudnn/lib", linux.Project(scratch)
    source = linux.returns("value", "cudnnAdvVersionCheck()", "cudnnAdvVersionCheck")
    core = project.module(source, libraries / "libcudnn.so.9")
    requiring = project.wheel({"demo/core.so": core}, requires=["nvidia-cudnn-cu12"])
    return requiring, project.wheel({"demo/core.so": core}, version="2.0"), cudnn, libraries


def conda_environment(specs, subdir="linux-64"):
    """Install from conda-forge, once. Returns the prefix, and each package's archive by name."""
    digest = hashlib.sha256(" ".join(specs).encode()).hexdigest()[:8]
    prefix, packages = CACHE / "conda" / f"{subdir}-{digest}", CACHE / "conda" / "pkgs"
    if not (prefix / "conda-meta" / "complete").exists():
        command = ["micromamba", "create", "-qy", "--no-rc", "-r", _made(packages).parent]
        command += ["-p", prefix, "-c", "conda-forge", "--platform", subdir, *specs]
        virtual = {"CONDA_OVERRIDE_OSX": "15", "CONDA_OVERRIDE_CUDA": "13"}
        subprocess.run(
            command, env=os.environ | virtual | {"CONDA_PKGS_DIRS": str(packages)}, check=True
        )
        (prefix / "conda-meta" / "complete").touch()
    records = [json.loads(path.read_text()) for path in sorted(prefix.glob("conda-meta/*.json"))]
    return prefix, {r["name"]: Path(r["extracted_package_dir"]).with_name(r["fn"]) for r in records}


def _made(directory):
    directory.mkdir(parents=True, exist_ok=True)
    return directory


def scratch_directory():
    return tempfile.TemporaryDirectory(dir=_made(CACHE), prefix="scratch-")


@dataclass
class Measurement:
    seconds: float
    cpu_seconds: float
    megabytes: float  # the peak resident size of the largest process
    output: str


def measure(*command, env=None, expect=(0,)):
    """Time a whole process."""
    with tempfile.TemporaryFile("w+") as log:
        start = time.perf_counter()
        # time(1) is small, so the peak is the command's and not inherited from this process.
        timed = ["/usr/bin/time", "-f", "\n%U %S %M", *map(str, command)]
        status = subprocess.run(
            timed, stdout=log, stderr=log, env=os.environ | (env or {})
        ).returncode
        seconds = time.perf_counter() - start
        log.seek(0)
        output, _, usage = log.read().rstrip().rpartition("\n")
    if status not in expect:
        raise SystemExit(f"{' '.join(map(str, command))} exited with {status}:\n{output[-3000:]}")
    user, system, kilobytes = map(float, usage.split())
    return Measurement(seconds, user + system, kilobytes * 1024 / 1e6, output)


def print_table(header, rows):
    print()
    for row in (header, ["---"] * len(header), *rows):
        print("| " + " | ".join(map(str, row)) + " |", flush=True)
