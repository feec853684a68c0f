"""The small inputs in tests/data/cases, and their right values."""

import json

from tests.support.home import DATA

CASES = json.loads((DATA / "cases/expected.json").read_text(encoding="utf-8"))


def check_case(home, case):
    """Returns the sessions."""
    total, sessions = home.total(), home.sessions()
    for figure in case.keys() & {"output", "costMicros", "unpricedTokens"}:
        assert total[figure] == case[figure], case["rule"]
    assert {query: len(home.hits(query)) for query in case["hits"]} == case["hits"]
    if "output_by_session" in case:
        assert {key: row["output"] for key, row in home.costs("session").items()} == case["output_by_session"]
    if "projects" in case:
        assert sorted(session["project"] for session in sessions.values()) == case["projects"]
    assert {query: home.hits(query)[0]["role"] for query in case.get("roles", ())} == case.get("roles", {})
    titles = sorted(session["title"] or "" for session in sessions.values())
    assert titles == case.get("titles", titles)
    assert "title_has" not in case or [case["title_has"] in title for title in titles] == [True]
    if "listed" in case:
        assert sorted(session["title"] for session in home.json("sessions")["sessions"]) == case["listed"]
    if "compactions" in case:
        assert home.json("stats")["total"]["compactions"] == case["compactions"]
    for word in case.get("shown", ()):
        assert word in home.run("show", *sessions).out
    return sessions
