import csv
import io
import json
import threading
import time
from contextlib import contextmanager
from datetime import UTC, datetime
from http.server import BaseHTTPRequestHandler, HTTPServer

import pytest
from genai_prices import Usage, calc_price
from hypothesis import given
from hypothesis import strategies as st

import moorage
from moorage.cli.demo import SAMPLES
from moorage.query.cost import GROUPS
from moorage.query.prices.catalog import Catalog
from moorage.query.prices.totals import price
from tests.support.transcripts import claude, prompt, reply

pytestmark = pytest.mark.usefixtures("on_each_backend")
MODELS = ["claude-sonnet-4-5", "claude-opus-4-6", "gpt-5.5", "gpt-5-codex", "gpt-6.3-astra", "deepseek-chat", "o3"]


@given(
    st.sampled_from(MODELS),
    st.datetimes(datetime(2025, 1, 1), datetime(2027, 1, 1), timezones=st.just(UTC)),  # noqa: DTZ001
    st.lists(st.integers(0, 150_000), min_size=5, max_size=5),
)
def test_prices_agree_with_the_price_lists_own_arithmetic(home, model, moment, counts):
    fresh, output, read, short, hour = counts
    context = fresh + read + short + hour
    usage = Usage(
        input_tokens=context,
        output_tokens=output,
        cache_read_tokens=read,
        cache_write_tokens=short + hour,
        cache_write_1h_tokens=hour,
    )
    wanted = calc_price(usage, model, genai_request_timestamp=moment).total_price
    rates = Catalog(home.path / "none").schedule(model, "", "").at(int(moment.timestamp()) * 1000, context)
    assert (
        abs(price([(rates, (fresh, output, read, short + hour, hour, 0, 0, 0, 0))]).cost_micros - wanted * 10**6) <= 0.5
    )


def test_each_reply_has_the_price_of_its_own_tier_and_date(home):
    def long(number, context, day, model):
        return reply(number, "x", 0, model, {"input_tokens": context}, timestamp=f"2026-03-{day}T10:00:00Z")

    sonnet, opus = "claude-sonnet-4-5", "claude-opus-4-6"  # this Opus lost its long-context tier on 13 March
    lines = [long(1, 200_000, 10, sonnet), long(2, 200_001, 10, sonnet), long(3, 300_000, 12, opus)]
    claude(home.claude, 1, [*lines, long(4, 300_000, 13, opus)])
    assert [row["costMicros"] for row in home.costs("day").values()] == [600_000 + 1_200_006, 3_000_000, 1_500_000]


def test_fast_mode_and_web_searches_are_billed(home):
    searches = {"server_tool_use": {"web_search_requests": 2}}
    claude(
        home.claude, 1, [reply(1, "x", 1000, "claude-opus-5-5", {"speed": "fast"}), reply(2, "x", 0, usage=searches)]
    )
    assert [row["costMicros"] for row in home.costs("model").values()] == [40_000, 20_000]


def test_every_grouping_adds_up_to_one_total(home):
    home.sync(SAMPLES)
    total = home.total()
    assert total["totalTokens"] == sum(total[kind] for kind in ("input", "output", "cacheRead", "cacheWrite"))
    for by in GROUPS:
        rows = home.json("cost", "--by", by)["rows"]
        assert {figure: sum(row[figure] for row in rows) for figure in total} == total
    assert sum(session["costMicros"] for session in home.sessions().values()) == total["costMicros"] > 0


def test_days_weeks_and_months_are_local(home, monkeypatch):
    moments = ["2026-02-28T18:14:59Z", "2026-02-28T18:15:00Z", "2026-03-01T18:15:00Z"]
    claude(home.claude, 1, [reply(number, "x", timestamp=moment) for number, moment in enumerate(moments)])
    monkeypatch.setenv("TZ", "NPT-5:45")
    time.tzset()
    assert list(home.costs("day")) == ["2026-02-28", "2026-03-01", "2026-03-02"]
    assert {key: row["output"] for key, row in home.costs("week").items()} == {"2026-02-23": 200, "2026-03-02": 100}
    assert {key: row["output"] for key, row in home.costs("month").items()} == {"2026-02": 100, "2026-03": 200}
    assert list(home.costs("day", "--since", "20260301", "--until", "2026-03-01")) == ["2026-03-01"]


