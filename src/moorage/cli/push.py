"""The `moorage push` command."""

import time
from contextlib import closing

import click

from moorage import store
from moorage.cli import common, terminal
from moorage.core.errors import StorageError
from moorage.core.text import count, one_line
from moorage.platform.config import user_name
from moorage.services.push import choices, push, targets
from moorage.store.database import Database

_OUTAGE_SECONDS = 60


@click.command("push")
@click.argument("url", required=False)
@click.option(
    "--project",
    "project_names",
    multiple=True,
    metavar="NAME",
    help="Push this project. Give its name or any folder in it. This option can be repeated.",
)
@click.option(
    "--all", "everything", is_flag=True, help="Push every session, including those that belong to no project."
)
@click.option(
    "--redact/--no-redact",
    default=None,
    help="Choose whether to mask likely credentials in the copies.  [default: redact]",
)
@click.option(
    "--forget",
    is_flag=True,
    help="Push nothing, and stop sending your erasures to URL. The copies that are already there remain.",
)
@common.reading_options
@common.json_option
def push_command(
    url: str | None, project_names: tuple[str, ...], everything: bool, redact: bool | None, forget: bool, as_json: bool
) -> None:
    """Copy the sessions of chosen projects to a team's PostgreSQL store.

    The copies are labelled with your user name and this machine's name. Only new history is sent, and sessions that you
    have erased here are erased there too.

    If you give no URL or no project, the ones under [push] in config.toml are used. If no project is set there either,
    the projects that you last pushed to that URL are used.
    """
    config = common.load_config()
    url = url or config.settings.push.url
    if not url or (project_names and everything):
        raise click.UsageError("Give a URL, such as postgresql://host/team, and either --project NAME or --all.")
    with common.open_store(config) as local:
        if forget:
            return _forget(local, targets.url_to_save(url))
        projects = None if everything else choices.projects_to_push(local, config, url, list(project_names))
        if redact is None:  # the setting applies only to the configured URL
            redact = config.settings.push.redact or url != config.settings.push.url
        choice = push.PushOptions(user_name(config), projects, redact)
        with closing(store.connect(url)) as team:
            report = _push_with_retries(local, team, url, choice)
    if as_json:
        figures = {"sessions": len(report.sessions), "entries": report.entries, "erased": report.erased}
        return terminal.print_json(
            figures | {"withheld": report.withheld, "redacted": choice.redacts, "user": choice.user}
        )
    return terminal.say(one_line(_summary(report, choice, team.name)))


def _push_with_retries(local: Database, team: Database, url: str, choice: push.PushOptions) -> push.Report:
    """Push, retrying after storage errors until `_OUTAGE_SECONDS` pass without any progress."""
    report = push.Report()
    progress = terminal.ProgressLine("Pushing", "sessions")
    outage_start = None
    while True:
        entries_before = report.entries
        try:
            push.push(local, team, targets.url_to_save(url), choice, report, progress.show)
            return report
        except StorageError as error:
            if outage_start is None or report.entries > entries_before:
                progress.clear()
                terminal.note(f"moorage: {error.message}; trying again for up to {_OUTAGE_SECONDS} s")
                outage_start = time.monotonic()
            if time.monotonic() - outage_start > _OUTAGE_SECONDS:
                raise StorageError(error.message, hint="What has landed stays. Push again to go on.") from error
            time.sleep(0.5)
        finally:
            progress.clear()


def _forget(local: Database, url: str) -> None:
    choices.forget_team(local, url)
    terminal.say(one_line(f"Erasures no longer go to {url}. Its copies stay."))


def _summary(report: push.Report, choice: push.PushOptions, name: str) -> str:
    sent = f"{count(report.entries, 'entry', 'entries')} in {count(len(report.sessions), 'session')}"
    how = f"as {choice.user}, {'redacted' if choice.redacts else 'not redacted'}"
    text = f"Pushed {sent} to {name}, {how}." if report.sessions else f"Nothing new for {name}."
    if report.erased:
        text += f" Erased {count(report.erased, 'copy', 'copies')} there."
    if report.withheld:
        text += f" Left out {count(report.withheld, 'session')}, erased there."
    return text
