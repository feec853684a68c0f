import time
from contextlib import closing

import click

from moorage import store
from moorage.cli import common, terminal
from moorage.core.errors import InvalidInput, NotFound, StorageError
from moorage.core.text import count, one_line
from moorage.platform.config import Config, user_name
from moorage.services.push import push as pushing
from moorage.services.push import targets
from moorage.store import erased_totals
from moorage.store import push_source as remembered
from moorage.store.database import Database
from moorage.store.push_source import Projects

_OUTAGE_SECONDS = 60


@click.command()
@click.argument("url", required=False)
@click.option(
    "--project", "typed", multiple=True, metavar="NAME", help="Its name, or any folder in it; can be repeated."
)
@click.option("--all", "everything", is_flag=True, help="Every session, of any project or none.")
@click.option("--redact/--no-redact", default=None, help="Mask likely credentials in the copy.  [default: redact]")
@click.option("--forget", is_flag=True, help="Push nothing, and stop sending erasures to URL. Its copies stay.")
@common.reading_options
@common.json_option
def push(
    url: str | None, typed: tuple[str, ...], everything: bool, redact: bool | None, forget: bool, as_json: bool
) -> None:
    """Copy projects' sessions to a team's PostgreSQL store, under your name and this machine's.

    Only what is new is sent, and what you have erased is erased there. With no URL or no project, those under [push] in
    config.toml apply, or else the projects that were last pushed there.
    """
    chosen = common.settings()
    if not (url := url or chosen.settings.push.url) or (typed and everything):
        raise click.UsageError("Give a URL, such as postgresql://host/team, and either --project NAME or --all.")
    with common.opened(chosen) as local:
        if forget:
            return _forget(local, targets.remembered_as(url))
        projects = None if everything else _projects(local, chosen, url, list(typed))
        is_configured = url == chosen.settings.push.url
        choice = pushing.Choice(
            user_name(chosen), projects, chosen.settings.push.redact or not is_configured if redact is None else redact
        )
        with closing(store.connect(url)) as team:
            report = _through_outages(local, team, url, choice)
    if as_json:
        figures = {"sessions": len(report.sessions), "entries": report.entries, "erased": report.erased}
        return terminal.emit(figures | {"withheld": report.withheld, "redacted": choice.redacts, "user": choice.user})
    return terminal.say(one_line(_summary(report, choice, team.name)))


def _projects(local: Database, chosen: Config, url: str, typed: list[str]) -> Projects:
    settings = chosen.settings.push
    if not typed and url == settings.url and (settings.all or settings.projects):
        return settings.selected_projects
    with local.read() as transaction:
        found, earlier = pushing.chosen_projects(transaction, typed), remembered.teams(transaction)
        for name in (
            name for name in typed if not found[name] and erased_totals.anonymous_sessions(transaction, [name])
        ):
            found[name] = (name,)  # all of its sessions are erased, but their tokens count
    if unknown := [name for name, projects in found.items() if not projects]:
        raise NotFound(f"no project is called {unknown[0]!r}", hint="`moorage cost --by project` lists them.")
    if typed:
        return sorted({project for projects in found.values() for project in projects})
    if (name := targets.remembered_as(url)) not in earlier:
        raise InvalidInput("nothing is chosen to push", hint="Give --project NAME for each project, or --all.")
    return earlier[name]


def _through_outages(local: Database, team: Database, url: str, choice: pushing.Choice) -> pushing.Report:
    report, line, since = pushing.Report(), terminal.ProgressLine("Pushing", "sessions"), None
    while True:
        landed = report.entries
        try:
            pushing.push(local, team, targets.remembered_as(url), choice, report, line.show)
            return report
        except StorageError as error:
            if since is None or report.entries > landed:
                line.clear()
                terminal.note(f"moorage: {error.message}; trying again for up to {_OUTAGE_SECONDS} s")
                since = time.monotonic()
            if time.monotonic() - since > _OUTAGE_SECONDS:
                raise StorageError(error.message, hint="What has landed stays. Push again to go on.") from error
            time.sleep(0.5)
        finally:
            line.clear()


def _forget(local: Database, url: str) -> None:
    with local.write() as transaction:
        if not remembered.forget_team(transaction, url):
            known = ", ".join(remembered.teams(transaction)) or "none"
            raise NotFound(f"nothing was pushed to {url}", hint=f"The stores that were pushed to: {known}.")
    terminal.say(one_line(f"Erasures no longer go to {url}. Its copies stay."))


def _summary(report: pushing.Report, choice: pushing.Choice, name: str) -> str:
    sent = f"{count(report.entries, 'entry', 'entries')} in {count(len(report.sessions), 'session')}"
    how = f"as {choice.user}, {'redacted' if choice.redacts else 'not redacted'}"
    text = f"Pushed {sent} to {name}, {how}." if report.sessions else f"Nothing new for {name}."
    text += f" Erased {count(report.erased, 'copy', 'copies')} there." * bool(report.erased)
    return text + f" Left out {count(report.withheld, 'session')}, erased there." * bool(report.withheld)
