"""The question that a waiting agent shows, and typing that can only ever answer the question that the user saw."""

import re
import time
from collections.abc import Sequence

from msgspec import Struct

from moorage.core.errors import Refused
from moorage.formats.values import digest
from moorage.runs import pane_io
from moorage.runs.observe import Observed, observe
from moorage.runs.records import Run
from moorage.runs.supervisor import Supervisor

_RULE = re.compile(r"\s*[╭┌]?[─▔]{20,}[╮┐]?")
_CHOICE = re.compile(r"[\s│❯›>●○→]*([1-9])[.)] +(.*?)[\s│]*")
_SELECTED = re.compile(r"[\s│]*[❯›>●→]")
_APPROVAL = re.compile(r"(Yes|Allow|Approve|Trust)\b")
_TRANSCRIPT_ITEM = re.compile("[•■✗✔] ")  # Codex draws no border, but indents all of a dialog's text
_SPINNER = re.compile("[\u2800-\u28ff]")
_MOST_LINES = 30
_CLOSING_SECONDS = 1.5


class Choice(Struct):
    key: str
    label: str
    selected: bool  # Enter chooses it. In some menus, `key` only selects a choice


class Question(Struct):
    id: str  # it changes when another question opens, even with the same words, and when the selection moves
    text: str
    choices: list[Choice]


def current(observed: Observed, screen: str | None = None) -> Question | None:
    """Return the question that a run is waiting on, if it is waiting."""
    if observed.activity != "waiting" or observed.run.pane is None:
        return None
    lines = _dialog((pane_io.peek(observed.run, None)[0] if screen is None else screen).split("\n"))
    text = "\n".join(lines)
    asked_at = [sign.at for sign in observed.signs if sign.activity == "waiting"]
    identity = f"{observed.run.pane.token} {sorted(filter(None, asked_at))} {_SPINNER.sub('', text)}"
    return Question(f"{digest(identity) + 2**63:016x}", text, _choices(lines))


def answer(supervisor: Supervisor, run: Run, question_id: str, text: str, keys: Sequence[str]) -> None:
    """Type `text` without Enter, or press `keys`, but only if the question with that id is still the open one."""
    pane_io.check_input(text, keys)

    def require_same_question(observed: Observed) -> None:
        question = current(observed)
        if question is None or question.id != question_id:
            change = "no longer has that question open" if question is None else "now shows another question"
            raise Refused(f"{run} {change}, so nothing was typed", hint="Look at it again.")
        if text and any(choice.selected and _APPROVAL.match(choice.label) for choice in question.choices):
            raise Refused(f"the question of {run} takes no text, and Enter would approve", hint=pane_io.CHOOSE_FIRST)

    with supervisor.lock_run(run) as run:
        if text:
            pane_io.fill_field(run, text, require_same_question)
        else:
            pane_io.send_locked(run, "", keys, enter=False, check=require_same_question)
        # Keep the lock until the screen has changed, or a second tap would pass the check and answer what comes next.
        deadline = time.monotonic() + _CLOSING_SECONDS
        while time.monotonic() < deadline and (question := current(observe(run))) and question.id == question_id:
            time.sleep(0.05)


def send_unless_asked(supervisor: Supervisor, run: Run, text: str, keys: Sequence[str], *, enter: bool) -> None:
    """Type into a run as `pane_io.send` does, but refuse if it has a question open."""
    pane_io.check_input(text, keys)

    def require_no_question(observed: Observed) -> None:
        if observed.activity == "waiting":
            raise Refused(f"{run} has asked a question, so nothing was typed", hint="Answer that first.")

    with supervisor.lock_run(run) as run:
        before = pane_io.send_locked(run, text, keys, enter=enter, check=require_no_question)
    if enter:
        pane_io.wait_for_notice(before)


def _dialog(screen: list[str]) -> list[str]:
    """Return the lines of the dialog at the bottom of a screen: those below its top border, if it has one."""
    lines = [line for line in screen if line.strip()]
    firsts = [number for number, line in enumerate(lines) if (match := _CHOICE.fullmatch(line)) and match[1] == "1"]
    above_choices = lines[: firsts[-1]] if firsts else lines[:-3]
    borders = [number for number, line in enumerate(above_choices) if _RULE.fullmatch(line)]
    borders += [number for number, line in enumerate(above_choices) if _TRANSCRIPT_ITEM.match(line)]
    return lines[max(borders) + 1 :] if borders else lines[-_MOST_LINES:]


def _choices(lines: list[str]) -> list[Choice]:
    """Return the last list of numbered choices."""
    choices: list[Choice] = []
    label_column = None  # while a choice can go on in the next line
    for line in lines:
        match = _CHOICE.fullmatch(line)
        if match:
            if choices and int(match[1]) != int(choices[-1].key) + 1:
                choices = []
            choices.append(Choice(match[1], match[2], selected=_SELECTED.match(line) is not None))
            label_column = match.start(2)
        elif label_column and not line[:label_column].strip(" │"):
            choices[-1].label += f" {line.strip(' │')}"
        else:
            label_column = None
    return choices
