"""Running Gemini CLI in a pane. Hooks cannot be set for one launch, so its title and files show its activity."""

from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import ClassVar
from urllib.parse import quote

from moorage.agents.base.launcher import Activity, ProxyLaunch, take_options
from moorage.agents.gemini.command_line import GeminiStyleLauncher
from moorage.agents.gemini.parser import views
from moorage.formats.values import Record, file_name

_SESSION_OPTIONS = ("--resume", "-r", "--session-id", "--session-file")
_TITLES: dict[str, Activity] = {"✋": "waiting", "✦": "working", "⏲": "working", "◇": "idle"}


class GeminiLauncher(GeminiStyleLauncher):
    looks_ready_early = True  # a prompt sent any earlier would reach the model without the earlier turns
    hooks: ClassVar[dict[str, Activity]] = {}
    screen_patterns: ClassVar[dict[str, Activity]] = {
        "Do you trust": "waiting",
        "How would you like to authenticate": "waiting",
    }

    def proxy_arguments(self, launch: ProxyLaunch) -> list[str]:
        # The script is in the URL, because a program that Gemini CLI starts may outlive any file of ours.
        script = quote(Path(__file__).with_name("recording.js").read_text(encoding="utf-8"))
        options = launch.environment.get("NODE_OPTIONS", "")
        launch.environment["NODE_OPTIONS"] = f"{options} --import=data:text/javascript,{script}".lstrip()
        return launch.arguments

    def split_session_flags(self, flags: Sequence[str]) -> tuple[list[str], str | None]:
        rest, options = take_options(flags, _SESSION_OPTIONS)
        session_id = options.get("--resume") or options.get("-r") or options.get("--session-id") or ""
        return rest, session_id if len(
            session_id
        ) >= 32 else None  # a shorter value is "latest", or an index into its list

    def activity_from_record(self, record: Record) -> Activity | None:
        if record.get("type") == "error":
            return "failed"
        if record.get("type") == "gemini":
            return "working" if record.get("toolCalls") else "idle"
        return "working" if "type" in record and any(view.content.role == "user" for view in views(record)) else None

    def activity_from_title(self, title: str) -> Activity | None:
        return _TITLES.get(title.lstrip()[:1])

    def transcripts(self, session_id: str) -> Iterable[Path]:
        """Return the largest file first, because a resume can leave a second file with the same id and no messages."""
        paths = self.agent.folders()[0].glob(f"*/chats/session-*-{file_name(session_id)[:8]}.jsonl")
        return sorted(paths, key=lambda path: -path.stat().st_size)
