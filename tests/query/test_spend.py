"""`cost --by branch`, `--by commit` and `--explain`; `limits --explain`; and `recap`."""

import pytest

from moorage.cli.demo import SAMPLES
from moorage.core import times
from tests.query.test_stats import status_line
from tests.support.credentials import KEY, SECRET
from tests.support.home import DATA, PUBLIC, write
from tests.support.repositories import CART, TAX
from tests.support.transcripts import claude, jsonl, lately, prompt, reply, tool_use, uuid

REPLY = 1_500_000


def replies_by(home, group):
    return {key: row["costMicros"] / REPLY for key, row in home.costs(group).items()}


def test_each_reply_goes_to_the_commit_that_its_work_reached(home, shop, on_each_backend):
    session = shop.session(1, "Plan a cart", branch="main").say("A plan")
    session.ask("Write it").write("cart.py", CART)
    cart = session.commit("Cart")
    session.say("Committed")
    session.branch = "tax"
    session.ask("Try a cache").write("cache.py", TAX.replace("rate", "hit")).say("Tried")
    (shop.folder / "cache.py").unlink()
    session.ask("No, add tax").write("tax.py", TAX).say("Added")
    tax = shop.commit("Tax, committed by hand")
    session.ask("What next?").say("Nothing")
    shop.session(2, "Only a question").say("An answer")
    claude(home.claude, 3, [prompt(9001, "Another project"), reply(9002, "Yes", output=100_000)])
    claude(home.claude, 4, [record | {"sessionId": uuid(1)} for record in session.records[:4]])
    assert replies_by(home, "commit") == {cart: 4, tax: 2, "(no commit)": 4}
    assert replies_by(home, "branch") == {"tax": 5, "main": 4, "(no branch)": 1}
    assert home.total("--by", "commit") == home.total("--by", "branch") == home.total("--project", ".")
    assert f"{tax[:8]} Tax, committed by hand" in home.run("cost", "--by", "commit").out


def test_a_session_that_states_no_branch_is_on_the_one_that_it_commits_to(home, shop):
    session = shop.session(1).write("cart.py", CART)
    session.commit("Cart")
    shop.git("checkout", "-qb", "tax")
    session.ask("Add tax").write("tax.py", TAX).commit("Tax")
    session.say("Done")
    assert replies_by(home, "branch") == {"tax": 3, "main": 2}


def test_outside_a_repository_it_says_so(home, monkeypatch):
    monkeypatch.chdir(home.path)
    home.add_samples()
    for arguments in (("cost", "--by", "branch"), ("cost", "--by", "commit"), ("sessions", "--commit", "HEAD")):
        assert home.run(*arguments, status=2).err.endswith("is not in a git repository\n")


def step(number, read, written, content="Done", **more):
    usage = {"cache_read_input_tokens": read, "cache_creation_input_tokens": written}
    return reply(number, content, output=1_000, usage=usage, **more)


def test_the_causes_of_a_cost_are_what_a_worked_example_gives(home, on_each_backend):
    """Sonnet costs $3.75 a million tokens to cache, $0.30 to read again, and $15 to write. Haiku costs a third."""
    call, result = tool_use(2, "Read", {"file_path": "big.log"}, "x" * 160_000)
    records = [
        prompt(1, "What", ignored="x" * 2_000),  # one token
        step(2, 0, 10_001, call["message"]["content"]),
        result,
        step(4, 10_001, 41_000),
        prompt(1000, "After a break"),
        step(1001, 0, 52_001),
        prompt(1002, "Another model"),
        step(1003, 0, 53_001, model="claude-haiku-4-5-20251001"),
    ]
    claude(home.claude, 1, records)
    own = {"sessionId": uuid(1), "agentId": "a1", "isSidechain": True}
    helper = [prompt(2001, "Help", **own), reply(2002, "Helped", output=10_000, **own)]
    write(home.claude / f"projects/-w-app/{uuid(1)}/subagents/agent-a1.jsonl", jsonl(helper))
    claude(home.claude, 2, [prompt(3001, "Other"), reply(3002, "Other")])
    explained = home.json("cost", "--explain", uuid(1))
    causes = {(row["cause"], row["tool"], row["basis"]): row["costMicros"] for row in explained["causes"]}
    assert causes == pytest.approx(
        {
            ("fixed prompt", None, "apportioned"): 10_000 * (3.75 + 0.3 + 0.3 + 0.1),
            ("tool output", "Read", "apportioned"): 40_000 * (3.75 + 0.3 + 0.1),
            ("conversation", None, "apportioned"): 4.45 + 1_000 * (4.15 + 3.85 + 1.25),
            ("pause", None, "measured"): 51_001 * (3.75 - 0.3),
            ("model change", None, "measured"): 52_001 * (1.25 - 0.1),
            ("output", None, "measured"): 3 * 15_000 + 5_000,
            ("subagents", None, "measured"): 150_000,
        },
        abs=2,
    )
    assert sum(causes.values()) == explained["total"]["costMicros"] == home.total("--session", uuid(1))["costMicros"]
    largest = [(item["sessionId"], item["seq"], item["cause"]) for item in explained["items"][:3]]
    assert largest == [(uuid(1), 6, "pause"), (uuid(1), 2, "tool output"), ("a1", 2, "subagents")]
    assert "after a pause of 16m\n          Compact before a break" in home.run("cost", "--explain").out
    later = home.json("cost", "--explain", "--since", "2026-03-01T10:10", "--until", "2026-03-01T10:20")
    assert next(row["costMicros"] for row in later["causes"] if row["tool"]) == pytest.approx(
        40_000 * (0.3 + 0.1), abs=2
    )


