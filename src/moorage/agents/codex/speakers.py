"""Attributing a Codex record to its speaker, and leaving out the turns that were rolled back."""

import re

from moorage.agents.codex.content import item_of, parts_of, raw_content
from moorage.core.model import Content, Part
from moorage.formats import prompts
from moorage.formats.values import Record, as_dict, as_list, as_string

# Codex sends these under the role `user`, each as a block of its own.
_INJECTED = (
    *("environment_context", "user_instructions", "turn_aborted", "subagent_notification", "skill", "hook_prompt"),
    *("recommended_plugins", "plugins_instructions", "apps_instructions", "skills_instructions", "user_action"),
    *("codex_internal_context", "goal_context", "startup_context", "current_time_reminder", "collaboration_mode"),
    *("agent_message_board_notification", "command_sessions", "image_resize_notice", "context_window"),
    *("context_window_reminder", "rollout_budget", "model_switch", "ide_selection", "in-app-browser-context"),
)
_INSTRUCTIONS = re.compile(
    r"\s*(?:# AGENTS\.md instructions.*</INSTRUCTIONS>|<permissions instructions>.*</permissions instructions>)", re.S
)
# Matches warnings, the tags around an image, and injected context whose end cannot be found.
_NOT_A_PROMPT = re.compile(
    r"\s*(?:Warning: (?:apply_patch was requested via|The maximum number of unified exec|Your account was flagged for)"
    r"|</?image[^<>]*>\s*$|# AGENTS\.md instructions"
    r"|<(?:environment_context|user_instructions|turn_aborted|subagent_notification|skill|permissions instructions)>)"
)
_REQUEST_HEADING = re.compile(r"^## My request(?: for Codex)?:", re.MULTILINE)
_REFUSAL = re.compile(r"(?:exec command |patch )?rejected by user$|.{0,200}Rejected\(.{0,2}rejected by user.{0,2}\)")
_SHELL_COMMAND = re.compile(r"\s*<user_shell_command>\s*<command>(.*?)</command>\s*(?:<result>(.*)</result>)?", re.S)
REVERTED = "Went back to an earlier point"

_KNOWN_RECORDS = frozenset(
    (
        *("session_meta", "turn_context", "world_state", "token_usage_record", "compacted", "event_msg"),
        *("inter_agent_communication", "inter_agent_communication_metadata", "security_risk_score"),
        *("retained_context", "realtime_item"),
    )
)
# The events that Codex logs, or once did. They repeat its response items, or mark turns and count tokens.
_KNOWN_EVENTS = frozenset(
    (
        *("user_message", "agent_message", "agent_reasoning", "agent_reasoning_raw_content", "item_completed"),
        *("task_started", "task_complete", "turn_started", "turn_complete", "turn_aborted", "token_count", "error"),
        *("thread_goal_updated", "thread_rolled_back", "thread_settings_applied", "thread_name_updated"),
        *("entered_review_mode", "exited_review_mode", "context_compacted", "undo_completed", "sub_agent_activity"),
        *("exec_command_end", "patch_apply_end", "mcp_tool_call_end", "web_search_end", "image_generation_end"),
        *("view_image_tool_call", "dynamic_tool_call_request", "dynamic_tool_call_response", "guardian_assessment"),
        *("collab_agent_spawn_end", "collab_agent_interaction_end", "collab_waiting_end", "collab_close_end"),
        "collab_resume_end",
    )
)
# Any other item whose type ends in _call or _output is read as a tool's call or result.
_KNOWN_ITEMS = frozenset(
    (
        *("message", "agent_message", "reasoning", "additional_tools", "configuration_update", "ghost_snapshot"),
        *("compaction", "compaction_summary", "compaction_trigger", "context_compaction", "other"),
    )
)


def content(record: Record) -> Content | None:
    if record.get("type") == "session_meta":  # only a header that starts a revert becomes an entry
        return prompts.notice(REVERTED)
    return interpret(record, raw_content(record))


