"""Asking another machine which repositories its sessions' folders are in."""

import os
import shlex

from moorage.core.codec import replace_surrogates
from moorage.core.model import Checkout
from moorage.indexes import projects
from moorage.indexes.remotes import in_config
from moorage.ingest.ssh.shell import Shell
from moorage.store.database import Database
from moorage.store.projects import note_checkout, unexamined

# This script executes nothing that a repository's settings name.
_FIND_REPOSITORY = """for folder in {folders}; do
  common=$(git -C "$folder" rev-parse --path-format=absolute --git-common-dir 2>/dev/null) &&
    [ -f "$common/config" ] && printf '%s\\n' "$common" && head -c 65536 "$common/config" && break
done </dev/null"""


def examine(database: Database, shell: Shell, machine: str) -> None:
    """Record the repository of each of the machine's folders that has none yet.

    A folder that no longer exists is looked for under the repository that its name suggests.
    """
    with database.read() as transaction:
        folders = [(folder.cwd, folder.checkout) for folder in unexamined(transaction) if folder.machine == machine]
    checkouts = {}
    for cwd, guess in folders:
        answer = shell.ask(_FIND_REPOSITORY.format(folders=shlex.join([cwd, guess]))) if cwd.startswith("/") else b""
        common, _, settings = replace_surrogates(os.fsdecode(answer)).partition("\n")
        if common.startswith("/") and "/modules/" not in common:
            checkouts[cwd] = Checkout(common.removesuffix("/.git").removesuffix("/.bare"), in_config(settings) or "")
    if checkouts:
        with database.write() as transaction:
            transaction.lock("import")
            for cwd, checkout in checkouts.items():
                note_checkout(transaction, machine, cwd, checkout)
            projects.update_projects(transaction)
