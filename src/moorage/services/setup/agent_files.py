"""Planning one change to an agent's files: adding a setting or a plugin, or removing one that setup added."""

import json
from typing import Any

from moorage.agents.base.integration import Addition, PluginFile, Setting
from moorage.core.errors import Refused
from moorage.services.setup import user_files
from moorage.services.setup.changes import Action, Change, nothing_to_do
from moorage.services.setup.editors import Keys
from moorage.services.setup.receipts import Receipt, Receipts
from moorage.services.setup.settings_text import SettingsText


def plan_adding(receipts: Receipts, addition: Addition, change: Change) -> Action:
    before = user_files.read(addition.file)
    if _is_in(before, addition):
        return nothing_to_do(change, "unchanged", "It is there already.")
    receipt = Receipt(change.agent, change.part, addition, made_file=before is None)
    earlier = receipts.find(change.part, addition.file)
    data = before
    # What setup wrote before is brought up to date, as when Moorage has moved.
    if earlier and isinstance(earlier.added, Addition) and _is_in(before, earlier.added):
        data = _without(before, earlier.added, earlier)
        receipt.made_file = earlier.made_file
        change.diff = _diff("-", earlier.added)
    change.diff = change.diff + _diff("+", addition)
    if _is_taken(data, addition):
        note = "You have one of your own, which stays. To use this one, remove yours and run setup again."
        return nothing_to_do(change, "skipped", note)
    if isinstance(addition, PluginFile):
        after = addition.text.encode()
    else:
        settings = SettingsText(addition.file, data)
        keys: Keys = [*addition.keys, len(_items(settings, addition))] if addition.is_list_item else addition.keys
        receipt.found_depth = settings.add(keys, addition.value)
        after, change.note = settings.encode(), addition.next_step

    def add() -> None:
        # The receipt comes first, so that a crash cannot leave a change that --undo does not know of.
        receipts.replace(earlier, receipt)
        try:
            user_files.write(addition.file, before, after)
        except Refused:
            receipts.replace(receipt, earlier)
            raise

    return add


def plan_removing(receipts: Receipts, receipt: Receipt, addition: Addition, change: Change) -> Action:
    change.diff = _diff("-", addition)
    try:
        before = user_files.read(addition.file)
        is_as_left = _is_in(before, addition)
    except Refused as error:
        return nothing_to_do(change, "unknown", f"Cannot tell whether it is still there: {error}")
    if not is_as_left:
        if _is_taken(before, addition):
            raise Refused(
                "it has been edited since setup added it", hint="If you no longer want it, remove it by hand."
            )
        return nothing_to_do(change, "unchanged", "It is gone already.")
    after = _without(before, addition, receipt)

    def remove() -> None:
        user_files.write(addition.file, before, after)
        receipts.replace(receipt, None)

    return remove


def _is_in(data: bytes | None, addition: Addition) -> bool:
    """Tell whether a file has exactly this addition."""
    if isinstance(addition, PluginFile):
        return data == addition.text.encode()
    settings = SettingsText(addition.file, data)
    if addition.is_list_item:
        return addition.value in _items(settings, addition)
    return bool(settings.get(addition.keys) == addition.value)


def _is_taken(data: bytes | None, addition: Addition) -> bool:
    """Tell whether a file has something in this addition's place. In a list of hooks, that is one that runs ours."""
    if isinstance(addition, PluginFile):
        return data is not None
    settings = SettingsText(addition.file, data)
    if addition.is_list_item:
        return any("moorage" in str(item) and " recall" in str(item) for item in _items(settings, addition))
    if addition.other_keys and settings.get(addition.other_keys) is not None:
        return True
    parent = settings.get(addition.keys[:-1])
    return isinstance(parent, dict) and addition.keys[-1] in parent


def _without(data: bytes | None, addition: Addition, receipt: Receipt) -> bytes | None:
    """Return a file's bytes without the addition, or None if the whole file should go."""
    if isinstance(addition, PluginFile):
        return None
    settings = SettingsText(addition.file, data)
    keys: Keys = addition.keys
    if addition.is_list_item:
        keys = [*keys, _items(settings, addition).index(addition.value)]
    settings.remove(keys, receipt.found_depth)
    is_ours_alone = receipt.made_file and settings.is_empty() and not addition.file.is_symlink()
    return None if is_ours_alone else settings.encode()


def _items(settings: SettingsText, setting: Setting) -> list[Any]:
    items = settings.get(setting.keys)
    return items if isinstance(items, list) else []


def _diff(sign: str, addition: Addition) -> list[str]:
    if isinstance(addition, PluginFile):
        return [f"{sign} {line}".rstrip() for line in addition.text.splitlines()]
    name = ".".join(addition.keys) + ("[]" if addition.is_list_item else "")
    return [f"{sign} {name} = {json.dumps(addition.value, ensure_ascii=False)}"]
