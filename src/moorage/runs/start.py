"""The steps of `moorage new`: record a run, create its worktree, and launch it."""

import os
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

from msgspec.structs import replace

from moorage.agents import AGENTS
from moorage.agents.base.launcher import launcher_of
from moorage.core import limits, times
from moorage.core.errors import InvalidInput, NotFound
from moorage.core.text import one_line
from moorage.indexes import checkouts
from moorage.platform import git, paths
from moorage.platform.machine import system_id
from moorage.runs import launch, limit_policy, occupancy, records, worktree_setup, worktrees
from moorage.runs.hooks import LaunchFiles
from moorage.runs.records import COMMAND, Run
from moorage.runs.supervisor import Supervisor, launch_folders, locked
from moorage.runs.worktrees import WorktreeOptions
from moorage.store import machines


def new(
    supervisor: Supervisor,
    agent: str,
    arguments: Sequence[str],
    folder: Path,
    *,
    name: str | None = None,
    prompt: str | None = None,
    worktree_options: WorktreeOptions | None = None,
    record: bool = False,
    on_limit: str | None = None,
) -> Run:
    """Start an agent with `arguments` as its flags. If `agent` is COMMAND, `arguments` is the whole command line."""
    launch.check_prompt(prompt)
    run = draft(supervisor, agent, arguments, str(folder), task=task_from_prompt(prompt), is_recorded=record)
    run = replace(run, on_limit=on_limit)
    _check_limit_policy(supervisor, run)
    if worktree_options:
        run = with_worktree(supervisor, run, worktree_options)
    launch.locate_program(run)
    session_id = None
    if agent in AGENTS:
        launcher = launcher_of(AGENTS[agent])
        launcher.plan(launch.launch_request(run, prompt))  # refuses bad flags before anything has been created
        session_id = launcher.split_session_flags(arguments)[1]
    with occupancy.claim_session(supervisor, run, session_id), record_and_lock(supervisor, run, name) as run:
        if prompt:
            LaunchFiles(run).write("prompt", os.fsencode(prompt))
        run = worktree_setup.ensure_worktree(supervisor, run)
        return launch.launch(supervisor, run, launch.launch_request(run, prompt))


def _check_limit_policy(supervisor: Supervisor, run: Run) -> None:
    """Refuse a policy that could not be carried out, now that the user is still there to hear of it."""
    policy = limit_policy.of_run(run, supervisor.config.settings.runs)
    if run.on_limit not in (None, limit_policy.NOTHING):
        if not (run.agent in AGENTS and launcher_of(AGENTS[run.agent]).reports_limits):
            launchable = [agent for agent in AGENTS.values() if agent.spec.launcher]
            able = " and ".join(agent.label for agent in launchable if launcher_of(agent).reports_limits)
            hint = f"Leave out --on-limit. It works for {able}."
            raise InvalidInput("Moorage cannot tell when this program meets a usage limit", hint=hint)
        if policy is None:
            raise InvalidInput(f"{run.agent} cannot take over from itself", hint="Name another agent, or wait.")
    if policy and policy != limit_policy.WAIT:
        launch.locate_program(replace(run, agent=limit_policy.successor(policy)[0].name))


def draft(supervisor: Supervisor, agent: str, arguments: Sequence[str], cwd: str, **fields: Any) -> Run:
    """Build the record of a new run, without storing it."""
    if agent != COMMAND and agent not in AGENTS:
        names = [name for name, candidate in AGENTS.items() if candidate.spec.launcher]
        hint = f"Choose from {', '.join(names)}; or for any other program: moorage new -- {one_line(agent, 40)}"
        raise InvalidInput(f"there is no agent called {one_line(agent, 40)!r}", hint=hint)
    run_id = os.urandom(8).hex()
    try:
        cwd = os.path.abspath(cwd)
    except FileNotFoundError:
        raise NotFound("the current folder has been removed", hint="Go to another, or name one with --in.") from None
    return Run(
        id=run_id,
        machine=machines.register(supervisor.database),
        machine_id=system_id(),
        agent=agent,
        arguments=tuple(arguments),
        variables=folder_variables(agent, arguments, cwd, dict(os.environ)),
        cwd=cwd,
        project=checkouts.of_folder(cwd).folder,
        folder=str(launch_folders(supervisor.config.home, supervisor.store_id()) / run_id),
        created_at=times.now(),
        **fields,
    )


def folder_variables(agent: str, flags: Sequence[str], cwd: str, environment: dict[str, str]) -> dict[str, str | None]:
    """Return the environment variables that locate the agent's folders, as absolute paths, or None where unset."""
    if agent not in AGENTS:
        return {}
    launcher = launcher_of(AGENTS[agent])
    values = environment | launcher.variables_from_flags(flags)
    names = ("HOME", *launcher.agent.variables())
    return {name: os.path.join(cwd, os.path.expanduser(values[name])) if values.get(name) else None for name in names}


def task_from_prompt(prompt: str | None) -> str | None:
    return one_line(prompt or "", limits.TITLE_CHARS) or None


def with_worktree(supervisor: Supervisor, run: Run, worktree_options: WorktreeOptions) -> Run:
    return replace(
        run, workspace=worktrees.plan(supervisor.config, git.checkout(run.cwd), run.project, worktree_options)
    )


@contextmanager
def record_and_lock(supervisor: Supervisor, run: Run, name: str | None) -> Iterator[Run]:
    """Store a draft and hold its lock. A provisioning run that is not locked is known to have been cut short."""
    supervisor.socket()
    with locked(Path(run.folder), "a new run"):
        try:
            run = records.create(supervisor.database, run, name, lambda named: _with_worktree_path(supervisor, named))
        except BaseException:
            with suppress(OSError):
                os.rmdir(run.folder)
            raise
        with launch.provisioning(supervisor, run):
            yield run


def _with_worktree_path(supervisor: Supervisor, run: Run) -> Run:
    """Give a new worktree its path and branch. Paths are never reused, so a session's folder identifies its work."""
    workspace = run.workspace
    if workspace is None or workspace.path:
        return run
    slug = records.slug(run.name)
    path = supervisor.worktrees() / f"{slug}-{run.id[:6]}"
    # Two names can share a slug, and the other run's branch may not have been created yet.
    wanted = f"moorage/{slug if slug == run.name else path.name}"
    branch = workspace.branch or worktrees.free_branch(workspace.repository, wanted)
    cwd = os.path.normpath(path / os.path.relpath(paths.real(run.cwd), workspace.source))
    return replace(run, workspace=worktrees.with_path(replace(workspace, branch=branch), str(path)), cwd=cwd)
