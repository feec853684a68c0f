"""The processes of a soak that write through the library. Each prints what has been acknowledged."""

import itertools
import sys
import time

import moorage


def write(name, life):
    with moorage.open(timeout=120) as store:
        session = store.get_or_create(name)
        for number in itertools.count():
            with session.mutation() as mutation:
                mutation.append({"role": "user", "content": (text := f"{name} {life} {number}")}, usage={"output": 1})
                mutation.set("count", mutation.get("count", 0) + 1)
            print(text, flush=True)
            time.sleep(0.05)


if __name__ == "__main__":
    write(*sys.argv[1:])
