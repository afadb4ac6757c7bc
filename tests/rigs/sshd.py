"""A real sshd in a network with only loopback, behind a link that can be cut."""

import shlex
import socket
import subprocess
import threading
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path

from tests.helpers import needs
from tests.helpers.command import until
from tests.rigs.portable import SYSTEM_PYTHON

HOST = "gpu-box"


def new_key(path):
    subprocess.run([needs.program("ssh-keygen"), "-q", "-t", "ed25519", "-N", "", "-f", path], check=True)
    return Path(f"{path}.pub").read_text()


def _free_port():
    with socket.create_server(("127.0.0.1", 0)) as trial:
        return trial.getsockname()[1]


class Link:
    """Carries connections to the server, and counts what is sent to it."""

    def __init__(self, server_port):
        self.is_up, self.sent, self.received, self.connections = True, 0, 0, 0
        self.cut_when = None  # asked before each piece from the server is passed on
        self._server_port, self._sockets = server_port, []
        self._changing = threading.Lock()  # or a connection that is being made could survive a cut
        self._listener = socket.create_server(("127.0.0.1", 0))
        self.port = self._listener.getsockname()[1]
        threading.Thread(target=self._accept, daemon=True).start()

    def cut(self, stay_down=False):
        with self._changing:
            self.is_up = not stay_down
            while self._sockets:
                with suppress(OSError):
                    self._sockets.pop().shutdown(socket.SHUT_RDWR)

    def close(self):
        self.cut()
        self._listener.shutdown(socket.SHUT_RDWR)
        self._listener.close()

    def _accept(self):
        with suppress(OSError):
            while True:
                client, _ = self._listener.accept()
                with self._changing:
                    if not self.is_up:
                        client.close()
                        continue
                    server = socket.create_connection(("127.0.0.1", self._server_port))
                    self.connections += 1
                    self._sockets += [client, server]
                for ends in ((client, server, True), (server, client, False)):
                    ends[0].setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
                    threading.Thread(target=self._carry, args=ends, daemon=True).start()

    def _carry(self, source, sink, is_outward):
        with suppress(OSError):
            while data := source.recv(65536):
                if is_outward:
                    self.sent += len(data)
                else:
                    self.received += len(data)
                if not is_outward and self.cut_when and self.cut_when(self.received):
                    self.cut_when = None
                    return self.cut()
                sink.sendall(data)
        with suppress(OSError):
            sink.shutdown(socket.SHUT_RDWR)
        return source.close()


class Machine:
    """Its users are this machine's, but their sessions have a store and a PATH of their own."""

    def __init__(self, folder, cleanup, env, python, within, server):
        self.folder, self.home = folder, folder / "home"
        self.authorized_keys = folder / "authorized_keys"
        (folder / "bin").mkdir(parents=True)
        (folder / "bin/python3").symlink_to(needs.program(python))
        self.host_key = new_key(folder / "host_key")
        self.authorized_keys.write_text(new_key(folder / "key"))
        self.server_port = _free_port()
        env = {"HOME": folder, "TACHO_HOME": self.home, "PATH": f"{folder}/bin:/usr/bin:/bin", **env}
        settings = {
            "ListenAddress": f"127.0.0.1:{self.server_port}",
            "HostKey": folder / "host_key",
            "AuthorizedKeysFile": self.authorized_keys,
            "PidFile": "none",
            "StrictModes": "no",
            "UsePAM": "no",
            "PasswordAuthentication": "no",
            "MaxStartups": 100,
            "SetEnv": " ".join(f'"{name}={value}"' for name, value in env.items()),
        }
        (folder / "sshd_config").write_text("".join(f"{key} {value}\n" for key, value in settings.items()))
        for jail in ("/run/sshd", "/var/empty"):  # Debian's, and OpenSSH's own
            Path(jail).mkdir(0o755, exist_ok=True)
        log = cleanup.enter_context((folder / "sshd.log").open("w"))
        command = [*within, needs.program(str(server)), "-D", "-e", "-f", folder / "sshd_config"]
        daemon = cleanup.enter_context(subprocess.Popen(command, stdin=subprocess.DEVNULL, stderr=log))
        cleanup.callback(daemon.terminate)
        until(lambda: "listening" in (folder / "sshd.log").read_text())
        self.link = Link(self.server_port)
        cleanup.callback(self.link.close)

    def introduce(self, tacho, host=HOST):
        """Give the user an entry for it in their SSH configuration. Returns the target."""
        self.known_hosts = self.folder / "known_hosts"
        self.known_hosts.write_text(f"{host} {self.host_key}")
        with configure_client(tacho).open("a") as config:
            config.write(
                f"Host {host}\nHostName 127.0.0.1\nPort {self.link.port}\nHostKeyAlias {host}\n"
                f"IdentityFile {self.folder}/key\nIdentitiesOnly yes\nUserKnownHostsFile {self.known_hosts}\n"
            )
        tacho.other_homes.append(self.home / "hosted")
        return f"ssh://{host}"


def configure_client(tacho):
    """The real ssh, reading a file of the test's in place of the user's own. Returns that file."""
    folder = tacho.home.with_name(".ssh-client")
    if not folder.exists():
        folder.mkdir()
        (folder / "config").touch()
        command = shlex.join([needs.program("ssh"), "-F", f"{folder}/config", "-o", "IdentityAgent=none"])
        (folder / "ssh").write_text(f'#!/bin/sh\nexec {command} "$@"\n')
        (folder / "ssh").chmod(0o755)
        tacho.env["PATH"] = f"{folder}:{tacho.env['PATH']}"
    return folder / "config"


@contextmanager
def machine(folder, env=None, python=SYSTEM_PYTHON, within=(), server="/usr/sbin/sshd"):
    """Call it, and its clients, inside `network.loopback_only()`."""
    needs.root()
    with ExitStack() as cleanup:
        yield Machine(folder, cleanup, env or {}, str(python), within, server)
