import asyncio
import os
import sys
from contextlib import contextmanager, suppress
from unittest import mock

import psycopg
import pytest

import moorage
from moorage.adapters.claude_agent import MoorageSessionStore
from moorage.core.model import Totals
from moorage.services.push import batches, push, targets
from moorage.store.sync_commits import StaleBatch
from tests.support import servers
from tests.support.api import serving
from tests.support.credentials import KEY, SECRET
from tests.support.home import Home, append, as_machine, tree, wait_until
from tests.support.traces import MARKER, traces
from tests.support.transcripts import claude, claude_lines, prompt, queued, reply, tool_use, turns, uuid


@pytest.fixture
def team(home, target_on, monkeypatch):
    """A home whose store is the team's."""
    monkeypatch.setenv("MOORAGE_USER", "user-1")
    shared = Home(home.path.with_name("team"))
    shared.store = target_on("postgres")
    shared.option = ("--store", shared.store)
    return shared


def variables(person):
    return {"HOME": str(person.path), "MOORAGE_HOME": str(person.data), "MOORAGE_USER": person.path.name}


@contextmanager
def acting_as(home, name):
    person = Home(home.path.with_name(name))
    with mock.patch.dict(os.environ, variables(person)):
        yield person


def seen(home, *options):
    names = (
        "agent",
        "title",
        "project",
        "eventCount",
        "totalTokens",
        "costMicros",
        "parentId",
        "parentKind",
        "updatedAt",
    )
    listed = {id: [each[name] for name in names] for id, each in home.sessions(*options).items()}
    hits = sorted((hit["sessionId"], hit["seq"], hit["snippet"]) for hit in home.hits("the", "-n", 999, *options))
    return (
        listed,
        home.total(*options),
        hits,
        {id: home.said(id, *options[: 2 if "--store" in options else 0]) for id in listed},
    )


@pytest.mark.parametrize("budget", [batches.BUDGET, 5_000])
def test_the_copy_reads_costs_and_restores_as_the_original(home, team, monkeypatch, budget):
    for module in (batches, push):
        monkeypatch.setattr(module, "BUDGET", budget)
    home.add_samples()
    claude(home.claude, 1, [*turns(0, 1), *(prompt(number, os.urandom(20_000).hex()) for number in range(2, 32))])
    with moorage.open() as store:
        (chat := store.create("chat", user="customer")).append(
            {"role": "user", "content": "the " * 9000}, usage={"input": 5}
        )
        chat.fork(id="fork").append({"role": "user", "content": "the other"})
    assert home.json("push", team.store, "--all")["sessions"] == len(home.sessions())
    assert seen(home, *team.option) == seen(home)
    assert {(each["user"], each["machine"]) for each in home.sessions(*team.option).values()} == {
        ("user-1", os.uname().nodename.removesuffix(".local"))
    }
    for id, session in home.sessions().items():
        if session["agent"] != "library" and session["parentKind"] != "subagent":
            home.run("restore", id, "--to", home.path / "own")
            home.run("restore", id, "--to", home.path / "copied", *team.option)
    assert tree(home.path / "copied") == tree(home.path / "own")
    assert "Nothing new" in home.run("push", team.store).out
    home.run("erase", "chat", "--keep-shared", "--yes")
    home.run("push", team.store)
    assert seen(home, *team.option) == seen(home)


def test_only_chosen_projects_and_only_what_is_new_are_sent(home, team):
    path = claude(home.claude, 1, turns(1, 2))
    claude(home.claude, 2, [prompt(20, MARKER, cwd="/w/private")])
    assert "nothing is chosen" in home.run("push", team.store, status=2).err
    assert "no project is called" in home.run("push", team.store, "--project", "ap", status=1).err
    assert "would be pushed" in home.run("push", home.store, "--all", status=2).err
    assert home.json("push", team.store, "--project", "app")["entries"] == 4
    append(path, claude_lines(1, [reply(4, "a longer answer", output=700), *turns(5, 1)]))
    home.run("rename", uuid(1), "Renamed")
    assert home.json("push", team.store)["entries"] == 3
    assert seen(home, *team.option) == seen(home, "--project", "app")
    assert traces(team) == []


