"""Shows that each guard has a test which fails without it. Run by scripts/break-guards."""

import os
import shutil
import subprocess
import sys
import tempfile
import tomllib
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from tests.support.home import ROOT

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


def main(wanted):
    files = sorted((ROOT / "tests/guards").glob("*.toml"))
    listed = tomllib.loads("\n".join(file.read_text(encoding="utf-8") for file in files))
    guards = {name: guard for name, guard in listed.items() if not wanted or any(word in name for word in wanted)}
    failed = 0
    with ThreadPoolExecutor((os.cpu_count() or 1) + 1) as pool:
        for name, complaint in zip(guards, pool.map(verdict, guards.values()), strict=True):
            print(f"{'NOT CAUGHT' if complaint else 'caught'}: {name}" + (f": {complaint}" if complaint else ""))
            failed += complaint is not None
    print(f"guards: {len(guards) - failed} passed, {failed} failed")
    return 1 if failed or not guards else 0


if __name__ == "__main__":
    sys.exit(main(sys.argv[1:]))