@pytest.mark.parametrize("folder", [SAMPLES, DATA / "agents", DATA / "cases", PUBLIC], ids=lambda folder: folder.name)
def test_causes_and_recaps_add_up_to_the_total_of_any_history(home, folder):
    if not folder.is_dir():
        pytest.skip("the public transcripts are not beside this checkout")
    home.sync(folder)
    explained = home.json("cost", "--explain")
    assert explained["total"] == home.total() == home.json("recap", "--since", "2000-01")["total"]
    assert sum(row["costMicros"] for row in explained["causes"]) == home.total()["costMicros"] > 0
    assert min(row["costMicros"] for row in explained["causes"]) > 0


def test_limits_explain_shows_the_sessions_of_the_current_window(home):
    for number, (minutes, output) in enumerate([(10, 100_000), (60, 300_000), (290, 900_000)], 1):
        path = claude(
            home.claude,
            number,
            lately([prompt(number * 10, "go"), reply(number * 10 + 1, "ok", output=output)], minutes),
        )
    rolling = {window["window"]: window for window in home.json("limits", "--explain")["windows"]}
    assert [(len(window["sessions"]), window["usedPercent"]) for window in rolling.values()] == [(3, None)] * 2
    status_line(path, 40)  # the window resets in 15 minutes, so it began 285 minutes ago
    window = home.json("limits", "--explain")["windows"][0]
    assert [(each["sessionId"], each["usedPercent"]) for each in window["sessions"]] == [(uuid(2), 30), (uuid(1), 10)]
    assert "~30%" in home.run("limits", "--explain").out


def test_a_recap_has_goals_commits_files_cost_and_loose_ends_by_branch(home, shop, on_each_backend):
    shop.session(1, "Add a cart", branch="main").write("cart.py", CART).say("Done")
    cart = shop.commit("Add the cart")
    shop.git("checkout", "-qb", "tax")
    todos = [{"content": "Write rates", "status": "completed"}, {"content": "Test <b>@all</b>", "status": "pending"}]
    shop.session(2, f"Add tax with {KEY}", branch="tax").call("TodoWrite", {"todos": todos}).write("tax.py", TAX)
    shop.session(3, "Ask", branch="tax").say("Two ways.\nWhich do you want?")
    period = ("--since", "2026-03", "--until", "2026-03")
    [project] = home.json("recap", *period)["projects"]
    tax, main = project["branches"]
    assert project["label"] == "shop"
    assert project["total"] == home.total()
    assert tax["total"]["costMicros"] == 3 * REPLY
    assert main["branch"] == "main"
    assert main["goals"][0]["title"] == "Add a cart"
    assert main["files"] == ["cart.py"]
    assert main["unfinished"] == []
    assert [commit["commit"] for commit in main["commits"]] == [cart]
    assert tax["commits"] == []
    assert sorted(end["text"] for end in tax["unfinished"]) == [
        "Not committed: tax.py",
        "Stopped in the middle of a turn",
        "The agent asked: Which do you want?",
        "To do: Test <b>@all</b>",
    ]
    text, markdown = home.run("recap", *period).out, home.run("recap", "--branch", "tax", "--format", "markdown").out
    assert "3 sessions, 1 commit, $7.50" in text
    assert "### tax ($4.50)" in markdown
    assert [each for each in ("Add a cart", "<b>", "@all", SECRET[:6]) if each in markdown] == []
    assert SECRET[:6] not in text
    assert "No session was active" in home.run("recap").out


@pytest.mark.parametrize(
    ("typed", "first", "end"),
    [
        ("monday", "2026-03-02", "2026-03-03"),
        ("Wed", "2026-03-04", "2026-03-05"),
        ("last wednesday", "2026-02-25", "2026-02-26"),
        ("friday", "2026-02-27", "2026-02-28"),
        ("last  week", "2026-02-23", "2026-03-02"),
        ("this-week", "2026-03-02", "2026-03-09"),
        ("last month", "2026-02-01", "2026-03-01"),
        ("last year", "2025-01-01", "2026-01-01"),
        ("2026-12", "2026-12-01", "2027-01-01"),
    ],
)
def test_dates_in_words(monkeypatch, typed, first, end):
    monkeypatch.setattr(times, "now", lambda: times.from_record("2026-03-04T12:00:00Z"))  # a Wednesday
    assert [times.iso(times.parse_bound(typed, end=is_end))[:10] for is_end in (False, True)] == [first, end]


def test_a_squashed_branch_is_one_commit_and_erased_spend_is_named(home, shop):
    shop.git("checkout", "-qb", "work")
    shop.session(1).write("cart.py", CART).commit("Cart")
    shop.git("checkout", "-q", "main")
    shop.git("merge", "-q", "--squash", "work")
    squashed = shop.commit("Squashed")
    assert replies_by(home, "commit") == {squashed: 2}
    assert "1 commit," in home.run("recap", "--since", "2026-03").out
    home.run("erase", uuid(1), "--yes")
    assert [row["cause"] for row in home.json("cost", "--explain")["causes"]] == ["erased"]