def test_it_is_redacted_unless_told_otherwise_even_of_a_line_that_is_half_written(home, team):
    path = claude(home.claude, 1, [prompt(1, f"Use {KEY}")])
    line = claude_lines(1, [prompt(2, "postgres://app:zzhunter22@db")])
    append(path, line[: line.index(b"@db")])
    with moorage.open() as store:
        store.create("chat").append({"role": "user", "content": KEY})
    home.run("push", team.store, "--all")
    assert traces(team, SECRET) == traces(team, SECRET.lower()) == traces(team, "zzhunter22") == []
    append(path, line[line.index(b"@db") :])
    home.run("push", team.store, "--no-redact")
    assert home.run("export", uuid(1), "--format", "raw", *team.option).data == path.read_bytes()
    home.run("push", team.store)
    assert traces(team, SECRET) == traces(team, SECRET.lower()) == traces(team, "zzhunter22") == []
    assert home.said(uuid(1), *team.option)[1] == "postgres://app:**********@db"


def test_a_copy_resumes_on_another_machine_and_says_that_it_is_redacted(home, team):
    path = claude(home.claude, 1, [prompt(1, KEY), reply(2, "Noted")])
    home.run("push", team.store, "--all")
    with acting_as(home, "user-2") as other:
        resumed = other.run(*team.option, "resume", uuid(1), "--print", "--in", other.path)
        other.run(*team.option, "resume", uuid(1), "--restore-only", "--in", other.path)
        [restored] = tree(other.claude).values()
    assert f"claude --resume {uuid(1)}" in resumed.out
    assert "a redacted copy" in resumed.err
    assert restored == path.read_bytes().replace(KEY.encode(), b"sk-ant-".ljust(len(KEY), b"*"))


def test_an_erasure_reaches_the_copy_at_once_or_with_the_next_push(home, team):
    for number in (1, 2, 3):
        claude(home.claude, number, [prompt(10 * number, f"{MARKER}x{number}"), reply(10 * number + 1, "Noted")])
    home.run("push", team.store, "--all")
    assert "Erased 1 copy" in home.run("erase", uuid(1), "--yes").err
    with mock.patch.object(
        targets.store, "connect", side_effect=[moorage.store.connect(str(home.store)), moorage.StorageError("down")]
    ):
        assert "may still hold copies: down" in home.run("erase", uuid(2), "--yes", status=4).err
    assert home.json("push", team.store)["erased"] == 1
    assert [bool(traces(team, f"{MARKER}x{number}")) for number in (1, 2, 3)] == [False, False, True]
    assert home.costs("user", *team.option)["user-1"]["output"] == home.total()["output"] == 300
    home.run("push", team.store, "--forget")
    home.run("erase", uuid(3), "--yes")
    assert list(home.sessions(*team.option)) == [uuid(3)]


def test_a_session_that_is_merely_absent_leaves_its_copy_alone(home, team):
    claude(home.claude, 1, turns(1, 1))
    home.run("push", team.store, "--all")
    backup = home.store.read_bytes()
    later = claude(home.claude, 2, turns(11, 1))
    home.run("push", team.store)
    home.store.write_bytes(backup), later.unlink()
    assert home.json("push", team.store)["erased"] == 0
    assert len(home.sessions(*team.option)) == 2
    claude(home.claude, 3, turns(21, 1))  # which gets the key that the second had
    home.run("push", team.store)
    assert [home.said(uuid(n), *team.option)[0] for n in (1, 2, 3)] == ["question1", "question11", "question21"]


def test_a_new_store_of_the_same_person_adds_nothing_twice(home, team):
    path = claude(home.claude, 1, turns(1, 1))
    for more in ([], [], turns(3, 1)):
        append(path, claude_lines(1, more))
        home.start_afresh()
        home.run("push", team.store, "--all")
        assert seen(home, *team.option) == seen(home)
    claude(home.claude, 1, turns(1, 1))
    home.start_afresh()
    assert home.json("push", team.store, "--all")["sessions"] == 0
    assert len(home.said(uuid(1), *team.option)) == 4


