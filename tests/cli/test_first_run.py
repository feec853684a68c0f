"""`moorage` alone, the first time."""

from tests.support.terminal import on_terminal


def test_it_syncs_and_says_what_it_found_and_what_to_try(home):
    home.add_samples()
    output = on_terminal(has_keyboard=True, NO_COLOR="1")
    stored = home.sessions("--no-sync").values()
    assert f"It found {len(stored)} sessions:" in output
    assert f"{sum(session['agent'] == 'codex' for session in stored)}  Codex" in output
    assert "moorage search WORDS" in output


def test_with_no_history_it_points_to_the_demo(home):
    assert "moorage demo" in on_terminal(has_keyboard=True)


def test_in_a_script_it_prints_the_help_and_stores_nothing(home):
    home.add_samples()
    assert "Usage" in home.run(status=2).err
    assert not home.store.exists()
