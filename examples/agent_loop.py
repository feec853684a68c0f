"""An agent loop that survives being killed: run it again, and it goes on from its last commit.

    python examples/agent_loop.py STORE SESSION PROMPT...

`model` stands in for a provider's Chat Completions call, so that this needs no key.
"""

import json
import sys

import moorage

LONGEST_CONTEXT = 12  # messages


def model(messages):
    """Returns a message and its usage. It uses its one tool on each prompt, then reports the result."""
    usage = {"model": "gpt-5", "prompt_tokens": len(json.dumps(messages)) // 4, "completion_tokens": 20}
    last = messages[-1]
    if last["role"] == "tool":
        return {"role": "assistant", "content": f"That has {last['content']} words."}, usage
    if last["content"] == "Summarise.":
        return {"role": "assistant", "content": f"We counted words, over {len(messages) - 1} messages."}, usage
    function = {"name": "count_words", "arguments": json.dumps({"text": last["content"]})}
    call = {"id": moorage.new_id(), "type": "function", "function": function}
    return {"role": "assistant", "content": None, "tool_calls": [call]}, usage


def run_tool(call):
    words = json.loads(call["function"]["arguments"])["text"].split()
    return {"role": "tool", "tool_call_id": call["id"], "content": str(len(words))}


def finish_turn(session):
    """What to do next follows from the stored context alone, which is what makes a restart safe."""
    while context := session.context():
        last = context[-1]
        if calls := last.get("tool_calls"):
            session.extend(map(run_tool, calls))
        elif last["role"] == "assistant":
            return last["content"]
        else:
            reply, usage = model(context)
            session.append(reply, usage=usage)
    return None


def compact(session):
    with session.compaction(keep=4) as compaction:
        summary, usage = model([*compaction.messages, {"role": "user", "content": "Summarise."}])
        compaction.commit(summary["content"], usage=usage)


def main(target, session_id, *prompts):
    with moorage.open(target) as store, store.get_or_create(session_id).lease("agent-loop") as session:
        finish_turn(session)  # one that an earlier run left half done
        for prompt in prompts:
            session.renew()
            session.append({"role": "user", "content": prompt})
            print(finish_turn(session))
            if len(session.context()) > LONGEST_CONTEXT:
                compact(session)


if __name__ == "__main__":
    main(*sys.argv[1:])
