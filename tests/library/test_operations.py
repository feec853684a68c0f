"""What running the library in production needs: migrations, telemetry, types and a user's data."""

import inspect
import json
import logging
import re
import subprocess
import sys
from contextlib import closing
from importlib import import_module

import apsw
import psycopg
import pytest

import moorage
from moorage.store import feed_limit, schema, tables
from tests.compat.surface import MODULES
from tests.support.home import wait_until
from tests.support.messages import say, texts, user
from tests.support.traces import MARKER, traces

BACKENDS = ["sqlite", "postgres"]


def format1_store(target):
    with closing(moorage.store.connect_as_it_is(target, create=True)) as database, database.write() as transaction:
        database.migrate(transaction, schema.MIGRATIONS[0], 1)


@pytest.mark.parametrize("backend", BACKENDS)
def test_a_store_can_be_opened_without_migrating_it(home, target_on, backend):
    target = target_on(backend)
    with pytest.raises(moorage.NotFound, match="moorage migrate"):
        moorage.open(target, migrate=False)
    format1_store(target)
    with pytest.raises(moorage.StorageError, match="moorage migrate"):
        moorage.open(target, migrate=False)
    assert "needs a migration to 2" in home.run("migrate", "--check", "--store", target, status=1).out
    assert home.json("migrate", "--store", target) == {"formatBefore": 1, "format": 2, "currentFormat": 2}
    assert "current format" in home.run("migrate", "--check", "--store", target).out
    with moorage.open(target, migrate=False) as store:
        say(store.create("s1"), "works")
    assert "Created" in home.run("migrate", "--store", target_on(backend)).out


@pytest.mark.parametrize("backend", [*BACKENDS, "pgbouncer"])
def test_a_worker_cannot_write_to_a_store_that_was_migrated_under_it(target_on, monkeypatch, backend):
    target = target_on(backend)
    with moorage.open(target) as old:
        say(session := old.create("s1"), "a", "b")
        monkeypatch.setattr(schema, "MIGRATIONS", (*schema.MIGRATIONS, "CREATE TABLE later (x INTEGER);"))
        monkeypatch.setattr(schema, "FORMAT_VERSION", schema.FORMAT_VERSION + 1)
        with moorage.open(target) as new:
            for write in (
                lambda: say(session, "late"),
                lambda: session.set("n", 1),
                old.create,
                lambda: old.erase("s1"),
            ):
                with pytest.raises(moorage.StorageError, match="has been migrated to format 3"):
                    write()
            assert [texts(one.context()) for one in new.list()] == [["a", "b"]]


@pytest.mark.parametrize("backend", BACKENDS)
def test_the_first_release_cannot_write_to_a_store_that_was_migrated_under_it(target_on, backend):
    format1_store(target := target_on(backend))
    url, _, name = target.partition("?schema=")
    old = psycopg.connect(url, options=f"-csearch_path={name}", autocommit=True) if name else apsw.Connection(target)
    with closing(old), moorage.open(target) as store:
        say(store.create("s1"), "indexed by this release")
        for statement in (
            "UPDATE indexed SET position = 9",
            "UPDATE erasing SET owed = 0",
            "UPDATE sessions SET pinned = 1",
        ):
            with pytest.raises((apsw.Error, psycopg.Error), match="upgrade Moorage"):
                old.execute(statement)
        assert store.search("indexed")
        store.erase("s1")


@pytest.mark.usefixtures("on_each_backend")
def test_an_erased_users_name_is_nowhere_in_the_store(home):
    with moorage.open(str(home.store)) as store:
        view = store.for_user(MARKER)
        view.create(f"{MARKER}-earlier").add_usage({"output": 1})
        view.erase(f"{MARKER}-earlier")
        view.create("chat").append(user("hello"), usage={"output": 2}, key="first")
        view.shared.push("seen", "chat", key="first")
        say(store.for_user("bob").create("chat"), "his")
        assert store.search("hello")
    exported = home.json("export-user", MARKER)
    assert [entry["payload"] for entry in exported["sessions"][0]["entries"]] == [user("hello")]
    assert exported["lists"] == {"seen": ["chat"]}
    assert exported["usage"]["output"] == 3
    home.run("export-user", MARKER, "-o", home.path / "out.json")
    assert json.loads((home.path / "out.json").read_text()) == exported
    assert traces(home)
    assert "with 1 session" in home.run("erase-user", MARKER, "--yes").out
    assert traces(home) == []
    assert "has nothing of" in home.run("erase-user", MARKER, "--yes", status=1).err
    assert list(home.sessions()) == ["chat"]
    assert home.total()["output"] == 3
    home.run("doctor")


@pytest.mark.parametrize("backend", BACKENDS)
def test_a_busy_store_prunes_its_feed_as_it_goes(target_on, monkeypatch, backend):
    monkeypatch.setattr("moorage.library.store_state._COMMITS_BETWEEN_PRUNINGS", 10)
    monkeypatch.setattr(feed_limit, "_CHANGES_AT_ONCE", 3)
    with moorage.open(target_on(backend), keep_changes=5) as store:
        sessions = [store.create(name) for name in "ab"]
        for number in range(60):
            say(sessions[number % 2], f"common word{number}")
            if number == 30:
                assert len(store.search("common", exact=True, limit=100)) == 31
        wait_until(lambda: say(store.get_or_create("c"), "more") and len(store.changes()) < 20)
        assert len(store.search("common", exact=True, limit=100)) == 60
        with store._core.database.read() as transaction:
            assert tables.counts(transaction)["changes"] < 20


