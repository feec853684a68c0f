"""A chat service for any number of workers, on SQLite or PostgreSQL.

    MOORAGE_STORE=postgresql://… uvicorn examples.chat_service:app --workers 4

Turns of one chat take their turn, whichever workers they reach; other chats do not wait. A client that sends a turn
again under the same Idempotency-Key gets the first answer, and nothing is added twice.
"""

import asyncio
from contextlib import asynccontextmanager
from typing import Annotated

from fastapi import Body, Depends, FastAPI, Header, Request
from fastapi.responses import JSONResponse

import moorage


async def model(messages):
    """Stands in for a provider."""
    await asyncio.sleep(0.02)
    reply = {"role": "assistant", "content": f"Message {len(messages)} was: {messages[-1]['content']}"}
    return reply, {"model": "gpt-5", "input": 10 * len(messages), "output": 10}


@asynccontextmanager
async def lifespan(app):
    # An open mutation holds no connection, so a small pool serves any number of turns.
    async with moorage.open_async(pool_size=2, timeout=120) as store:
        yield {"store": store}


app = FastAPI(lifespan=lifespan)


async def users_store(request: Request, x_user: Annotated[str, Header()]):
    """A real service takes the user from its authentication, not from a header."""
    return request.state.store.for_user(x_user)


Store = Annotated[moorage.AsyncStore, Depends(users_store)]


@app.post("/chats/{chat_id}/turns")
async def take_turn(
    chat_id: str, text: Annotated[str, Body(embed=True)], store: Store, idempotency_key: Annotated[str, Header()]
):
    chat = await store.get_or_create(chat_id)
    async with chat.mutation() as turn:
        if (reply := await turn.get(f"replies/{idempotency_key}")) is None:
            prompt = {"role": "user", "content": text}
            reply, usage = await model([*await turn.context(), prompt])
            await turn.append(prompt)
            await turn.append(reply, usage=usage)
            await turn.set(f"replies/{idempotency_key}", reply)
    return reply


@app.get("/chats/{chat_id}")
async def read_chat(chat_id: str, store: Store):
    return await (await store.get(chat_id)).context()


@app.exception_handler(moorage.MoorageError)
async def explain(request, error):
    statuses = {moorage.NotFound: 404, moorage.InvalidInput: 400, moorage.SessionBusy: 429}
    return JSONResponse({"error": type(error).__name__}, statuses.get(type(error), 503))
