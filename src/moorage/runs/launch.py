"""Start a run's program in a new tmux pane, and check that it stays alive."""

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
from moorage.platform import descriptors, processes
from moorage.platform.files import make_folder
from moorage.platform.processes import Process
from moorage.runs import activity, limit_policy, observe, pane_io, records, tmux
from moorage.runs.hooks import LaunchFiles
from moorage.runs.ownership import PaneSnapshot
from moorage.runs.records import LAUNCH_VARIABLE, Pane, Run
from moorage.runs.supervisor import Supervisor
from moorage.runs.tmux import PaneInfo

PROMPT_BYTES = 131_000  # Linux passes no argument over 128 KiB

_WINDOW_SIZE = ("-x", "120", "-y", "40")  # the window's size until someone attaches
_HANDOVER_SECONDS = 30
_SURVIVAL_SECONDS = 0.5  # a program that exits sooner has failed to start
_PROXY_START_SECONDS = 1.5  # added for a program that goes through the proxy
_FIRST_SIGN_SECONDS = 5.0  # how long an agent gets to show a sign of activity
_CLOCK_TOLERANCE_MS = 20  # a file's timestamp can lag behind the clock by this many milliseconds
_OUTPUT_LINES = 20
_WATCHER = "moorage.services.run_watcher"


def check_prompt(prompt: str | None) -> None:
    if prompt and "\0" in prompt:
        raise InvalidInput("the prompt holds a NUL character", hint="No program can be given one. Take it out.")
    size = len(os.fsencode(prompt)) if prompt else 0
    if size > PROMPT_BYTES:
        hint = f"A program takes {PROMPT_BYTES:,} at most. Start the run without it, then use `moorage send RUN -`."
        raise InvalidInput(f"the prompt has {size:,} bytes", hint=hint)


def locate_program(run: Run) -> str:
    """Return the path of the run's program. Raise if it or tmux is not installed."""
    tmux.program()
    name = AGENTS[run.agent].name if run.agent in AGENTS else run.arguments[0]
    if "/" in name and run.workspace and not os.path.isabs(name):
        return os.path.join(run.cwd, name)  # the worktree may not have been created yet
    if path := shutil.which(os.path.join(run.cwd, name) if "/" in name else name):
        return os.path.abspath(path)
    hint = f"Install {AGENTS[run.agent].label}." if run.agent in AGENTS else "Check its name, and that it may be run."
    raise NotFound(f"`{name}` is not {'a program' if '/' in name else 'on the PATH'}", hint=hint)


def environment(run: Run) -> dict[str, str]:
    """Return the caller's environment, with the agent's folders set as they were when the run began."""
    merged = {**os.environ, **run.variables, "PWD": run.cwd}
    return {name: value for name, value in merged.items() if value is not None}


def launch_request(run: Run, prompt: str | None) -> LaunchRequest:
    files = LaunchFiles(run)
    return LaunchRequest(list(run.arguments), prompt, Path(run.cwd), Path(run.folder), files.hook_command())


@contextmanager
def provisioning(supervisor: Supervisor, run: Run) -> Iterator[None]:
    """Record any failure inside the block in the run's record, and re-raise it."""
    try:
        yield
    except BaseException as error:
        with suppress(MoorageError):
            run = records.reread(supervisor.database, run.id)
            if run.state == "provisioning" and run.pane is None:
                why = str(error).partition("\n")[0] or "its start was interrupted"
                records.transition(supervisor.database, run, "errored", why=why)
            else:
                observe.reconcile(supervisor, run)
        raise


