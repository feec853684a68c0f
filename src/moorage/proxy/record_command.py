"""The implementation of `moorage record`: execute one command with a private proxy that lasts as long as it does."""

import asyncio
import os
import secrets
import socket
import tempfile
import threading
from collections.abc import Callable, Mapping, Sequence
from contextlib import ExitStack
from pathlib import Path

from msgspec import Struct

from moorage.agents import AGENTS
from moorage.agents.base.launcher import ProxyLaunch, launcher_of
from moorage.core.errors import MoorageError
from moorage.platform import event_loop, foreground, programs
from moorage.platform.connections import is_from_a_descendant
from moorage.proxy.exchange import Exchange
from moorage.proxy.recorder_client import Recorder
from moorage.proxy.upstreams import Upstreams

DRAIN_SECONDS = 5.0

_SECRET_PLACEHOLDER = "launched"  # replaces the secret in a URL that `ps` could show


class CannotStart(MoorageError):
    exit_status = 127  # the status that a shell would give


class CommandResult(Struct):
    """The result of a recorded command."""

    status: int  # if negative, the signal that ended it
    recorder: Recorder
    waiting: int  # how many exchanges had not been stored yet


def record(command: Sequence[str], store: str | None, flags: Mapping[str, str]) -> CommandResult:
    """Execute a command behind the proxy, and wait for it. With no `store`, requests are forwarded but not recorded."""
    if (program := programs.find(command[0])) is None:
        raise CannotStart(
            f"`{command[0]}` is not a program on the PATH", hint="Check its name, and that it may be run."
        )
    secret = secrets.token_hex(16)
    cwd = os.getcwd()
    with socket.create_server(("127.0.0.1", 0), backlog=1024) as listener, tempfile.TemporaryDirectory() as private:
        origin = f"http://127.0.0.1:{listener.getsockname()[1]}"
        upstreams = Upstreams(f"{origin}/{secret}", flags, os.environ)
        environment = {**os.environ, **upstreams.variables(), **_bypassing_loopback(os.environ)}
        arguments = list(command[1:])
        agent = AGENTS.get(programs.name_of(program))
        if agent and agent.spec.launcher:
            launcher = launcher_of(agent)
            prefix = f"{origin}/{_SECRET_PLACEHOLDER if launcher.takes_url_as_argument else secret}"

            def route(dialect: str, configured: str | None) -> str:
                return f"{prefix}/{upstreams.add(dialect, configured)}"

            arguments = launcher.proxy_arguments(ProxyLaunch(arguments, Path(cwd), Path(private), route, environment))
        with ExitStack() as stack:
            # The command's first requests wait in the listener's queue while the proxy loads.
            words = programs.for_spawn(program, [command[0], *arguments])
            try:
                wait = stack.enter_context(foreground.started(program, words, environment))
            except OSError as error:
                raise CannotStart(f"cannot start {program}: {error.strerror}") from None
            recorder = Recorder(store)
            stop = _start_proxy(listener, secret, upstreams.routes, recorder.submit, cwd)
            status = wait()
            stop()
    return CommandResult(status, recorder, recorder.close(DRAIN_SECONDS))


def _bypassing_loopback(environment: Mapping[str, str]) -> dict[str, str]:
    """Return the variables that stop the command from reaching our proxy through the user's own HTTP proxy."""
    if not any(name.lower() in ("http_proxy", "https_proxy", "all_proxy") for name in environment):
        return {}
    exempt = environment.get("no_proxy") or environment.get("NO_PROXY")
    return dict.fromkeys(
        ("NO_PROXY", "no_proxy"), "*" if exempt == "*" else ",".join(filter(None, (exempt, "127.0.0.1")))
    )


def _start_proxy(
    listener: socket.socket, secret: str, routes: dict[str, str], on_exchange: Callable[[Exchange], None], cwd: str
) -> Callable[[], None]:
    """Serve the proxy on a new thread, and return a function that stops it."""
    from aiohttp import web

    from moorage.proxy.forwarder import Forwarder, connection_options, error_response

    loop = event_loop.new_event_loop()
    stopping = asyncio.Event()
    launch = secrets.token_hex(8)

    async def serve() -> None:
        forwarder = Forwarder(routes, on_exchange)

        async def handle(request: web.BaseRequest) -> web.StreamResponse:
            offered, _, target = request.raw_path.removeprefix("/").partition("/")
            if offered == _SECRET_PLACEHOLDER:
                if not await asyncio.to_thread(is_from_a_descendant, request.get_extra_info("peername")):
                    return error_response(403, "that URL is only for the command that `moorage record` started")
            elif not secrets.compare_digest(offered.encode(errors="replace"), secret.encode()):
                return error_response(404, "that is not this launch's URL")
            return await forwarder.forward(request, target, launch, cwd)

        server = web.Server(handle, handler_cancellation=True, **connection_options())
        runner = web.ServerRunner(server, shutdown_timeout=0.1)
        await runner.setup()
        await web.SockSite(runner, listener, backlog=1024).start()
        await stopping.wait()
        await runner.cleanup()
        await forwarder.close()

    thread = threading.Thread(target=loop.run_until_complete, args=(serve(),))
    thread.start()

    def stop() -> None:
        loop.call_soon_threadsafe(stopping.set)
        thread.join()
        loop.close()

    return stop
