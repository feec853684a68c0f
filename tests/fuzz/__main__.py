"""usage: python -m tests.fuzz TARGET SECONDS. Run by scripts/fuzz."""

import json
import os
import random
import sys
import tempfile
from pathlib import Path

import atheris

_ODD = [
    None,
    True,
    0,
    -1,
    1.5,
    1e308,
    2**63,
    10**30,
    "",
    "\0",
    "\ud800",
    "x" * 300,
    "0001-01-01T00:00:00+23:59",
    [],
    {},
    [[]],
    [None],
    {"": 1},
]


def _places(value):
    for key in range(len(value)) if isinstance(value, list) else value if isinstance(value, dict) else ():
        yield value, key
        yield from _places(value[key])


def _mutate(data, longest, seed):
    """Mutate an input, usually by changing one JSON value. Changes to raw bytes seldom get past the decoder."""
    dice, lines = random.Random(seed), data[1:].split(b"\n")
    at = dice.randrange(len(lines))
    before, mark, rest = lines[at].partition(b"{")
    try:
        places = list(_places(record := json.loads(mark + rest)))
        holder, key = dice.choice(places)
    except (ValueError, IndexError, RecursionError):
        return atheris.Mutate(data, longest)
    if dice.random() < 0.2:
        return atheris.Mutate(data, longest)
    other, its_key = dice.choice(places)
    holder[key] = json.loads(json.dumps(dice.choice([dice.choice(_ODD)] * 3 + [other[its_key]])))
    if dice.random() < 0.15:
        del holder[key]
    lines[at : at + (dice.random() < 0.8)] = [before + json.dumps(record).encode()]
    return (data[:1] + b"\n".join(lines))[:longest]


def main(name, seconds):
    with tempfile.TemporaryDirectory() as scratch:
        os.environ.clear()
        os.environ.update(HOME=scratch, TMPDIR=scratch, TZ="Europe/Berlin")
        with atheris.instrument_imports(include=["moorage"]):
            from tests.fuzz.targets import FINDINGS, TARGETS
        target, seeds = TARGETS[name]
        (corpus := Path(scratch, "corpus")).mkdir()
        FINDINGS.mkdir(exist_ok=True)
        for number, seed in enumerate(seeds()):
            (corpus / str(number)).write_bytes(seed)
        options = [
            f"-max_total_time={seconds}",
            "-timeout=20",
            "-max_len=16000",
            f"-artifact_prefix={FINDINGS}/{name}-",
        ]
        mutator = {"custom_mutator": _mutate} if name in ("transcripts", "records", "streams") else {}
        atheris.Setup([sys.argv[0], *options, "-verbosity=0", "-print_final_stats=1", str(corpus)], target, **mutator)
        atheris.Fuzz()


if __name__ == "__main__":
    main(*sys.argv[1:])
