"""What guards stored bytes against a power cut and against damage."""

import fcntl

import apsw
import pytest

import moorage
from moorage.platform import files


def test_on_macos_a_file_is_flushed_from_the_drives_cache(home, monkeypatch):
    asked = []
    monkeypatch.setattr("sys.platform", "darwin")
    monkeypatch.setattr(fcntl, "F_FULLFSYNC", 51, raising=False)
    monkeypatch.setattr(fcntl, "fcntl", lambda handle, command: asked.append(command))
    files.add_file(home.path / "new", [b"data"])
    assert asked == [51, 51]  # the file, and its folder


@pytest.mark.parametrize("table", ["entries", "state"])
def test_a_changed_letter_in_a_small_payload_is_noticed(home, table):
    with moorage.open() as store:
        (session := store.create("s")).append({"role": "user", "content": "pay 100"})
        session.set("owed", "pay 100")
    connection = apsw.Connection(str(home.store))
    body = connection.execute(f"SELECT body FROM {table}").get
    connection.execute(f"UPDATE {table} SET body = ?", (body.replace(b"pay 100", b"pay 900"),))
    connection.close()
    assert "payload is damaged" in home.run("doctor", status=1).out
    with moorage.open() as store, pytest.raises(moorage.StorageError):
        store.get("s").context() if table == "entries" else store.get("s").get("owed")
