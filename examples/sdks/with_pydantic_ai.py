import asyncio
import sys

from pydantic_ai import Agent, Conversation

import moorage
from moorage.adapters.pydantic_ai import MoorageConversationStore


def count_words(text: str) -> int:
    return len(text.split())


async def main(conversations):
    agent = Agent("openai:gpt-5", tools=[count_words])
    for prompt in sys.argv[1:]:
        conversation = await conversations.load("chat-1") or Conversation(conversation_id="chat-1")
        await conversations.save(result := await agent.run(prompt, conversation=conversation))
        print(result.output)


with moorage.open() as store:
    asyncio.run(main(MoorageConversationStore(store)))
