import sys

from google.adk import Agent, Runner
from google.genai.types import UserContent

import moorage
from moorage.adapters.adk import MoorageSessionService


def count_words(text: str) -> int:
    return len(text.split())


agent = Agent(name="counter", model="gemini-2.5-flash", tools=[count_words])
with moorage.open() as store:
    runner = Runner(
        app_name="chat", agent=agent, session_service=MoorageSessionService(store), auto_create_session=True
    )
    for prompt in sys.argv[1:]:
        *_, last = runner.run(user_id="user-1", session_id="chat-1", new_message=UserContent(prompt))
        print(last.content.parts[0].text)