@pytest.mark.parametrize("backend", BACKENDS)
def test_the_pool_reports_its_connections(target_on, backend):
    with moorage.open(target_on(backend), pool_size=3) as store:
        with store._core.database.read():
            busy = store.pool_stats()
        idle = store.pool_stats()
    assert (busy.in_use, idle.in_use) == (1, 0)
    assert idle.idle == busy.idle + 1
    assert idle.limit == (3 if backend == "postgres" else None)


def test_operations_are_logged_without_their_text(caplog):
    with caplog.at_level(logging.DEBUG, "moorage"), moorage.open(":memory:") as store:
        say(store.for_user(MARKER).create(MARKER), MARKER)
        store.erase_user(MARKER)
    assert re.search(r"(?s)Opened :memory:.*commit: done after [\d.]+ ms.*Erased a user", caplog.text)
    assert MARKER not in caplog.text


WITH_TELEMETRY = """
import asyncio, json, moorage
from opentelemetry import metrics, trace
from opentelemetry.sdk.metrics import MeterProvider
from opentelemetry.sdk.metrics.export import InMemoryMetricReader
from opentelemetry.sdk.trace import TracerProvider
from opentelemetry.sdk.trace.export import SimpleSpanProcessor
from opentelemetry.sdk.trace.export.in_memory_span_exporter import InMemorySpanExporter

spans, reader, provider = InMemorySpanExporter(), InMemoryMetricReader(), TracerProvider()
provider.add_span_processor(SimpleSpanProcessor(spans))
trace.set_tracer_provider(provider)
metrics.set_meter_provider(MeterProvider([reader]))

async def main():
    async with moorage.open_async("s.db") as store:
        with trace.get_tracer("app").start_as_current_span("request"):
            session = await store.create("secret")
            await session.append({"role": "user", "content": "secret"})
            await session.end("done")
            await asyncio.gather(session.append({"role": "user", "content": "secret"}), return_exceptions=True)
        finished = [json.loads(span.to_json()) for span in spans.get_finished_spans()]
        print(json.dumps([finished, reader.get_metrics_data().to_json()]))

asyncio.run(main())
"""


def test_spans_and_metrics_reach_a_programs_opentelemetry_sdk(home):
    done = subprocess.run(
        [sys.executable, "-c", WITH_TELEMETRY], cwd=home.path, capture_output=True, text=True, check=True
    )
    (*spans, request), measured = json.loads(done.stdout)
    assert [span["name"] for span in spans] == ["moorage write", *["moorage commit"] * 3]
    assert {span["parent_id"] for span in spans} == {request["context"]["span_id"]}
    assert spans[-1]["attributes"]["error.type"] == "SessionEnded"
    assert all(f'"moorage.{name}"' in measured for name in ("operation.duration", "connections", "connections.waiting"))
    assert "secret" not in done.stdout


def test_without_a_provider_opentelemetry_is_not_even_imported():
    program = (
        "import moorage, sys; moorage.open(':memory:').create().set('n', 1); print('opentelemetry' in sys.modules)"
    )
    assert subprocess.run([sys.executable, "-c", program], capture_output=True, text=True).stdout == "False\n"


def annotations(name, member):
    if isinstance(member, property):
        member = member.fget
    if inspect.isclass(member):
        for base in (base for base in member.__mro__ if base.__module__.startswith("moorage")):
            yield from (
                (f"{name}.{field}", kind) for field, kind in inspect.get_annotations(base).items() if field[0] != "_"
            )
            for field, inner in vars(base).items():
                if field[0] != "_" or field in ("__await__", "__aenter__", "__enter__") or "Moorage" in name:
                    yield from annotations(f"{name}.{field}", inner) if field[0] != "_" or field[1] == "_" else ()
    elif inspect.isfunction(member):
        yield from ((name, kind) for kind in inspect.get_annotations(member).values())


def test_public_signatures_have_no_any_and_name_only_public_types():
    modules = list(map(import_module, MODULES))
    found = [each for module in modules for name in module.__all__ for each in annotations(name, getattr(module, name))]
    assert len(found) > 500
    assert {name for name, kind in found if re.search(r"\bAny\b", str(kind))} == set()
    named = {name for _, kind in found for name in re.findall(r"moorage\.[\w.]+\.(\w+)", str(kind))}
    assert named - {name for module in modules for name in module.__all__} == set()


@pytest.mark.parametrize("prunes", [False, True])
def test_the_next_push_erases_an_erased_users_copies(home, target_on, prunes):
    team = target_on("postgres")
    with moorage.open(keep_changes=1 if prunes else 1000) as store:
        say(store.for_user("ann").create("chat"), "hers")
        home.run("push", team, "--all")
        store.erase_user("ann")
        say(store.create("other"), "a", "b", "c")
    assert home.json("push", team, "--all")["erased"] == 1
    assert list(home.sessions("--store", team)) == ["other"]
