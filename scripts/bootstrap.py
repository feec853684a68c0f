"""Make sure that .venv matches uv.lock, installing uv into .tools first if need be. Needs only the standard library.

usage: python3 scripts/bootstrap.py run|dev
"""

import compileall
import fcntl
import hashlib
import io
import os
import platform
import shutil
import subprocess
import sys
import tomllib
import urllib.request
import zipfile
from pathlib import Path

ROOT = Path(__file__).resolve().parent.parent
TOOLS = ROOT / ".tools"
UV = TOOLS / "bin/uv"


def locked_uv():
    packages = tomllib.loads((ROOT / "uv.lock").read_text(encoding="utf-8"))["package"]
    return next(package for package in packages if package["name"] == "uv")


def install_with_pip(version):
    """pip comes first, because it knows the machine's mirror and proxy."""
    target = TOOLS / "uv-package"
    command = [sys.executable, "-m", "pip", "install", "--quiet", "--upgrade", "--target", target, f"uv=={version}"]
    if subprocess.run(command, capture_output=True).returncode:
        return False
    shutil.move(target / "bin/uv", UV)
    shutil.rmtree(target)
    return True


def install_from_lock(wheels):
    machine = platform.machine()
    system = "macosx" if sys.platform == "darwin" else "manylinux" if platform.libc_ver()[0] == "glibc" else "musllinux"
    wheel = next(
        (wheel for wheel in wheels if system in wheel["url"] and wheel["url"].endswith(f"{machine}.whl")), None
    )
    if wheel is None:
        sys.exit(f"uv has no build for {system} on {machine}. Install Moorage with pip instead: pip install .")
    with urllib.request.urlopen(wheel["url"], timeout=180) as response:
        data = response.read()
    if f"sha256:{hashlib.sha256(data).hexdigest()}" != wheel["hash"]:
        sys.exit("The download of uv does not match uv.lock. Try again, or install pip first.")
    with zipfile.ZipFile(io.BytesIO(data)) as archive:
        staged = UV.with_suffix(".new")
        staged.write_bytes(archive.read(next(name for name in archive.namelist() if name.endswith("/scripts/uv"))))
    staged.chmod(0o755)
    staged.replace(UV)


def main(purpose):
    inputs = [(ROOT / name).read_bytes() for name in ("uv.lock", "pyproject.toml")]
    wanted = hashlib.sha256(b"".join([*inputs, bytes(ROOT)])).hexdigest()
    stamp = ROOT / ".venv" / f".synced-{purpose}"
    if stamp.exists() and stamp.read_text() == wanted and UV.exists() and (ROOT / ".venv/bin/python").exists():
        return
    UV.parent.mkdir(parents=True, exist_ok=True)
    with (TOOLS / "lock").open("w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        print("Setting up .venv…", file=sys.stderr)
        uv = locked_uv()
        if not UV.exists() and not install_with_pip(uv["version"]):
            install_from_lock(uv["wheels"])
        groups = ["--all-extras"] if purpose == "dev" else ["--no-dev", "--extra", "postgres"]
        command = [UV, "sync", "--quiet", "--frozen", "--inexact", "--compile-bytecode", "--python", sys.executable]
        environment = {**os.environ, "UV_PROJECT_ENVIRONMENT": str(ROOT / ".venv"), "VIRTUAL_ENV": str(ROOT / ".venv")}
        if subprocess.run([*command, *groups], cwd=ROOT, env=environment, stdout=sys.stderr).returncode:
            sys.exit("Could not install the dependencies; uv's message is above.")
        compileall.compile_dir(ROOT / "src", quiet=2)
        stamp.write_text(wanted)


if __name__ == "__main__":
    try:
        main(sys.argv[1])
    except OSError as error:
        sys.exit(f"Could not set up .venv: {error}")
