"""The matching of the proxy's calls to replies that a transcript or the library reports without the provider's id.

Two reports are of one reply if their times fit, their models agree, and they have the same counts or the same text.
Each call is matched at most once. The other report stays in the ledger, and the proxy's is deleted.
"""

from collections import defaultdict
from collections.abc import Sequence
from itertools import combinations, islice

from msgspec import Struct

from moorage.core.model import STATED, Reply, advisor_key
from moorage.store import entry_writer, ledger
from moorage.store.database import Transaction

# How long before a call began, and how long after it ended, its reply can be dated. A program may save it much later.
_BEFORE, _AFTER = 60_000, 3_600_000
_LONGEST_CALL = 3_600_000
_RECENT_CHANGES = 2_000
_COMBINATIONS_TRIED = 50_000
MOST_ADVISORS = 16
_DETAILS = ("input", "cache_read", "cache_write", "cache_write_1h", "web_searches")


class CallSummary(Struct):
    """The details of a call that can be compared with a reply."""

    at: int
    duration_ms: int
    model: str | None
    context: int | None  # all of its input, cached or not
    output: int | None
    gist: int | None
    key: int = 0
    session: int = 0
    billed_as: int | None = None

    def matches(self, reply: Reply) -> bool:
        if not self.at - _BEFORE <= (reply.at or 0) <= self.at + self.duration_ms + _AFTER:
            return False
        has_the_counts = (self.context, self.output) == (_context(reply), reply.output)
        has_the_text = self.gist is not None and self.gist == reply.gist
        return (has_the_counts or has_the_text) and _could_be_one_model(self.model or "", reply.model)


def match_calls(transaction: Transaction, replies: Sequence[tuple[int, Reply]]) -> None:
    """Find the calls of replies that are about to be billed, and take the proxy's rows for them out of the ledger."""
    unnamed = [reply for _, reply in replies if reply.unnamed and reply.at]
    if not unnamed:
        return
    outputs, gists = {reply.output for reply in unnamed}, {reply.gist for reply in unnamed if reply.gist is not None}
    calls = _unmatched(transaction, unnamed, "(output = ANY(?) OR gist = ANY(?))", list(outputs), list(gists))
    if calls:
        _match_singly(transaction, [reply for reply in unnamed if reply.share_of is None], calls)
    groups = defaultdict(list)
    for reply in unnamed:
        if reply.share_of is not None:
            groups[reply.share_of].append(reply)
    for shares in groups.values():
        _match_shares(transaction, shares)


def _unmatched(
    transaction: Transaction, replies: list[Reply], condition: str, *parameters: object
) -> list[CallSummary]:
    moments = [reply.at or 0 for reply in replies]
    rows = transaction.rows(
        "SELECT at, duration_ms, model, input + cache_read + cache_write, output, gist, key, session, billed_as"
        " FROM calls WHERE at BETWEEN ? AND ? AND is_matched = 0 AND billed_as IS NOT NULL"
        f" AND {condition} ORDER BY at",
        *(min(moments) - _AFTER - _LONGEST_CALL, max(moments) + _BEFORE, *parameters),
    )
    return [CallSummary(*row) for row in rows]


def _match_shares(transaction: Transaction, shares: list[Reply]) -> None:
    """Find as many calls as there are shares, whose counts add up to exactly the same."""
    if _claimed(transaction, [share.key for share in shares]):
        return
    wanted = sum(map(_context, shares)), sum(share.output for share in shares)
    calls = _unmatched(transaction, shares, "output <= ? AND input + cache_read + cache_write <= ?", *wanted[::-1])
    calls = [call for call in reversed(calls) if _could_be_one_model(call.model or "", shares[0].model)]
    for candidates in islice(combinations(calls, len(shares)), _COMBINATIONS_TRIED):
        if (sum(call.context or 0 for call in candidates), sum(call.output or 0 for call in candidates)) == wanted:
            for call, share in zip(candidates, shares, strict=True):
                _link_call(transaction, call, share)
            return


def _match_singly(transaction: Transaction, unnamed: list[Reply], calls: list[CallSummary]) -> None:
    claimed = _claimed(transaction, [reply.key for reply in unnamed])
    for reply in unnamed:
        fitting = [] if reply.key in claimed else [call for call in calls if call.matches(reply)]
        if fitting:
            call = min(fitting, key=lambda candidate: abs(candidate.at + candidate.duration_ms - (reply.at or 0)))
            calls.remove(call)
            claimed.add(reply.key)
            _link_call(transaction, call, reply)


