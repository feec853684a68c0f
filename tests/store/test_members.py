"""A team's store enforces its own rules, on the commands and on plain SQL."""

import asyncio
import os
from contextlib import contextmanager, suppress

import psycopg
import pytest
from psycopg import errors

import moorage
from moorage.adapters.claude_agent import MoorageSessionStore
from moorage.adapters.openai_agents import MoorageSession
from moorage.cli.demo import SAMPLES
from tests.support.home import as_machine
from tests.support.messages import say, texts, user
from tests.support.traces import holds
from tests.support.transcripts import claude, prompt, reply, uuid

LARGE = "a large shared payload " * 1000


class Team:
    """Ann may read shop, and Bob billing. Each has pushed a session of both projects."""

    def __init__(self, home, url, monkeypatch):
        self.home, self.url, self.schema, self._monkeypatch = home, url, url.rpartition("=")[2], monkeypatch
        self.roles = {}

    def add(self, name, *options):
        self.roles.setdefault(name, f"{name}_{os.urandom(4).hex()}")
        return self.home.json("members", "add", name, "--role", self.roles[name], *options, "--store", self.url)

    def url_of(self, name):
        return self.url.replace("//test@", f"//{self.roles[name]}@")

    def become(self, name):
        self._monkeypatch.setenv("MOORAGE_HOME", str(self.home.path / name))
        self._monkeypatch.setenv("MOORAGE_USER", name)

    def push(self, name, sessions):
        self.become(name)
        self.home.remove_agents()
        for number, project in sessions.items():
            said = f"{name}secret{project} common"
            claude(
                self.home.claude, number, [prompt(number * 10, said, cwd=f"/w/{project}"), reply(number * 10 + 1, said)]
            )
        with as_machine(f"{name}-laptop"):
            self.home.run("push", self.url_of(name), "--all")

    def run(self, name, *arguments, **options):
        self.become(name)
        return self.home.run("--store", self.url_of(name), *arguments, **options)

    def sessions(self, name):
        return set(self.home.sessions("--store", self.url_of(name) if name else self.url))

    @contextmanager
    def sql(self, name):
        url = (self.url_of(name) if name else self.url).partition("?")[0]
        with psycopg.connect(url, options=f"-csearch_path={self.schema}", autocommit=True) as connection:
            yield connection

    def rows(self, name=None):
        with self.sql(name) as connection:
            names = connection.execute(
                "SELECT tablename FROM pg_tables WHERE schemaname = %s", [self.schema]
            ).fetchall()
            return {table: sorted(connection.execute(f"SELECT * FROM {table}"), key=repr) for (table,) in names}


@pytest.fixture
def team(home, target_on, monkeypatch):
    team = Team(home, target_on("postgres"), monkeypatch)
    assert len(team.add("ann", "--project", "shop")["password"]) == 32
    team.add("bob", "--project", "billing")
    team.push("ann", {1: "shop", 2: "billing"})
    team.push("bob", {3: "shop", 4: "billing"})
    for name in ("ann", "bob"):
        with moorage.open(team.url_of(name)) as store:
            store.create("notes").extend([user(f"{name}secretnotes"), user(LARGE)], key="first")
            store.shared.set("theme", f"{name}secrettheme" * 2000)
    return team


def test_a_member_reads_their_own_sessions_and_their_projects(team):
    assert team.sessions("ann") == {uuid(1), uuid(2), uuid(3), "notes"}
    assert team.sessions("bob") == {uuid(2), uuid(3), uuid(4), "notes"}
    found = team.run("ann", "search", "common").out
    assert "bobsecretshop" in found
    assert "bobsecretbilling" not in found
    assert "bobsecretshop" in team.run("ann", "show", uuid(3)).out
    team.run("ann", "show", uuid(4), status=1)
    team.run("ann", "export", uuid(3), "-o", team.home.path / "out.md")
    assert "bob" in team.run("ann", "cost", "--by", "user").out
    team.add("ann", "--all-projects")
    assert uuid(4) in team.sessions("ann")
    team.add("ann")
    assert team.sessions("ann") == {uuid(1), uuid(2), "notes"}
    assert "no project" in team.home.run("members", "list", "--store", team.url).out
    team.home.run("members", "remove", "ann", "--store", team.url)
    team.run("ann", "sessions", status=3)
    team.home.run("doctor", "--store", team.url)


def test_a_member_is_told_why_they_cannot_act_for_another_or_after_their_removal(team):
    with moorage.open(team.url_of("ann")) as store:
        with pytest.raises(moorage.InvalidInput, match="only as themself"):
            store.for_user("bob")
        team.home.run("members", "remove", "ann", "--store", team.url)
        with pytest.raises(moorage.Refused, match="can no longer use"):
            store.get("notes")


