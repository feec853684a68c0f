"""A sync whose files are parsed by workers stores exactly what one without them does."""

import sys

import pytest

from moorage.ingest import file_writer, parse_ahead
from moorage.platform import resources
from tests.support.agent_samples import WITH_SAMPLES, install_samples
from tests.support.home import append, contents
from tests.support.transcripts import claude, claude_lines, prompt, tool_use, turns, uuid


@pytest.fixture
def replayed(monkeypatch):
    """Makes even a small sync use two workers, and collects the ids of the sessions that they parsed."""
    monkeypatch.setattr(parse_ahead, "_LEAST_BYTES", 0)
    monkeypatch.setattr(parse_ahead, "_OWN_FIRST_BYTES", 0)
    monkeypatch.setattr(parse_ahead, "_QUIET_SECONDS", -1)
    monkeypatch.setattr(resources, "usable_cores", lambda: 2)
    ids = []
    store = file_writer.FileWriter._store_parsed

    def noting(self, parsed, chunk):
        ids.append(parsed.role.session.id)
        return store(self, parsed, chunk)

    monkeypatch.setattr(file_writer.FileWriter, "_store_parsed", noting)
    return ids


def test_workers_give_the_same_store_and_the_same_problems(home, monkeypatch, replayed):
    for name in WITH_SAMPLES:
        install_samples(name)
    large = [
        line for number in range(2, 80, 2) for line in tool_use(number, "Bash", {"command": "ls"}, "word " * 25_000)
    ]
    claude(home.claude, 1, [prompt(1, "several chunks"), *large])
    append(claude(home.claude, 2, turns(100, 2)), b"not JSON\n" + claude_lines(2, turns(104, 1)))
    append(claude(home.claude, 3, turns(200, 2)), b'{"half a line')
    with_workers = home.sync(), contents(home.store)
    assert {uuid(1), uuid(3)} <= set(replayed)
    assert uuid(2) not in replayed
    home.start_afresh()
    monkeypatch.setattr(resources, "usable_cores", lambda: 1)
    assert (home.sync(), contents(home.store)) == with_workers


def test_a_sync_goes_on_if_its_workers_fail(home, monkeypatch, replayed):
    claude(home.claude, 1, turns(1, 2))
    for program in ("/bin/false", "/bin/echo", "/missing"):
        home.start_afresh()
        monkeypatch.setattr(sys, "executable", program)
        assert home.sync()["entries"] == 4
    assert replayed == []


def test_what_a_worker_parsed_is_not_stored_if_the_file_has_changed_since(home, monkeypatch, replayed):
    path = claude(home.claude, 1, [prompt(1, "quince")])
    take = parse_ahead.Workers.take

    def rewriting_afterwards(*arguments):
        parsed = take(*arguments)
        assert parsed
        path.write_bytes(path.read_bytes().replace(b"quince", b"medlars"))
        return parsed

    monkeypatch.setattr(parse_ahead.Workers, "take", rewriting_afterwards)
    home.sync()
    assert len(home.hits("--no-sync", "medlars")) == 1
    assert home.hits("--no-sync", "quince") == []
