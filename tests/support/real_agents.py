"""The real agents, as scripts/test-agents installs them, with a cleared environment and the fake provider."""

import json
import subprocess
import time

from tests.support.home import COMMAND, ROOT, wait_until, write
from tests.support.terminal import pane

INSTALLED = ROOT / ".tools/agents/node_modules/.bin"
OPENCODE_2 = ROOT / ".tools/opencode2/node_modules/.bin"
HERMES = ROOT / ".tools/hermes/bin"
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
            "PATH": f"{INSTALLED}:{ROOT}/.tools/node/bin:/usr/bin:/bin:/usr/local/bin:/opt/homebrew/bin:{HERMES}",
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
            "GEMINI_API_KEY": KEY,
            "GOOGLE_GEMINI_BASE_URL": server.url,
            **{
                f"OPENCODE_DISABLE_{it}": "1"
                for it in ("AUTOUPDATE", "MODELS_FETCH", "DEFAULT_PLUGINS", "LSP_DOWNLOAD")
            },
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
        gemini = {
            "security": {"auth": {"selectedType": "gemini-api-key"}, "folderTrust": {"enabled": False}},
            "privacy": {"usageStatisticsEnabled": False},
            "general": {"enableAutoUpdate": False, "enableAutoUpdateNotification": False},
            "model": {"name": "gemini-2.5-pro"},
        }
        write(home.gemini / "settings.json", json.dumps(gemini).encode())
        qwen = gemini | {"security": {"auth": {"selectedType": "openai"}}, "model": {"name": "gpt-5.5"}}
        qwen["memory"] = {"enableManagedAutoMemory": False}
        write(home.qwen / "settings.json", json.dumps(qwen).encode())
        write(home.qwen / ".env", f"OPENAI_BASE_URL={url}/v1\nOPENAI_API_KEY={KEY}\n".encode())
        fake = {"npm": "@ai-sdk/openai-compatible", "options": {"baseURL": f"{url}/v1", "apiKey": KEY}}
        opencode = {
            "provider": {"fake": fake | {"models": {"gpt-5.5": {}}}},
            "model": "fake/gpt-5.5",
            "share": "disabled",
        }
        write(home.path / ".config/opencode/opencode.json", json.dumps(opencode).encode())
        installed = {"dependencies": {"@opencode-ai/plugin": "*"}}  # or it would wait for that from the network
        for name, content in (("package", installed), ("package-lock", {"packages": {"": installed}})):
            write(home.path / f".config/opencode/{name}.json", json.dumps(content).encode())
        (home.path / ".config/opencode/node_modules").mkdir(exist_ok=True)
        model = {
            "default": "gpt-4.1",
            "provider": "custom",
            "base_url": f"{url}/v1",
            "api_key": KEY,
            "context_length": 200_000,
        }
        hermes = {"model": model, "security": {"tirith_enabled": False, "allow_lazy_installs": False}}
        write(home.hermes / "config.yaml", json.dumps(hermes).encode())

    def run(self, *command, status=0):
        options = {"cwd": self.project, "env": self.environment, "input": "", "text": True, "timeout": 120}
        done = subprocess.run(command, capture_output=True, **options)
        assert done.returncode == status, done.stdout + done.stderr
        return done.stdout

    def say(self, agent, text, *flags, before=(), status=0):
        """One turn, without the interactive screen."""
        command = {
            "claude": ["claude", *flags, "-p", text, "--allowedTools", "Bash"],
            "codex": ["codex", "exec", "--skip-git-repo-check", *flags, text],
            "pi": ["pi", "-p", *flags, text],
            "gemini": ["gemini", "--yolo", *flags, "-p", text],
            "qwen": ["qwen", "--yolo", *flags, "-p", text],
            "opencode": ["opencode", "run", *flags, text],
            "hermes": ["hermes", "chat", "--quiet", "--toolsets", "terminal", *flags, "--query", text],
        }
        return self.run(*before, *command[agent], status=status)

    def in_pane(self, *arguments):
        """`moorage` on a real terminal, started away from the session's folder."""
        return pane([*COMMAND, *arguments], self.environment, self.home.path)

    def lose_everything(self):
        self.home.remove_agents()
        self.configure()

    def asked(self, word):
        """The turns, not the titles, in which that word was sent."""
        return [call for call in self.provider.calls if word in str(call.turns) and "Reply" in call.text]

    def resume_and_ask(self, agent, session, *flags):
        """Go on in the agent's own screen. Returns what the provider was sent, as one text."""
        flags = [*flags, "--", *(["--no-daemon"] if agent == "codex" else [])]  # or Codex leaves a server running
        with self.in_pane("resume", session, *flags) as screen:
            if agent == "pi" and "--in" in flags:  # pi has no flag for this, and asks
                screen.wait_for("Continue in")
                screen.press("Enter")
            screen.wait_for(self.asked("")[-1].text)
            time.sleep(2)  # the screen is drawn a moment before it takes keys
            screen.type("And the medlar")
            screen.wait_for("And the medlar")
            time.sleep(0.5)  # an Enter that comes with the text is taken for part of a paste
            screen.press("Enter")
            asked = wait_until(lambda: self.asked("medlar"))[0]
            screen.wait_for(asked.text)
            wait_until(lambda: asked.text in self.home.said(session))
        return " | ".join(text for _, text in asked.turns)


def in_order(sent, *texts):
    positions = [sent.index(text) for text in texts]
    return positions == sorted(positions)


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
        return " | ".join(said for _, said in self.agents.asked(text)[-1].turns)

    def ask(self, text, num=1):
        self.run("send", num, text)
        self.until("idle", num)
        return self.sent_with(text)

    def start(self, agent, prompt, *options):
        run = self.json("new", agent, "--prompt", prompt, *options)
        self.until("idle", run["num"])
        return self.fleet.with_pid(self.fleet.ls()[run["num"]])
