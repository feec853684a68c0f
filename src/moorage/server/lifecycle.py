"""A server's life: its checks at the start, its threads, and draining at the end."""

import asyncio
import signal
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
from moorage.platform import resources
from moorage.platform.config import CAPTURE_IS_OFF, Config, ServerSettings
from moorage.proxy.forwarder import connection_options
from moorage.proxy.upstreams import parse_flags
from moorage.server import sweeper
from moorage.server.access import Guards
from moorage.server.dispatch import Connection, Dispatcher
from moorage.server.proxy import Proxy, routes
from moorage.server.puller import Puller
from moorage.server.pusher import Pusher
from moorage.server.state import ServerState, log
from moorage.server.stream import Hub
from moorage.server.tokens import TokenFile
from moorage.server.watcher import Watcher
from moorage.services import server_address
from moorage.store.database import Database, JobLocked, refuse_to_wait

DRAIN_SECONDS = 30

_OPEN_FILES = 4096
_IDLE_SECONDS = 75
_PROBE_SECONDS = 0.5  # a command that asks whether there is a server holds its turn for a moment


def serve(
    chosen: Config, settings: ServerSettings, *, follow: bool, on_ready: Callable[[str], object] | None = None
) -> None:
    found = server_address.resolve(settings.host)
    is_loopback = server_address.are_loopback(found)
    if not is_loopback and not (chosen.named_store or chosen.settings.store):
        hint = "Name one with --store, MOORAGE_STORE or `store` in config.toml."
        raise InvalidInput(f"{settings.host} is beyond loopback, where no store is used by default", hint=hint)
    tls, token = _tls(chosen, settings), TokenFile(chosen.home)
    upstreams = routes(parse_flags(settings.upstream)) if settings.record or settings.upstream else None
    token.ensure()
    with ExitStack() as stack:
        database = stack.enter_context(closing(store.connect(chosen.store)))
        _be_the_only_one(stack, chosen, database)
        listeners = server_address.listen(stack, found, settings.port)
        url = server_address.url_of(listeners[0], has_tls=tls is not None)
        site = ServerState(database, chosen, is_loopback=is_loopback, follows=follow)
        resources.allow_open_files(_OPEN_FILES)

        def announce() -> None:
            server_address.publish(stack, chosen.home, database, url, has_proxy=upstreams is not None)
            log.info("Serving %s at %s", database.name, url)
            for line in _caveats(site, has_tls=tls is not None):
                log.warning("%s", line)
            if on_ready:
                on_ready(url)

        asyncio.run(_run(site, settings, token, upstreams, listeners, tls, announce))
    log.info("Stopped.")


class _Server(web.Server):
    def __call__(self) -> web.RequestHandler:
        return Connection(
            self, loop=asyncio.get_running_loop(), keepalive_timeout=_IDLE_SECONDS, **connection_options()
        )


async def _run(
    site: ServerState,
    settings: ServerSettings,
    token: TokenFile,
    upstreams: dict[str, str] | None,
    listeners: list[socket.socket],
    tls: ssl.SSLContext | None,
    announce: Callable[[], None],
) -> None:
    hub, told_to_stop = Hub(site), asyncio.Event()
    proxy = Proxy(site, token, upstreams) if upstreams else None
    dispatcher = Dispatcher(site, Guards(token, site.started_at, is_loopback=site.is_loopback), hub, proxy)
    runner = web.ServerRunner(_Server(dispatcher, handler_cancellation=True), shutdown_timeout=DRAIN_SECONDS)
    for number in (signal.SIGTERM, signal.SIGINT):
        asyncio.get_running_loop().add_signal_handler(number, told_to_stop.set)
    await runner.setup()
    for listener in listeners:
        await web.SockSite(runner, listener, ssl_context=tls, backlog=1024).start()
    announce()
    is_swept = settings.sweep or not site.config().settings.server.sweep  # the setting can change; the flag holds
    jobs = (hub.follow, Watcher(site, polls=settings.poll).run, partial(sweeper.run, site, enabled=is_swept))
    puller = Puller(site)
    threads = [threading.Thread(target=job) for job in (*jobs, Pusher(site).run, puller.run)]
    for thread in threads:
        thread.start()
    try:
        await told_to_stop.wait()
    finally:
        site.stopping.set()
        hub.stop()
        puller.stop()
        await runner.cleanup()
        if proxy:
            await proxy.close()
        for finish in (*(thread.join for thread in threads), dispatcher.close, hub.close):
            await asyncio.to_thread(finish)


def _be_the_only_one(stack: ExitStack, chosen: Config, database: Database) -> None:
    deadline = time.monotonic() + _PROBE_SECONDS
    while time.monotonic() < deadline:
        with suppress(JobLocked):
            return stack.enter_context(database.job_lock("serve", refuse_to_wait))
        time.sleep(0.05)
    where = f", at {url}" if (url := server_address.published(chosen.home, database)) else ""
    raise Refused(f"{database.name} has a server already{where}", hint="Use that one; see `moorage service status`.")


def _tls(chosen: Config, settings: ServerSettings) -> ssl.SSLContext | None:
    if settings.tls_cert is None:
        if settings.tls_key:
            raise InvalidInput("a TLS key needs its certificate", hint="Give --tls-cert too.")
        return None
    context = ssl.create_default_context(ssl.Purpose.CLIENT_AUTH)
    try:
        key = chosen.path(settings.tls_key) if settings.tls_key else None
        context.load_cert_chain(chosen.path(settings.tls_cert), key, password="")
    except OSError as error:
        hint = "Both must be PEM files that belong together, and the key must have no password."
        raise InvalidInput(f"cannot use that TLS certificate and key: {error}", hint=hint) from None
    return context


def _caveats(site: ServerState, *, has_tls: bool) -> list[str]:
    lines = [*site.database.notes]
    site.database.notes.clear()
    if not site.is_loopback:
        lines.append("Bound beyond loopback: erasing is off.")
        lines += ["Without --tls-cert, the token and all history cross the network unencrypted."] * (not has_tls)
    if not site.config().history_enabled:
        lines.append(f"{CAPTURE_IS_OFF}.")
    elif not site.follows:
        lines.append("The agents' files are not followed, because of --no-sync.")
    return lines
