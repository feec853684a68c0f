"""The `moorage wait` command."""

from contextlib import suppress
from typing import Any

import click

from moorage.cli import common, run_common, terminal
from moorage.core.errors import MoorageError
from moorage.core.text import terminal_safe
from moorage.runs import questions, wait
from moorage.runs.supervisor import Supervisor
from moorage.services.run_replies import last_reply

_ACTIVITIES = click.Choice(["idle", "waiting", "working", "failed", "limited", "interrupted", "unknown", wait.ENDED])


@click.command("wait")
@run_common.runs_argument
@click.option("--any", "first_only", is_flag=True, help="Return as soon as one of the runs is there.")
@click.option(
    "--until",
    type=_ACTIVITIES,
    multiple=True,
    help="Wait for this activity. Repeat the option to accept any of several.  [default: idle, waiting]",
)
@click.option(
    "--timeout", type=run_common.Duration(), help="Give up after this long, such as 30s or 5m, and exit with status 1."
)
@common.store_option
@common.json_option
def wait_command(
    names: tuple[str, ...], first_only: bool, until: tuple[str, ...], timeout: int | None, as_json: bool
) -> None:
    """Wait until runs are idle or need your answer, and print the reply or the question.

    The activity that was reached goes to standard output, after the run's number and name if you name several runs or
    give --any. The reply or the question goes to standard error, and is also part of the JSON.

    The command fails if a run ends first. Waiting for `idle` also fails if the last turn ended in an error, was
    interrupted, or met a usage limit that Moorage will not act on.
    """
    is_list = len(names) > 1 or first_only
    documents, errors = [], []
    with run_common.open_runs(names) as (supervisor, runs):
        for outcome in wait.wait(supervisor, runs, until or ("idle", "waiting"), timeout):
            run = outcome.observed.run
            if outcome.error and not is_list:
                raise outcome.error
            words = _words(supervisor, outcome)
            if as_json:
                [listing] = run_common.runs_as_json(supervisor, [run])
                failure = {"error": outcome.error and outcome.error.message} if is_list else {}
                documents.append(listing | {"activity": outcome.observed.activity} | words | failure)
            else:
                run_common.say(f"{run.num} {run.name} {outcome.reached}" if is_list else outcome.reached)
                if text := words["question"].text if words["question"] else words["reply"]:
                    terminal.note(terminal_safe(f"{run}:\n{text}" if is_list else text))
            if outcome.error:
                terminal.note(f"moorage: {outcome.error}")
                errors.append(outcome.error)
            if first_only:
                break
    if as_json:
        terminal.print_json({"runs": documents} if is_list else documents[0])
    if errors:
        raise click.exceptions.Exit(max(error.exit_status for error in errors))


def _words(supervisor: Supervisor, outcome: wait.Outcome) -> dict[str, Any]:
    """Return the reply of a run that is idle, and the question of one that is waiting."""
    observed, question = outcome.observed, None
    with suppress(MoorageError):  # its pane has just closed
        question = questions.current(observed)
    return {
        "reply": last_reply(supervisor, observed.run) if observed.activity == "idle" else None,
        "question": question,
    }
