"""Installing, checking and removing the background service. Only what the service manager confirms is reported."""

import os
import re
import sys
import time
from contextlib import closing, suppress
from pathlib import Path
from xml.parsers.expat import ExpatError

from msgspec import Struct
from msgspec.structs import replace

from moorage import store
from moorage.agents import AGENTS
from moorage.core.errors import MoorageError, NotFound, Refused, Unproven
from moorage.platform import service_units
from moorage.platform.config import Config, load_from
from moorage.platform.files import make_folder, replace_file
from moorage.platform.service_manager import ServiceManagerError, probe, start, stop, systemctl
from moorage.platform.service_units import UNIT
from moorage.services import server_address
from moorage.store.database import JobLocked, refuse_to_wait

_START_SECONDS = 30
_PATH_VARIABLES = ("MOORAGE_HOME", "MOORAGE_TMUX_SOCKET", "XDG_CONFIG_HOME", "XDG_DATA_HOME")


class Status(Struct, rename="camel"):
    installed: bool
    unit: str
    running: bool | None  # None: could not tell
    why: str | None
    url: str | None
    server: str  # a description for the user
    store: str
    history_enabled: bool
    log: str


def install(config: Config) -> Status:
    """Write the unit file, start the service, and wait until its server is up."""
    file = service_units.unit_file()
    before = status(config)
    if before.url and not before.running:
        raise Refused(f"a server is running already, at {before.url}", hint="Stop it, and install again.")
    command = [sys.executable, "-P", "-m", "moorage", "serve"]
    text = service_units.for_this_system(command, _variables(config), config.home / "server.log")
    try:
        probe()
    except ServiceManagerError as error:
        hint = "Nothing was installed. Run `moorage serve` under a supervisor of your own, or `moorage sync` from cron."
        raise MoorageError(f"could not reach the service manager: {error}", hint=hint) from None
    for folder in (config.home, file.parent):
        make_folder(folder)
    replace_file(file, [text])
    try:
        start(file)
    except ServiceManagerError as error:
        hint = "See `moorage service status`; `moorage service uninstall` removes the file."
        raise MoorageError(f"wrote {file}, but could not start it: {error}", hint=hint) from None
    deadline = time.monotonic() + _START_SECONDS
    while True:
        current = status(config)
        if (current.running and current.url) or current.running is None:
            return current
        if time.monotonic() > deadline:
            raise MoorageError(f"installed {file}, but the server did not come up", hint=f"See why in: {current.log}")
        time.sleep(0.1)


def status(config: Config) -> Status:
    file = service_units.unit_file()
    running: bool | None = False
    why = None
    is_installed = file.exists()
    if is_installed:
        config = as_installed(config)
        try:
            running, why = probe()
        except ServiceManagerError as error:
            running, why = None, str(error)
    log = f"journalctl --user -u {UNIT}" if service_units.is_systemd() else str(config.home / "server.log")
    return Status(
        is_installed, str(file), running, why, *server_of(config), store_name(config), config.history_enabled, log
    )


def uninstall() -> Path | None:
    """Stop the service and remove its unit file. Return that file, or None if the service was not installed.

    The file stays unless the service is proven to have stopped.
    """
    file = service_units.unit_file()
    if not file.exists():
        return None
    try:
        stop()
        if probe()[0]:
            raise ServiceManagerError("it is still running")
    except ServiceManagerError as error:
        hint = f"Nothing was removed. Stop it, and try again; or if it never ran, remove {file}."
        raise Unproven(f"could not tell that the service has stopped: {error}", hint=hint) from None
    file.unlink()
    if service_units.is_systemd():
        with suppress(ServiceManagerError):
            systemctl("daemon-reload")
    return file


def as_installed(config: Config) -> Config:
    """Return the settings that the service runs with, which can differ from this shell's."""
    try:
        variables = service_units.variables_in(service_units.unit_file().read_bytes())
    except (OSError, ValueError, ExpatError):
        return config
    home = variables.get("MOORAGE_HOME")
    if home and Path(home) != config.home:
        config = load_from(Path(home), Path(home))
    return replace(config, named_store=variables.get("MOORAGE_STORE"))


def store_name(config: Config) -> str:
    """Return the store's path or URL, without any password."""
    return re.sub(r"(?<=://).*@|[?&]password=[^&]*", "", config.store) if "://" in config.store else config.store


def server_of(config: Config, key: str = "url") -> tuple[str | None, str]:
    """Return the URL of the store's server, whoever started it, and a description of it for the user."""
    try:
        with closing(store.connect(config.store, create=False)) as database:
            try:
                with database.job_lock("serve", refuse_to_wait):
                    return None, "none"
            except JobLocked:
                url = server_address.published(config.home, database, key)
                return url, url or "running, at an address that is not known yet"
    except NotFound:
        return None, "none"
    except MoorageError as error:
        return None, f"could not tell: {error.message}"


def _variables(config: Config) -> dict[str, str]:
    """Return the service's environment, since it does not inherit the shell's.

    Most of these variables say where things are. Syncing a host can also need the ssh agent.
    """
    names = [*_PATH_VARIABLES, *(name for agent in AGENTS.values() for name in agent.variables())]
    # macOS gives its own ssh agent a new socket at each login, and tells every service of it.
    if "com.apple.launchd" not in os.environ.get("SSH_AUTH_SOCK", ""):
        names.append("SSH_AUTH_SOCK")
    variables = {name: os.path.abspath(os.path.expanduser(os.environ[name])) for name in names if os.environ.get(name)}
    if config.named_store:
        variables["MOORAGE_STORE"] = config.absolute_store
    return variables | {"PATH": os.pathsep.join(filter(os.path.isabs, os.get_exec_path()))}
