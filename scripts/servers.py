"""Real servers on loopback, each with the user demo and the password secret."""

import shlex
import socket
import subprocess
import time
from contextlib import contextmanager

from common import conda_environment

from tests.support.cli import sh

# Databases refuse to run as root.
_AS_A_USER = shlex.split("bwrap --unshare-user --uid 1000 --die-with-parent --dev-bind / /")


def postgres(home, port):
    prefix, _ = conda_environment(["postgresql"])
    (home / "password").write_text("secret")
    options = ["-U", "demo", "--pwfile", home / "password", "-A", "scram-sha-256"]
    sh(*_AS_A_USER, prefix / "bin/initdb", "-D", home / "data", *options)
    return [prefix / "bin/postgres", "-D", home / "data", "-h", "127.0.0.1", "-p", port, "-k", ""]


def mysql(home, port):
    prefix, _ = conda_environment(["mysql-server"])
    server = [prefix / "bin/mysqld", "--no-defaults", f"--datadir={home}/data"]
    sh(*_AS_A_USER, *server, "--initialize-insecure")
    user = "create user demo identified with caching_sha2_password by 'secret';"
    (home / "start.sql").write_text(user)
    server += ["--bind-address=127.0.0.1", f"--port={port}", f"--socket={home}/socket"]
    return [*server, "--mysqlx=OFF", f"--init-file={home}/start.sql"]


def ldap(home, port):
    # Only unpacked: installing Debian's package would start a service.
    sh("apt-get", "download", "slapd", cwd=home)
    sh("dpkg", "-x", *home.glob("slapd*.deb"), home)
    (home / "data").mkdir()
    (home / "slapd.conf").write_text(
        f"include {home}/etc/ldap/schema/core.schema\n"
        "sasl-host 127.0.0.1\n"
        "authz-regexp uid=demo,.* cn=demo,dc=test\n"
        f"database ldif\ndirectory {home}/data\n"
        "suffix dc=test\nrootdn cn=demo,dc=test\n"
    )
    address = f"ldap://127.0.0.1:{port}"
    server = ["env", f"LD_LIBRARY_PATH={home}/usr/lib/x86_64-linux-gnu", home / "usr/sbin/slapd"]
    entries = "dn: dc=test\nobjectClass: dcObject\nobjectClass: organization\no: test\n\n"
    entries += "dn: cn=demo,dc=test\nobjectClass: person\nsn: demo\nuserPassword: secret\n"
    sh(*server, "-T", "add", "-f", home / "slapd.conf", input=entries)
    return [*server, "-d", "0", "-f", home / "slapd.conf", "-h", address]


def https(home, port):
    """Its certificate, which is its own authority, is ca-bundle.crt."""
    key, certificate = home / "key", home / "ca-bundle.crt"
    request = ["req", "-x509", "-newkey", "rsa:2048", "-nodes", "-subj", "/CN=localhost"]
    sh("openssl", *request, "-keyout", key, "-out", certificate)
    address = f"127.0.0.1:{port}"
    return ["openssl", "s_server", "-www", "-accept", address, "-key", key, "-cert", certificate]


@contextmanager
def serving(name, home):
    """Gives the port."""
    with socket.create_server(("127.0.0.1", 0)) as free:
        port = free.getsockname()[1]
    start = {server.__name__: server for server in (postgres, mysql, ldap, https)}[name]
    command = [*_AS_A_USER, *map(str, start(home, port))]
    with open(home / "log", "w") as log:
        process = subprocess.Popen(command, stdin=subprocess.DEVNULL, stdout=log, stderr=log)
    try:
        while not _answers(port):
            if process.poll() is not None:
                raise SystemExit(f"{name} did not start:\n{(home / 'log').read_text()}")
            time.sleep(0.2)
        time.sleep(2)  # a database listens before it takes logins
        yield port
    finally:
        process.terminate()
        process.wait()


def _answers(port):
    with socket.socket() as client:
        return client.connect_ex(("127.0.0.1", port)) == 0
