"""Shows that each guard has a test which fails without it. Run by scripts/break-guards.

A guard that was caught is noted in tests/guards/proven.txt, with a hash of its entry, its source file and its test
file. With --changed, only the guards for which that hash differs are broken again.
"""

import hashlib
import os
import shutil
import subprocess
import sys
import tempfile
import tomllib
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from tests.support.home import ROOT

PROVEN = ROOT / "tests/guards/proven.txt"
_TESTS_FAILED = 1  # pytest's status; any other means that the test never ran


def verdict(guard):
    with tempfile.TemporaryDirectory(ignore_cleanup_errors=True) as scratch:
        package = shutil.copytree(ROOT / "src/moorage", Path(scratch, "moorage"))
        source = (package / guard["file"]).read_text(encoding="utf-8")
        if source.count(guard["guard"]) != 1:
            return f"its code is in {guard['file']} {source.count(guard['guard'])} times, not once"
        broken = source.replace(guard["guard"], guard["broken"])
        compile(broken, guard["file"], "exec")
        (package / guard["file"]).write_text(broken, encoding="utf-8")
        command = [sys.executable, "-m", "pytest", "-qx", "-p", "no:cacheprovider", "-m", "", f"tests/{guard['test']}"]
        command.append(f"--basetemp={scratch}/test-files")  # pytests that share a folder race to clean it up
        done = subprocess.run(command, cwd=ROOT, env={**os.environ, "PYTHONPATH": scratch}, capture_output=True)
    if done.returncode == _TESTS_FAILED and b"1 failed" in done.stdout:
        return None
    return f"its test did not fail (status {done.returncode}):\n{(done.stdout + done.stderr).decode()[-2000:]}"


def state_of(guard):
    files = (ROOT / "src/moorage" / guard["file"], ROOT / "tests" / guard["test"].partition("::")[0])
    contents = [repr(sorted(guard.items())).encode(), *(file.read_bytes() for file in files)]
    return hashlib.sha256(b"\0".join(contents)).hexdigest()[:16]


def main(arguments):
    files = sorted((ROOT / "tests/guards").glob("*.toml"))
    listed = tomllib.loads("\n".join(file.read_text(encoding="utf-8") for file in files))
    states = {name: f"{state_of(guard)} {name}" for name, guard in listed.items()}
    proven = set(PROVEN.read_text(encoding="utf-8").splitlines()) & set(states.values())
    if arguments == ["--changed"]:
        names = [name for name in listed if states[name] not in proven]
    else:
        names = [name for name in listed if not arguments or any(word in name for word in arguments)]
        if not names:
            sys.exit("no guard has such a name")
    failed = 0
    with ThreadPoolExecutor((os.cpu_count() or 1) + 1) as pool:
        for name, complaint in zip(names, pool.map(verdict, map(listed.get, names)), strict=True):
            if complaint:
                print(f"NOT CAUGHT: {name}: {complaint}", flush=True)
                proven.discard(states[name])
                failed += 1
            else:
                print(f"caught: {name}", flush=True)
                proven.add(states[name])
    PROVEN.write_text("".join(f"{state}\n" for state in states.values() if state in proven), encoding="utf-8")
    print(f"guards: {len(names) - failed} passed, {failed} failed, {len(listed) - len(names)} not run")
    return 1 if failed else 0


if __name__ == "__main__":
    sys.exit(main(sys.argv[1:]))