def test_an_erasure_reaches_the_copy_that_an_earlier_store_made_and_no_other(home, team):
    with acting_as(home, "user-2") as other:
        claude(other.claude, 1, turns(1, 1))
        other.run("push", team.store, "--all")
    claude(home.claude, 1, turns(1, 1))
    with as_machine("laptop"):
        home.run("push", team.store, "--all")
    merely_absent = claude(home.claude, 2, turns(11, 1))
    for _ in range(2):
        home.start_afresh()
        home.run("push", team.store, "--all")
        merely_absent.unlink(missing_ok=True)
    assert "Erased 1 copy" in home.run("erase", uuid(1), "--yes").err
    left = home.json("sessions", *team.option)["sessions"]
    assert sorted((each["id"], each["user"], each["machine"] == "laptop") for each in left) == [
        (uuid(1), "user-1", True),
        (uuid(1), "user-2", False),
        (uuid(2), "user-1", False),
    ]


def test_what_was_erased_on_the_teams_store_is_known_by_its_name_and_not_by_its_key(home, team):
    claude(home.claude, 1, turns(1, 1))
    home.run("push", team.store, "--all")
    backup = home.store.read_bytes()
    erased = claude(home.claude, 3, turns(21, 1))
    home.run("push", team.store)
    home.run("erase", uuid(3), "--yes", *team.option)
    home.store.write_bytes(backup), erased.unlink()
    claude(home.claude, 2, turns(11, 1))  # which gets the key that the erased one had
    home.run("push", team.store)
    claude(home.claude, 3, turns(21, 1))
    assert "Left out 1 session" in home.run("push", team.store).out
    assert sorted(home.sessions(*team.option)) == [uuid(1), uuid(2)]


def test_erased_entries_leave_the_copy_of_a_project_that_is_no_longer_pushed(home, team):
    from moorage.adapters.langgraph import MoorageSaver
    from tests.adapters.test_langgraph import THREAD, ask, graph

    claude(home.claude, 1, turns(1, 1))
    with moorage.open() as store:
        chat = graph(MoorageSaver(store))
        ask(chat, "One")
        ask(chat, MARKER, THREAD | {"metadata": {"run_id": "second"}})
        home.run("push", team.store, "--all")
        chat.checkpointer.delete_for_runs(["second"])
        assert traces(team)
        home.run("push", team.store, "--project", "app")
        assert traces(team) == []
        assert home.said("t", *team.option) == home.said("t")
        ask(chat, "Three")
    home.run("push", team.store, "--all")
    assert seen(home, *team.option) == seen(home)


def test_on_the_teams_store_erasure_and_retention_take_only_ones_own(home, team):
    def people():
        return sorted(each["user"] for each in home.json("sessions", "--all", *team.option)["sessions"])

    for name in ("user-2", "user-3"):
        with acting_as(home, name) as other:
            claude(other.claude, 1, turns(1, 1)), claude(other.claude, int(name[-1]), turns(11, 1))
            other.run("push", team.store, "--all")
    mine = claude(home.claude, 1, [*turns(1, 1), prompt(90, os.urandom(200_000).hex())])
    home.run("push", team.store, "--all")
    assert "belongs to user-2" in home.run("erase", uuid(2), "--yes", *team.option, status=3).err
    with moorage.open(team.store) as store, pytest.raises(moorage.Refused):
        store.erase(uuid(2))
    with serving(home, *team.option) as server:
        assert server.ask("DELETE", f"/v1/sessions/{uuid(2)}").status in (403, 409)
    home.run("gc", "--max-bytes", "200kB", *team.option)
    assert people() == ["user-2", "user-2", "user-3", "user-3"]
    append(mine, claude_lines(1, turns(3, 1))), claude(home.claude, 4, turns(21, 1))
    assert [home.json("push", team.store)[name] for name in ("sessions", "withheld")] == [1, 1]
    home.run("erase", "--all", "--yes", *team.option)
    home.run("erase", uuid(2), "--everyone", "--yes", *team.option)
    home.run("gc", "--retention-days", "1", *team.option)
    assert people() == ["user-2", "user-3", "user-3"]
    home.run("gc", "--retention-days", "1", "--everyone", *team.option)
    assert people() == []