def match_billed(transaction: Transaction, session: int) -> None:
    """Match calls, as `match_calls` does, to a session's replies that are already in the ledger."""
    if not transaction.value("SELECT 1 FROM calls LIMIT 1"):
        return
    replies = ledger.of_session(transaction, session)
    without_a_model = [reply for reply in replies if not reply.model]
    match_calls(transaction, [(session, reply) for reply in replies])
    for reply in without_a_model:
        ledger.set_price_key(transaction, session, reply.key, ledger.PriceKey.of(reply))


def find_reply(transaction: Transaction, call: CallSummary) -> tuple[int, Reply] | None:
    """Find a call's reply among those that were billed before the proxy's record of it arrived."""
    recent = f"SELECT session FROM changes ORDER BY key DESC LIMIT {_RECENT_CHANGES}"
    sessions = list({session for (session,) in transaction.rows(recent)})
    rows = transaction.rows(
        "SELECT session, reply FROM ledger WHERE session = ANY(?) AND period >= ? AND unnamed = 1 AND copied = 0"
        " AND (output = ? OR gist = ?)",
        *(sessions, (call.at - _BEFORE) // ledger.PERIOD, call.output, call.gist),
    )
    loaded = ((session, ledger.by_key(transaction, session, key)) for session, key in rows)
    replies = [(session, reply) for session, reply in loaded if reply]
    claimed = _claimed(transaction, [reply.key for _, reply in replies])
    fitting = [(session, reply) for session, reply in replies if reply.key not in claimed and call.matches(reply)]
    return min(fitting, key=lambda pair: abs(call.at + call.duration_ms - (pair[1].at or 0)), default=None)


def complete(transaction: Transaction, session: int, reply: Reply, recorded: Reply) -> None:
    """Give a reply that is in the ledger whatever only the proxy saw of it."""
    _fill_in(reply, recorded)
    sql = f"UPDATE ledger SET {', '.join(f'{name} = ?' for name in _DETAILS)} WHERE session = ? AND reply = ?"
    transaction.execute(sql, *(getattr(reply, name) for name in _DETAILS), session, reply.key)
    ledger.set_price_key(transaction, session, reply.key, ledger.PriceKey.of(reply))
    if recorded.advisors and ledger.unbilled_replies(transaction, [Reply(advisor_key(reply.key, 0), None, "")]):
        entry_writer.add_replies(transaction, [(session, advisor) for advisor in recorded.with_advisors()[1:]])


def _fill_in(reply: Reply, recorded: Reply) -> None:
    """Copy from the proxy's record what some SDKs leave out: the model, the split of cache writes, and web searches."""
    if reply.variant == STATED:
        return
    reply.model, reply.variant = reply.model or recorded.model, reply.variant or recorded.variant
    if reply.seq is not None and (_context(reply), reply.output) == (_context(recorded), recorded.output):
        for name in _DETAILS:
            setattr(reply, name, getattr(recorded, name))


def _link_call(transaction: Transaction, call: CallSummary, reply: Reply) -> None:
    sql = "UPDATE calls SET is_matched = 1, billed_as = ? WHERE key = ? AND is_matched = 0"
    if not transaction.execute(sql, reply.key, call.key):  # another writer has just taken it
        return
    if recorded := ledger.by_key(transaction, call.session, call.billed_as or 0):
        _fill_in(reply, recorded)
    keys = [call.billed_as or 0]
    if reply.advisors:
        keys += [advisor_key(keys[0], number) for number in range(MOST_ADVISORS)]
    transaction.execute("DELETE FROM ledger WHERE session = ? AND reply = ANY(?) AND unnamed = 0", call.session, keys)


def _claimed(transaction: Transaction, keys: list[int]) -> set[int]:
    return {key for (key,) in transaction.rows("SELECT billed_as FROM calls WHERE billed_as = ANY(?)", keys)}


def _context(reply: Reply) -> int:
    return reply.input + reply.cache_read + reply.cache_write


def _could_be_one_model(one: str, other: str) -> bool:
    """Compare model names loosely, since a provider may add a date to the name and a gateway may add a prefix."""
    one, other = (name.rpartition("/")[2].lower().removesuffix("-latest") for name in (one, other))
    return one in other or other in one
