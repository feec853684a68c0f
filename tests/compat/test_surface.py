"""A program that was written against a release keeps working. Lines are added to the snapshots, and never taken out."""

import os

from tests.compat import surface
from tests.support import everything
from tests.support.fleet import commit
from tests.support.transcripts import claude, codex, codex_header, codex_turn, envelope, prompt, uuid


def compare(snapshot, found):
    if os.environ.get("ADD_TO_SNAPSHOTS"):
        surface.add_to(snapshot, found)
    promised = set(snapshot.read_text("utf-8").splitlines())
    assert sorted(promised - found) == [], "these were promised"
    assert sorted(found - promised) == [], "to promise these too, run this with ADD_TO_SNAPSHOTS=1"


def test_no_name_flag_route_or_setting_is_lost():
    compare(surface.SNAPSHOT, surface.lines())


def fields(value, path):
    for each in value if isinstance(value, list) else ():
        yield from fields(each, path)
    for name, each in value.items() if isinstance(value, dict) else ():
        yield f"{path}.{name}"
        yield from () if name in ("payload", "arguments", "request", "reply") else fields(each, f"{path}.{name}")


def test_no_json_field_of_a_command_is_lost(fleet, home):
    everything.fill(home)
    claude(home.claude, 7, [prompt(70, "postgres://user:hunter2hunter2@db/shop", cwd=str(home.path))])
    limits = {"primary": {"used_percent": 1, "window_minutes": 300, "resets_in_seconds": 9}}
    codex(home.codex, "c", [codex_header("c"), *codex_turn(1, "a", 1), envelope(2, "event_msg", rate_limits=limits)])
    commit(fleet.worktree(), "new.txt", "plums")
    home.store.chmod(0o644)
    [recorded] = home.sessions("--agent", "proxy")
    commands = f"""
        sync --problems | sync --host far | sessions | sessions --file /tmp/demo/shop/README.md | show 22222222 --all
        show 22222222 --brief
        show {recorded} --calls | show {recorded} --request 1 | search shop | search --regex ( | cost | stats | limits
        prices | export 22222222 | export 22222222 -o out.md | restore {uuid(1)} --to back | resume {uuid(7)} | secrets
        demo | handoff {uuid(7)} --to pi | repair {uuid(1)} --before 3 | rename {uuid(1)} Other | pin chat | unpin chat
        token | push team.db --project app | doctor | doctor --repair | backup copy.db | load copy.db --store loaded.db
        new -- sleep 600 | ls --evidence | send 1 hi | peek 1 | wait 1 --until unknown | diff 1 | merge 1
        rename 2 other | stop 2 | resume 2 | resume --all | decommission 1 --force | delete 2 --force | gc
        erase {uuid(7)} --keep-shared --yes | setup --agent claude --dry-run
    """
    home.configure("[sync]\nssh = ['false']")
    found = set()
    for name, *rest in (each.split() for line in commands.split("\n") for each in line.split("|") if each.strip()):
        status = int(rest[:1] == ["--host"] or (name, rest) == ("doctor", []))
        found |= set(fields(fleet.json(name, *rest, status=status), name))
    found |= set(fields(home.json("semantic", "status"), "semantic"))
    compare(surface.FIELDS, found)