def test_a_members_follower_hears_that_they_were_erased(team):
    with moorage.open(team.url_of("ann")) as own, moorage.open(team.url) as whole:
        cursor = own.changes().cursor
        whole.erase_user("ann")
        assert [(change.kind, change.session_id) for change in own.changes(cursor)] == [("erasure", None)]


def test_a_member_changes_and_erases_only_their_own_sessions(team):
    before = team.rows()
    for command in (
        ["erase", uuid(3), "--yes", "--everyone"],
        ["rename", uuid(3), "Mine"],
        ["pin", uuid(3)],
        ["erase-user", "bob", "--yes"],
        ["members", "add", "ann", "--all-projects"],
        ["members", "remove", "bob"],
        ["sync"],
        ["doctor"],
        ["backup", team.home.path / "copy.db"],
        ["export", "--all"],
    ):
        team.run("ann", *command, status=3)
    team.become("bob")
    assert "pushes as ann" in team.home.run("push", team.url_of("ann"), "--all", status=3).err
    assert team.rows() | {"members": None} == before | {"members": None}
    assert team.sessions("ann") == {uuid(1), uuid(2), uuid(3), "notes"}
    team.run("ann", "rename", uuid(1), "Mine")
    team.run("ann", "erase", "--all", "--everyone", "--yes")
    assert team.sessions(None) == {uuid(3), uuid(4), "notes"}
    assert not any(
        holds(repr(rows).encode(), b"annsecret" + end) for rows in team.rows().values() for end in (b"s", b"n")
    )
    with moorage.open(team.url_of("bob")) as store:
        assert texts(store.get("notes").context())[1] == LARGE
    team.become("bob")
    with as_machine("bob-laptop"):
        team.home.run("erase", uuid(4), "--yes")
    assert team.sessions(None) == {uuid(3), "notes"}
    team.home.run("doctor", "--store", team.url)


def test_a_member_uses_the_library_as_their_own_user(team):
    async def turn(store):
        session = MoorageSession("chat", store)
        async with session.turn(key="first"):
            await session.add_items([user("through an adapter")])
        await session.clear_session()

    with moorage.open(team.url_of("ann")) as store:
        session = store.get("notes")
        say(session, "plain", "appends")
        session.fork(id="copy").set("large", LARGE)
        session.add_usage({"model": "gpt-5", "output": 1})
        store.erase("notes")
        assert texts(store.get("copy").context())[1:] == [LARGE, "plain", "appends"]
        assert store.changes()[-1].kind == "erasure"
        asyncio.run(turn(store))
        with pytest.raises(moorage.InvalidInput):
            store.for_user("bob")
    team.home.run("doctor", "--store", team.url)
    team.home.run("erase-user", "ann", "--yes", "--store", team.url)
    assert [table for table, rows in team.rows().items() if "'ann" in repr(rows)] == ["members"]


def test_real_history_is_pushed_and_billed_once_and_an_erased_user_is_not_pushed_again(team):
    totals = []
    for name in ("ann", "bob"):
        team.become(name)
        team.home.sync(SAMPLES)
        with as_machine(f"{name}-laptop"):
            team.home.run("push", team.url_of(name), "--all")
        totals.append(team.home.json("cost", "--store", team.url)["total"]["output"])
    assert totals[0] == totals[1]
    team.home.run("erase-user", "bob", "--yes", "--store", team.url)
    with as_machine("bob-laptop"):
        assert team.home.json("push", team.url_of("bob"), "--all")["sessions"] == 0


def test_a_teammate_finds_a_members_library_session_in_their_project(team):
    with moorage.open(team.url_of("bob")) as store:
        say(store.create("design", folder="/w/shop"), "quince")
    assert "quince" in team.run("ann", "search", "quince").out
    assert len(team.home.json("search", "quince", "--store", team.url)["hits"]) == 1


def test_a_member_mirrors_and_erases_a_claude_session(team):
    key = {"project_key": "-w-shop", "session_id": uuid(4)}  # which Bob has pushed too
    lines = [
        prompt(90, "annmirrored"),
        reply(91, "Done"),
        {"type": "summary", "summary": "Title", "leafUuid": uuid(91)},
    ]
    with moorage.open(team.url_of("ann")) as store:
        mirror = MoorageSessionStore(store)
        asyncio.run(mirror.append(key, lines))
        assert asyncio.run(mirror.load(key)) == lines
        asyncio.run(mirror.delete(key))
        asyncio.run(mirror.append(key, lines[:2]))
        assert asyncio.run(mirror.load(key)) is None
    assert not holds(repr(team.rows()).encode(), b"annmirrored")


