"""How often a search finds the right session, beside the peers. Prints a Markdown table for each data set."""

import argparse
import subprocess
import sys
import tempfile
from pathlib import Path

from benchmarks import recall_data
from benchmarks.harness import print_table
from benchmarks.recall_contenders import CONTENDERS, PEERS, rank_offline

TEAM_KINDS = {"k": "keywords", "q": "questions", "p": "paraphrases"}


def distinct_sessions(ranking):
    """Keep each session's best place. Some programs add a suffix to the id for each branch of a conversation."""
    matches = ((recall_data.SESSION_ID.search(name), name) for name in ranking)
    return list(dict.fromkeys(match[0] if match else name for match, name in matches))


def share_found(answers, within):
    """The share of queries that have a right session among the first few. An answer is a query and its ranking."""
    found = [set(query.sessions) & set(distinct_sessions(ranking)[:within]) for query, ranking in answers]
    return sum(map(bool, found)) / len(answers)


def share_empty(answers):
    return sum(not ranking for _query, ranking in answers) / len(answers)


def rates(answers, decimals=0):
    return f"{share_found(answers, 1):.{decimals}%} / {share_found(answers, 5):.{decimals}%}"


def select(answers, **wanted):
    return [
        (query, ranking)
        for query, ranking in answers
        if all(getattr(query, field) == value for field, value in wanted.items())
    ]


def team_columns(answers):
    columns = {
        f"{query_set.capitalize()} set: {heading}": rates(select(answers, query_set=query_set, kind=kind))
        for query_set in ("first", "second")
        for kind, heading in TEAM_KINDS.items()
    }
    return columns | {"Unrelated: nothing found": f"{share_empty(select(answers, kind='none')):.0%}"}


def locomo_columns(answers):
    by_kind = {kind.capitalize(): rates(select(answers, kind=kind)) for kind in recall_data.LOCOMO_KINDS.values()}
    return {"All": rates(answers, decimals=1)} | by_kind


def answer_all(name, histories, model):
    answers = []
    for history in histories:
        print(f"{name}: {len(history.queries)} queries in {history.home.name}", file=sys.stderr)
        CONTENDERS[name].prepare(history.home, model)
        rankings = rank_offline(name, history.home, [query.query for query in history.queries])
        answers += zip(history.queries, rankings, strict=True)
    return answers


def report(names, histories, columns, model):
    rows = {CONTENDERS[name].label: columns(answer_all(name, histories, model)) for name in names}
    headings = next(iter(rows.values()))
    print_table(["First / in the top five", *headings], [[label, *cells.values()] for label, cells in rows.items()])
    print()


def is_available(name):
    """Install a peer, or say that its row is left out."""
    try:
        if name in PEERS:
            PEERS[name].install()
    except (subprocess.CalledProcessError, FileNotFoundError):
        print(f"Could not install {name}, so it has no row.", file=sys.stderr)
        return False
    return True


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--only", nargs="+", choices=CONTENDERS, default=list(CONTENDERS), help="the rows to measure")
    parser.add_argument("--data", choices=("team", "locomo"), help="measure this data set alone")
    parser.add_argument("--model", help="the model for the row `semantic`, instead of Moorage's default")
    parser.add_argument("--team-git", type=Path, help="a git directory of entireio/cli, instead of fetching it")
    parser.add_argument("--locomo-git", type=Path, help="a git directory of snap-research/locomo, likewise")
    options = parser.parse_args()
    names = [name for name in options.only if is_available(name)]
    if not names:
        sys.exit("There is nothing to measure. Choose other rows with --only.")
    with tempfile.TemporaryDirectory(prefix="moorage-benchmark-") as scratch:
        if options.data != "locomo":
            repository = options.team_git or recall_data.fetch(*recall_data.TEAM)
            report(names, [recall_data.team_history(repository, Path(scratch, "team"))], team_columns, options.model)
        if options.data != "team":
            repository = options.locomo_git or recall_data.fetch(*recall_data.LOCOMO)
            report(names, recall_data.locomo_histories(repository, Path(scratch)), locomo_columns, options.model)


if __name__ == "__main__":
    main()
