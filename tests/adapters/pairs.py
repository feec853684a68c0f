"""Asks one question through an SDK in each way that it can reach a provider. usage: python pairs.py SDK

Each way is a session of its own, named after the dialect, and after LiteLLM if it goes through that.
"""

import asyncio
import os
import sys

import moorage

CLAUDE, GPT, GEMINI = "claude-sonnet-4-6", "gpt-5", "gemini-2.5-flash"


def through_litellm(make):
    gemini = {"api_base": os.environ["GOOGLE_GEMINI_BASE_URL"] + "/v1beta", "api_key": os.environ["GOOGLE_API_KEY"]}
    return {
        "litellm-anthropic": make(f"anthropic/{CLAUDE}", api_base=os.environ["ANTHROPIC_BASE_URL"]),
        "litellm-chat": make(f"openai/{GPT}"),
        "litellm-gemini": make(f"gemini/{GEMINI}", **gemini),
    }


async def library(store):
    import anthropic
    import litellm
    import openai
    from google import genai

    asked, google = [{"role": "user", "content": "Hello"}], genai.Client()
    usages = {
        "anthropic": anthropic.Anthropic().messages.create(model=CLAUDE, max_tokens=9, messages=asked).usage,
        "chat": openai.OpenAI().chat.completions.create(model=GPT, messages=asked).usage,
        "responses": openai.OpenAI().responses.create(model=GPT, input="Hello").usage,
        "gemini": google.models.generate_content(model=GEMINI, contents="Hello").usage_metadata,
        **through_litellm(lambda model, **more: litellm.completion(model, asked, **more).usage),
    }
    for way, usage in usages.items():
        model = {"anthropic": CLAUDE, "gemini": GEMINI}.get(way.rpartition("-")[2], GPT)
        store.create(way).append({"role": "assistant", "content": "Hi"}, usage={"model": model, **usage.model_dump()})


async def openai_agents(store):
    from agents import Agent, OpenAIChatCompletionsModel, Runner
    from agents.extensions.models.litellm_model import LitellmModel
    from openai import AsyncOpenAI

    from moorage.adapters.openai_agents import MoorageSession

    models = {"responses": GPT, "chat": OpenAIChatCompletionsModel(GPT, AsyncOpenAI())}
    models |= through_litellm(lambda model, api_base=None, api_key=None: LitellmModel(model, api_base, api_key))
    for way, model in models.items():
        await Runner.run(Agent("a", model=model), "Hello", session=MoorageSession(way, store, model=GPT))


async def langgraph(store):
    from langchain.agents import create_agent
    from langchain_anthropic import ChatAnthropic
    from langchain_google_genai import ChatGoogleGenerativeAI
    from langchain_openai import ChatOpenAI

    from moorage.adapters.langgraph import MoorageSaver

    for way, model in {
        "anthropic": ChatAnthropic(model=CLAUDE),
        "chat": ChatOpenAI(model=GPT, use_responses_api=False),
        "responses": ChatOpenAI(model=GPT, use_responses_api=True),
        "gemini": ChatGoogleGenerativeAI(model=GEMINI, base_url=os.environ["GOOGLE_GEMINI_BASE_URL"]),
    }.items():
        agent = create_agent(model, checkpointer=MoorageSaver(store))
        agent.invoke({"messages": [("user", "Hello")]}, {"configurable": {"thread_id": way}})


async def pydantic_ai(store):
    from pydantic_ai import Agent, Conversation

    from moorage.adapters.pydantic_ai import MoorageConversationStore

    for way, model in {
        "anthropic": f"anthropic:{CLAUDE}",
        "chat": f"openai-chat:{GPT}",
        "responses": f"openai-responses:{GPT}",
        "gemini": f"google:{GEMINI}",
    }.items():
        result = await Agent(model).run("Hello", conversation=Conversation(conversation_id=way))
        await MoorageConversationStore(store).save(result)


async def adk(store):
    from google.adk import Agent, Runner
    from google.adk.integrations.openai import OpenAILlm, OpenAIResponsesLlm
    from google.adk.models.anthropic_llm import AnthropicLlm
    from google.adk.models.lite_llm import LiteLlm
    from google.genai.types import UserContent

    from moorage.adapters.adk import MoorageSessionService

    models = {"anthropic": AnthropicLlm(model=CLAUDE), "chat": OpenAILlm(model=GPT), "gemini": GEMINI}
    models |= {"responses": OpenAIResponsesLlm(model=GPT), **through_litellm(LiteLlm)}
    for way, model in models.items():
        agent, service = Agent(name="a", model=model), MoorageSessionService(store, model=GPT)
        runner = Runner(app_name="app", agent=agent, session_service=service, auto_create_session=True)
        async for _ in runner.run_async(user_id="u", session_id=way, new_message=UserContent("Hello")):
            pass


if __name__ == "__main__":
    with moorage.open() as opened:
        asyncio.run(globals()[sys.argv[1]](opened))
