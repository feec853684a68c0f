"""The types of record that Claude Code writes. `doctor` names any other that it has seen."""

from moorage.formats.values import Record, as_string

_CONVERSATION = ("user", "assistant", "attachment", "progress", "queue-operation")
_TITLES = ("custom-title", "ai-title", "summary")
_SETTINGS = (
    *("mode", "permission-mode", "agent-name", "agent-color", "agent-setting", "tag", "dev-mods", "atis-latch"),
    *("isolation-latch", "worktree-state", "relocated", "session-owner", "history-suppression", "ended-by-model"),
)
_LINKS = (
    *("pr-link", "frame-link", "bridge-session", "continued-in", "fork-context-ref", "fork-request", "observer-ref"),
    *("host-row", "artifact-comment-monitor", "artifact-autoreact-ledger"),
)
# These repeat, count or back up what the conversation's own records hold.
_LOGS = (
    *("last-prompt", "task-summary", "cost-state", "tools-used", "call-started", "declined-call"),
    *("api-request", "api-request-route", "api-request-shape", "api-request-blob", "api-request-resumed"),
    *("file-history-snapshot", "file-history-delta", "attribution-snapshot", "content-replacement"),
    *("speculation-accept", "marble-origami-commit", "marble-origami-snapshot", "marble-origami-reset"),
)
_KNOWN = frozenset((*_CONVERSATION, *_TITLES, *_SETTINGS, *_LINKS, *_LOGS))
_KNOWN_SYSTEM_SUBTYPES = frozenset(
    (
        *("", "compact_boundary", "microcompact_boundary", "local_command", "away_summary", "informational"),
        *("stop_hook_summary", "turn_duration", "api_error", "api_metrics", "bridge_status", "scheduled_task_fire"),
        *("memory_saved", "agents_killed", "permission_retry", "model_fallback", "model_refusal_fallback"),
        *("thinking", "file_snapshot"),
    )
)


def unknown_type(record: Record) -> str | None:
    kind = as_string(record.get("type"))
    if kind == "system":
        subtype = as_string(record.get("subtype"))
        return None if subtype in _KNOWN_SYSTEM_SUBTYPES else f"system/{subtype}"
    return None if kind in _KNOWN else kind
