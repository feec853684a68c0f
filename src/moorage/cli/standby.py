"""The standby process, which `moorage serve` starts. It runs quick commands for other processes, with no start-up.

A caller may be confined, as in an agent's sandbox, and this process is not. So it keeps its own environment, uses only
its own store, and declines whatever would start a program in the caller's folder.
"""

import os
import sys
import time
from contextlib import ExitStack, suppress
from importlib import import_module
from itertools import pairwise

from moorage.agents import AGENTS
from moorage.cli import STANDBY_COMMANDS, run_here
from moorage.platform import local_sockets, paths
from moorage.platform.standby_client import SOCKET_NAME

assert sys.platform != "win32"  # this program is never started there

from moorage.platform.standby import ForkServer, Request  # noqa: E402

_DECLINED_OPTIONS = ("--store", "--commit", "--by=commit", "--by=branch")
# These are taken from the caller, because they only change how things are shown.
_DISPLAY_VARIABLES = ("TERM", "NO_COLOR", "COLUMNS", "LINES", "TZ")
# These, and the agents' own, say where things are. A caller that has other values runs its command itself.
_PLACE_VARIABLES = ("HOME", "XDG_CONFIG_HOME", "XDG_DATA_HOME", "XDG_CACHE_HOME", "OSTYPE", "PYTHONPATH")
_PLACE_PREFIXES = ("MOORAGE_", "PG", "HF_")
_LATE_IMPORTS = (
    *("moorage.cli.program", "moorage.cli.prompt_hook", "moorage.query.recall", "moorage.mcp.token_budget"),
    *("moorage.ingest.importer", "moorage.services.budgets", "moorage.runs.activity", "moorage.core.redaction"),
    *("moorage.store.schema", "moorage.store.scrub", "moorage.store.sqlite", "moorage.store.feed_limit"),
    *("moorage.indexes.words", "moorage.indexes.tool_calls", "moorage.indexes.ledger", "moorage.indexes.vectors"),
    *("moorage.ingest.erased_files", "concurrent.futures.thread", "tempfile"),
    *("rich.cells", "shutil", "tomllib", "encodings.ascii"),
)


def can_run(request: Request) -> bool:
    arguments = request.arguments
    words = [*arguments, *(f"{word}={value}" for word, value in pairwise(arguments))]
    if not arguments or arguments[0] not in STANDBY_COMMANDS:
        return False
    if any(word.startswith(_DECLINED_OPTIONS) for word in words):
        return False
    names = {*_PLACE_VARIABLES, *(name for agent in AGENTS.values() for name in agent.variables())}
    names |= {name for name in (*os.environ, *request.environment) if name.startswith(_PLACE_PREFIXES)}
    return all(os.environ.get(name, "") == request.environment.get(name, "") for name in names)


def run(request: Request) -> None:
    for name in _DISPLAY_VARIABLES:
        os.environ.pop(name, None)
    os.environ.update({name: value for name, value in request.environment.items() if name in _DISPLAY_VARIABLES})
    time.tzset()
    sys.argv = ["moorage", *request.arguments]
    run_here()


def _load_code() -> None:
    from moorage.core import codec
    from moorage.ingest.path_owners import side_file_rules

    for module in (*(f"moorage.cli.{command}" for command in STANDBY_COMMANDS), *_LATE_IMPORTS):
        import_module(module)
    for agent in AGENTS.values():
        _ = agent.parser
    side_file_rules()
    codec.zstd()


def _change_times(files: list[str]) -> list[int] | None:
    with suppress(OSError):
        return [os.stat(file).st_ctime_ns for file in files]
    return None


def main() -> None:
    _load_code()
    # Installing a package, such as an agent's plugin, changes a folder on the path.
    files = [module.__file__ or "" for name, module in sys.modules.items() if name.startswith("moorage")]
    files += filter(os.path.isdir, sys.path)
    loaded = _change_times(files)
    with ExitStack() as stack:
        try:
            listener = stack.enter_context(local_sockets.listening(paths.moorage_folders()[0] / SOCKET_NAME))
        except OSError:  # commands then run in their own processes, as they do without a server
            sys.exit(1)
        ForkServer(listener, can_run, run).serve(is_outdated=lambda: _change_times(files) != loaded)


if __name__ == "__main__":
    main()