def test_a_push_whose_batches_are_always_stale_gives_up_and_the_next_continues(home, team, monkeypatch):
    claude(home.claude, 1, turns(0, 1))
    with monkeypatch.context() as patch:
        patch.setattr(push, "_ATTEMPTS", 3)
        patch.setattr("moorage.store.push_target.receive", receive := mock.Mock(side_effect=StaleBatch))
        assert "Push again" in home.run("push", team.store, "--all", status=3).err
    assert receive.call_count == 3
    assert list(team.sessions(*team.option)) == []
    home.run("push", team.store, "--all")
    assert list(team.sessions(*team.option)) == [uuid(1)]


def test_a_password_is_not_remembered():
    given = [
        "postgresql://app:p@ss@db/team?schema=a",
        "postgresql://app:p/ss@db/team",
        "postgresql://db/team?password=x&schema=a",
        "postgresql://db:1/t?password=x",
    ]
    assert list(map(targets.url_to_save, given)) == [
        "postgresql://app@db/team?schema=a",
        "postgresql://app@db/team",
        "postgresql://db/team?schema=a",
        "postgresql://db:1/t",
    ]


def pushers(server):
    with suppress(psycopg.Error):
        return server.query("SELECT count(DISTINCT source), count(*) FROM team.pushed")[0]
    return 0, 0


def test_three_people_push_at_once_through_a_restart(home, needs):
    needs("initdb")
    people, expected = [], {}
    for number in (1, 2, 3):
        with acting_as(home, f"user-{number}") as person:
            if number == 1:
                person.add_samples()
            for session in range(1000 * number, 1000 * number + 300):
                claude(person.claude, session, [prompt(3 * session, f"Use {KEY}"), reply(3 * session + 1, "Noted")])
            people.append(person)
            expected[f"user-{number}"] = person.total()
    in_small_steps = (
        "from moorage import cli; from moorage.services.push import push; push._SESSIONS_AT_ONCE = 3; cli.main()"
    )
    with servers.Postgres() as server:
        team = Home(home.path / "team")
        team.store = f"{server.url}?schema=team"
        with mock.patch("tests.support.home.COMMAND", [sys.executable, "-c", in_small_steps]):
            running = [each.spawn("push", team.store, "--all", env=os.environ | variables(each)) for each in people]
        wait_until(lambda: pushers(server)[0] == 3)
        server.stop(server.abrupt)
        server.start()
        said = [each.communicate() for each in running]
        assert [each.returncode for each in running] == [0, 0, 0], said
        assert any(b"trying again" in err for _, err in said)
        by_user = home.costs("user", "--store", team.store)
        assert {
            user: {name: row[name] for name in Totals.__struct_encode_fields__} for user, row in by_user.items()
        } == expected
        assert traces(team, SECRET) == traces(team, SECRET.lower()) == []
        assert len(home.hits("noted", "-n", 9999, "--user", "user-2", "--store", team.store)) == 300


def test_the_server_keeps_a_copy_current_through_an_outage(home, needs):
    needs("initdb")
    with servers.Postgres("fsync=off") as server:
        home.configure(f'[push]\nurl = "{server.url}?schema=team"\nprojects = ["app"]\nevery = "100ms"\n')
        with serving(home) as ours:
            claude(home.claude, 1, turns(1, 1))
            wait_until(lambda: pushers(server)[1] == 1)
            server.stop(server.abrupt)
            claude(home.claude, 2, turns(11, 1))
            ours.delete(f"/v1/sessions/{uuid(1)}")
            wait_until(lambda: "will keep trying" in ours.log)
            server.start()
            wait_until(lambda: server.query("SELECT id FROM team.sessions WHERE kept_by = 'push'") == [(uuid(2),)])
            assert ours.log.count("will keep trying") == 1


def test_same_named_sessions_from_two_stores_stay_apart_and_a_project_name_must_be_unambiguous(home, team):
    for number in (1, 2):
        with moorage.open(own := home.path / f"{number}.db") as store:
            store.create("chat-1").extend([{"role": "user", "content": "Hello"}] * number)
        home.run("push", team.store, "--all", "--store", own)
    assert sorted(each["eventCount"] for each in home.json("sessions", *team.option)["sessions"]) == [1, 2]
    with moorage.open(team.store) as store:
        store.create("direct", user="customer")
        assert "belongs to customer" in home.run("erase", "direct", "--yes", *team.option, status=3).err
        store.erase("direct")
    claude(home.claude, 1, turns(1, 1)), claude(home.claude, 2, [prompt(20, "Other", cwd="/client/app")])
    assert "/client/app, /w/app" in home.run("push", team.store, "--project", "app", status=2).err


