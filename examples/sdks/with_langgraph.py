import sys

from langchain.agents import create_agent

import moorage
from moorage.adapters.langgraph import MoorageSaver


def count_words(text: str) -> int:
    """Count the words in a text."""
    return len(text.split())


with moorage.open() as store:
    agent = create_agent("anthropic:claude-sonnet-4-6", [count_words], checkpointer=MoorageSaver(store))
    for prompt in sys.argv[1:]:
        state = agent.invoke({"messages": [("user", prompt)]}, {"configurable": {"thread_id": "chat-1"}})
        print(state["messages"][-1].text)
