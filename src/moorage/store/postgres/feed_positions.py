"""Giving the changes that have committed their positions in the feed, which is called publishing them.

Sequence numbers can commit out of order, so a reader that followed them could skip a change for good. Writers
therefore leave a change's `position` empty, and readers, one at a time, number the changes that have committed.
"""

# These need a transaction of their own, which holds the lock "feed".
STATEMENTS = (
    # The planner cannot know how few changes are unpublished, and would often read the whole feed.
    *(f"SET LOCAL enable_{method} = off" for method in ("seqscan", "hashjoin", "mergejoin")),
    # A session's changes draw their keys under its row lock, so key order keeps them in seq order.
    "UPDATE changes SET position = numbered.position FROM (SELECT key, row_number() OVER (ORDER BY key)"
    " + (SELECT coalesce(max(position), 0) FROM changes) AS position FROM changes WHERE position IS NULL)"
    " numbered WHERE changes.key = numbered.key",
)
