"""Runs every benchmark, or those that are named, and puts their tables in docs/benchmarks.md."""

import re
import subprocess
import sys

from benchmarks.harness import ROOT

NAMES = (
    "history",
    "sessions",
    "scale",
    "library",
    "langgraph",
    "postgres",
    "erasure",
    "tenants",
    "runs",
    "server",
    "screens",
    "proxy",
    "recall",
    "code",
)
PAGE = ROOT / "docs/benchmarks.md"
_TABLE = re.compile(r"(?:^\|.*\n)+", re.MULTILINE)


def with_tables(page, name, printed):
    """A benchmark's section is the one that has its command."""
    sections, tables = re.split("(?m)^(?=## )", page), _TABLE.findall(printed)
    [at] = [at for at, section in enumerate(sections) if f"\nscripts/benchmark {name}\n" in section]
    if len(tables) != len(_TABLE.findall(sections[at])):
        sys.exit(f"{name} printed {len(tables)} tables, and its section has another number.")
    sections[at] = _TABLE.sub(lambda old: tables.pop(0), sections[at])
    return "".join(sections)


if __name__ == "__main__":
    for each in sys.argv[1:] or NAMES:
        said = subprocess.run([ROOT / "scripts/benchmark", each], stdout=subprocess.PIPE, text=True, check=True).stdout
        print(said, flush=True)
        PAGE.write_text(with_tables(PAGE.read_text("utf-8"), each, said), "utf-8")