def launch(supervisor: Supervisor, run: Run, request: LaunchRequest) -> Run:
    """Start a run whose lock the caller holds, and return once it is active."""
    launcher = activity.launcher_of_run(run)
    files = LaunchFiles(run)
    on_limit = limit_policy.of_run(run, supervisor.config.settings.runs)
    if launcher:
        plan = launcher.plan(replace(request, handles_limits=on_limit is not None))
    else:
        plan = LaunchPlan([*request.flags[1:], *filter(None, [request.prompt])], None)
    command = [locate_program(run), *plan.arguments]
    token = os.urandom(8).hex()
    if run.is_recorded:
        command = [sys.executable, "-P", "-m", "moorage", "record", "--", *command]
    files.install(supervisor.config, plan.files)
    with _pipe(f"{run.folder}/pipe.{token}") as (path, pipe):
        pane = tag_pane(run, supervisor.socket(), _open_pane(supervisor, run, path, token), token, ours=True)
        expects_prompt = bool(request.prompt) and not str(request.prompt).startswith(("/", "!"))
        pane = replace(
            pane,
            agent=_wait_for_agent_process(pane, path),
            since=times.now() - _CLOCK_TOLERANCE_MS,
            has_prompt=expects_prompt,
        )
        pane = replace(pane, unfinished=request.unfinished, on_limit=on_limit)
        transcript = None if request.forking or not request.transcript else str(request.transcript)
        run = records.amend(supervisor.database, run, pane=pane, session_id=plan.session_id, transcript=transcript)
        mask = os.umask(0o077)  # the umask can only be read by setting it
        os.umask(mask)
        variables = environment(run) | plan.variables | {LAUNCH_VARIABLE: token}
        if run.is_recorded and supervisor.config.named_store:
            variables["MOORAGE_STORE"] = supervisor.config.absolute_store
        _send_launch(pane, pipe, {"command": command, "cwd": run.cwd, "environment": variables, "umask": mask})
    run = start_watcher(supervisor, run)
    if not _survives(run):
        raise _record_early_exit(supervisor, run, pane)
    return observe.with_current_session(supervisor, records.transition(supervisor.database, run, "active"))


def tag_pane(run: Run, socket: str, pane_info: PaneInfo, token: str, *, ours: bool) -> Pane:
    """Tag a pane with a token. If Moorage created it (`ours`), also make it stay open after its program exits."""
    pane = Pane(
        socket=socket,
        session=pane_info.session,
        id=pane_info.id,
        token=records.slug(pane_info.token) if pane_info.token else "",
        server_pid=pane_info.server_pid,
        server_started=pane_info.server_started,
        server=processes.identify(pane_info.server_pid),
        process=processes.identify(pane_info.pid),
        adopted=not ours,
    )
    commands = [["set-option", "-p", "-t", pane_info.id, tmux.TOKEN_OPTION, token]]
    if ours:
        commands += [
            ["set-option", "-p", "-t", pane_info.id, "remain-on-exit", "on"],
            pane_io.rename_window_command(run, pane_info.id),
        ]
    if pane.process is None or tmux.call_if_ours(pane, *commands) is None:
        raise MoorageError(f"the pane {pane_info.id} closed before it could be marked as ours", hint="Try again.")
    return replace(pane, token=token)


def start_watcher(supervisor: Supervisor, run: Run) -> Run:
    """Start the process that watches a run, if there are alerts to give or limits to act on, or it has no hooks."""
    if not (run.pane and run.agent in AGENTS):
        return run
    has_hooks = launcher_of(AGENTS[run.agent]).hooks
    if has_hooks and not (run.pane.on_limit or supervisor.config.settings.runs.has_alerts):
        return run
    variables = {name: value for name, value in os.environ.items() if name != LAUNCH_VARIABLE}
    if os.environ.get("MOORAGE_HOME"):
        variables["MOORAGE_HOME"] = str(supervisor.config.home)
    variables["MOORAGE_STORE"] = supervisor.config.absolute_store
    command = [sys.executable, "-P", "-m", _WATCHER, run.id, str(run.pane.token)]
    detached = ["/bin/sh", "-c", '"$@" </dev/null >/dev/null 2>&1 & echo $!', "sh", *command]
    pid = subprocess.run(detached, env=variables, cwd="/", start_new_session=True, stdout=subprocess.PIPE).stdout
    watcher = processes.identify(int(pid)) if pid else None
    return records.amend(supervisor.database, run, pane=replace(run.pane, watcher=watcher))


@contextmanager
def _pipe(path: str) -> Iterator[tuple[str, int]]:
    pipe = descriptors.make_named_pipe(path)
    try:
        yield path, pipe
    finally:
        os.close(pipe)
        Path(path).unlink(missing_ok=True)


