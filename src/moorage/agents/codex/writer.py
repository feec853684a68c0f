"""Writing a Codex rollout."""

from collections.abc import Iterator

from moorage.agents.base.writer import NewSession, TranscriptWriter, Turn
from moorage.agents.codex.content import header
from moorage.agents.codex.settings import provider
from moorage.core import codec, times
from moorage.formats.values import Record, as_dict


class CodexWriter(TranscriptWriter):
    def new_records(self, session: NewSession, turns: list[Turn]) -> Iterator[Record]:
        # Codex's interface locks a session whose provider is not one that it has been configured with.
        metadata = {
            "originator": "moorage",
            "cli_version": "0.0.0",
            "source": "cli",
            "model_provider": provider(self.agent.home()),
        }
        first = ("session_meta", {"id": session.id, "timestamp": times.iso(session.at), "cwd": session.cwd, **metadata})
        for number, (kind, payload) in enumerate([first, *(item for turn in turns for item in _items(turn))]):
            yield {"timestamp": times.iso(session.at + number), "type": kind, "payload": payload}

    def is_header(self, record: Record) -> bool:
        return header(record) is not None

    def with_session_id(self, record: Record, session: NewSession) -> Record:
        payload = as_dict(record.get("payload"))
        if record.get("type") == "session_meta":
            return record | {
                "payload": payload | {name: session.id for name in ("id", "session_id") if name in payload}
            }
        # A running total's key includes its session, so a copy would be billed again.
        if payload.get("type") == "token_count":
            return record | {"payload": payload | {"info": None}}
        return record


def _items(turn: Turn) -> Iterator[tuple[str, Record]]:
    """Yield a turn's records: response items for the model, and events for the screen."""
    if turn.text:
        block, event = ("input_text", "user_message") if turn.role == "user" else ("output_text", "agent_message")
        yield "response_item", {"type": "message", "role": turn.role, "content": [{"type": block, "text": turn.text}]}
        yield "event_msg", {"type": event, "message": turn.text}
    for call in turn.calls:
        arguments = codec.encode(call.arguments).decode()
        yield "response_item", {"type": "function_call", "name": call.name, "arguments": arguments, "call_id": call.id}
    for call in turn.calls:
        yield "response_item", {"type": "function_call_output", "call_id": call.id, "output": call.result}
