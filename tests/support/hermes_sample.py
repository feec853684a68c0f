"""Writes tests/data/agents/hermes/state.sql through Hermes's own store. Run it with .tools/hermes/bin/python."""

import sqlite3
import tempfile
from pathlib import Path

TABLES = ("schema_version", "sessions", "messages", "session_model_usage")
MODEL = "claude-sonnet-4-5"


def write(store):
    def turn(session, prompt, answer):
        store.append_message(session, "user", prompt)
        store.append_message(session, "assistant", answer)
        store.update_token_counts(session, 1000, 200, MODEL, cache_read_tokens=5000, api_call_count=1)

    def begin(session, **more):
        store.create_session(session, "cli", model=MODEL, cwd="/tmp/demo/shop", system_prompt="[placeholder]", **more)

    begin("first")
    turn("first", "Remember the quince", "Noted.")
    call = {"id": "call_1", "type": "function", "function": {"name": "read_file", "arguments": '{"path": "stock.txt"}'}}
    store.append_message("first", "assistant", "", tool_calls=[call], reasoning="Look it up.")
    store.append_message("first", "tool", '{"error": "no such file"}', tool_name="read_file", tool_call_id="call_1")
    store.set_session_title("first", "Stock")
    begin("helper", parent_session_id="first", model_config={"_delegate_from": "first"})
    turn("helper", "Count the crates", "Seven.")
    store.record_auxiliary_usage("first", "compression", model=MODEL, input_tokens=70, output_tokens=30)
    store.end_session("first", "compression")
    begin("second", parent_session_id="first")
    store.append_message("second", "user", "[CONTEXT COMPACTION] They spoke of fruit.")
    turn("second", "And the medlar?", "Ripe.")
    turn("second", "And the sloe?", "Sour.")
    kept = [{**message, "id": None} for message in store.get_messages("second")[-2:]]
    store.archive_and_compact("second", [{"role": "user", "content": "[CONTEXT COMPACTION] More fruit."}, *kept])
    begin("branch", parent_session_id="second", model_config={"_branched_from": "second"})
    turn("branch", "Try damsons", "Tried.")


if __name__ == "__main__":
    from hermes_state import SessionDB

    with tempfile.TemporaryDirectory() as scratch:
        write(store := SessionDB(path := Path(scratch, "state.db")))
        store.close()
        starts = [start.format(table) for table in TABLES for start in ("CREATE TABLE {} (", 'INSERT INTO "{}" ')]
        lines = [line + "\n" for line in sqlite3.connect(path).iterdump() if line.startswith(tuple(starts))]
    (Path(__file__).parents[1] / "data/agents/hermes/state.sql").write_text("".join(lines), encoding="utf-8")
