"""The pull requests that sessions link: those that their agent recorded, and those that they opened with a command."""

import re

from moorage.formats.pull_requests import ADDRESS
from moorage.formats.tool_facts import OPENS_PULL_REQUEST
from moorage.store import tool_queries
from moorage.store.database import Transaction
from moorage.store.sessions import SessionRow


def of_sessions(transaction: Transaction, rows: list[SessionRow]) -> dict[int, list[str]]:
    """Return the addresses of each session's pull requests, by its key."""
    addresses = {row.key: (row.pull_requests or "").split() for row in rows}
    for printed in tool_queries.printed_by(transaction, list(addresses), OPENS_PULL_REQUEST):
        # A commit's subject or a warning may name other pull requests first.
        opened = re.findall(f"(?m)^{ADDRESS}$", printed.text)[-1:]
        known = addresses[printed.session]
        known += [address for address in opened if address not in known]
    return addresses


def label(address: str) -> str:
    return f"#{address.rpartition('/')[2]}"
