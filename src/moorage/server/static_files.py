"""The web page's files. They contain no history, so they are served without a token."""

import json
from functools import cache
from importlib.resources import files

from aiohttp import web

from moorage.agents import AGENTS

_POLICY = (
    "default-src 'none'; script-src 'self'; style-src 'self'; img-src 'self' data:; connect-src 'self';"
    " worker-src 'self';"
    " base-uri 'none'; form-action 'none'; frame-ancestors 'none';"
    " require-trusted-types-for 'script'; trusted-types rendered"
)
_HEADERS = {"Content-Security-Policy": _POLICY, "Cross-Origin-Opener-Policy": "same-origin"}
_TYPES = {"html": "text/html", "css": "text/css", "js": "text/javascript", "svg": "image/svg+xml"}


def response(path: str) -> web.Response | None:
    """Return the file at a URL path, or None if there is none."""
    name = "index.html" if path == "/" else path.removeprefix("/page/")
    body = _files().get(name)
    if body is None:
        return None
    return web.Response(body=body, content_type=_TYPES[name.rpartition(".")[2]], charset="utf-8", headers=_HEADERS)


def page_with_pass(signed_pass: str) -> web.Response:
    """Return the page with a pass embedded in it, for its script to store."""
    body = _files()["index.html"].replace(
        b"<title>", f'<meta name="moorage-pass" content="{signed_pass}">\n<title>'.encode()
    )
    return web.Response(body=body, content_type="text/html", charset="utf-8", headers=_HEADERS)


@cache
def _files() -> dict[str, bytes]:
    candidates = [*files("moorage.server").joinpath("page").iterdir(), files("moorage.render.timeline") / "page.css"]
    served = {file.name: file.read_bytes() for file in candidates if file.name.rpartition(".")[2] in _TYPES}
    labels = {name: agent.label for name, agent in AGENTS.items()}
    lists = {
        "AGENT_LABELS": labels,
        "RUNNABLE_AGENTS": [name for name, agent in AGENTS.items() if agent.spec.launcher],
        "HANDOFF_AGENTS": [name for name, agent in AGENTS.items() if agent.spec.launcher and agent.spec.writer],
    }
    served["agents.js"] = "".join(f"export const {name} = {json.dumps(it)};\n" for name, it in lists.items()).encode()
    return served
