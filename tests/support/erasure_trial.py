"""Random writes and erasures, with a search of the store's files after each erasure.

usage: python -m tests.support.erasure_trial STEPS [SEED]
"""

import random
import re
import sys
import tempfile
from pathlib import Path

import moorage
from tests.support.systems import bytes_on_disk

_COMMON = ["the", "build", "is", "red", "because", "a", "test", "of", "parser", "fails"]
_WORD = re.compile(rb"zq(\d+)x")


class Trial:
    """Every text has words that name its session. Each begins with letters of its own, so the index keeps it whole."""

    def __init__(self, path, seed):
        self.path, self.chance = path, random.Random(seed)
        self.live, self.erased = {}, set()  # each live session's number, with the messages that it has
        self.erasures, self.leaks = 0, []

    def text(self, number):
        chance = self.chance
        words = chance.choices(_COMMON, k=chance.choice((3, 20, 100, 500)))
        for place in range(0, len(words), 10):
            words[place] = f"{chance.randbytes(3).hex()}zq{number}x"
        return " ".join(words)

    def run(self, steps):
        for first in range(0, steps, 1_000):
            with moorage.open(self.path) as store:
                for step in range(first, min(first + 1_000, steps)):
                    self.step(store, step)

    def step(self, store, step):
        chance, roll = self.chance, self.chance.random()
        if roll < 0.06 or len(self.live) < 5:
            store.create(f"s{step}", title=f"zq{step}x", metadata={"note": f"zq{step}x" * chance.randrange(50)})
            self.live[step] = []
            return
        number = chance.choice(list(self.live))
        session, text = store.get(f"s{number}"), self.text(number)
        if roll < 0.105:
            self.erase(store, number)
        elif roll < 0.12:
            store.search("build", exact=True, limit=1)
        elif roll < 0.6:
            self.live[number].append({"role": chance.choice(("user", "assistant")), "content": text})
            session.append(self.live[number][-1], id=f"zq{number}x{step}" if roll < 0.3 else None)
        elif roll < 0.85:
            session.set(f"zq{number}x{chance.randrange(4)}", text)
        elif roll < 0.92:
            session.push("log", text)
        elif roll < 0.95:
            session.clear("log")
        else:
            session.update(title=text, metadata={"note": text})

    def erase(self, store, number):
        store.erase(f"s{number}")
        del self.live[number]
        self.erased.add(number)
        self.erasures += 1
        # By another process: closing the store's file here would drop this one's locks on it.
        data = bytes_on_disk(*self.path.parent.glob(f"{self.path.name}*"))
        self.leaks += self.erased.intersection(map(int, set(_WORD.findall(data))))

    def check_what_stays(self):
        with moorage.open(self.path) as store:
            for number, messages in self.live.items():
                assert store.get(f"s{number}").context() == messages
                for message in messages[:3]:
                    hits = store.search(message["content"].split()[0], exact=True)
                    assert [hit.session_id for hit in hits] == [f"s{number}"]


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as folder:
        trial = Trial(Path(folder, "store.db"), int(sys.argv[2]) if sys.argv[2:] else 1)
        trial.run(int(sys.argv[1]))
        trial.check_what_stays()
        print(f"{int(sys.argv[1]):,} steps, {trial.erasures:,} erasures, and {len(trial.leaks)} leaks.")
        sys.exit(bool(trial.leaks))