def test_plain_sql_shows_a_member_nothing_of_other_projects(team):
    seen, everything = team.rows("ann"), team.rows()
    assert holds(repr(everything).encode(), b"bobsecretbilling")
    for text in (b"bobsecretbilling", b"bobsecretnotes", uuid(4).encode()):
        assert not holds(repr(seen).encode(), text)
    assert len(seen["blocks"]) == 3
    assert len(everything["blocks"]) == 4
    assert len(seen["state"]) == 1
    assert len(everything["state"]) == 2
    assert seen["blobs"] == []
    with team.sql("ann") as ann:
        assert ann.execute("SELECT * FROM readable_matches('wbobsecretbilling')").fetchall() == []


def test_plain_sql_lets_a_member_change_nothing_of_anothers(team):
    with team.sql(None) as owner:
        his, hers = (owner.execute("SELECT key FROM sessions WHERE id = %s", [uuid(n)]).fetchone()[0] for n in (3, 1))
        [(entry, generation)] = owner.execute("SELECT key, generation FROM entries WHERE session = %s LIMIT 1", [his])
    before = team.rows()
    session = "INSERT INTO sessions (kept_by, agent, id, scope, owner, modified_at) VALUES ('library', 'library', 'x', "
    with team.sql("ann") as ann:
        for statement in (
            f"{session} 'bob', 'bob', 0)",
            f"{session} 'bob', 'ann', 0)",
            f"UPDATE sessions SET owner = 'bob' WHERE key = {hers}",
            f"UPDATE sessions SET key = {2**53} WHERE key = {hers}",
            f"INSERT INTO entries (session, seq, kind, flags) VALUES ({his}, 99, 'message', 0)",
            f"UPDATE entries SET session = {his}, seq = seq + 99, fingerprint = NULL WHERE session = {hers}",
            f"INSERT INTO blocks VALUES ({generation}, 9, 0, NULL, '')",
            f"INSERT INTO search VALUES ({entry}, 'forged')",
            f"INSERT INTO tags VALUES (concat('langgraph', chr(31), 'bob', chr(31)), {hers})",
            f"INSERT INTO changes (kind, session, owner, first_seq, last_seq, at)"
            f" VALUES ('erasure', {his}, 'ann', 1, 1, 1)",
            "INSERT INTO tariffs VALUES (1, 'a key that another will draw', '', '')",
            "UPDATE members SET projects = NULL",
            "UPDATE session_owners SET owner = 'ann'",
            "UPDATE moorage_format SET version = 9",
            "TRUNCATE entries",
            "ALTER TABLE entries DISABLE ROW LEVEL SECURITY",
            "CREATE TABLE mine ()",
            f"SET ROLE {team.roles['bob']}",
        ):
            with pytest.raises(errors.InsufficientPrivilege):
                ann.execute(statement)
        assert ann.execute(f"UPDATE titles SET user_title = 'Mine' WHERE session = {his}").rowcount == 0
        ann.execute("SELECT settle_blob(substring(blobs FOR 32), NULL) FROM entries WHERE blobs IS NOT NULL")
        assert team.rows() == before
        for table in before:
            with suppress(errors.InsufficientPrivilege):
                ann.execute(f"DELETE FROM {table}")
    assert team.sessions(None) == {uuid(3), uuid(4), "notes"}
    assert "bobsecretshop" in team.run("bob", "search", "bobsecretshop").out
    with moorage.open(team.url_of("bob")) as store:
        assert texts(store.get("notes").context())[1] == LARGE
        assert store.shared.get("theme").startswith("bobsecret")


def test_a_role_that_no_rule_would_bind_is_refused(home, postgres, target_on):
    url, suffix = target_on("postgres"), os.urandom(4).hex()
    home.run("migrate", "--store", url)
    postgres.query(
        f"CREATE ROLE boss{suffix} BYPASSRLS; CREATE ROLE old{suffix}; CREATE ROLE grouped{suffix} IN ROLE old{suffix};"
        f" GRANT ALL ON ALL TABLES IN SCHEMA {url.rpartition('=')[2]} TO old{suffix}"
    )
    for role, reason in (("test", "owns the store"), (f"boss{suffix}", "administers"), (f"grouped{suffix}", "wider")):
        assert reason in home.run("members", "add", role, "--store", url, status=3).err
    assert home.json("members", "list", "--store", url) == {"members": []}
    assert "only a PostgreSQL store" in home.run("members", "list", status=2).err
    home.run("members", "add", f'o\'dd "name"; {suffix}', "--store", url)