def test_a_teammates_session_that_is_resumed_and_pushed_is_billed_once(home, team):
    path = claude(home.claude, 1, turns(1, 5))
    home.run("push", team.store, "--all")
    with acting_as(home, "user-2") as other:
        other.run(*team.option, "resume", uuid(1), "--restore-only", "--in", other.path)
        append(next(other.claude.rglob("*.jsonl")), claude_lines(1, turns(11, 1)))
        other.run("push", team.store, "--all")
    append(path, claude_lines(1, turns(21, 2)))
    home.run("push", team.store, "--all")
    assert {user: row["output"] for user, row in home.costs("user", *team.option).items()} == {
        "user-1": 700,
        "user-2": 100,
    }


@pytest.mark.parametrize("choice", [["--all"], ["--project", "app"]])
def test_the_tokens_of_an_erased_session_reach_the_team_once(home, team, choice):
    claude(home.claude, 1, turns(1, 2))
    claude(home.claude, 3, [prompt(31, "Mine", cwd="/w/private"), reply(32, "Noted", output=7)])
    home.run("erase", "--all", "--yes")
    home.run("push", team.store, *choice)
    pushed = claude(home.claude, 2, turns(11, 1))
    home.run("push", team.store, *choice)
    append(pushed, claude_lines(2, turns(13, 1)))
    home.run("erase", uuid(2), "--yes")
    for _ in range(2):
        home.run("push", team.store, *choice)
        assert home.costs("user", *team.option)["user-1"]["output"] == 400 + (7 if choice == ["--all"] else 0)
    assert home.sessions(*team.option) == {}


def test_a_copy_has_the_estimate_the_queued_messages_and_the_teams_one_project(home, team):
    for number, name in enumerate(("user-1", "user-2"), 1):
        with acting_as(home, name) as person:
            pushed = tool_use(10 * number + 1, "Bash", {"command": "git push"}, "To example.com:a/shop\n * new")
            queue = [queued(10 * number + 3, "enqueue", f"quince{number}"), queued(10 * number + 4, "remove")]
            long = reply(10 * number + 5, "word " * 544, output=1)
            claude(person.claude, number, [prompt(10 * number, "Go", cwd=f"/{name}/shop"), *pushed, *queue, long])
            person.run("push", team.store, "--all")
    assert [row["estimatedOutput"] for row in home.costs("project", *team.option).values()] == [2 * 999]
    assert [hit["snippet"] for hit in home.hits("quince2", *team.option)] == ["quince2"]


def test_pushing_a_project_leaves_the_subagents_of_another_users_session_with_the_same_id(home, team):
    key = {"project_key": "p", "session_id": uuid(1)}
    with moorage.open() as store:
        for number, user, folder in ((1, "a", "/w/app"), (11, "b", "/w/private")):
            mirror = MoorageSessionStore(store, user=user)
            asyncio.run(mirror.append(key, [prompt(number, f"Asked by {user}", cwd=folder)]))
            task = prompt(number + 1, f"Delegated by {user}", cwd="/w/elsewhere")
            asyncio.run(mirror.append(key | {"subpath": f"subagents/agent-{user}"}, [task]))
    home.run("push", team.store, "--project", "app")
    pushed = home.sessions(*team.option).values()
    assert sorted(each["title"] for each in pushed) == ["Asked by a", "Delegated by a"]


def test_branches_are_pushed_with_their_credentials_masked(home, team):
    claude(home.claude, 1, [prompt(1, "a timeout", gitBranch="fix/pool"), prompt(2, "again", gitBranch=f"try/{KEY}")])
    home.sync()
    home.run("push", team.store, "--all", "--redact")
    assert home.hits("timeout", "--branch", "fix/pool", *team.option)
    assert home.hits("timeout", "--branch", f"try/{KEY}")
    assert home.hits("timeout", "--branch", f"try/{KEY}", *team.option) == []
