"""Running a program as a whole process, the same way for Moorage and for its peers."""

import os
import platform
import re
import subprocess
import sys
import tempfile
import time
from dataclasses import dataclass
from functools import cache
from itertools import chain
from pathlib import Path

ROOT = Path(__file__).resolve().parent.parent
PEERS = ROOT / ".tools/peers"
MOORAGE = Path(sys.executable).with_name("moorage")  # the checkout's, which has every extra


@dataclass
class Run:
    seconds: float
    peak_bytes: int
    output: str


@cache
def offline():
    """The prefix that takes a command's network away, where the system allows that."""
    for prefix in (["unshare", "--net"], ["unshare", "--user", "--map-current-user", "--net"]):
        try:
            if subprocess.run([*prefix, "true"], capture_output=True).returncode == 0:
                return prefix
        except FileNotFoundError:
            break
    print("Cannot cut off the network here; the peers run with their own offline switches only.", file=sys.stderr)
    return []


def go_offline(module):
    """Start this benchmark again with loopback alone, which its servers and their clients then share."""
    if not os.environ.get("BENCHMARK_IS_OFFLINE") and (prefix := offline()):
        again = ["sh", "-c", 'ip link set lo up && exec "$@"', "sh", sys.executable, "-m", module, *sys.argv[1:]]
        os.execvpe(prefix[0], [*prefix, *again], {**os.environ, "BENCHMARK_IS_OFFLINE": "1"})


def run(command, home, stdin=b"", **variables):
    """Run with a cleared environment, a scratch HOME and no network."""
    environment = {"HOME": str(home), "LANG": "C.UTF-8", "PATH": f"{ROOT}/.tools/node/bin:/usr/bin:/bin", **variables}
    with tempfile.TemporaryFile() as out, tempfile.TemporaryFile() as err, tempfile.NamedTemporaryFile() as figures:
        # Through a small launcher, because a child's peak memory starts from that of the process that forked it.
        launcher = [sys.executable, "-S", __file__, figures.name, *offline(), *map(str, command)]
        status = subprocess.run(launcher, env=environment, input=stdin, stdout=out, stderr=err).returncode
        out.seek(0), err.seek(0)
        if status:
            sys.exit(f"{command[0]} failed:\n{err.read().decode()}")
        seconds, peak = figures.read().split()
        return Run(float(seconds), int(peak), out.read().decode())


def download_environment(home):
    """Return a cleared environment, but with the settings that the download of a model needs."""
    settings = {name: value for name, value in os.environ.items() if name.startswith(("HF_HUB_", "SSL_CERT_"))}
    return {"HOME": str(home), "PATH": "/usr/bin:/bin", "LANG": "C.UTF-8", **settings}


def python_peer(*requirements):
    """The bin folder of an environment that holds those packages, apart from the project's."""
    folder, uv = PEERS / requirements[0].replace("==", "-"), ROOT / ".tools/bin/uv"
    if not (folder / "installed").exists():
        subprocess.run([uv, "venv", "--quiet", "--clear", "--python", sys.executable, folder], check=True)
        subprocess.run([uv, "pip", "install", "--quiet", "--compile-bytecode", "-p", folder, *requirements], check=True)
        (folder / "installed").touch()
    return folder / "bin"


def node_peer(requirement):
    folder = PEERS / re.sub("[@/]", "-", requirement.removeprefix("@"))
    if not (folder / "node_modules/.bin").exists():
        subprocess.run(["npm", "install", "--silent", "--prefix", folder, requirement], check=True, stdout=sys.stderr)
    return folder / "node_modules/.bin"


def size_of(folder):
    return sum(path.stat().st_size for path in Path(folder).rglob("*") if path.is_file())


def machine():
    return f"{platform.system()} {platform.machine()}, {os.cpu_count()} cores, Python {platform.python_version()}"


def print_table(headings, rows):
    for row in chain([headings, ["---"] * len(headings)], rows):
        if "Target" in headings and is_missed(dict(zip(headings, row, strict=True)), row[1]):
            row[headings.index("Target")] += ", missed"
        print(("| " + " | ".join(row) + " |").replace("|  ", "| "), flush=True)


def is_missed(row, ours):
    """A target with a unit is for our own figure, the last of several; any other is for the ratio."""
    if not (target := re.fullmatch(r"([\d.,]+)(×| \w+)?", row["Target"])):
        return False
    has_unit = (target[2] or "").startswith(" ")
    figures = re.findall(r"\d[\d.,]*", ours if has_unit or not row["Ratio"] else row["Ratio"])
    figure, bound = (float(each.replace(",", "")) for each in (figures[-has_unit], target[1]))
    return figure < bound if "as fast" in row["Ratio"] and not has_unit else figure > bound


def _launch(figures, *command):
    start = time.perf_counter()
    _, status, usage = os.wait4(os.posix_spawnp(command[0], command, os.environ), 0)
    peak = usage.ru_maxrss * (1 if sys.platform == "darwin" else 1024)
    Path(figures).write_text(f"{time.perf_counter() - start} {peak}")
    return os.waitstatus_to_exitcode(status)


if __name__ == "__main__":
    sys.exit(_launch(*sys.argv[1:]))
