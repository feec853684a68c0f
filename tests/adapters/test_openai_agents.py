import asyncio
import sqlite3
from contextlib import closing
from itertools import count

import pytest
from agents import RunContextWrapper, SQLiteSession
from agents.usage import Usage
from hypothesis import given, settings
from hypothesis import strategies as st

import moorage
from moorage.adapters.openai_agents import MoorageSession, copy_from_sqlite
from tests.support.traces import MARKER, traces

run = asyncio.run
_TEXT = st.text(st.characters(codec=None), max_size=8)
_JSON = st.recursive(
    st.none() | st.booleans() | st.integers() | st.floats(allow_nan=False) | _TEXT,
    lambda inner: (
        st.lists(inner, max_size=2) | st.tuples(inner) | st.dictionaries(_TEXT | st.integers(), inner, max_size=2)
    ),
    max_leaves=4,
)
_ITEM = st.fixed_dictionaries({"role": st.sampled_from(["user", "assistant"]), "content": _JSON}) | st.sampled_from(
    [{"type": "function_call", "call_id": "c", "name": "f"}, {"type": "function_call_output", "call_id": "c"}, {}]
)
_CALL = st.one_of(
    st.tuples(st.just("add_items"), st.lists(_ITEM, max_size=4)),
    st.tuples(st.just("get_items"), st.none() | st.integers(-2, 6)),
    st.sampled_from([("pop_item",), ("pop_item",), ("clear_session",)]),
)


def said(text):
    return {"role": "user", "content": text}


@pytest.mark.parametrize("keep_history", [False, True])
def test_it_answers_as_the_sdks_own_session_does(store, keep_history):
    rounds = count()

    @settings(max_examples=30)
    @given(st.lists(st.tuples(st.integers(0, 2), _CALL), max_size=20), st.none() | st.integers(0, 3))
    def compare(calls, limit):
        number, chosen = next(rounds), {"session_settings": {"limit": limit}}
        ids = [f"{number} a\n", f"{number} a\t", f"{number}" + "long" * 400]
        pairs = [
            (SQLiteSession(id, **chosen), MoorageSession(id, store, keep_history=keep_history, **chosen)) for id in ids
        ]

        async def main():
            for which, (verb, *arguments) in [*calls, *((which, ("get_items", -1)) for which in range(3))]:
                theirs, ours = [await getattr(session, verb)(*arguments) for session in pairs[which]]
                assert ours == theirs

        run(main())
        for theirs, _ in pairs:
            theirs.close()

    compare()


def test_clearing_erases_unless_the_history_is_to_be_kept(home, store):
    kept, erased = MoorageSession("kept", store, keep_history=True), MoorageSession("erased", store)
    for session, text in ((kept, "quince"), (erased, MARKER)):
        run(session.add_items([said(text), said("medlar")]))
        assert run(session.pop_item()) == said("medlar")
    assert len(home.hits("medlar")) == 2
    assert traces(home)
    for session in (kept, erased):
        run(session.clear_session())
        assert run(session.get_items()) == []
    assert traces(home) == []
    assert list(home.sessions()) == ["kept"]
    assert home.said("kept") == ["quince", "medlar"]


def test_users_have_sessions_of_their_own_and_the_librarys_session_with_that_id_is_taken_up(home, store):
    store.create("taken").append(said("the library's"))
    store.create("prepared", title="A title")
    for name, user in (("one", "user-1"), ("one", "user-2"), ("taken", None), ("prepared", None)):
        run(MoorageSession(name, store, user=user).add_items([said(f"{name} {user}")]))
    assert run(MoorageSession("one", store.for_user("user-2")).get_items()) == [said("one user-2")]
    assert run(MoorageSession("one", store).get_items()) == []
    assert run(MoorageSession("taken", store).get_items()) == [said("the library's"), said("taken None")]
    assert {(each["id"], each["user"], each["title"]) for each in home.json("sessions")["sessions"]} == {
        *(("one", user, f"one {user}") for user in ("user-1", "user-2")),
        ("taken", None, "the library's"),
        ("prepared", None, "A title"),
    }


