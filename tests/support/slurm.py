"""A real Slurm cluster of one node, whose daemons run as one unprivileged user."""

import os
import pwd
import socket
import subprocess
import time
from contextlib import ExitStack, contextmanager

from tests.support.cli import sh

_CONFIGURATION = """
ClusterName=test
SlurmctldHost={host}(127.0.0.1)
SlurmctldPort={ports[0]}
SlurmdPort={ports[1]}
CommunicationParameters=NoCtldInAddrAny,NoInAddrAny
SlurmUser={user}
SlurmdUser={user}
AuthInfo=socket={home}/munge.socket
StateSaveLocation={home}
SlurmdSpoolDir={home}
SlurmctldPidFile={home}/slurmctld.pid
SlurmdPidFile={home}/slurmd.pid
ProctrackType=proctrack/linuxproc
SelectType=select/cons_tres
SlurmdParameters=config_overrides
NodeName={host} NodeAddr=127.0.0.1 CPUs=2
PartitionName=all Nodes=ALL Default=YES
"""


def as_user(name):
    """Arguments for subprocess that drop root's groups too."""
    return {"user": name, "group": pwd.getpwnam(name).pw_gid, "extra_groups": []}


def _free_port():
    with socket.create_server(("127.0.0.1", 0)) as server:
        return server.getsockname()[1]


@contextmanager
def one_node_cluster(home, user):
    """Gives the variables that Slurm's commands need in order to find it."""
    home.mkdir()
    host, ports = socket.gethostname().partition(".")[0], (_free_port(), _free_port())
    text = _CONFIGURATION.format(host=host, ports=ports, user=user, home=home)
    (home / "slurm.conf").write_text(text)
    (home / "munge.key").write_bytes(os.urandom(128))
    (home / "munge.key").chmod(0o600)
    sh("chown", "-R", user, home)
    env = {"SLURM_CONF": f"{home}/slurm.conf"}
    files = {"socket": "socket", "key-file": "key", "pid-file": "pid", "seed-file": "seed"}
    munge = [f"--{option}={home}/munge.{suffix}" for option, suffix in files.items()]
    with ExitStack() as stack, open(home / "log", "w") as log:
        for name, *arguments in (["munged", "-F", *munge], ["slurmctld", "-D"], ["slurmd", "-D"]):
            command = [f"/usr/sbin/{name}", *arguments]
            daemon = subprocess.Popen(command, env=env, stderr=log, cwd=home, **as_user(user))
            stack.enter_context(daemon)
            stack.callback(daemon.terminate)
            time.sleep(1)
            assert daemon.poll() is None, (home / "log").read_text()
        yield env
