"""Parsing responses of the Gemini API."""

from moorage.formats.dialects.base import DeltaJoiner, Dialect, ParsedResponse, records
from moorage.formats.values import Record, as_dict


def _parse_stream(chunks: list[Record]) -> ParsedResponse:
    answer, joiner = ParsedResponse(), DeltaJoiner()
    parts: list[Record] = []
    for chunk in chunks:
        answer.id = chunk.get("responseId") or answer.id
        answer.model = chunk.get("modelVersion") or answer.model
        answer.usage = answer.usage | as_dict(chunk.get("usageMetadata"))
        answer.error = chunk.get("error") or answer.error
        answer.stop = as_dict(chunk.get("promptFeedback")).get("blockReason") or answer.stop
        for candidate in records(chunk.get("candidates"))[:1]:
            answer.stop = candidate.get("finishReason") or answer.stop
            for part in records(as_dict(candidate.get("content")).get("parts")):
                if parts and "text" in part and "text" in parts[-1] and part.get("thought") == parts[-1].get("thought"):
                    joiner.add(parts[-1], "text", part["text"])
                    parts[-1] |= {name: value for name, value in part.items() if name != "text"}
                else:
                    parts.append(dict(part))
    joiner.finish()
    answer.messages = [{"role": "model", "parts": parts}] if parts else []
    return answer


_PATH = r"/models/(?P<model>[^/:]+):(streamG|g)enerateContent"
DIALECT = Dialect("gemini", _PATH, "contents", _parse_stream, lambda response: _parse_stream([response]))
