"""Installing, probing and removing the service. What the manager will not confirm is never reported as so."""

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
from moorage.platform import config, service_units
from moorage.platform.config import Config
from moorage.platform.files import make_folder, replace_file
from moorage.platform.service_manager import ServiceManagerError, probe, start, stop, systemctl
from moorage.platform.service_units import UNIT
from moorage.services import server_address
from moorage.store.database import JobLocked, refuse_to_wait

_START_SECONDS = 15
_PATHS = ("MOORAGE_HOME", "MOORAGE_TMUX_SOCKET", "XDG_CONFIG_HOME", "XDG_DATA_HOME")


class Status(Struct, rename="camel"):
    installed: bool
    unit: str
    running: bool | None  # None: could not tell
    why: str | None
    url: str | None
    server: str  # in words
    store: str
    history_enabled: bool
    log: str


def install(chosen: Config) -> Status:
    file, before = service_units.unit_file(), status(chosen)
    if before.url and not before.running:
        raise Refused(f"a server is running already, at {before.url}", hint="Stop it, and install again.")
    command = [sys.executable, "-P", "-m", "moorage", "serve"]
    if service_units.is_launchd():
        text = service_units.for_launchd(command, _variables(chosen), chosen.home / "server.log")
    else:
        text = service_units.for_systemd(command, _variables(chosen))
    try:
        probe()
    except ServiceManagerError as silence:
        hint = "Nothing was installed. Run `moorage serve` under a supervisor of your own, or `moorage sync` from cron."
        raise MoorageError(f"could not reach the service manager: {silence}", hint=hint) from None
    for folder in (chosen.home, file.parent):
        make_folder(folder)
    replace_file(file, [text])
    try:
        start(file)
    except ServiceManagerError as silence:
        hint = "See `moorage service status`; `moorage service uninstall` removes the file."
        raise MoorageError(f"wrote {file}, but could not start it: {silence}", hint=hint) from None
    deadline = time.monotonic() + _START_SECONDS
    while not ((now := status(chosen)).running and now.url) and now.running is not None:
        if time.monotonic() > deadline:
            raise MoorageError(f"installed {file}, but the server did not come up", hint=f"See why in: {now.log}")
        time.sleep(0.1)
    return now


def status(chosen: Config) -> Status:
    file = service_units.unit_file()
    running: bool | None = False
    why = None
    if is_installed := file.exists():
        chosen = as_installed(chosen)
        try:
            running, why = probe()
        except ServiceManagerError as silence:
            running, why = None, str(silence)
    log = str(chosen.home / "server.log") if service_units.is_launchd() else f"journalctl --user -u {UNIT}"
    return Status(
        is_installed, str(file), running, why, *server_of(chosen), store_name(chosen), chosen.history_enabled, log
    )


def uninstall() -> Path | None:
    """Returns the file that was removed. It stays unless the service is proven to have stopped."""
    if not (file := service_units.unit_file()).exists():
        return None
    try:
        stop()
        if probe()[0]:
            raise ServiceManagerError("it is still running")
    except ServiceManagerError as silence:
        hint = f"Nothing was removed. Stop it, and try again; or if it never ran, remove {file}."
        raise Unproven(f"could not tell that the service has stopped: {silence}", hint=hint) from None
    file.unlink()
    if not service_units.is_launchd():
        with suppress(ServiceManagerError):
            systemctl("daemon-reload")
    return file


def as_installed(chosen: Config) -> Config:
    """The settings that the service runs with, which need not be this shell's."""
    try:
        variables = service_units.variables_in(service_units.unit_file().read_bytes())
    except (OSError, ValueError, ExpatError):
        return chosen
    if (home := variables.get("MOORAGE_HOME")) and Path(home) != chosen.home:
        chosen = config.load_from(Path(home), Path(home))
    return replace(chosen, named_store=variables.get("MOORAGE_STORE"))


def store_name(chosen: Config) -> str:
    """Without a password."""
    return re.sub(r"(?<=://).*@|[?&]password=[^&]*", "", chosen.store) if "://" in chosen.store else chosen.store


def server_of(chosen: Config, key: str = "url") -> tuple[str | None, str]:
    """The URL of the store's server, whoever started it, and that in words."""
    try:
        with closing(store.connect(chosen.store, create=False)) as database:
            try:
                with database.job_lock("serve", refuse_to_wait):
                    return None, "none"
            except JobLocked:
                url = server_address.published(chosen.home, database, key)
                return url, url or "running, at an address that is not known yet"
    except NotFound:
        return None, "none"
    except MoorageError as error:
        return None, f"could not tell: {error.message}"


def _variables(chosen: Config) -> dict[str, str]:
    """A service does not get the shell's, and these say where things are. Syncing a host can need the ssh agent."""
    names = [*_PATHS, "SSH_AUTH_SOCK", *(name for agent in AGENTS.values() for name in agent.variables())]
    found = {name: os.path.abspath(os.path.expanduser(os.environ[name])) for name in names if os.environ.get(name)}
    if chosen.named_store:
        found["MOORAGE_STORE"] = chosen.absolute_store
    return found | {"PATH": os.pathsep.join(filter(os.path.isabs, os.get_exec_path()))}
