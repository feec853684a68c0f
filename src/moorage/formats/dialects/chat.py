"""Parsing responses of OpenAI's Chat Completions API."""

from moorage.formats.dialects.base import DeltaJoiner, Dialect, ParsedResponse, records
from moorage.formats.values import Record, as_dict


def _parse_body(completion: Record) -> ParsedResponse:
    choices = records(completion.get("choices"))
    messages = [{k: v for k, v in as_dict(choice.get("message")).items() if v not in (None, [])} for choice in choices]
    return ParsedResponse(
        [{"role": "assistant"} | message for message in messages if message.keys() - {"role"}],
        completion.get("id"),
        completion.get("model"),
        as_dict(completion.get("usage")),
        next((choice.get("finish_reason") for choice in choices), None),
        completion.get("error"),
        completion.get("service_tier"),
        completion.get("system_fingerprint") == "fp_ollama",
    )


def _parse_stream(chunks: list[Record]) -> ParsedResponse:
    completion: Record = {}
    choices: dict[str, Record] = {}
    calls: dict[tuple[str, str], Record] = {}
    joiner = DeltaJoiner()
    for chunk in chunks:
        completion |= {name: value for name, value in chunk.items() if value}
        for update in records(chunk.get("choices")):
            index = str(update.get("index", 0))
            choice = choices.setdefault(index, {"message": {}})
            message, delta = choice["message"], as_dict(update.get("delta"))
            choice["finish_reason"] = update.get("finish_reason") or choice.get("finish_reason")
            for field in delta.keys() - {"role", "tool_calls"}:
                joiner.add(message, field, delta[field] or None)
            for piece in records(delta.get("tool_calls")):
                key = index, str(piece.get("index", piece.get("id")))
                if key not in calls:
                    calls[key] = {"type": "function", "function": {}}
                    message.setdefault("tool_calls", []).append(calls[key])
                calls[key] |= {
                    name: value for name, value in piece.items() if value and name not in ("index", "function")
                }
                for field, text in as_dict(piece.get("function")).items():
                    joiner.add(calls[key]["function"], field, text)
    joiner.finish()
    return _parse_body(completion | {"choices": list(choices.values())})


DIALECT = Dialect("chat", r"/chat/completions", "messages", _parse_stream, _parse_body)
