"""The process that watches one launch of a run, so that no daemon is needed. Its arguments are a run's id and token.

It alerts the user, acts on usage limits, and syncs for an agent that has no hooks. It exits with the launch.
"""

import sys
import time
from contextlib import closing, suppress

from moorage import store
from moorage.core.errors import MoorageError
from moorage.platform import config
from moorage.runs import activity, alerts, records
from moorage.runs.companion import sync_run
from moorage.runs.observe import Observed, observe
from moorage.runs.records import Run
from moorage.runs.supervisor import Supervisor
from moorage.services import usage_limits

_POLL_SECONDS = 0.5


def watch(supervisor: Supervisor, run: Run) -> None:
    pane = run.pane
    launcher = activity.launcher_of_run(run)
    alerted = None
    synced_times = None
    while pane and launcher and pane.is_alive() is not False:
        with suppress(MoorageError, OSError):
            observed = observe(records.reread(supervisor.database, run.id))
            need = _need(observed)
            if need and need != alerted:
                alerts.alert(supervisor, observed.run, need, observed.signs[0].detail)
            if observed.activity != "unknown":
                alerted = need
            sign_times = [sign.at for sign in observed.signs if sign.at]
            if not launcher.hooks and observed.activity in activity.BETWEEN_TURNS and sign_times != synced_times:
                sync_run(supervisor, observed.run)
                synced_times = sign_times
            usage_limits.check(supervisor, observed)
        time.sleep(_POLL_SECONDS)


def _need(observed: Observed) -> str | None:
    """Return the run's activity if it will get no further without the user."""
    is_stuck = observed.activity == "limited" and not (observed.run.pane and observed.run.pane.on_limit)
    return observed.activity if observed.activity == "waiting" or is_stuck else None


if __name__ == "__main__":
    configuration = config.load()
    with closing(store.connect(configuration.store, create=False)) as database:
        watched = records.reread(database, sys.argv[1])
        if watched.pane and watched.pane.token == sys.argv[2]:
            watch(Supervisor(database, configuration), watched)
