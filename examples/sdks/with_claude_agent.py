import asyncio
import sys

from claude_agent_sdk import ClaudeAgentOptions, ResultMessage, query

import moorage
from moorage.adapters.claude_agent import MoorageSessionStore


async def main(store):
    options = ClaudeAgentOptions(session_store=MoorageSessionStore(store), continue_conversation=True)
    for prompt in sys.argv[1:]:
        async for message in query(prompt=prompt, options=options):
            if isinstance(message, ResultMessage):
                print(message.result)


with moorage.open() as store:
    asyncio.run(main(store))
