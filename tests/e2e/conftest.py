"""The real agents, as scripts/test-agents installs them, with a cleared environment and the fake provider."""

import json
import os
import subprocess

import pytest

from tests.support.home import COMMAND, ROOT, write
from tests.support.provider import provider
from tests.support.terminal import pane

INSTALLED = ROOT / ".tools/agents/node_modules/.bin"
KEY = "dummy-key-for-the-fake-provider-only"


class Agents:
    def __init__(self, home, server):
        self.home, self.provider = home, server
        self.project, self.elsewhere = home.path / "shop", home.path / "elsewhere"
        for folder in (self.project, self.elsewhere, home.path / "tmp"):
            folder.mkdir(exist_ok=True)
        self.environment = {
            "HOME": str(home.path),
            "MOORAGE_HOME": str(home.data),
            "TMPDIR": str(home.path / "tmp"),
            "PATH": f"{INSTALLED}:{ROOT}/.tools/node/bin:/usr/bin:/bin:/usr/local/bin:/opt/homebrew/bin",
            "SHELL": "/bin/bash",
            "LANG": "C.UTF-8",
            "TERM": "xterm-256color",
            # Whatever else an agent tries to reach gets the fake provider's refusal.
            "HTTPS_PROXY": server.url,
            "NO_PROXY": "127.0.0.1",
            "DO_NOT_TRACK": "1",
            "ANTHROPIC_BASE_URL": server.url,
            "ANTHROPIC_API_KEY": KEY,
            "CLAUDE_CODE_TMPDIR": str(home.path / "tmp"),
            "CLAUDE_CODE_DISABLE_NONESSENTIAL_TRAFFIC": "1",
            "DISABLE_AUTOUPDATER": "1",
            "FAKE_API_KEY": KEY,
            "PI_OFFLINE": "1",
            "PI_TELEMETRY": "0",
        }
        self.configure()

    def configure(self):
        """Settings that skip onboarding and point at the fake provider."""
        home, url, trusted = self.home, self.provider.url, (self.project, self.elsewhere)
        claude = {
            "hasCompletedOnboarding": True,
            "customApiKeyResponses": {"approved": [KEY[-20:]]},
            "projects": {str(folder): {"hasTrustDialogAccepted": True} for folder in trusted},
        }
        codex = [
            'model = "gpt-5.5"',
            'model_provider = "fake"',
            'approval_policy = "never"',
            'sandbox_mode = "danger-full-access"',
            "check_for_update_on_startup = false",
            *(f"{feature} = false" for feature in ("analytics.enabled", "features.plugins", "features.apps")),
            'notice.model_migrations."gpt-5.5" = "gpt-6-sol"',
            *(f'projects."{folder}".trust_level = "trusted"' for folder in trusted),
            f'model_providers.fake = {{ name = "fake", base_url = "{url}/v1", env_key = "FAKE_API_KEY" }}',
        ]
        write(home.path / ".claude.json", json.dumps(claude).encode())
        write(home.codex / "config.toml", "\n".join(codex).encode())
        write(
            home.pi / "models.json", json.dumps({"providers": {"anthropic": {"baseUrl": url, "apiKey": KEY}}}).encode()
        )
        write(home.pi / "settings.json", b'{"defaultProvider": "anthropic", "defaultModel": "claude-opus-5-5"}')

    def run(self, *command):
        options = {"cwd": self.project, "env": self.environment, "input": "", "text": True, "timeout": 120}
        done = subprocess.run(command, capture_output=True, **options)
        assert done.returncode == 0, done.stdout + done.stderr
        return done.stdout

    def say(self, agent, text, *flags, before=()):
        """One turn, without the interactive screen."""
        command = {
            "claude": ["claude", *flags, "-p", text, "--allowedTools", "Bash"],
            "codex": ["codex", "exec", "--skip-git-repo-check", *flags, text],
            "pi": ["pi", "-p", *flags, text],
        }
        return self.run(*before, *command[agent])

    def in_pane(self, *arguments):
        """`moorage` on a real terminal, started away from the session's folder."""
        return pane([*COMMAND, *arguments], self.environment, self.home.path)


@pytest.fixture
def agents(home, needs):
    needs("tmux")
    assert INSTALLED.is_dir(), "run these tests with scripts/test-agents"
    with provider() as server:
        yield Agents(home, server)


@pytest.fixture
def crew(fleet, agents, monkeypatch):
    """The fleet, with nothing in its environment but what the agents need."""
    for name in list(os.environ):
        if name not in ("MOORAGE_TMUX_SOCKET", "STARTED_BY_TEST", "TMUX_TMPDIR", "PYTHONPATH", "PYTEST_CURRENT_TEST"):
            monkeypatch.delenv(name)
    for name, value in agents.environment.items():
        monkeypatch.setenv(name, value)
    return Crew(fleet, agents)


class Crew:
    def __init__(self, fleet, agents):
        self.fleet, self.agents, self.run, self.json = fleet, agents, fleet.run, fleet.json

    def until(self, activity, num=1):
        try:
            self.run("wait", num, "--until", activity, "--timeout", "40s")
        except AssertionError as error:
            raise AssertionError(f"{error}{self.run('ls', '--evidence').out}{self.run('peek', num).out}") from None

    def sent_with(self, text):
        """The conversation of the last request that held that text."""
        calls = [call for call in self.agents.provider.calls if "Reply" in call.text and text in str(call.turns)]
        return " | ".join(said for _, said in calls[-1].turns)

    def ask(self, text, num=1):
        self.run("send", num, text)
        self.until("idle", num)
        return self.sent_with(text)

    def start(self, agent, prompt, *options):
        run = self.json("new", agent, "--prompt", prompt, *options)
        self.until("idle", run["num"])
        return self.fleet.with_pid(self.fleet.ls()[run["num"]])
