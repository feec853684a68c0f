from tests.soak.soak import soak


def test_a_short_soak_loses_nothing(fleet, monkeypatch):
    done = soak(fleet, monkeypatch, seconds=25, runs=4)
    assert min(done["acknowledged"]["commits"], done["acknowledged"]["lines"], done["processes"]["kills"]) > 0
