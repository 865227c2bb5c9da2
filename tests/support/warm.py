"""Run wheelfix in a fork of a process that has imported it. Importing is most of a short run."""

import atexit
import json
import os
import socket
import subprocess
import sys
from collections import deque
from concurrent.futures import ThreadPoolExecutor

from tests.support import fork_server

# Each has its own hash seed. They take turns, so that two runs that a test compares differ in it.
_FEWEST_SERVERS = 2
_idle = deque()
# The prefixes of the variables that Python, the C library or its loader read only at the start.
_READ_AT_START = ("PYTHON", "LANG", "LC_", "TZ", "LD_PRELOAD", "LD_AUDIT")


class _Server:
    def __init__(self, environment):
        self.socket, its_end = socket.socketpair(type=socket.SOCK_SEQPACKET)
        with its_end:
            self.process = subprocess.Popen(
                [sys.executable, "-P", fork_server.__file__, str(its_end.fileno())],
                # Python sets its streams up at its start, for what they are then.
                stdin=subprocess.DEVNULL,
                stdout=subprocess.PIPE,
                stderr=subprocess.PIPE,
                pass_fds=[its_end.fileno()],
                env=environment,
                cwd="/",
            )
        atexit.register(self.close)

    def close(self):
        self.socket.close()
        self.process.communicate()

    def run(self, request, cwd):
        directory = os.open(cwd or ".", os.O_PATH | os.O_DIRECTORY)
        (output, its_output), (errors, its_errors) = os.pipe(), os.pipe()
        try:
            socket.send_fds(self.socket, [request], [directory, its_output, its_errors])
        finally:
            for descriptor in (directory, its_output, its_errors):
                os.close(descriptor)
        with ThreadPoolExecutor() as pool:
            printed = list(pool.map(_read, (output, errors)))
        try:
            return int(self.socket.recv(16)), *printed
        except (ConnectionError, ValueError):
            raise AssertionError(self.process.stderr.read().decode()) from None


def _read(descriptor):
    with open(descriptor) as stream:
        return stream.read()


def can_run(arguments, variables):
    if sys.platform != "linux" or any(name.startswith(_READ_AT_START) for name in variables):
        return False
    return len(json.dumps([arguments, variables])) <= fork_server.LONGEST_REQUEST


def run(arguments, environment, variables, cwd=None):
    """The status, output and errors.

    `environment` must be the same in every call. The fork adds `variables` to it.
    """
    while len(_idle) < _FEWEST_SERVERS:
        _idle.appendleft(_Server(environment))
    server = _idle.popleft()
    result = server.run(json.dumps([arguments, variables]).encode(), cwd)
    _idle.append(server)
    return result
