"""The `moorage serve` command."""

import logging
import os

import click
from msgspec.structs import replace

from moorage.cli import common
from moorage.server import lifecycle

_FILE = common.PathType(exists=True, dir_okay=False)


@click.command("serve")
@click.option(
    "--host",
    metavar="H",
    help="Listen on this address. If it is not a loopback address, you must name a store, and erasing and acting "
    "are off.  "
    "[default: 127.0.0.1]",
)
@click.option(
    "--port",
    type=click.IntRange(0, 65535),
    metavar="N",
    help="Listen on this port. Use 0 for any free port.  [default: 7466]",
)
@click.option("--tls-cert", type=_FILE, help="Serve HTTPS with the certificate chain in this PEM file.")
@click.option(
    "--tls-key",
    type=_FILE,
    help="Read the certificate's private key from this file, if it is not in the certificate's file.",
)
@click.option(
    "--remote-actions",
    is_flag=True,
    default=None,
    help="Beyond loopback, let a credential that may act control runs and change sessions. This needs TLS.",
)
@click.option(
    "--poll",
    is_flag=True,
    default=None,
    help="Check the agents' files on a timer instead of waiting for change notifications. Use this on NFS.",
)
@click.option(
    "--no-sweep", "sweep", flag_value=False, default=None, help="Do not clean up old runs or apply retention limits."
)
@click.option(
    "--record",
    is_flag=True,
    default=None,
    help="Also run the proxy that records model calls. See `moorage token --proxy` for its URLs.",
)
@common.upstream_option
@common.reading_options
def serve_command(**options: object) -> None:
    """Sync history continuously and serve it over HTTP.

    The server watches the agents' files, and regularly does the same clean-up as `moorage gc`. It runs until you press
    Ctrl+C or it receives SIGTERM.

    Every /v1 route needs the header `Authorization: Bearer $(moorage token)`. The routes are described at
    /openapi.json.
    """
    config = common.load_config()
    overrides = {name: value for name, value in options.items() if value not in (None, ())}
    overrides |= {name: os.path.abspath(str(value)) for name, value in overrides.items() if name.startswith("tls")}
    logging.basicConfig(format="%(asctime)s %(message)s", datefmt="%Y-%m-%d %H:%M:%S")
    logging.getLogger("moorage").setLevel(logging.INFO)
    lifecycle.serve(config, replace(config.settings.server, **overrides), follow=common.sync_requested())
