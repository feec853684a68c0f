"""The pytest hooks for Windows. They limit a run to what tests/on_windows.toml lists."""

import tomllib
from fnmatch import fnmatchcase

import pytest

from tests.support.home import ROOT
from tests.support.systems import is_wine

_TESTS = ROOT / "tests"
_LIST = tomllib.loads((_TESTS / "on_windows.toml").read_text(encoding="utf-8"))
_FIXTURES_THAT_WINDOWS_LACKS = {"fleet", "there", "scripted_claude", "stand_in"}


def pytest_configure():
    # Wine 8 now and then loses the wake-up of an event loop, even in a plain `asyncio.to_thread`, which then hangs.
    if is_wine():
        from asyncio.windows_events import IocpProactor

        select = IocpProactor.select
        IocpProactor.select = lambda self, timeout=None: select(self, 0.05 if timeout is None else min(timeout, 0.05))


def pytest_ignore_collect(collection_path):
    if collection_path.is_relative_to(_TESTS) and collection_path != _TESTS:
        name = collection_path.relative_to(_TESTS).as_posix()
        if not any(f"{name}/".startswith(f"{listed}/") or listed.startswith(f"{name}/") for listed in _LIST["run"]):
            return True
    return None


def pytest_collection_modifyitems(items):
    skipped = _LIST["skip"] | (_LIST["skip-under-wine"] if is_wine() else {})
    for item in items:
        name = item.nodeid.removeprefix("tests/")
        reasons = [reason for reason, starts in skipped.items() if any(fnmatchcase(name, f"{one}*") for one in starts)]
        if _FIXTURES_THAT_WINDOWS_LACKS.intersection(item.fixturenames):
            reasons.append("it needs tmux or a POSIX shell")
        if reasons:
            item.add_marker(pytest.mark.skip(reason=reasons[0]))
