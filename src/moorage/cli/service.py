"""The `moorage service` commands."""

import click

from moorage.cli import common, terminal
from moorage.core.errors import Refused, Unproven
from moorage.core.text import size, terminal_safe
from moorage.platform.config import CAPTURE_IS_OFF, Config
from moorage.services import background_service
from moorage.services.background_service import Status


@click.group("service")
def service_command() -> None:
    """Run `moorage serve` in the background whenever you log in.

    The service is a systemd user unit on Linux, a launchd agent on macOS, and a startup app on Windows.
    """


@service_command.command()
@common.store_option
@common.json_option
def install(as_json: bool) -> None:
    """Install and start the service.

    Run this again after you move Moorage or an agent's folder.
    """
    config = common.load_config()
    _report_status(background_service.install(config), config, as_json)


@service_command.command("status")
@common.store_option
@common.json_option
def show_status(as_json: bool) -> None:
    """Show whether the service is installed and running.

    If that cannot be determined, the exit status is 4.
    """
    config = common.load_config()
    _report_status(background_service.status(config), config, as_json)


@service_command.command()
@click.option(
    "--purge",
    "should_purge",
    is_flag=True,
    help="Also remove all stored history and the API token. Worktrees and saved work are not removed.",
)
@click.option("-y", "--yes", is_flag=True, help="Do not ask for confirmation.")
@common.store_option
@common.json_option
def uninstall(should_purge: bool, yes: bool, as_json: bool) -> None:
    """Stop and remove the service.

    Your history is not removed unless you pass --purge.
    """
    from moorage.services import purge

    config = _installed_store(common.load_config())
    to_remove, spared = purge.survey(config) if should_purge else ({}, [])
    if to_remove:
        listing = [f"  {_display_path(path)}  {size(byte_count)}" for path, byte_count in to_remove.items()]
        terminal.note("\n".join(["To remove for good:", *listing]))
        if not yes:
            common.confirm("Remove these?")
    unit = background_service.uninstall()
    removed = purge.purge(config, list(to_remove)) if to_remove else []
    if as_json:
        remaining = spared if should_purge else [background_service.store_name(config)]
        terminal.print_json({"unit": unit and str(unit), "removed": list(map(str, removed)), "kept": remaining})
        return
    lines = [f"Stopped the service, and removed {_display_path(unit)}." if unit else "No service was installed."]
    if should_purge:
        lines += [f"Removed {_display_path(path)}" for path in removed] + [
            f"Kept {_display_path(path)}" for path in spared
        ]
        lines.append("The agents' own files were not touched, and the next command that syncs reads them again.")
    elif config.has_store:
        lines.append(f"Your history is still in {_display_path(background_service.store_name(config))}.")
    terminal.say(*map(terminal_safe, lines))


def _installed_store(requested: Config) -> Config:
    """Return the configuration that the service was installed with. Refuse if the user named a different store."""
    installed = background_service.as_installed(requested)
    if requested.named_store and requested.absolute_store != installed.absolute_store:
        hint = "Nothing was changed. Leave out --store and MOORAGE_STORE."
        raise Refused(f"the service keeps another store, {background_service.store_name(installed)}", hint=hint)
    return installed


def _report_status(status: Status, config: Config, as_json: bool) -> None:
    if as_json:
        terminal.print_json(status)
    else:
        terminal.say(*map(terminal_safe, _status_lines(status, background_service.as_installed(config))))
    if status.running is None:
        raise Unproven(f"could not tell whether the service is running: {status.why}")


def _status_lines(status: Status, config: Config) -> list[str]:
    running = {True: "running", False: "not running", None: "could not tell whether it is running"}[status.running]
    lines = [
        f"Service  installed as {_display_path(status.unit)}; {running}"
        if status.installed
        else "Service  not installed"
    ]
    if status.why and status.running is False:
        lines.append(f"         {status.why}")
    lines.append(f"Server   {status.server}")
    if not config.has_store:
        lines.append(f"History  none yet; it will be in {_display_path(status.store)}")
    else:
        lines.append(
            f"History  every prompt, reply and tool output that was captured, in {_display_path(status.store)}"
        )
    history = config.settings.history
    limits = []
    if history.retention_days:
        limits.append(f"for {history.retention_days:g} days")
    if history.size_limit:
        limits.append(f"up to {size(history.size_limit)}")
    lines.append(f"Kept     {' and '.join(limits) or 'for ever'}, unencrypted")
    if not status.history_enabled:
        lines.append(f"Capture  off: {CAPTURE_IS_OFF}")
    if status.installed:
        lines.append(f"Log      {_display_path(status.log)}")
    return lines


def _display_path(path: object) -> str:
    return terminal.home_relative(str(path))
