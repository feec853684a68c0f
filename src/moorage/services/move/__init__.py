"""Moving a run to another machine over ssh.

`send.py` runs where the run is, and `receive.py` on the other machine, as `moorage receive`. The steps are:

1. The receiver starts a copy, which takes no input while it is on trial, and proves that it runs.
2. The sender stops the original, and records the move as unconfirmed.
3. The sender asks the receiver to keep the copy, and records its answer.

A receiver that is not asked to keep its copy drops it. If the answer is lost, `settle.py` asks again, and until it has
one the original cannot be resumed. So the two never both take work.
"""