def _open_pane(supervisor: Supervisor, run: Run, pipe: str, token: str) -> PaneInfo:
    """Create a tmux session for the run. Its pane waits for the launch to arrive through `pipe`."""
    socket = supervisor.socket()
    pane_format = tmux.PaneFormat()
    name = records.slug(run.name)
    make_folder(Path(socket).parent)
    settings = [Path(__file__).with_name("tmux.conf"), supervisor.config.file.with_name("tmux.conf")]
    wrapper = ["/bin/sh", str(Path(__file__).with_name("pane.sh")), run.folder, token]
    pane_command = [
        *wrapper,
        sys.executable,
        "-I",
        "-S",
        str(Path(__file__).with_name("exec_agent.py")),
        pipe,
        tmux.program(),
    ]
    # Never reuse a stopped run's tmux name, or that run would seem to have lost its pane to another program.
    taken = {other.pane.session for other in records.read_all(supervisor.database) if other.pane and other.id != run.id}
    session, tries = name, 0
    while True:
        tries += 1
        if session not in taken:
            new_session = ["new-session", "-d", "-P", "-F", pane_format.format, "-s", session, *_WINDOW_SIZE]
            try:
                command = [*new_session, "-c", tmux.escape_formats(run.cwd), "--", *pane_command]
                return pane_format.read(tmux.call(socket, command, settings=filter(Path.exists, settings)))[0]
            except tmux.TmuxError as error:
                if tries > 5 or not (tmux.is_transient(error) or "duplicate session" in error.message):
                    raise
                if tmux.is_transient(error):
                    continue
        session = f"{name}-{os.urandom(2).hex()}"


def _wait_for_agent_process(pane: Pane, pipe: str) -> Process | None:
    """Wait for the process that will become the agent, and return it. It unlinks the pipe once it has opened it."""
    for _ in _poll_while_alive(pane):
        if not os.path.exists(pipe):
            break
    pid = int(os.readlink(f"{pipe}.pid"))
    os.unlink(f"{pipe}.pid")
    return processes.identify(pid)


def _send_launch(pane: Pane, pipe: int, launch: dict[str, object]) -> None:
    data = json.dumps(launch).encode()
    for _ in _poll_while_alive(pane):
        with suppress(BlockingIOError):
            data = data[os.write(pipe, data) :]
        if not data:
            break


def _poll_while_alive(pane: Pane) -> Iterator[None]:
    """Yield repeatedly, and raise once the pane has died or the deadline has passed."""
    deadline = time.monotonic() + _HANDOVER_SECONDS
    while pane.is_alive() and time.monotonic() < deadline:
        yield
        time.sleep(0.003)
    raise MoorageError("the new pane did not take up its launch", hint="Nothing was started. Try again.")


def _survives(run: Run) -> bool:
    """Return whether a newly launched program stays alive through its start-up."""
    began = time.monotonic()
    launched = run.pane.processes if run.pane else []
    if not processes.wait_for_exit(
        launched, _SURVIVAL_SECONDS + _PROXY_START_SECONDS if run.is_recorded else _SURVIVAL_SECONDS
    ):
        return False
    while run.agent in AGENTS and time.monotonic() < began + _FIRST_SIGN_SECONDS:
        if activity.signs(
            activity.follow_session(run), PaneSnapshot(activity.screen_phrases([run])).classify(run).pane_info
        ):
            break
        if not processes.wait_for_exit(launched, 0.1):
            return False
    return True


def _record_early_exit(supervisor: Supervisor, run: Run, pane: Pane) -> MoorageError:
    """Record that the program exited at once, close its pane, and return the error to raise."""
    ending = LaunchFiles(run).ending()
    output = pane_io.close(run, pane)
    why = f"it exited with status {ending.status if ending else 'unknown'} as soon as it started"
    records.transition(supervisor.database, run, "errored", why=why)
    lines = [f"  {line}" for line in output.split("\n") if line.strip()][-_OUTPUT_LINES:]
    last_output = ". Its last output:\n" + "\n".join(lines) if lines else ", and printed nothing"
    hint = f"`moorage resume {run.num}` tries again, and `moorage decommission {run.num}` clears it away."
    return MoorageError(f"{run} failed: {why}{last_output}", hint=hint)
