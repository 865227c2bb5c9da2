"""What a test command leaves behind: locked folders, servers and output."""

import os
import resource
import subprocess
import time
from pathlib import Path

import pytest

from tests.linux.test_bare_root_places import NO_NAMESPACES, WHOLE_MACHINE, within
from tests.support import cli
from tests.support.cli import check, tool
from tests.support.trials import with_constructor

CHROOT = [*NO_NAMESPACES, "--uid", "0", "--cap-add", "CAP_SYS_CHROOT"]
# Its first process ends at once, so the server is an orphan in a session of its own.
DAEMON = (
    "python -c 'import os, time; os.fork() and os._exit(0); os.setsid(); "
    'open("started", "w"); time.sleep(60)\' {name}; until [ -e started ]; do :; done'
)


def is_running(name):
    for process in Path("/proc").glob("[0-9]*"):
        try:
            if (process / "cmdline").read_bytes().endswith(f"\0{name}\0".encode()):
                return True
        except OSError:
            continue
    return False


def test_locked_folders_are_removed_and_none_is_unlocked_through_a_symlink(project):
    (outside := project.root / "outside").mkdir(mode=0o500)
    code = (
        f"import os; os.makedirs('a/b/c'); os.symlink('{outside}', 'a/b/link'); "
        "os.chmod('a/b', 0o500); os.chmod('a', 0); os.chmod('.', 0o100)"
    )
    no_root = ["--unshare-user", "--uid", "1234", *WHOLE_MACHINE]
    options = ["-w", project.root / "out", "--test-command", f'python -c "{code}"']
    outcome = within(no_root, "repair", with_constructor(project, ""), *options)
    assert outcome.exit == 0, outcome
    assert list((project.root / "out").iterdir()) == [outcome.output]
    assert outside.stat().st_mode & 0o777 == 0o500


@pytest.mark.parametrize("status", [0, 3])
def test_a_server_ends_with_its_test_in_a_chroot(project, status):
    name = f"server-{os.urandom(4).hex()}"
    command = f"{DAEMON.format(name=name)}; exit {status}"
    outcome = within(CHROOT, "check", with_constructor(project, ""), "--test-command", command)
    assert not is_running(name)
    assert ("ended with status 3" in outcome.says("load-test")) == bool(status), outcome


def test_a_server_ends_with_a_run_that_is_stopped(project):
    name, scratch = f"server-{os.urandom(4).hex()}", project.root / "scratch"
    scratch.mkdir()
    options = ["--test-command", f"{DAEMON.format(name=name)}; sleep 60"]
    tells_its_id = ["sh", "-c", 'echo $$; exec "$@"', "sh"]
    words = [*tells_its_id, *cli.COMMAND, "check", with_constructor(project, ""), *options]
    with subprocess.Popen(
        [tool("bwrap"), *CHROOT, *words],
        env=cli.environment(TMPDIR=scratch),
        stdout=subprocess.PIPE,
    ) as process:
        pid = int(process.stdout.readline())
        while not any(scratch.glob("*/test/root/tmp/started")):
            assert process.poll() is None
            time.sleep(0.05)
        assert is_running(name)
        os.kill(pid, 15)
    for _ in range(200):
        if is_running(name):
            time.sleep(0.05)
    assert not is_running(name)


def test_only_the_end_of_the_output_takes_room(project):
    def limit_files():
        resource.setrlimit(resource.RLIMIT_FSIZE, (100 << 20, 100 << 20))

    prints = "python -c \"for _ in range(120): print('.' * 2**20)\""
    options = ["--test-command", f"{prints} && echo the end >&2 && exit 7"]
    outcome = check(with_constructor(project, ""), *options, preexec_fn=limit_files, expect=1)
    assert "status 7" in outcome.says("load-test") and "| the end" in outcome.says("load-test")
