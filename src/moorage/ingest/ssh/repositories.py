"""Asking another machine which repositories its sessions' folders are in."""

import os
import shlex

from moorage.core.codec import mend_text
from moorage.core.model import Checkout
from moorage.indexes import projects
from moorage.indexes.remotes import in_config
from moorage.ingest.ssh.shell import Shell
from moorage.store import projects as stored_projects
from moorage.store.database import Database

# This runs nothing that a repository's settings name.
_ASK = """for folder in {folders}; do
  common=$(git -C "$folder" rev-parse --path-format=absolute --git-common-dir 2>/dev/null) &&
    [ -f "$common/config" ] && printf '%s\\n' "$common" && head -c 65536 "$common/config" && break
done </dev/null"""


def examine(database: Database, shell: Shell, machine: str) -> None:
    """A folder that is gone is looked for under the repository that its name suggests."""
    with database.read() as transaction:
        wanted = [
            (each.cwd, each.checkout) for each in stored_projects.unexamined(transaction) if each.machine == machine
        ]
    found = {}
    for cwd, guess in wanted:
        answer = shell.ask(_ASK.format(folders=shlex.join([cwd, guess]))) if cwd.startswith("/") else b""
        common, _, settings = mend_text(os.fsdecode(answer)).partition("\n")
        if common.startswith("/") and "/modules/" not in common:
            found[cwd] = Checkout(common.removesuffix("/.git").removesuffix("/.bare"), in_config(settings) or "")
    if found:
        with database.write() as transaction:
            transaction.lock("import")
            for cwd, checkout in found.items():
                stored_projects.note_checkout(transaction, machine, cwd, checkout)
            projects.settle(transaction)
