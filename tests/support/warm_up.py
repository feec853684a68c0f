"""Importing this loads all that a worker uses, so that the processes which are forked afterwards need not."""

import moorage
import moorage.store.postgres
from tests.support.messages import user

with moorage.open(":memory:") as store:
    store.create("s").append(user("word"), usage={"output": 1})
    store.search("word", exact=True)
    store.erase("s")
