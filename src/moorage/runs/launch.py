"""Starting a run's program in a pane of its own, and seeing that it lives."""

import json
import os
import shutil
import subprocess
import sys
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from msgspec.structs import replace

from moorage.agents import AGENTS
from moorage.agents.base.launcher import LaunchPlan, LaunchRequest, launcher_of
from moorage.core import times
from moorage.core.errors import InvalidInput, MoorageError, NotFound
from moorage.platform import processes
from moorage.platform.files import make_folder
from moorage.platform.processes import Process
from moorage.runs import activity, observe, pane_io, records, tmux
from moorage.runs.hooks import LaunchFiles, companion_command
from moorage.runs.ownership import Survey
from moorage.runs.records import LAUNCH_VARIABLE, Pane, Run
from moorage.runs.supervisor import Supervisor
from moorage.runs.tmux import Seen

PROMPT_BYTES = 131_000  # Linux passes no argument over 128 KiB

_SIZE = ("-x", "120", "-y", "40")  # until someone attaches
_HANDOVER_SECONDS = 30
_AT_ONCE = 0.5  # seconds that any program has to survive
_PROXY_START = 1.5  # more, for one that goes through the proxy
_FIRST_SIGN = 5.0  # and that an agent is given to show that it is up
_CLOCK_GRAIN = 20  # a file's time can trail the clock by so many milliseconds
_OUTPUT_LINES = 20


def check_prompt(prompt: str | None) -> None:
    if prompt and "\0" in prompt:
        raise InvalidInput("the prompt holds a NUL character", hint="No program can be given one. Take it out.")
    if prompt and (size := len(os.fsencode(prompt))) > PROMPT_BYTES:
        hint = f"A program takes {PROMPT_BYTES:,} at most. Start the run without it, then use `moorage send RUN -`."
        raise InvalidInput(f"the prompt has {size:,} bytes", hint=hint)


def locate(run: Run) -> str:
    """The run's program. Raises if it, or tmux, is not installed."""
    tmux.program()
    name = AGENTS[run.agent].name if run.agent in AGENTS else run.arguments[0]
    if "/" in name and run.workspace and not os.path.isabs(name):
        return os.path.join(run.cwd, name)  # in a worktree that may have yet to be made
    if found := shutil.which(os.path.join(run.cwd, name) if "/" in name else name):
        return os.path.abspath(found)
    hint = f"Install {AGENTS[run.agent].label}." if run.agent in AGENTS else "Check its name, and that it may be run."
    raise NotFound(f"`{name}` is not {'a program' if '/' in name else 'on the PATH'}", hint=hint)


def environment(run: Run) -> dict[str, str]:
    """The caller's, with the agent's folders where they were when the run began."""
    merged = {**os.environ, **run.variables, "PWD": run.cwd}
    return {name: value for name, value in merged.items() if value is not None}


def start_of(run: Run, prompt: str | None) -> LaunchRequest:
    files = LaunchFiles(run)
    return LaunchRequest(list(run.arguments), prompt, Path(run.cwd), Path(run.folder), files.hook_command())


@contextmanager
def provisioning(supervisor: Supervisor, run: Run) -> Iterator[None]:
    """Whatever goes wrong in here, the record says so."""
    try:
        yield
    except BaseException as error:
        with suppress(MoorageError):
            run = records.reread(supervisor.database, run.id)
            if run.state == "provisioning" and run.pane is None:
                why = str(error).partition("\n")[0] or "its start was interrupted"
                records.transition(supervisor.database, run, "errored", why=why)
            else:
                observe.reconciled(supervisor, run)
        raise


def launch(supervisor: Supervisor, run: Run, start: LaunchRequest) -> Run:
    """Start a run that the caller holds, and return once it is active."""
    launcher, files = activity.launcher_of_run(run), LaunchFiles(run)
    plan = launcher.plan(start) if launcher else LaunchPlan([*start.flags[1:], *filter(None, [start.prompt])], None)
    command, token = [locate(run), *plan.arguments], os.urandom(8).hex()
    if run.is_recorded:
        command = [sys.executable, "-P", "-m", "moorage", "record", "--", *command]
    files.install(supervisor.config, plan.files)
    with _pipe(f"{run.folder}/pipe.{token}") as (path, pipe):
        pane = mark(run, supervisor.socket(), _open_pane(supervisor, run, path, token), token, ours=True)
        expects_prompt = bool(start.prompt) and not str(start.prompt).startswith(("/", "!"))
        pane = replace(pane, agent=_launcher(pane, path), since=times.now() - _CLOCK_GRAIN, has_prompt=expects_prompt)
        pane = replace(pane, unfinished=start.unfinished)
        transcript = None if start.forking or not start.transcript else str(start.transcript)
        run = records.amend(supervisor.database, run, pane=pane, session_id=plan.session_id, transcript=transcript)
        os.umask(mask := os.umask(0o077))
        variables = environment(run) | plan.variables | {LAUNCH_VARIABLE: token}
        if run.is_recorded and supervisor.config.named_store:
            variables["MOORAGE_STORE"] = supervisor.config.absolute_store
        _hand_over(pane, pipe, {"command": command, "cwd": run.cwd, "environment": variables, "umask": mask})
    watch(supervisor, run)
    if not _survives(run):
        raise _early_death(supervisor, run, pane)
    return observe.with_current_session(supervisor, records.transition(supervisor.database, run, "active"))


