"""Planning the installation of the background service, or the removal of one that setup installed."""

import hashlib

from moorage.core.errors import Refused, Unproven
from moorage.platform import service_units
from moorage.platform.config import Config
from moorage.platform.service_manager import ServiceManagerError, probe
from moorage.services import background_service
from moorage.services.setup import user_files
from moorage.services.setup.changes import SERVICE, Action, Change, nothing_to_do
from moorage.services.setup.receipts import Receipt, Receipts, ServiceUnit

_WHAT_IT_DOES = "a service that runs `moorage serve` whenever you log in, and keeps all your agents' history"


def plan_installing(receipts: Receipts, config: Config, change: Change) -> Action:
    file = service_units.unit_file()
    if file.exists():
        return nothing_to_do(change, "unchanged", "It is there already.")
    try:
        probe()
    except ServiceManagerError as error:
        return nothing_to_do(change, "skipped", f"The service manager cannot be reached: {error}")
    change.diff = [f"+ {_WHAT_IT_DOES}"]

    def install() -> None:
        if file.exists():
            raise Refused(f"{file} has appeared since the change was shown", hint="Run this again.")
        try:
            status = background_service.install(config)
        finally:  # a service that failed to start still leaves its file
            if unit := _installed_unit():
                receipts.replace(receipts.find(SERVICE, file), Receipt(None, SERVICE, unit))
        if status.running is None:
            raise Unproven(f"could not tell whether the service is running: {status.why}")

    return install


def plan_removing(receipts: Receipts, receipt: Receipt, change: Change) -> Action:
    if not receipt.added.file.exists():
        return nothing_to_do(change, "unchanged", "It is gone already.")
    change.diff = [f"- {_WHAT_IT_DOES}"]
    _require_as_left(receipt)

    def uninstall() -> None:
        _require_as_left(receipt)  # the user may have taken a while to answer
        background_service.uninstall()
        receipts.replace(receipt, None)

    return uninstall


def _require_as_left(receipt: Receipt) -> None:
    if _installed_unit() != receipt.added:
        raise Refused("it has changed since setup installed it", hint="`moorage service uninstall` removes it.")


def _installed_unit() -> ServiceUnit | None:
    file = service_units.unit_file()
    data = user_files.read(file)
    return None if data is None else ServiceUnit(file, hashlib.sha256(data).hexdigest())
