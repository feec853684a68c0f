"""All that programs can rely on, as a set of lines."""

import asyncio
import inspect
import re
from importlib import import_module
from pathlib import Path

import click
import msgspec

import moorage
from moorage import cli
from moorage.cli import program
from moorage.mcp.server import build
from moorage.platform import config
from moorage.server import openapi
from tests.support.home import ROOT

SNAPSHOT = Path(__file__).with_name("surface.txt")
FIELDS = Path(__file__).with_name("json-fields.txt")
_ADAPTERS = ("adk", "claude_agent", "langgraph", "openai_agents", "pydantic_ai", "turns")
MODULES = ("moorage", "moorage.testing", *(f"moorage.adapters.{name}" for name in _ADAPTERS))


def lines():
    return {*_library(), *_commands(), *_routes(), *_settings(config.Settings, ""), *_variables(), *_mcp_tools()}


def _library():
    for module in map(import_module, MODULES):
        for name in module.__all__:
            yield from _member(f"python {module.__name__}.{name}", getattr(module, name))


def _member(name, member):
    yield name
    if inspect.isclass(member):
        yield from (f"{name} is a {base.__name__}" for base in member.__mro__[1:] if issubclass(base, Exception))
        yield from (f"{name}.{field}" for field in getattr(member, "__annotations__", ()) if field[0] != "_")
        ours = [base for base in member.__mro__ if base.__module__.startswith("moorage")]
        is_made_by_users = "Moorage" in name or "testing" in name
        for each in {
            each for base in ours for each in vars(base) if each[0] != "_" or (each == "__init__" and is_made_by_users)
        }:
            yield from _member(f"{name}.{each}", getattr(member, each))
    elif inspect.isfunction(member):
        for at, each in enumerate(inspect.signature(member).parameters.values()):
            if each.kind not in (each.KEYWORD_ONLY, each.VAR_KEYWORD) and each.name != "self":
                yield f"{name} takes {each.name} in place {at}"
            if each.name != "self":
                yield f"{name} takes {each.name}"
            if each.default is not each.empty:
                yield f"{name} can go without {each.name}"


def _commands():
    context = click.Context(program.moorage)
    yield from _command("moorage", program.moorage)
    for name in cli.COMMANDS:
        yield from _command(f"moorage {name}", command := program.moorage.get_command(context, name))
        for inner, each in getattr(command, "commands", {}).items():
            yield from _command(f"moorage {name} {inner}", each)


def _command(name, command):
    yield f"command {name}"
    for parameter in command.params:
        for spelling in (*parameter.opts, *parameter.secondary_opts) if isinstance(parameter, click.Option) else [""]:
            yield from (
                f"command {name} {spelling} {choice}".rstrip()
                for choice in ("", *getattr(parameter.type, "choices", ()))
            )


def _routes():
    document = openapi.document()
    for path, methods in document["paths"].items():
        for method, about in methods.items():
            yield (name := f"route {method.upper()} {path}")
            yield from (f"{name} takes {each['name']}" for each in about["parameters"])
            [answer] = about["responses"]["200"]["content"].values()
            yield from (
                f"{name} gives {field}" for field in _properties(answer["schema"], document["components"]["schemas"])
            )


def _properties(schema, named):
    schema = named.get(schema.get("$ref", "").rpartition("/")[2], schema)
    for inner in (*schema.get("anyOf", ()), *filter(None, [schema.get("items")])):
        yield from _properties(inner, named)
    for name, inner in schema.get("properties", {}).items():
        yield from (name, *(f"{name}.{each}" for each in _properties(inner, named)))


def _settings(shape, prefix):
    for field in msgspec.structs.fields(shape):
        yield f"setting {prefix}{field.name}"
        for inner in (field.type, *getattr(field.type, "__args__", ())):
            if hasattr(inner, "__struct_fields__"):
                yield from _settings(inner, f"{prefix}{field.name}.")


def _variables():
    documented = set(re.findall(r"MOORAGE_[A-Z_]+", (ROOT / "docs/reference.md").read_text("utf-8")))
    source = "".join(path.read_text("utf-8") for path in Path(moorage.__file__).parent.rglob("*.py"))
    return {
        f"variable {name}"
        for name in documented
        if f'"{name}"' in source or f'"{name.removeprefix("MOORAGE_")}"' in source
    }


def _mcp_tools():
    server = build(None, config.load_from(ROOT, ROOT), None, 1, catches_up=False)
    for tool in asyncio.run(server.list_tools()):
        yield from (f"mcp {tool.name} {name}".rstrip() for name in ("", *tool.input_schema["properties"]))


def add_to(path, found):
    known = set(path.read_text("utf-8").splitlines()) if path.exists() else set()
    path.write_text("".join(f"{line}\n" for line in sorted(known | found)), "utf-8")