def mark(run: Run, socket: str, seen: Seen, token: str, *, ours: bool) -> Pane:
    """Put a token on a pane. One that is `ours`, not adopted, is also set to stay when its program ends."""
    pane = Pane(
        socket=socket,
        session=seen.session,
        id=seen.id,
        token=records.slug(seen.token) if seen.token else "",
        server_pid=seen.server_pid,
        server_started=seen.server_started,
        server=processes.identify(seen.server_pid),
        process=processes.identify(seen.pid),
        adopted=not ours,
    )
    commands = [["set-option", "-p", "-t", seen.id, tmux.TOKEN_OPTION, token]]
    if ours:
        commands += [["set-option", "-p", "-t", seen.id, "remain-on-exit", "on"], pane_io.labelling(run, seen.id)]
    if pane.process is None or tmux.act(pane, *commands) is None:
        raise MoorageError(f"the pane {seen.id} closed before it could be marked as ours", hint="Try again.")
    return replace(pane, token=token)


def watch(supervisor: Supervisor, run: Run) -> None:
    """Start the process that looks out for a run, if the user wants to hear when it waits, or it has no hooks."""
    settings = supervisor.config.settings.runs
    if run.agent in AGENTS and (settings.on_waiting or settings.bell or not launcher_of(AGENTS[run.agent]).hooks):
        variables = {name: value for name, value in os.environ.items() if name != LAUNCH_VARIABLE}
        variables |= {"MOORAGE_HOME": str(supervisor.config.home)} if os.environ.get("MOORAGE_HOME") else {}
        variables["MOORAGE_STORE"] = supervisor.config.absolute_store
        detached = ["/bin/sh", "-c", '"$@" </dev/null >/dev/null 2>&1 &', "sh", *companion_command("watch", run.id)]
        subprocess.run(detached, env=variables, cwd="/", start_new_session=True, check=False)


@contextmanager
def _pipe(path: str) -> Iterator[tuple[str, int]]:
    os.mkfifo(path, 0o600)
    pipe = os.open(path, os.O_RDWR | os.O_NONBLOCK)
    try:
        yield path, pipe
    finally:
        os.close(pipe)
        Path(path).unlink(missing_ok=True)


def _open_pane(supervisor: Supervisor, run: Run, pipe: str, token: str) -> Seen:
    socket, reader, name = supervisor.socket(), tmux.Reader(), records.slug(run.name)
    make_folder(Path(socket).parent)
    settings = [Path(__file__).with_name("tmux.conf"), supervisor.config.file.with_name("tmux.conf")]
    wrapper = ["/bin/sh", str(Path(__file__).with_name("pane.sh")), run.folder, token]
    launcher = [
        *wrapper,
        sys.executable,
        "-I",
        "-S",
        str(Path(__file__).with_name("exec_agent.py")),
        pipe,
        tmux.program(),
    ]
    # A stopped run's name stays its own, or that run would seem to have lost it to a stranger.
    taken = {other.pane.session for other in records.read_all(supervisor.database) if other.pane and other.id != run.id}
    session, tries = name, 0
    while True:
        tries += 1
        if session not in taken:
            opening = ["new-session", "-d", "-P", "-F", reader.format, "-s", session, *_SIZE]
            try:
                opened = [*opening, "-c", tmux.literal(run.cwd), "--", *launcher]
                return reader.read(tmux.call(socket, opened, settings=filter(Path.exists, settings)))[0]
            except tmux.TmuxError as error:
                if tries > 5 or not (tmux.is_passing(error) or "duplicate session" in error.message):
                    raise
                if tmux.is_passing(error):
                    continue
        session = f"{name}-{os.urandom(2).hex()}"


def _launcher(pane: Pane, pipe: str) -> Process | None:
    """The process that is to become the agent. It unlinks the pipe once it has it open."""
    for _ in _patiently(pane):
        if not os.path.exists(pipe):
            break
    pid = int(os.readlink(f"{pipe}.pid"))
    os.unlink(f"{pipe}.pid")
    return processes.identify(pid)


def _hand_over(pane: Pane, pipe: int, launch: dict[str, object]) -> None:
    data = json.dumps(launch).encode()
    for _ in _patiently(pane):
        with suppress(BlockingIOError):
            data = data[os.write(pipe, data) :]
        if not data:
            break


def _patiently(pane: Pane) -> Iterator[None]:
    deadline = time.monotonic() + _HANDOVER_SECONDS
    while pane.is_alive() and time.monotonic() < deadline:
        yield
        time.sleep(0.003)
    raise MoorageError("the new pane did not take up its launch", hint="Nothing was started. Try again.")


def _survives(run: Run) -> bool:
    began, process = time.monotonic(), run.pane.processes if run.pane else []
    if not processes.outlasting(process, _AT_ONCE + _PROXY_START * run.is_recorded):
        return False
    while run.agent in AGENTS and time.monotonic() < began + _FIRST_SIGN:
        if activity.signs(activity.followed(run), Survey(activity.phrases([run])).classify(run).seen):
            break
        if not processes.outlasting(process, 0.1):
            return False
    return True


def _early_death(supervisor: Supervisor, run: Run, pane: Pane) -> MoorageError:
    ending, output = LaunchFiles(run).ending(), pane_io.close(run, pane)
    why = f"it exited with status {ending.status if ending else 'unknown'} as soon as it started"
    records.transition(supervisor.database, run, "errored", why=why)
    lines = [f"  {line}" for line in output.split("\n") if line.strip()][-_OUTPUT_LINES:]
    said = ". Its last output:\n" + "\n".join(lines) if lines else ", and printed nothing"
    hint = f"`moorage resume {run.num}` tries again, and `moorage decommission {run.num}` clears it away."
    return MoorageError(f"{run} failed: {why}{said}", hint=hint)
