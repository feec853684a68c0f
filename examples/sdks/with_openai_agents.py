import sys

from agents import Agent, Runner, function_tool

import moorage
from moorage.adapters.openai_agents import MoorageSession


def count_words(text: str) -> int:
    return len(text.split())


agent = Agent(name="Counter", model="gpt-5", tools=[function_tool(count_words)])
with moorage.open() as store:
    session = MoorageSession("chat-1", store, model="gpt-5")
    for prompt in sys.argv[1:]:
        print(Runner.run_sync(agent, prompt, session=session).final_output)
