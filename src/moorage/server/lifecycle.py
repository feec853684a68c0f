"""Starting and stopping the server: the checks at startup, the background threads, and draining at shutdown."""

import asyncio
import socket
import ssl
import threading
import time
from collections.abc import Callable
from contextlib import ExitStack, closing, suppress
from functools import partial

from aiohttp import web

from moorage import store
from moorage.core.errors import InvalidInput, Refused
from moorage.platform import resources, signals
from moorage.platform.config import CAPTURE_IS_OFF, Config, ServerSettings
from moorage.proxy.forwarder import connection_options
from moorage.proxy.upstreams import parse_flags
from moorage.server import budget_watcher, embedder, standby_keeper, sweeper
from moorage.server.access import Guards
from moorage.server.dispatch import Connection, Dispatcher
from moorage.server.proxy import Proxy, upstream_routes
from moorage.server.puller import Puller
from moorage.server.pusher import Pusher
from moorage.server.state import ServerState, log
from moorage.server.stream import StreamHub
from moorage.server.tokens import TokenFile
from moorage.server.watcher import Watcher
from moorage.services import server_address
from moorage.store.database import Database, JobLocked, refuse_to_wait

DRAIN_SECONDS = 30

_OPEN_FILES = 4096
_IDLE_SECONDS = 75
_PROBE_SECONDS = 0.5  # a command that checks for a running server holds the server's lock for a moment


def serve(
    config: Config, settings: ServerSettings, *, follow: bool, on_ready: Callable[[str], object] | None = None
) -> None:
    """Run the server until SIGTERM or SIGINT. `on_ready` is called with its URL once it is listening."""
    addresses = server_address.resolve(settings.host)
    is_loopback = server_address.are_loopback(addresses)
    if not is_loopback and not (config.named_store or config.settings.store):
        hint = "Name one with --store, MOORAGE_STORE or `store` in config.toml."
        raise InvalidInput(f"{settings.host} is beyond loopback, where no store is used by default", hint=hint)
    tls = _tls_context(config, settings)
    if settings.remote_actions and not (is_loopback or tls):
        hint = "Give --tls-cert too, or listen on loopback and use an ssh tunnel."
        raise InvalidInput("beyond loopback, acting needs TLS, because it lets a client run code here", hint=hint)
    token = TokenFile(config.home)
    upstreams = upstream_routes(parse_flags(settings.upstream)) if settings.record or settings.upstream else None
    token.ensure()
    with ExitStack() as stack:
        database = stack.enter_context(closing(store.connect(config.store)))
        _take_server_lock(stack, config, database)
        listeners = server_address.listen(stack, addresses, settings.port)
        url = server_address.url_of(listeners[0], has_tls=tls is not None)
        server = ServerState(database, config, is_loopback=is_loopback, follows=follow)
        resources.allow_open_files(_OPEN_FILES)

        def announce() -> None:
            server_address.publish(stack, config.home, database, url, has_proxy=upstreams is not None)
            log.info("Serving %s at %s", database.name, url)
            for message in _startup_warnings(server, has_tls=tls is not None, remote_actions=settings.remote_actions):
                log.warning("%s", message)
            if on_ready:
                on_ready(url)

        asyncio.run(_run(server, settings, token, upstreams, listeners, tls, announce))
    log.info("Stopped.")


class _Server(web.Server):
    def __call__(self) -> web.RequestHandler:
        return Connection(
            self, loop=asyncio.get_running_loop(), keepalive_timeout=_IDLE_SECONDS, **connection_options()
        )


async def _run(
    server: ServerState,
    settings: ServerSettings,
    token: TokenFile,
    upstreams: dict[str, str] | None,
    listeners: list[socket.socket],
    tls: ssl.SSLContext | None,
    announce: Callable[[], None],
) -> None:
    hub = StreamHub(server)
    stop_requested = asyncio.Event()
    proxy = Proxy(server, token, upstreams) if upstreams else None
    guards = Guards(server, has_tls=tls is not None, remote_actions=settings.remote_actions)
    dispatcher = Dispatcher(server, guards, hub, proxy)
    runner = web.ServerRunner(_Server(dispatcher, handler_cancellation=True), shutdown_timeout=DRAIN_SECONDS)
    signals.on_request_to_end(asyncio.get_running_loop(), stop_requested.set)
    await runner.setup()
    for listener in listeners:
        await web.SockSite(runner, listener, ssl_context=tls, backlog=1024).start()
    announce()
    # Only a flag turns the sweep off for good. The sweeper rereads config.toml, which may turn it on later.
    sweep_enabled = settings.sweep or not server.config().settings.server.sweep
    jobs = (hub.follow, Watcher(server, polls=settings.poll).run, partial(sweeper.run, server, enabled=sweep_enabled))
    puller = Puller(server)
    more_jobs = (Pusher(server).run, puller.run, partial(embedder.run, server), partial(budget_watcher.run, server))
    threads = [threading.Thread(target=job) for job in (*jobs, *more_jobs, partial(standby_keeper.run, server))]
    for thread in threads:
        thread.start()
    try:
        await stop_requested.wait()
    finally:
        server.stopping.set()
        hub.stop()
        puller.stop()
        await runner.cleanup()
        if proxy:
            await proxy.close()
        for finish in (*(thread.join for thread in threads), dispatcher.close, hub.close):
            await asyncio.to_thread(finish)


def _take_server_lock(stack: ExitStack, config: Config, database: Database) -> None:
    """Take the lock that allows one server per store, or raise Refused."""
    deadline = time.monotonic() + _PROBE_SECONDS
    while time.monotonic() < deadline:
        with suppress(JobLocked):
            return stack.enter_context(database.job_lock("serve", refuse_to_wait))
        time.sleep(0.05)
    url = server_address.published(config.home, database)
    where = f", at {url}" if url else ""
    raise Refused(f"{database.name} has a server already{where}", hint="Use that one; see `moorage service status`.")


def _tls_context(config: Config, settings: ServerSettings) -> ssl.SSLContext | None:
    if settings.tls_cert is None:
        if settings.tls_key:
            raise InvalidInput("a TLS key needs its certificate", hint="Give --tls-cert too.")
        return None
    context = ssl.create_default_context(ssl.Purpose.CLIENT_AUTH)
    try:
        key = config.path(settings.tls_key) if settings.tls_key else None
        context.load_cert_chain(config.path(settings.tls_cert), key, password="")
    except OSError as error:
        hint = "Both must be PEM files that belong together, and the key must have no password."
        raise InvalidInput(f"cannot use that TLS certificate and key: {error}", hint=hint) from None
    return context


def _startup_warnings(server: ServerState, *, has_tls: bool, remote_actions: bool) -> list[str]:
    """Return the warnings to log at startup."""
    warnings = [*server.database.notes]
    server.database.notes.clear()
    if not server.is_loopback:
        acting = "whoever has a credential that may act can run code here" if remote_actions else "so is acting"
        erasing = "erasing is off for the token" if remote_actions else "erasing is off"
        warnings.append(f"Bound beyond loopback: {erasing}, and {acting}.")
        if not has_tls:
            warnings.append("Without --tls-cert, the token and all history cross the network unencrypted.")
    if not server.config().history_enabled:
        warnings.append(f"{CAPTURE_IS_OFF}.")
    elif not server.follows:
        warnings.append("The agents' files are not followed, because of --no-sync.")
    return warnings
