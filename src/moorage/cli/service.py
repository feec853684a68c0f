import click

from moorage.cli import common, terminal
from moorage.core.errors import Refused, Unproven
from moorage.core.text import size, terminal_safe
from moorage.platform.config import CAPTURE_IS_OFF, Config
from moorage.services import background_service as managing
from moorage.services.background_service import Status


@click.group()
def service() -> None:
    """Run `moorage serve` in the background from login on, as a systemd user unit or a launchd agent."""


@service.command()
@common.store_option
@common.json_option
def install(as_json: bool) -> None:
    """Install and start it. Run this again after you move Moorage or an agent's folder."""
    chosen = common.settings()
    _report(managing.install(chosen), chosen, as_json)


@service.command()
@common.store_option
@common.json_option
def status(as_json: bool) -> None:
    """Say whether it is installed and running. If that cannot be told, the exit status is 4."""
    chosen = common.settings()
    _report(managing.status(chosen), chosen, as_json)


@service.command()
@click.option("--purge", is_flag=True, help="Also remove all history and the token. Worktrees and saved work stay.")
@click.option("-y", "--yes", is_flag=True, help="Do not ask.")
@common.store_option
@common.json_option
def uninstall(purge: bool, yes: bool, as_json: bool) -> None:
    """Stop it and remove its unit. History stays, unless you pass --purge."""
    from moorage.services import purge as purging

    chosen = _installed_store(common.settings())
    doomed, spared = purging.survey(chosen) if purge else ({}, [])
    if doomed:
        listed = [f"  {_shown(path)}  {size(length)}" for path, length in doomed.items()]
        terminal.note("\n".join(["To remove for good:", *listed]))
        if not yes:
            common.confirm("Remove these?")
    unit = managing.uninstall()
    removed = purging.purge(chosen, list(doomed)) if doomed else []
    if as_json:
        kept = spared if purge else [managing.store_name(chosen)]
        terminal.emit({"unit": unit and str(unit), "removed": list(map(str, removed)), "kept": kept})
        return
    lines = [f"Stopped the service, and removed {_shown(unit)}." if unit else "No service was installed."]
    if purge:
        lines += [f"Removed {_shown(path)}" for path in removed] + [f"Kept {_shown(path)}" for path in spared]
        lines.append("The agents' own files were not touched, and the next command that syncs reads them again.")
    elif chosen.has_store:
        lines.append(f"Your history is still in {_shown(managing.store_name(chosen))}.")
    terminal.say(*map(terminal_safe, lines))


def _installed_store(asked: Config) -> Config:
    installed = managing.as_installed(asked)
    if asked.named_store and asked.absolute_store != installed.absolute_store:
        hint = "Nothing was changed. Leave out --store and MOORAGE_STORE."
        raise Refused(f"the service keeps another store, {managing.store_name(installed)}", hint=hint)
    return installed


def _report(found: Status, chosen: Config, as_json: bool) -> None:
    if as_json:
        terminal.emit(found)
    else:
        terminal.say(*map(terminal_safe, _lines(found, managing.as_installed(chosen))))
    if found.running is None:
        raise Unproven(f"could not tell whether the service is running: {found.why}")


def _lines(found: Status, chosen: Config) -> list[str]:
    running = {True: "running", False: "not running", None: "could not tell whether it is running"}[found.running]
    lines = [f"Service  installed as {_shown(found.unit)}; {running}" if found.installed else "Service  not installed"]
    lines += [f"         {found.why}"] * bool(found.why and found.running is False)
    lines.append(f"Server   {found.server}")
    if not chosen.has_store:
        lines.append(f"History  none yet; it will be in {_shown(found.store)}")
    else:
        lines.append(f"History  every prompt, reply and tool output that was captured, in {_shown(found.store)}")
    history = chosen.settings.history
    limits = [f"for {history.retention_days:g} days"] * bool(history.retention_days)
    limits += [f"up to {size(history.size_limit)}"] * bool(history.size_limit)
    lines.append(f"Kept     {' and '.join(limits) or 'for ever'}, unencrypted")
    lines += [f"Capture  off: {CAPTURE_IS_OFF}"] * (not found.history_enabled)
    return lines + [f"Log      {_shown(found.log)}"] * found.installed


def _shown(path: object) -> str:
    return terminal.home_relative(str(path))
