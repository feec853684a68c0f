"""Which base URL a launch of Codex would use."""

import tomllib
from collections.abc import Sequence
from contextlib import suppress
from itertools import pairwise
from pathlib import Path

from moorage.core import codec
from moorage.core.errors import InvalidInput
from moorage.formats.values import Record, as_dict, as_string

_CHATGPT = "https://chatgpt.com/backend-api/codex"


def base_url_setting(home: Path, arguments: Sequence[str]) -> tuple[str, str | None]:
    """The setting that holds it, and its value; None if it is the vendor's API."""
    settings = _read(Path("/etc/codex/config.toml")) | _read(home / "config.toml")
    given: dict[str, object] = {}
    for flag, value in pairwise(word for each in arguments for word in _split(each)):
        if flag in ("-p", "--profile"):
            given["profile"] = value
        elif flag in ("-c", "--config"):
            try:
                given |= _flat(tomllib.loads(value))
            except ValueError:  # Codex takes such a value as text
                given[value.partition("=")[0].strip()] = value.partition("=")[2].strip()
    if chosen := as_string((settings | given).get("profile")):
        settings |= _read(home / f"{chosen}.config.toml")
    profile = f"profiles.{chosen}."
    settings |= {name.removeprefix(profile): value for name, value in settings.items() if name.startswith(profile)}
    settings |= given
    provider = as_string(settings.get("model_provider")) or "openai"
    name = "openai_base_url" if provider == "openai" else f"model_providers.{provider}.base_url"
    if "--oss" in arguments or not ((url := as_string(settings.get(name))) or provider == "openai"):
        hint = "Give that provider a base_url in config.toml, or run it without the proxy."
        raise InvalidInput("cannot tell where Codex's requests go", hint=hint)  # a guess could be the vendor
    return name, url or (_CHATGPT if _has_chatgpt(home) else None)


def provider(home: Path) -> str:
    """The one that a launch without flags would use."""
    settings = _read(Path("/etc/codex/config.toml")) | _read(home / "config.toml")
    of_profile = settings.get(f"profiles.{as_string(settings.get('profile'))}.model_provider")
    return as_string(of_profile or settings.get("model_provider")) or "openai"


def _read(file: Path) -> dict[str, object]:
    with suppress(OSError, ValueError):  # Codex will refuse it itself
        return _flat(tomllib.loads(file.read_text(encoding="utf-8-sig")))
    return {}


def _split(word: str) -> list[str]:
    return word.split("=", 1) if word.startswith(("--config=", "--profile=")) else [word]


def _flat(settings: Record, prefix: str = "") -> dict[str, object]:
    flat: dict[str, object] = {}
    for name, value in settings.items():
        flat |= _flat(value, f"{prefix}{name}.") if isinstance(value, dict) else {prefix + name: value}
    return flat


def _has_chatgpt(home: Path) -> bool:
    """Whether it is signed in with a subscription, whose requests go elsewhere."""
    with suppress(OSError, ValueError):
        login = as_dict(codec.decode((home / "auth.json").read_bytes()))
        return login.get("auth_mode", "chatgpt" if login.get("tokens") else None) == "chatgpt"
    return False
