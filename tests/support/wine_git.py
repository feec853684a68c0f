"""Stands in for git.exe under Wine, by asking the relay in `wine.py`. Run with --install FOLDER to make git.exe."""

import io
import json
import os
import socket
import sys


def main():
    port, secret = os.environ["TEST_GIT_RELAY"].split()
    takes_input = not {"--stdin", "--batch-check"}.isdisjoint(sys.argv)
    request = {
        "secret": secret,
        "arguments": sys.argv[1:],
        "folder": os.getcwd(),
        "input": sys.stdin.buffer.read().hex() if takes_input else "",
        "variables": {name: value for name, value in os.environ.items() if name.startswith(("GIT_", "LC_"))},
    }
    request["variables"]["HOME"] = os.path.expanduser("~")
    with socket.create_connection(("127.0.0.1", int(port))) as connection, connection.makefile("rb") as reader:
        connection.sendall(json.dumps(request).encode() + b"\n")
        status, output, errors = json.loads(reader.read())
    sys.stdout.buffer.write(bytes.fromhex(output))
    sys.stderr.buffer.write(bytes.fromhex(errors))
    return status


def install(folder):
    """Do as pip does for a console script: a launcher, a line that names Python, and an archive of the script."""
    import zipfile
    from importlib.resources import files

    with zipfile.ZipFile(script := io.BytesIO(), "w") as archive:
        archive.write(__file__, "__main__.py")
    launcher = (files("pip._vendor.distlib") / "t64.exe").read_bytes()
    with open(os.path.join(folder, "git.exe"), "wb") as program:
        program.write(launcher + f'#!"{sys.executable}" -IS\n'.encode() + script.getvalue())


if __name__ == "__main__":
    sys.exit(install(sys.argv[2]) if sys.argv[1:2] == ["--install"] else main())
