"""The handlers of the routes that control runs and change sessions. All of them need a credential that may act."""

import msgspec

from moorage.agents import AGENTS
from moorage.core.errors import InvalidInput
from moorage.core.text import count, one_line
from moorage.query.session_names import SessionRef, find
from moorage.runs import merge as merging
from moorage.runs import pane_io, questions, records
from moorage.runs.observe import observe
from moorage.runs.records import Run
from moorage.runs.supervisor import Supervisor
from moorage.server import parameters
from moorage.server.handlers import session_ref
from moorage.server.state import ServerState
from moorage.services import run_actions, run_results, sessions
from moorage.services.run_results import Done

_MOST_PATCH_CHARACTERS = 2_000_000


class RunDiff(merging.Difference):
    truncated: bool = False  # the patch was cut; `files` is still complete


def start_run(server: ServerState, body: parameters.StartBody) -> Done:
    action = run_actions.StartRun(body.command, body.folder, body.prompt, body.worktree, body.name, body.on_limit)
    return _perform(server, action)


def screen(server: ServerState, query: parameters.NoParameters, run: str) -> run_results.Screen:
    observed = observe(_find(server, run))
    text, is_live = pane_io.peek(observed.run, None)
    question = msgspec.convert(questions.current(observed, text), run_results.Question | None, from_attributes=True)
    return run_results.Screen(text, is_live, question)


def run_diff(server: ServerState, query: parameters.NoParameters, run: str) -> RunDiff:
    found = merging.diff(_find(server, run))
    patch = found.patch[:_MOST_PATCH_CHARACTERS]
    return RunDiff(found.base, found.files, patch, len(patch) < len(found.patch))


def send_input(server: ServerState, body: parameters.InputBody, run: str) -> Done:
    found = _find(server, run)
    questions.send_unless_asked(_supervisor(server), found, body.text, body.keys, enter=body.enter)
    return Done(f"Sent to {found}.", run=found.num)


def answer(server: ServerState, body: parameters.AnswerBody, run: str) -> Done:
    if bool(body.text) == (body.key is not None):
        raise InvalidInput("give either text or a key", hint="Typing changes the question, and so its id.")
    found = _find(server, run)
    questions.answer(_supervisor(server), found, body.question, body.text, [] if body.key is None else [body.key])
    return Done(f"Sent to {found}.", run=found.num)


def stop_run(server: ServerState, body: parameters.Body, run: str) -> Done:
    return _perform(server, run_actions.StopRun(_find(server, run).id))


def resume_run(server: ServerState, body: parameters.Body, run: str) -> Done:
    return _perform(server, run_actions.ResumeRun(_find(server, run).id))


def merge_run(server: ServerState, body: parameters.MergeBody, run: str) -> Done:
    found = _find(server, run)
    merged = merging.commit_and_merge(
        _supervisor(server), found, body.commit, into=None, squash=body.squash, message=None
    )
    notes = [f"Not merged: {count(merged.uncommitted, 'uncommitted change')}."] if merged.uncommitted else []
    return Done(merged.describe(), notes, run=found.num)


def rename_session(server: ServerState, body: parameters.TitleBody, id: str) -> Done:
    row = sessions.rename(server.database, session_ref(server, id, body), body.title)
    return Done(f"It is now called: {row.title or '(untitled)'}")


def pin_session(server: ServerState, body: parameters.PinBody, id: str) -> Done:
    ref = session_ref(server, id, body)
    sessions.pin(server.database, lambda transaction: [find(transaction, ref).key], body.pinned)
    return Done("Pinned, so no retention limit erases it." if body.pinned else "Unpinned.")


def resume_session(server: ServerState, body: parameters.SessionBody, id: str) -> Done:
    return _perform(server, run_actions.ResumeSession(session_ref(server, id, body)))


def hand_off_session(server: ServerState, body: parameters.HandoffBody, id: str) -> Done:
    from moorage.ingest.sync import sync
    from moorage.services.handoff import turns
    from moorage.services.handoff.session import hand_off

    agent = AGENTS.get(body.to)
    if agent is None or agent.spec.writer is None:
        names = ", ".join(name for name, each in AGENTS.items() if each.spec.writer)
        raise InvalidInput(
            f"Moorage cannot write a session for {one_line(body.to, 40)!r}", hint=f"Choose from {names}."
        )
    if body.start and not server.config().history_enabled:
        raise InvalidInput("a run can be started only from a stored session, and capture is off")
    ref = session_ref(server, id, body)
    with server.database.read() as transaction:
        session = find(transaction, ref)
    new = hand_off(server.database, session, agent, None, turns.DEFAULT_TOKENS)
    if body.start or server.is_capturing():
        sync(server.database, [new.path])
    done = Done(f"Handed {count(len(new.copied.turns), 'turn')} to {agent.label}.", session_id=new.session_id)
    if body.start:
        started = _perform(server, run_actions.ResumeSession(SessionRef(new.session_id, "id", agent.name)))
        done.run, done.notes = started.run, started.notes
    return done


def _supervisor(server: ServerState) -> Supervisor:
    return Supervisor(server.database, server.config())


def _find(server: ServerState, name: str) -> Run:
    return records.find(server.database, name)


def _perform(server: ServerState, action: run_actions.Action) -> Done:
    return run_actions.perform(server.config(), action, server.stopping)
