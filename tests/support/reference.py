"""The pages of the docs that are made from the code."""

import inspect
import re
from importlib import import_module

import click

from moorage import cli
from moorage.cli import program
from moorage.server import openapi
from tests.compat.surface import MODULES

_NOTE = "This page is made from the code by `scripts/docs`."


def commands():
    root = click.Context(
        program.moorage,
        info_name="moorage",
        terminal_width=110,
        max_content_width=110,
        **program.moorage.context_settings,
    )
    yield f"# Commands\n\n{_NOTE} [Reference](reference.md) has the settings, JSON fields and exit statuses.\n"
    waiting = [(root, name) for name in cli.COMMANDS]
    while waiting:
        parent, name = waiting.pop(0)
        context = click.Context(command := parent.command.get_command(parent, name), parent, name)
        waiting[:0] = [(context, inner) for inner in getattr(command, "commands", ())]
        text = re.sub(r"\n +-h, --help .*", "", command.get_help(context)).removesuffix("\nOptions:").rstrip()
        yield f"## {context.command_path.removeprefix('moorage ')}\n\n```text\n{text}\n```\n"


def api():
    yield f"# Python and HTTP reference\n\n{_NOTE} What is not here is private, and can change in any release.\n"
    yield "## Routes\n\n[The server](server.md) explains them, and `/openapi.json` has every field.\n"
    rows = [
        f"| `{method.upper()} {path}` | {about['summary']} | {_query(about)} |"
        for path, methods in openapi.document()["paths"].items()
        for method, about in methods.items()
    ]
    yield "\n".join(["| Route | Answer | Parameters |", "| --- | --- | --- |", *rows, ""])
    for module in map(import_module, MODULES):
        yield f"## {module.__name__}\n"
        is_made_by_users = module.__name__ not in ("moorage", "moorage.adapters.turns")
        for name in (name for name in module.__all__ if not name.startswith("Async")):
            yield from _described(name, getattr(module, name), is_made_by_users=is_made_by_users)
        yield from (
            ["Each `Async…` class has the same names as its blocking twin, awaited.\n"]
            if module.__name__ == "moorage"
            else []
        )


def _query(about):
    return ", ".join(f"`{each['name']}`" for each in about["parameters"] if each["in"] == "query")


def _described(name, member, *, is_made_by_users):
    is_called = inspect.isfunction(member) or (is_made_by_users and "__init__" in vars(member))
    title = f"{name}({member.__base__.__name__})" if inspect.isclass(member) and issubclass(member, Exception) else name
    fields = ", ".join(f"`{each}`" for each in getattr(member, "__struct_fields__", ()))
    about = " ".join(filter(None, [_summary(member), fields and f"Has {fields}."]))
    yield f"**`{title}{_parameters(member) if is_called else ''}`**" + (f": {about}" if about else "") + "\n"
    ours = [base for base in getattr(member, "__mro__", ()) if base.__module__.startswith("moorage")]
    names = sorted(
        {each for base in ours for each in vars(base) if each[0] != "_"} - set(getattr(member, "__struct_fields__", ()))
    )
    is_adapter = "adapters" in member.__module__ and name != "Turn"  # its other methods are its SDK's
    rows = [
        f"| `{each}{_parameters(inner) if inspect.isfunction(inner) else ''}` | {_summary(inner)} |"
        for each in names
        if isinstance(inner := getattr(member, each), property)
        or (inspect.isfunction(inner) and (each == "turn" or not is_adapter))
    ]
    yield from ["\n".join(["| Name | |", "| --- | --- |", *rows, ""])] if rows else []


def _parameters(function):
    signature = inspect.signature(function)
    bare = [each.replace(annotation=each.empty) for each in signature.parameters.values() if each.name != "self"]
    return re.sub("<.*?>", "…", str(inspect.Signature(bare)))


def _summary(member):
    return " ".join((member.__doc__ or "").split("\n\n")[0].split()).replace("|", "\\|")


PAGES = {"commands.md": commands, "api.md": api}
