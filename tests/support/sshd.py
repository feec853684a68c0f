"""A real sshd on loopback, with keys of its own, whose sessions get a scratch HOME."""

import getpass
import json
import os
import socket
import subprocess
from contextlib import suppress

from tests.support.home import Home, wait_until
from tests.support.servers import free_port


class Sshd:
    def __init__(self, folder, needs):
        self.home, self._folder, self._sshd, port = Home(folder / "home"), folder, needs("sshd"), free_port()
        for name in ("host", "user"):
            subprocess.run([needs("ssh-keygen"), "-q", "-t", "ed25519", "-N", "", "-f", folder / name], check=True)
        (folder / "known").write_text(f"[127.0.0.1]:{port} {(folder / 'host.pub').read_text()}")
        (folder / "sshd_config").write_text(
            f"ListenAddress 127.0.0.1:{port}\nHostKey {folder}/host\nAuthorizedKeysFile {folder}/user.pub\n"
            "PidFile none\nStrictModes no\nUsePAM no\nPermitUserRC no\nAuthenticationMethods publickey\n"
            f"SetEnv HOME={self.home.path}\n"
            f"ForceCommand cd {self.home.path} && echo Welcome && exec env -i HOME=$PWD PATH=$PWD/bin:/usr/bin:/bin"
            ' $(cat variables 2>/dev/null) sh -c "$SSH_ORIGINAL_COMMAND"\n'
        )
        (folder / "ssh_config").write_text(
            f"Host *\nHostName 127.0.0.1\nPort {port}\nUser {getpass.getuser()}\nIdentityFile {folder}/user\n"
            f"IdentitiesOnly yes\nIdentityAgent none\nUserKnownHostsFile {folder}/known\nGlobalKnownHostsFile none\n"
        )
        self._port = port
        self.settings = f"[sync]\nssh = {json.dumps([needs('ssh'), '-F', str(folder / 'ssh_config')])}\n"

    def start(self):
        if os.geteuid() == 0:
            os.makedirs("/run/sshd", exist_ok=True)  # it refuses to start as root without this
        log = self._folder / "log"
        self._process = subprocess.Popen([self._sshd, "-D", "-f", self._folder / "sshd_config", "-E", log], env={})

        def listens():
            assert self._process.poll() is None, log.read_text()
            with suppress(OSError), socket.create_connection(("127.0.0.1", self._port)) as probe:
                return probe.recv(4) == b"SSH-"

        wait_until(listens)

    def stop(self):
        self._process.terminate()
        self._process.wait()
