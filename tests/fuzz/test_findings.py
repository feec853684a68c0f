"""Replays inputs that the fuzzer once found, and some of its seeds. The targets make the assertions."""

import subprocess
import sys

import pytest

from tests.fuzz.targets import TARGETS
from tests.support.home import ROOT

_REPLAY = """
import sys
from tests.fuzz.targets import FINDINGS, TARGETS
target, seeds = TARGETS[sys.argv[1]]
seeds = list(seeds())
inputs = seeds[:: len(seeds) // 20 + 1] + [path.read_bytes() for path in sorted(FINDINGS.glob(f"{sys.argv[1]}-*"))]
print(len(list(map(target, inputs))))
"""


@pytest.mark.parametrize("name", TARGETS)
def test_no_input_raises(name):
    done = subprocess.run([sys.executable, "-c", _REPLAY, name], cwd=ROOT, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    assert int(done.stdout) >= 3
