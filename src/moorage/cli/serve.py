import logging
import os

import click
from msgspec.structs import replace

from moorage.cli import common
from moorage.server import lifecycle

_FILE = click.Path(exists=True, dir_okay=False)


@click.command()
@click.option(
    "--host", metavar="H", help="Beyond loopback, a store must be named, and erasing is off.  [default: 127.0.0.1]"
)
@click.option("--port", type=click.IntRange(0, 65535), metavar="N", help="0 takes any that is free.  [default: 7466]")
@click.option("--tls-cert", type=_FILE, help="Serve HTTPS with this certificate chain, in PEM.")
@click.option("--tls-key", type=_FILE, help="Its private key, unless that is in the same file.")
@click.option("--poll", is_flag=True, default=None, help="Look at the agents' files on a timer, as NFS needs.")
@click.option("--no-sweep", "sweep", flag_value=False, default=None, help="Run neither the sweep nor retention.")
@click.option("--record", is_flag=True, default=None, help="Offer the recording proxy; see `moorage token --proxy`.")
@common.upstream_option
@common.reading_options
def serve(**given: object) -> None:
    """Follow the agents' files, run the sweep, and serve the HTTP API, until SIGTERM or Ctrl+C.

    Every /v1 route needs `Authorization: Bearer $(moorage token)`. /openapi.json describes them.
    """
    chosen = common.settings()
    flags = {name: value for name, value in given.items() if value not in (None, ())}
    flags |= {name: os.path.abspath(str(value)) for name, value in flags.items() if name.startswith("tls")}
    logging.basicConfig(format="%(asctime)s %(message)s", datefmt="%Y-%m-%d %H:%M:%S")
    logging.getLogger("moorage").setLevel(logging.INFO)
    lifecycle.serve(chosen, replace(chosen.settings.server, **flags), follow=common.wants_catching_up())
