"""OpenAI Chat Completions."""

from moorage.formats.dialects.base import Answer, Dialect, Joiner, records
from moorage.formats.values import Record, as_dict


def _whole(completion: Record) -> Answer:
    choices = records(completion.get("choices"))
    said = [{k: v for k, v in as_dict(each.get("message")).items() if v not in (None, [])} for each in choices]
    return Answer(
        [{"role": "assistant"} | message for message in said if message.keys() - {"role"}],
        completion.get("id"),
        completion.get("model"),
        as_dict(completion.get("usage")),
        next((choice.get("finish_reason") for choice in choices), None),
        completion.get("error"),
        completion.get("service_tier"),
        completion.get("system_fingerprint") == "fp_ollama",
    )


def _streamed(chunks: list[Record]) -> Answer:
    completion: Record = {}
    choices: dict[str, Record] = {}
    calls: dict[tuple[str, str], Record] = {}
    joiner = Joiner()
    for chunk in chunks:
        completion |= {name: value for name, value in chunk.items() if value}
        for each in records(chunk.get("choices")):
            choice = choices.setdefault(index := str(each.get("index", 0)), {"message": {}})
            message, delta = choice["message"], as_dict(each.get("delta"))
            choice["finish_reason"] = each.get("finish_reason") or choice.get("finish_reason")
            for field in delta.keys() - {"role", "tool_calls"}:
                joiner.add(message, field, delta[field] or None)
            for piece in records(delta.get("tool_calls")):
                if (key := (index, str(piece.get("index", piece.get("id"))))) not in calls:
                    calls[key] = {"type": "function", "function": {}}
                    message.setdefault("tool_calls", []).append(calls[key])
                calls[key] |= {
                    name: value for name, value in piece.items() if value and name not in ("index", "function")
                }
                for field, text in as_dict(piece.get("function")).items():
                    joiner.add(calls[key]["function"], field, text)
    joiner.finish()
    return _whole(completion | {"choices": list(choices.values())})


DIALECT = Dialect("chat", r"/chat/completions", "messages", _streamed, _whole)
