"""The `moorage members` commands."""

from collections.abc import Iterator
from contextlib import closing, contextmanager

import click
from msgspec.structs import asdict

from moorage import store
from moorage.cli import common, terminal
from moorage.cli.terminal import Column
from moorage.core.errors import InvalidInput
from moorage.core.text import one_line
from moorage.indexes import words
from moorage.store import members
from moorage.store.database import Database
from moorage.store.members import Member


@click.group("members")
def members_command() -> None:
    """Choose who may use a team's PostgreSQL store.

    PostgreSQL itself then lets each member write and erase only their own sessions, and read only those and the
    projects that they are given. Run these commands as the role that owns the store, which no rule binds.
    """


@members_command.command("add")
@click.argument("name")
@click.option(
    "--project",
    "projects",
    multiple=True,
    metavar="NAME",
    help="Let them read every project whose path or remote is NAME, or ends in /NAME. It can be repeated.",
)
@click.option("--all-projects", is_flag=True, help="Let them read every session.")
@click.option("--role", metavar="ROLE", help="The database role that they connect as.  [default: NAME]")
@common.store_option
@common.json_option
def add_member(name: str, projects: tuple[str, ...], all_projects: bool, role: str | None, as_json: bool) -> None:
    """Add a member, or replace the projects of one.

    NAME is the user that they push as. The first use sets up row-level security, and from then on only members and the
    owner can use the store. If the role does not exist, it is created, and its password is printed once.
    """
    if projects and all_projects:
        raise click.UsageError("Give either --project or --all-projects.")
    names = sorted({project.rstrip("/") for project in projects})
    if not all(project and project.isprintable() for project in names):
        raise click.UsageError("A project's name cannot be empty, or have characters that are not printable.")
    with _team_store(create=True) as database:
        from moorage.store.postgres import team_roles

        with database.read() as transaction:
            known = {member.name: member.role for member in members.everyone(transaction)}
        member = Member(name, role or known.get(name, name), None if all_projects else names)
        words.catch_up(database)  # members can index only their own entries
        password = team_roles.add(database, member)
    if as_json:
        return terminal.print_json(asdict(member) | {"password": password})
    terminal.say(one_line(f"{name} can write their own sessions, and read {_projects(member)}."))
    if password:
        terminal.say(one_line(f"Created the role {member.role}. Its password is shown only now: {password}"))
    return None


@members_command.command("remove")
@click.argument("name")
@common.store_option
@common.json_option
def remove_member(name: str, as_json: bool) -> None:
    """Take away a member's access. Their sessions and their role stay."""
    with _team_store(create=False) as database:
        from moorage.store.postgres import team_roles

        member = team_roles.remove(database, name)
    if as_json:
        return terminal.print_json(asdict(member))
    return terminal.say(one_line(f"{name} is no longer a member. `moorage erase-user` would erase their sessions."))


@members_command.command("list")
@common.store_option
@common.json_option
def list_members(as_json: bool) -> None:
    """List the members and their projects. A member sees only their own row."""
    with _team_store(create=False) as database, database.read() as transaction:
        everyone = members.everyone(transaction)
    if as_json:
        return terminal.print_json({"members": list(map(asdict, everyone))})
    if not everyone:
        return terminal.say("The store has no members. `moorage members add` makes the first.")
    rows = [[one_line(text) for text in (member.name, member.role, _projects(member))] for member in everyone]
    return terminal.say(*terminal.table([Column("MEMBER"), Column("ROLE"), Column("READS")], rows))


@contextmanager
def _team_store(*, create: bool) -> Iterator[Database]:
    target = common.load_config().store
    if "://" not in target:
        raise InvalidInput("only a PostgreSQL store has members", hint="Name the team's store with --store URL.")
    with closing(store.connect(target, create=create)) as database:
        yield database


def _projects(member: Member) -> str:
    return "every project" if member.projects is None else ", ".join(member.projects) or "no project"
