"""A recorded launch goes where it would have gone, or does not start."""

import json

import pytest

from moorage.agents import AGENTS
from moorage.agents.base.launcher import ProxyLaunch, launcher_of
from moorage.core.errors import InvalidInput
from tests.support.home import write


def upstreams(home, agent, *arguments):
    found = []
    (private := home.path / "private").mkdir(exist_ok=True)
    launch = ProxyLaunch(
        list(arguments), home.path / "shop", private, lambda _, url: found.append(url) or "http://ours", {}
    )
    launcher_of(AGENTS[agent]).proxy_arguments(launch)
    return found


def test_claude_codes_settings_are_read_in_its_own_order_of_precedence(home):
    assert upstreams(home, "claude") == [None]
    for name in (".claude.json", ".claude/settings.json", "shop/.claude/settings.json"):
        write(home.path / name, json.dumps({"env": {"ANTHROPIC_BASE_URL": f"http://{name}"}}).encode())
        assert upstreams(home, "claude") == [f"http://{name}"]
    assert upstreams(home, "claude", "--setting-sources", "user") == ["http://.claude/settings.json"]


def test_codexs_provider_profile_and_sign_in_decide_the_upstream(home):
    assert upstreams(home, "codex") == [None]
    write(home.codex / "auth.json", b'{"auth_mode": "chatgpt"}')
    assert upstreams(home, "codex") == ["https://chatgpt.com/backend-api/codex"]
    write(home.codex / "config.toml", b"model_provider = 'own'\n[model_providers.own]\nbase_url = 'http://base'")
    write(home.codex / "work.config.toml", b"model_providers.own.base_url = 'http://work'")
    assert upstreams(home, "codex") + upstreams(home, "codex", "--profile", "work") == ["http://base", "http://work"]
    for unknown in (["--oss"], ["-c", "model_provider=ollama"]):
        with pytest.raises(InvalidInput):
            upstreams(home, "codex", *unknown)


def test_pis_models_file_is_read_as_pi_does_or_refused(home):
    gateway = '"anthropic": {"baseUrl": "http://gateway//x", // ours\n}'
    mixed = '"own": {"baseUrl": "http://own", "models": [{"baseUrl": "http://other"}]}'
    file = write(home.pi / "models.json", f'{{"providers": {{{gateway}, {mixed}}}}}'.encode())
    assert [url for url in upstreams(home, "pi") if not url.startswith("https://")] == ["http://gateway//x"]
    assert upstreams(home, "pi", "list") == []
    file.write_bytes(file.read_bytes()[:-1])
    with pytest.raises(InvalidInput):
        upstreams(home, "pi")
