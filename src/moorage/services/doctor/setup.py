"""What `doctor` checks outside the store: file modes, tmux, and the agents' own clean-up."""

import shlex
import stat
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

from moorage.agents import AGENTS
from moorage.agents.base.cleanup import cleanup_days
from moorage.core.errors import MoorageError
from moorage.core.text import count
from moorage.platform.config import Config
from moorage.runs import tmux
from moorage.services.findings import Finding
from moorage.services.integrity import Report

_RISKY_DAYS = 7  # a holiday is enough to lose history


def exposed(chosen: Config, files: list[Path]) -> Iterator[tuple[Path, int]]:
    """What others can get at, with the mode that it should have."""
    for path in (chosen.home / "token", chosen.home / "runs", chosen.home / "saved", *files):
        with suppress(OSError):
            if (mode := path.stat().st_mode) & 0o077:
                yield path, stat.S_IMODE(mode) & 0o700


def check(chosen: Config, files: list[Path], socket: str, *, has_service: bool) -> Report:
    report = Report()
    for path, mode in exposed(chosen, files):
        fix = f"Run `chmod {mode:o} {shlex.quote(str(path))}`, or `moorage doctor --repair`."
        report.problems.append(Finding("modes", f"other users can get at {path}", fix))
    with suppress(OSError):  # it may be a folder that has other uses, so a repair leaves it alone
        if (mode := chosen.home.stat().st_mode) & 0o077:
            what = f"other users can {'write in' if mode & 0o002 else 'list'} {chosen.home}"
            finding = Finding("modes", what, f"Run `chmod 700 {shlex.quote(str(chosen.home))}`.")
            (report.problems if mode & 0o002 else report.warnings).append(finding)
    _check_tmux(report, socket)
    for agent in () if has_service and chosen.history_enabled else AGENTS.values():
        if agent.spec.cleanup and (days := cleanup_days(agent)):
            what = f"{agent.label} deletes transcripts after {count(days, 'day')}, and nothing keeps them meanwhile"
            fix = (
                "Run `moorage service install`"
                if chosen.history_enabled
                else "Set history.enabled, or run `moorage sync` often"
            )
            finding = Finding(
                "clean-up", what, f"{fix}; or raise {agent.spec.cleanup.setting} in {agent.home()}/settings.json."
            )
            (report.problems if days <= _RISKY_DAYS else report.warnings).append(finding)
    return report


def _check_tmux(report: Report, socket: str) -> None:
    try:
        if (version := tmux.version()) and version < tmux.MINIMUM_VERSION:
            report.warnings.append(Finding("tmux", "tmux is of version {}.{}".format(*version), tmux.INSTALL_HINT))
    except MoorageError as error:
        report.warnings.append(Finding("tmux", f"{error.message}, which only runs need", tmux.INSTALL_HINT))
        return
    try:
        with suppress(tmux.NoServer, tmux.NoSocket):
            tmux.panes(socket)
    except MoorageError as error:
        report.problems.append(
            Finding("tmux", f"cannot tell what runs: {error.message}", error.hint or tmux.INSTALL_HINT)
        )
