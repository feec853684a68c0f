"""Each SDK with each provider dialect that it speaks, against the fake provider's bill."""

import subprocess
import sys
from pathlib import Path

import pytest

import moorage
from tests.adapters.test_examples import environment
from tests.support.home import COMMAND, PATIENCE
from tests.support.provider import EXTRAS, provider

# Dollars for a million tokens of input, output and cache reads.
RATES = {"claude": (3, 15, 0.3), "gpt": (1.25, 10, 0.125), "gemini": (0.3, 2.5, 0.03)}
WAYS = {"library": 7, "openai_agents": 5, "langgraph": 4, "pydantic_ai": 4, "adk": 7}
# These hand on no split of the cache writes, and no web searches.
TELL_LESS = {("adk", "anthropic"), ("adk", "litellm-anthropic"), ("openai_agents", "litellm-anthropic")}


def billed_for(call, *, is_whole):
    family = call.body["model"].partition("-")[0]
    micros = sum(count * rate for count, rate in zip(call.bill.values(), RATES[family], strict=True))
    written = EXTRAS["fiveMinutes"] + EXTRAS["oneHour"] if family == "claude" else 0
    micros += written * 3.75
    if written and is_whole:
        micros += EXTRAS["oneHour"] * (6 - 3.75) + EXTRAS["searches"] * 10_000
    return *call.bill.values(), written, pytest.approx(micros, abs=1)


@pytest.mark.parametrize("is_recorded", [False, True])
@pytest.mark.parametrize("sdk", WAYS)
def test_each_reply_is_billed_once_as_the_provider_billed_it(home, sdk, is_recorded):
    command = [
        *([*COMMAND, "record", "--"] if is_recorded else []),
        sys.executable,
        Path(__file__).with_name("pairs.py"),
        sdk,
    ]
    with provider() as server:
        server.extras = EXTRAS
        variables = environment(home, server) | {"LITELLM_LOCAL_MODEL_COST_MAP": "True"}
        done = subprocess.run(command, env=variables, cwd=home.path, capture_output=True, timeout=3 * PATIENCE)
    assert done.returncode == 0, done.stderr.decode()
    with moorage.open() as store:
        spent = {each.id: each.usage() for each in reversed(store.list()) if each.agent == "library"}
    assert len(spent) == len(server.calls) == WAYS[sdk]
    assert {way: (t.input, t.output, t.cache_read, t.cache_write, t.cost_micros) for way, t in spent.items()} == {
        way: billed_for(call, is_whole=is_recorded or (sdk, way) not in TELL_LESS)
        for way, call in zip(spent, server.calls, strict=True)
    }
    assert home.total()["output"] == server.bill()["output"]
