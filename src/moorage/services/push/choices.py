"""What is pushed to which team's store: what the user names now, or else has set or chosen before."""

from moorage.core.errors import InvalidInput, NotFound
from moorage.platform.config import Config
from moorage.services.push import push, targets
from moorage.store import erased_totals, push_source
from moorage.store.database import Database
from moorage.store.push_source import Projects


def projects_to_push(local: Database, config: Config, url: str, project_names: list[str]) -> Projects:
    settings = config.settings.push
    if not project_names and url == settings.url and (settings.all or settings.projects):
        return settings.selected_projects
    with local.read() as transaction:
        matches = push.resolve_projects(transaction, project_names)
        last_pushed = push_source.teams(transaction)
        for name in project_names:
            if not matches[name] and erased_totals.anonymous_sessions(transaction, [name]):
                matches[name] = (name,)  # all of its sessions are erased, but their tokens still count
    if unknown := [name for name, projects in matches.items() if not projects]:
        raise NotFound(f"no project is called {unknown[0]!r}", hint="`moorage cost --by project` lists them.")
    if project_names:
        return sorted({project for projects in matches.values() for project in projects})
    target = targets.url_to_save(url)
    if target not in last_pushed:
        raise InvalidInput("nothing is chosen to push", hint="Give --project NAME for each project, or --all.")
    return last_pushed[target]


def forget_team(local: Database, url: str) -> None:
    """Stop sending erasures to a team's store."""
    with local.write() as transaction:
        if not push_source.forget_team(transaction, url):
            known = ", ".join(push_source.teams(transaction)) or "none"
            raise NotFound(f"nothing was pushed to {url}", hint=f"The stores that were pushed to: {known}.")
