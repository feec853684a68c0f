"""`record`: one command, with a proxy of its own for as long as it runs."""

import asyncio
import os
import secrets
import shutil
import signal
import socket
import tempfile
import threading
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from pathlib import Path

from msgspec import Struct

from moorage.agents import AGENTS
from moorage.agents.base.launcher import ProxyLaunch, launcher_of
from moorage.core.errors import MoorageError
from moorage.platform.connections import is_from_a_descendant
from moorage.proxy.exchange import Exchange
from moorage.proxy.recorder_client import Recorder
from moorage.proxy.upstreams import Upstreams

DRAIN_SECONDS = 5.0

_OWN_PROCESSES = "launched"  # stands in a URL for the secret, where the URL can be seen in `ps`
_PASSED_ON = {signal.SIGINT, signal.SIGQUIT, signal.SIGTERM, signal.SIGHUP, signal.SIGUSR1, signal.SIGUSR2}


class CannotStart(MoorageError):
    exit_status = 127  # as a shell has it


class Finished(Struct):
    status: int  # negative: the signal that ended it
    recorder: Recorder
    waiting: int


def record(command: Sequence[str], store: str | None, flags: Mapping[str, str]) -> Finished:
    """With no `store`, requests are only passed on."""
    if (program := shutil.which(command[0])) is None:
        raise CannotStart(
            f"`{command[0]}` is not a program on the PATH", hint="Check its name, and that it may be run."
        )
    secret, cwd = secrets.token_hex(16), os.getcwd()
    with socket.create_server(("127.0.0.1", 0), backlog=1024) as listener, tempfile.TemporaryDirectory() as private:
        origin = f"http://127.0.0.1:{listener.getsockname()[1]}"
        upstreams = Upstreams(f"{origin}/{secret}", flags, os.environ)
        environment = {**os.environ, **upstreams.variables(), **_bypassing_loopback(os.environ)}
        arguments = list(command[1:])
        agent = AGENTS.get(Path(program).name)
        if agent and agent.spec.launcher:
            launcher = launcher_of(agent)
            prefix = f"{origin}/{_OWN_PROCESSES if launcher.takes_url_as_argument else secret}"

            def route(dialect: str, configured: str | None) -> str:
                return f"{prefix}/{upstreams.add(dialect, configured)}"

            arguments = launcher.proxy_arguments(ProxyLaunch(arguments, Path(cwd), Path(private), route, environment))
        # From here on signals are only waited for, on this thread; those that it starts inherit that.
        mask = signal.pthread_sigmask(signal.SIG_BLOCK, {*_PASSED_ON, signal.SIGCHLD})
        signal.signal(signal.SIGCHLD, lambda *arguments: None)  # one that is ignored may never be pending
        try:
            # Its first requests wait in the listener's queue while the proxy loads.
            pid = _spawn(program, [command[0], *arguments], environment, mask)
            recorder = Recorder(store)
            stop = _start_proxy(listener, secret, upstreams.routes, recorder.take, cwd)
            status = _wait_for(pid)
            stop()
        finally:
            signal.pthread_sigmask(signal.SIG_SETMASK, mask)
    return Finished(status, recorder, recorder.close(DRAIN_SECONDS))


def _spawn(program: str, arguments: list[str], environment: dict[str, str], mask: set[int | signal.Signals]) -> int:
    ignored_by_python = (signal.SIGPIPE, signal.SIGXFSZ)
    try:
        return os.posix_spawn(program, arguments, environment, setsigmask=mask, setsigdef=ignored_by_python)
    except OSError as error:
        raise CannotStart(f"cannot start {program}: {error.strerror}") from None


def _bypassing_loopback(environment: Mapping[str, str]) -> dict[str, str]:
    """Or the command would ask the user's own proxy for ours."""
    if not any(name.lower() in ("http_proxy", "https_proxy", "all_proxy") for name in environment):
        return {}
    listed = environment.get("no_proxy") or environment.get("NO_PROXY")
    return dict.fromkeys(
        ("NO_PROXY", "no_proxy"), "*" if listed == "*" else ",".join(filter(None, (listed, "127.0.0.1")))
    )


def _wait_for(pid: int) -> int:
    while True:
        ended, status = os.waitpid(pid, os.WNOHANG | os.WUNTRACED)
        if ended and not os.WIFSTOPPED(status):
            return os.waitstatus_to_exitcode(status)
        if ended:  # it has suspended itself, and the shell is waiting for us
            if _is_in_foreground():
                os.kill(os.getpid(), signal.SIGTSTP)
                os.kill(pid, signal.SIGCONT)
            continue
        number, is_from_terminal = _next_signal()
        if number != signal.SIGCHLD and not is_from_terminal:  # the terminal tells the command itself
            os.kill(pid, number)


def _next_signal() -> tuple[int, bool]:
    wanted, keys = {*_PASSED_ON, signal.SIGCHLD}, (signal.SIGINT, signal.SIGQUIT)
    if hasattr(signal, "sigwaitinfo"):
        info = signal.sigwaitinfo(wanted)
        return info.si_signo, info.si_signo in keys and info.si_pid == 0
    return (number := signal.sigwait(wanted)), number in keys and _is_in_foreground()  # macOS names no sender


def _is_in_foreground() -> bool:
    with suppress(OSError), open("/dev/tty", "rb", buffering=0) as terminal:
        return os.tcgetpgrp(terminal.fileno()) == os.getpgrp()
    return False


def _start_proxy(
    listener: socket.socket, secret: str, routes: dict[str, str], take: Callable[[Exchange], None], cwd: str
) -> Callable[[], None]:
    """Returns what stops it."""
    import uvloop
    from aiohttp import web

    from moorage.proxy.forwarder import Forwarder, connection_options, refusal

    loop, stopping, launch = uvloop.new_event_loop(), asyncio.Event(), secrets.token_hex(8)

    async def serve() -> None:
        forwarder = Forwarder(routes, take)

        async def handle(request: web.BaseRequest) -> web.StreamResponse:
            offered, _, target = request.raw_path.removeprefix("/").partition("/")
            if offered == _OWN_PROCESSES:
                if not await asyncio.to_thread(is_from_a_descendant, request.get_extra_info("peername")):
                    return refusal(403, "that URL is only for the command that `moorage record` started")
            elif not secrets.compare_digest(offered.encode(errors="replace"), secret.encode()):
                return refusal(404, "that is not this launch's URL")
            return await forwarder.forward(request, target, launch, cwd)

        server = web.Server(handle, handler_cancellation=True, **connection_options())
        await (runner := web.ServerRunner(server, shutdown_timeout=0.1)).setup()
        await web.SockSite(runner, listener, backlog=1024).start()
        await stopping.wait()
        await runner.cleanup()
        await forwarder.close()

    (thread := threading.Thread(target=loop.run_until_complete, args=(serve(),))).start()

    def stop() -> None:
        loop.call_soon_threadsafe(stopping.set)
        thread.join()
        loop.close()

    return stop
