"""A chat of many turns on Moorage's saver and on LangGraph's own. usage: scripts/benchmark langgraph [--turns N]"""

import argparse
import random
import sqlite3
import tempfile
import time
from contextlib import closing, contextmanager
from pathlib import Path
from statistics import median

from langchain_core.messages import AIMessage
from langgraph.checkpoint.sqlite import SqliteSaver
from langgraph.graph import START, MessagesState, StateGraph

import moorage
from benchmarks import harness
from moorage.adapters.langgraph import MoorageSaver

ROUNDS, STAGES = 3, 4


@contextmanager
def ours(path):
    with moorage.open(path) as store:
        yield MoorageSaver(store)


@contextmanager
def theirs(path):
    with closing(sqlite3.connect(path, check_same_thread=False)) as connection:
        assert connection.execute("PRAGMA synchronous").fetchone() == (2,)  # both flush each commit to the disk
        yield SqliteSaver(connection)


def chat(opened, turns):
    """The seconds that all turns took, and the bytes on disk after each stage. No text can be compressed much."""
    chance, seconds, sizes = random.Random(1), 0, []
    builder = StateGraph(MessagesState).add_edge(START, "model")
    builder.add_node("model", lambda state: {"messages": [AIMessage(chance.randbytes(512).hex())]})
    with tempfile.TemporaryDirectory(prefix="moorage-benchmark-") as folder:
        for stage in range(1, STAGES + 1):
            with opened(Path(folder, "store.db")) as saver:
                graph, began = builder.compile(saver), time.perf_counter()
                for _ in range(turns // STAGES):
                    said = {"messages": [("user", chance.randbytes(512).hex())]}
                    state = graph.invoke(said, {"configurable": {"thread_id": "chat"}})
                seconds += time.perf_counter() - began
            assert len(state["messages"]) == 2 * stage * (turns // STAGES)
            sizes.append(harness.size_of(folder))
    return seconds, sizes


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--turns", type=int, default=200)
    turns = parser.parse_args().turns
    own, peer = zip(*((chat(ours, turns), chat(theirs, turns)) for _ in range(ROUNDS)), strict=True)
    fast, slow = (median(seconds for seconds, _ in rounds) for rounds in (own, peer))
    rows = [
        [
            f"On disk after {turns * stage // STAGES} turns",
            f"{small / 1e6:.2f} MB",
            f"{large / 1e6:.1f} MB",
            f"{small / large:.3f} of it",
            "3 MB" if stage == STAGES else "",
        ]
        for stage, (small, large) in enumerate(zip(own[0][1], peer[0][1], strict=True), 1)
    ]
    rows.append([f"Time for {turns} turns", f"{fast:.2f} s", f"{slow:.2f} s", f"{slow / fast:.2f}× as fast", "1×"])
    print(f"{harness.machine()}.\n")
    harness.print_table(["", "Moorage", "`SqliteSaver`", "Ratio", "Target"], rows)


if __name__ == "__main__":
    main()
