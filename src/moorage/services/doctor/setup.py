"""The checks that `doctor` makes outside the store: file modes, tmux, and the agents' own clean-up."""

import shlex
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

from moorage.agents import AGENTS
from moorage.agents.base.cleanup import cleanup_days
from moorage.core.errors import MoorageError
from moorage.core.text import count
from moorage.platform import permissions, systems
from moorage.platform.config import Config
from moorage.runs import tmux
from moorage.services.findings import Finding
from moorage.services.integrity import Report

_RISKY_DAYS = 7  # a holiday is enough to lose history


def exposed_paths(config: Config, files: list[Path]) -> Iterator[Path]:
    """Yield each private path that other users can access."""
    for path in (*(config.home / name for name in ("token", "action-token", "runs", "saved")), *files):
        with suppress(OSError):
            if permissions.is_exposed(path):
                yield path


def check(config: Config, files: list[Path], socket: str, *, has_service: bool) -> Report:
    report = Report()
    for path in exposed_paths(config, files):
        fix = "Run `moorage doctor --repair`."
        if permissions.HAS_MODES:
            fix = f"Run `chmod {path.stat().st_mode & 0o700:o} {shlex.quote(str(path))}`, or `moorage doctor --repair`."
        report.problems.append(Finding("modes", f"other users can get at {path}", fix))
    with suppress(OSError):
        _check_data_folder(report, config.home)
    if systems.HAS_TMUX:
        _check_tmux(report, socket)
    if has_service and config.history_enabled:  # then transcripts are stored before an agent deletes them
        return report
    for agent in AGENTS.values():
        days = cleanup_days(agent) if agent.spec.cleanup else None
        if agent.spec.cleanup and days:
            what = f"{agent.label} deletes transcripts after {count(days, 'day')}, and nothing keeps them meanwhile"
            fix = (
                "Run `moorage service install`"
                if config.history_enabled
                else "Set history.enabled, or run `moorage sync` often"
            )
            finding = Finding(
                "clean-up", what, f"{fix}; or raise {agent.spec.cleanup.setting} in {agent.home()}/settings.json."
            )
            (report.problems if days <= _RISKY_DAYS else report.warnings).append(finding)
    return report


def _check_data_folder(report: Report, home: Path) -> None:
    """It may be a folder that has other uses, so a repair leaves it alone."""
    if not permissions.is_exposed(home):
        return
    if not permissions.HAS_MODES:
        fix = "Remove them under Security in the folder's properties."
        report.warnings.append(Finding("modes", f"other users can get at {home}", fix))
        return
    is_writable = home.stat().st_mode & 0o002
    what = f"other users can {'write in' if is_writable else 'list'} {home}"
    finding = Finding("modes", what, f"Run `chmod 700 {shlex.quote(str(home))}`.")
    (report.problems if is_writable else report.warnings).append(finding)


def _check_tmux(report: Report, socket: str) -> None:
    try:
        version = tmux.version()
        if version and version < tmux.MINIMUM_VERSION:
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