def test_a_run_that_is_resumed_is_billed_only_for_its_new_requests(home, store):
    def after(*outputs):
        wrapper = RunContextWrapper(None)
        for output in outputs:
            wrapper.usage.add(Usage(requests=1, input_tokens=1, output_tokens=output, total_tokens=output + 1))
        return wrapper

    run(MoorageSession("s", store).add_items([said("paused")], wrapper=after(10)))
    run(MoorageSession("s", store).add_items([said("meanwhile")], wrapper=after(0)))
    run(MoorageSession("s", store).add_items([said("resumed")], wrapper=after(10, 200)))
    assert home.total()["output"] == 210
    session, alike = MoorageSession("s", store), after()
    run(session.get_items(wrapper=alike))
    alike.usage.add(after(10, 200).usage)
    for _ in range(2):
        run(session.add_items([said("a new run with the same counts")], wrapper=alike))
    assert home.total()["output"] == 420
    alike.usage.add(after(3_000).usage)
    tool, within = MoorageSession("tool", store), RunContextWrapper(None, usage=alike.usage)
    run(tool.get_items(wrapper=within))
    within.usage.add(after(40_000).usage)
    run(tool.add_items([said("a nested run")], wrapper=within)), run(session.add_items([said("over")], wrapper=alike))
    assert {id: row["output"] for id, row in home.costs("session").items()} == {"s": 3_420, "tool": 40_000}


def test_many_tasks_add_to_a_new_session_at_once(home, on_each_backend):
    async def main():
        async with moorage.open_async() as store:
            await asyncio.gather(*(MoorageSession("s", store).add_items([said(n), said(n)]) for n in range(20)))
            return [item["content"] for item in await MoorageSession("s", store).get_items()]

    found = run(main())
    assert sorted(found[::2]) == list(range(20))
    assert found[::2] == found[1::2]


def test_the_sdks_own_file_is_copied_in_once_with_its_times(home, store):
    file = home.path / "agent #1?.db"
    with closing(SQLiteSession("a", file)) as one, closing(SQLiteSession("b", file)) as other:
        run(one.add_items([said("quince"), said("medlar")])), run(other.add_items([said("damson")]))
        with closing(sqlite3.connect(file)) as raw, raw:
            raw.execute("UPDATE agent_messages SET created_at = '2026-01-02 03:04:05'")
            raw.execute("INSERT INTO agent_messages (session_id, message_data) VALUES ('a', '{torn')")
        assert [copy_from_sqlite(file, store) for _ in range(2)] == [3, 0]
        run(one.add_items([said("later")]))
        assert copy_from_sqlite(file, store) == 1
        assert run(MoorageSession("a", store).get_items()) == run(one.get_items())
    assert home.sessions()["b"]["updatedAt"] == "2026-01-02T03:04:05.000Z"
    (home.path / "other").mkdir()
    with closing(SQLiteSession("b", namesake := home.path / "other" / file.name)) as other:
        run(other.add_items([said("sloe")]))
        assert copy_from_sqlite(namesake, store) == 1
    (home.path / "text").write_text("no database, " * 100)
    for path, complaint in ((home.path / "text", "not a database"), (home.path / "absent", "there is no file")):
        with pytest.raises(moorage.MoorageError, match=complaint):
            copy_from_sqlite(path, store)


def test_copying_again_brings_back_nothing_that_was_cleared(home, store):
    with closing(SQLiteSession(42, file := home.path / "theirs.db")) as theirs:
        run(theirs.add_items([said("secret")]))
        copy_from_sqlite(file, store)
        run((ours := MoorageSession(42, store)).clear_session())
        assert copy_from_sqlite(file, store) == 0
        assert home.sessions() == {}
        run(theirs.add_items([said("later")]))
        assert copy_from_sqlite(file, store) == 1
        assert run(ours.get_items()) == [said("later")]
    assert copy_from_sqlite(file.rename(home.path / "moved.db"), store) == 0
    with closing(SQLiteSession(42, file)) as another:
        run(another.add_items([said("anew")]))
        assert copy_from_sqlite(file, store) == 1
