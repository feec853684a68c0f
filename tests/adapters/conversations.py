"""One conversation through each SDK, with a model that calls back to the test. All have the same three methods."""

from uuid import uuid4


class OpenAIAgents:
    def __init__(self, store):
        from moorage.adapters.openai_agents import MoorageSession

        self.session = MoorageSession("t", store, user="ann")
        self.turn = self.session.turn

    async def ask(self, prompt, reply):
        from agents import Agent, Model, ModelResponse, RunConfig, Runner, Usage
        from openai.types.responses import ResponseOutputMessage, ResponseOutputText

        class Fake(Model):
            stream_response = None

            async def get_response(self, *arguments, **options):
                text = ResponseOutputText(type="output_text", text=await reply(), annotations=[])
                fields = {"id": uuid4().hex, "role": "assistant", "status": "completed", "type": "message"}
                return ModelResponse([ResponseOutputMessage(content=[text], **fields)], Usage(), None)

        quiet = RunConfig(tracing_disabled=True)
        await Runner.run(Agent("a", model=Fake()), prompt, session=self.session, run_config=quiet)

    async def said(self):
        contents = [item["content"] for item in await self.session.get_items()]
        return [content if isinstance(content, str) else content[0]["text"] for content in contents]


class LangGraph:
    def __init__(self, store):
        from moorage.adapters.langgraph import MoorageSaver

        self.saver, self.config = MoorageSaver(store), {"configurable": {"thread_id": "t", "user_id": "ann"}}

    def turn(self, **options):
        return self.saver.turn(self.config, **options)

    async def ask(self, prompt, reply):
        from langgraph.graph import START, MessagesState, StateGraph

        async def answer(state):
            return {"messages": [("ai", await reply())]}

        graph = StateGraph(MessagesState).add_node(answer).add_edge(START, "answer").compile(self.saver)
        await graph.ainvoke({"messages": [("user", prompt)]}, self.config, durability="sync")

    async def said(self):
        saved = await self.saver.aget_tuple(self.config)
        return [message.text for message in saved.checkpoint["channel_values"]["messages"]] if saved else []


class PydanticAI:
    def __init__(self, store):
        from moorage.adapters.pydantic_ai import MoorageConversationStore

        self.conversations = MoorageConversationStore(store, user="ann")

    def turn(self, **options):
        return self.conversations.turn("t", **options)

    async def ask(self, prompt, reply):
        from pydantic_ai import Agent, Conversation
        from pydantic_ai.messages import ModelResponse, TextPart
        from pydantic_ai.models.function import FunctionModel

        async def answer(messages, info):
            return ModelResponse([TextPart(await reply())])

        conversation = await self.conversations.load("t") or Conversation(conversation_id="t")
        await self.conversations.save(await Agent(FunctionModel(answer)).run(prompt, conversation=conversation))

    async def said(self):
        conversation = await self.conversations.load("t")
        return [message.parts[-1].content for message in conversation.messages] if conversation else []


class Adk:
    def __init__(self, store):
        from moorage.adapters.adk import MoorageSessionService

        self.service, self.name = MoorageSessionService(store), {"user_id": "ann", "session_id": "t"}

    def turn(self, **options):
        return self.service.turn(app_name="app", **self.name, **options)

    async def ask(self, prompt, reply):
        from google.adk import Agent, Runner
        from google.adk.models import BaseLlm, LlmResponse
        from google.genai.types import ModelContent, UserContent

        class Fake(BaseLlm):
            async def generate_content_async(self, request, stream=False):
                yield LlmResponse(content=ModelContent(await reply()))

        agent = Agent(name="a", model=Fake(model="fake"))
        runner = Runner(app_name="app", agent=agent, session_service=self.service, auto_create_session=True)
        async for _ in runner.run_async(**self.name, new_message=UserContent(prompt)):
            pass

    async def said(self):
        session = await self.service.get_session(app_name="app", **self.name)
        return [event.content.parts[0].text for event in session.events if event.content] if session else []


class ClaudeAgent:
    """It makes the calls that the SDK makes. test_examples.py runs the SDK's own program in a turn."""

    def __init__(self, store):
        from moorage.adapters.claude_agent import MoorageSessionStore

        self.mirror, self.key = MoorageSessionStore(store, user="ann"), {"project_key": "p", "session_id": "t"}

    def turn(self, **options):
        return self.mirror.turn(self.key, **options)

    async def ask(self, prompt, reply):
        await self._say("user", prompt)
        await self._say("assistant", await reply())

    async def _say(self, role, text):
        earlier = await self.mirror.load(self.key) or [{"uuid": None}]
        line = {"type": role, "uuid": str(uuid4()), "parentUuid": earlier[-1]["uuid"], "sessionId": "t"}
        await self.mirror.append(self.key, [line | {"message": {"role": role, "content": text}}])

    async def said(self):
        return [line["message"]["content"] for line in await self.mirror.load(self.key) or []]


ALL = [OpenAIAgents, LangGraph, PydanticAI, Adk, ClaudeAgent]