def interpret(record: Record, raw: Content | None) -> Content | None:
    """Return the content to show for a record, given its raw content."""
    item = item_of(record) or {}
    if item.get("role") == "user":
        return _prompt(item, raw)
    if raw:
        is_refused = raw.role == "tool" and _REFUSAL.match(raw.text)
        return prompts.refusal(raw.parts[0].call_id) if is_refused else raw
    if item.get("type") == "agent_message" or record.get("type") == "inter_agent_communication":
        return _from_another_agent(as_dict(record.get("payload")))
    return prompts.notice(REVERTED) if _turns_rolled_back(record) else None


def unknown_type(record: Record) -> str | None:
    """Return the type of a record that has no content, unless that type is known to have none."""
    kind = as_string(record.get("type"))
    item = item_of(record)
    if item is not None:
        return None if item.get("type") in _KNOWN_ITEMS else f"response_item/{as_string(item.get('type'))}"
    if kind == "event_msg":
        event = as_string(as_dict(record.get("payload")).get("type"))
        return None if event in _KNOWN_EVENTS else f"event_msg/{event}"
    return None if kind in _KNOWN_RECORDS or not kind else kind


def without_undone_turns(conversation: list[tuple[Record, Content | None]]) -> list[Content | None]:
    """Blank out rolled-back turns. Older versions log a rollback as an event, and leave the records in the file."""
    visible: list[Content | None] = []
    turn_starts: list[int] = []
    for record, message in conversation:
        rolled_back = min(_turns_rolled_back(record), len(turn_starts))
        if rolled_back:
            first_undone = turn_starts[-rolled_back]
            visible[first_undone:] = [None] * (len(visible) - first_undone)
            del turn_starts[-rolled_back:]
        if message and message.role == "user":
            turn_starts.append(len(visible))
        visible.append(None if message and message.text == REVERTED else message)
    return visible


def _turns_rolled_back(record: Record) -> int:
    event = as_dict(record.get("payload"))
    count = event.get("num_turns") if event.get("type") == "thread_rolled_back" else 0
    return max(count, 0) if type(count) is int else 0


def _without_instructions(block: Part) -> Part:
    match = _INSTRUCTIONS.match(block.text) if block.kind == "text" else None
    return Part("text", block.text[match.end() :].strip()) if match else block


def _prompt(item: Record, raw: Content | None) -> Content | None:
    blocks = parts_of(item.get("content"))
    shell = _SHELL_COMMAND.match(blocks[0].text) if blocks else None
    if shell:
        return prompts.notice(f"! {shell[1].strip()}\n{(shell[2] or '').strip()}".strip())
    kinds = as_list(as_dict(item.get("internal_chat_message_metadata_passthrough")).get("content_item_kinds"))
    if set(map(as_string, kinds)) == {"user.text"} or (kinds and raw is None):
        parts = raw.parts if raw else []
    else:
        parts = prompts.typed_parts(list(map(_without_instructions, blocks)), _INJECTED)
        parts = [part for part in parts if not _NOT_A_PROMPT.match(part.text)]
    parts = [_without_editor_context(part) if part.kind == "text" else part for part in parts]
    return Content.of("user", parts) if parts else None


def _without_editor_context(part: Part) -> Part:
    *context, request = _REQUEST_HEADING.split(part.text, maxsplit=1)
    has_editor_context = context and context[0].lstrip().startswith(("#", "<")) and request.strip()
    return Part("text", request.strip()) if has_editor_context else part


def _from_another_agent(message: Record) -> Content | None:
    text = "\n".join(part.text for part in parts_of(message.get("content")) if part.text)
    if not text:  # the provider encrypted it
        return None
    author = as_string(message.get("author")) or "another agent"
    labelled = f"Message from {author}:\n{text}"
    return Content("message", "system", [Part("text", labelled)], labelled, mid_turn=True, title=text)