def test_an_unpriced_model_says_how_to_price_it_and_the_override_applies_to_old_history(home):
    home.sync(SAMPLES)
    shown = home.run("cost", "--by", "model").out
    assert "API prices, which a subscriber does not pay" in shown
    assert "moorage prices update" in shown
    advice = shown[shown.index("  [prices.") :]
    assert home.costs("model")["mock-chat"]["unpricedTokens"] == 12_751
    home.configure(advice.replace("…", "2"))
    row = home.costs("model", "--no-sync")["mock-chat"]
    assert row["unpricedTokens"] == 0
    assert row["costMicros"] == 2 * 12_751
    home.configure('[prices."claude-opus-5-6"]\noutput = 2')
    row = home.costs("model")["claude-opus-5-6"]
    assert row["unpricedTokens"] == 131_880 - row["output"]
    assert row["costMicros"] == 2 * row["output"]
    listed = {each["model"]: each for each in home.json("prices")["prices"]}
    assert [listed[model]["source"] for model in ("claude-opus-5-6", "gpt-5.5", "mock-chat")] == [
        "config",
        "list",
        None,
    ]


@contextmanager
def serving(status, body):
    class Handler(BaseHTTPRequestHandler):
        def do_GET(self):
            self.send_response(status)
            self.end_headers()
            self.wfile.write(body.encode())

        def log_message(self, *arguments):
            pass

    with HTTPServer(("127.0.0.1", 0), Handler) as server:
        thread = threading.Thread(target=server.serve_forever, args=(0.01,))
        thread.start()
        try:
            yield f"http://127.0.0.1:{server.server_port}/prices"
        finally:
            server.shutdown()
            thread.join()


def test_fetched_prices_apply_to_old_history_and_a_bad_fetch_changes_nothing(home):
    claude(home.claude, 1, [reply(1, "x", model="house-model-1"), reply(2, "x")])
    assert home.total()["unpricedTokens"] == 100
    model = {"id": "house", "match": {"starts_with": "house-"}, "prices": {"input_mtok": 1, "output_mtok": 7}}
    provider = {"id": "house", "name": "House", "api_pattern": "x", "model_match": model["match"], "models": [model]}
    with serving(200, json.dumps({"units": {}, "providers": [provider]})) as url:
        assert home.json("prices", "update", "--url", url) == {"models": 1}
    for status, body in ((500, "[]"), (200, "<html>"), (200, "[]"), (200, '[{"id": 1}]')):
        with serving(status, body) as url:
            assert "unchanged" in home.run("prices", "update", "--url", url, status=1).err
    total = home.total()
    assert total["unpricedTokens"] == 0
    assert total["costMicros"] == 700 + 1500


@pytest.mark.parametrize("name", ['=HYPERLINK("x")', "+1", "-1", "@SUM(1)", "\t=1", "\r=1", 'a,"b\n=1', "a;=1"])
def test_no_cell_of_the_csv_is_a_formula(home, name):
    claude(home.claude, 1, [prompt(1, "x", cwd=name), reply(2, "x", model=name)])
    for by in ("model", "project"):
        text = home.run("cost", "--by", by, "--csv").out
        [row] = csv.DictReader(io.StringIO(text))
        assert row["output"] == "100"
        for separator in ",;":
            cells = [cell for line in csv.reader(io.StringIO(text), delimiter=separator) for cell in line]
            assert not [cell for cell in cells if cell.lstrip().startswith(tuple("=+-@"))]


def test_tokens_that_a_provider_reports_separately_are_billed(home):
    steps = [
        {"type": "compaction", "input_tokens": 900, "output_tokens": 30},
        {"type": "message", "output_tokens": 100},
    ]
    claude(home.claude, 1, [reply(1, "Done", usage={"iterations": steps})])
    with moorage.open() as store:
        (chat := store.create()).add_usage({"input_tokens": 0, "output_tokens": 100, "iterations": steps})
        chat.add_usage({"promptTokenCount": 5, "toolUsePromptTokenCount": 2})
    found = {agent: (row["input"], row["output"]) for agent, row in home.costs("agent").items()}
    assert found == {"claude": (900, 130), "library": (907, 130)}
