"""The docs' console examples, run on the samples. As a program, it rewrites their output and the generated pages."""

import os
import re
import shlex
import subprocess
import tempfile
from pathlib import Path

from tests.support import reference
from tests.support.home import COMMAND, ROOT, Home

PAGES = [*sorted(ROOT.glob("*.md")), *sorted((ROOT / "docs").glob("*.md"))]
_EXAMPLE = re.compile(r"(?<=```console\n).*?(?=```\n)", re.DOTALL)
_TUTORIAL_FOLDER = "/home/you/moorage-tutorial"  # printed in place of the scratch home


def with_fresh_output(page, home):
    environment = {"HOME": str(home.path), "XDG_CONFIG_HOME": "", "TZ": "UTC", "LANG": "C.UTF-8"}
    environment |= {"PATH": os.defpath, "MOORAGE_HOME": str(home.path / ".moorage"), "PYTHONPATH": str(ROOT / "src")}
    # The tutorial shows everything that its reader will see. The other pages leave out the hints on stderr.
    stderr = subprocess.STDOUT if page.name == "tutorial.md" else subprocess.PIPE

    def run(line):
        program, *arguments = shlex.split(line.removeprefix("$ "))
        command = [*(COMMAND if program == "moorage" else [program]), *arguments]
        done = subprocess.run(
            command, cwd=home.path, env=environment, stdout=subprocess.PIPE, stderr=stderr, check=True
        )
        return f"{line}\n" + done.stdout.decode().replace(str(home.path), _TUTORIAL_FOLDER)

    def example(found):
        return "\n".join(run(line) for line in found[0].splitlines() if line.startswith(("$ moorage ", "$ rm ")))

    home.add_samples()
    return _EXAMPLE.sub(example, page.read_text(encoding="utf-8"))


def timeless(text):
    """Without ages and deadlines, which change, and the spacing that follows an age's width."""
    text = re.sub(r"before \d{4}-\d\d-\d\d", "before a date", text)
    return re.sub(r" +(now|\d+[mhdy]|AGE)\b", " age", text)


if __name__ == "__main__":
    for name, pieces in reference.PAGES.items():
        (ROOT / "docs" / name).write_text("\n".join(pieces()), encoding="utf-8")
    for each in PAGES:
        with tempfile.TemporaryDirectory() as scratch:
            each.write_text(with_fresh_output(each, Home(Path(scratch, "home"))), encoding="utf-8")
