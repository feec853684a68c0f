"""A machine stays itself when its host name changes."""

from unittest import mock

import psutil
import pytest

from moorage.platform import processes
from tests.support.home import as_machine
from tests.support.transcripts import claude, turns, uuid


def renamed():
    return mock.patch("moorage.platform.machine.host_name", return_value="dhcp-17")


@pytest.mark.usefixtures("on_each_backend")
def test_a_new_host_name_reads_no_file_again(home, monkeypatch):
    monkeypatch.setattr("moorage.ingest.source_files._CLOCK_TICK", -1)  # or a file just written is read again
    claude(home.claude, 1, turns(1, 1))
    before = home.sessions()[uuid(1)]["machine"]
    with renamed():
        with mock.patch("moorage.ingest.importer.Importer", side_effect=AssertionError):
            home.sync()
        claude(home.claude, 2, turns(11, 1))
        assert [each["machine"] for each in home.sessions().values()] == [before] * 2


def test_a_run_is_still_owned_after_the_host_is_renamed(fleet):
    fleet.new()
    with renamed():
        assert fleet.ls()[1]["ownership"] == "owned"
        assert fleet.json("stop", 1)["outcome"] == "terminated"


def test_two_machines_with_one_host_name_stay_apart(home):
    for number, own_id in enumerate(("aaaa", "bbbb"), 1):
        claude(home.claude, number, turns(10 * number, 1))
        with as_machine("laptop"), mock.patch("moorage.platform.machine.current_id", return_value=own_id):
            home.sync()
    assert sorted(each["machine"] for each in home.sessions().values()) == ["laptop", "laptop-bbbb"]


def test_without_proc_a_process_is_still_recognised_after_the_clock_jumps(monkeypatch):
    monkeypatch.setattr(processes, "_LINUX", False)
    own, create_time = processes.identify(psutil.Process().pid), psutil.Process.create_time
    monkeypatch.setattr(psutil.Process, "create_time", lambda process: create_time(process) + 3600)
    assert processes.is_alive(own) is True
    assert processes.is_alive(processes.Process(own.pid, "1700000000.5", own.boot, own.namespace)) is False
