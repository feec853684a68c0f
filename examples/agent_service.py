"""A multi-tenant service around the OpenAI Agents SDK, for any number of workers, on SQLite or PostgreSQL.

    export MOORAGE_STORE=postgresql://… OPENAI_API_KEY=…
    moorage migrate
    uvicorn examples.agent_service:app --workers 2

Each chat has one turn at a time, whichever workers its requests reach, and no tenant waits for another. A client that
sends a turn again under the same Idempotency-Key gets the first answer. Any worker can show a reply as it is written.
"""

import os
from contextlib import asynccontextmanager
from datetime import UTC, datetime, timedelta
from typing import Annotated

import msgspec
from agents import Agent, Runner, set_tracing_disabled
from fastapi import Body, Depends, FastAPI, Header, Request, Response
from fastapi.responses import JSONResponse

import moorage
from moorage.adapters.openai_agents import MoorageSession

MODEL = os.environ.get("MODEL", "gpt-5")
STATUSES = {moorage.NotFound: 404, moorage.InvalidInput: 400, moorage.LeaseLost: 409, moorage.SessionBusy: 429}

set_tracing_disabled(True)
agent = Agent(name="Assistant", instructions="Answer briefly.", model=MODEL)


@asynccontextmanager
async def lifespan(app):
    async with moorage.open_async(migrate=False) as store:
        yield {"store": store}


app = FastAPI(lifespan=lifespan)
User = Annotated[str, Header(alias="X-User")]  # a real service takes the user from its authentication


async def users_store(request: Request, user: User):
    return request.state.store.for_user(user)


Store = Annotated[moorage.AsyncStore, Depends(users_store)]


def as_json(value):
    return Response(msgspec.json.encode(value), media_type="application/json")


@app.post("/chats/{chat_id}/turns")
async def take_turn(
    chat_id: str, text: Annotated[str, Body(embed=True)], store: Store, idempotency_key: Annotated[str, Header()]
):
    session = MoorageSession(chat_id, store, model=MODEL)
    async with session.turn(key=idempotency_key) as turn:
        if not turn.repeated:
            run = Runner.run_streamed(agent, text, session=session)
            async for event in run.stream_events():
                if event.type == "raw_response_event" and event.data.type == "response.output_text.delta":
                    await turn.apublish(event.data.delta)
            turn.result = run.final_output
    return {"reply": turn.result}


@app.get("/chats")
async def list_chats(store: Store, after: str | None = None):
    page = await store.list(order="activity", limit=50, after=after)
    return {"chats": [{"id": chat.id, "title": chat.title} for chat in page], "next": page.cursor}


@app.get("/chats/{chat_id}")
async def read_chat(chat_id: str, store: Store):
    chat = await (await store.get(chat_id)).latest()  # it may have been rotated
    return {"messages": await chat.context(), "partial": "".join(await chat.items("partial"))}


@app.get("/changes")
async def wait_for_changes(store: Store, after: int | None = None):
    """A client calls this in a loop, and reads again the chats that it names. Waiting costs no thread."""
    try:
        page = await store.changes(after, wait=25)
    except moorage.TooFarBehind as behind:
        return {"chats": "all", "next": behind.cursor}
    if any(change.kind == "erasure" and change.session_id is None for change in page):  # the user was erased
        return {"chats": "all", "next": page.cursor}
    return {"chats": sorted({change.session_id for change in page if change.session_id}), "next": page.cursor}


@app.delete("/chats/{chat_id}", status_code=204)
async def erase_chat(chat_id: str, store: Store):
    await store.erase(chat_id)


@app.get("/me/usage")
async def usage_by_day(store: Store):
    return as_json(await store.usage(since=datetime.now(UTC) - timedelta(days=30), by="day"))


@app.get("/me")
async def export_me(user: User, store: Store):
    return as_json(await store.export_user(user))


@app.delete("/me", status_code=204)
async def erase_me(user: User, store: Store):
    await store.erase_user(user)


@app.exception_handler(moorage.MoorageError)
async def explain(request, error):
    return JSONResponse({"error": type(error).__name__}, STATUSES.get(type(error), 503))
