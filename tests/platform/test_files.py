"""What has to hold for files and locks on every system."""

import os
import subprocess
import sys
import threading

import pytest

import moorage
from moorage.platform import descriptors, files, locks, permissions
from tests.support.systems import only_on_windows

TRY_LOCK = """
import sys
from moorage.platform import descriptors, locks
sys.exit(0 if locks.try_lock_bytes(descriptors.open_private(sys.argv[1], is_new=False), int(sys.argv[2]), 1) else 3)
"""


def is_free(path, byte):
    return {0: True, 3: False}[subprocess.run([sys.executable, "-c", TRY_LOCK, path, str(byte)]).returncode]


def test_a_byte_can_be_locked_twice_and_is_freed_with_its_neighbour(home):
    path, far = home.path / "locks", 2**33
    descriptor = descriptors.open_private(path, is_new=True)
    assert [locks.try_lock_bytes(descriptor, byte, 1) for byte in (far, far, far + 1)] == [True] * 3
    assert not is_free(path, far)
    assert is_free(path, 0)
    locks.unlock_bytes(descriptor, far, 2)
    assert is_free(path, far)
    assert is_free(path, far + 1)
    locks.close(descriptor)


def test_a_file_that_is_being_read_can_be_renamed_and_deleted_by_its_agent(home):
    path = home.path / "transcript"
    path.write_bytes(b"a\r\n\x1ab")
    descriptor = descriptors.open_to_read(path)
    path.rename(home.path / "archived").unlink()
    assert descriptors.read_at(descriptor, 9, 1) == b"\r\n\x1ab"
    os.close(descriptor)


def test_adding_a_file_never_replaces_one(home):
    files.add_file(home.path / "file", [b"first"])
    with pytest.raises(FileExistsError):
        files.add_file(home.path / "file", [b"second"])
    assert {path.name: path.read_bytes() for path in home.path.iterdir()} == {"file": b"first"}


def test_replacing_a_file_waits_for_a_reader(home):
    path = home.path / "file"
    path.write_bytes(b"old")
    reader = path.open("rb")
    closing = threading.Timer(0.3, reader.close)
    closing.start()
    files.replace_file(path, [b"new"])
    closing.join()
    assert path.read_bytes() == b"new"


@only_on_windows
def test_a_file_that_stays_open_is_left_as_it_was_with_a_clear_error(home):
    path = home.path / "file"
    path.write_bytes(b"old")
    with path.open("rb"), pytest.raises(PermissionError, match="another program has it open"):
        files.replace_file(path, [b"new"])
    assert {path.name: path.read_bytes() for path in home.path.iterdir()} == {"file": b"old"}


def test_a_store_and_its_log_are_private_even_in_a_shared_folder(home):
    with moorage.open(home.path / "agents.db") as store:
        store.create("s").append({"role": "user", "content": "private"})
        made = list(home.path.iterdir())
        assert home.path / "agents.db-wal" in made
        assert [path.name for path in made if permissions.is_exposed(path)] == []


@only_on_windows
def test_a_token_that_everyone_may_read_is_refused_until_it_is_repaired(home):
    import win32security

    home.run("token")
    descriptor = win32security.ConvertStringSecurityDescriptorToSecurityDescriptor("D:(A;;FA;;;WD)", 1)
    win32security.SetFileSecurity(str(home.data / "token"), win32security.DACL_SECURITY_INFORMATION, descriptor)
    assert "not private" in home.run("token", status=3).err
    home.run("doctor", "--repair")
    home.run("token")
